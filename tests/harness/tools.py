"""Installs the programs that tests need, on first use: Debian's, and conda-forge's in `.tools/`."""

import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from harness.polling import wait_for

REPO = Path(__file__).resolve().parents[2]
TOOLS = REPO / ".tools"


class UnavailableError(Exception):
    """This machine cannot run what a test needs. The message is the reason to skip with."""


def run(*command, check=True, **options):
    """Runs a command and returns its output, which on failure is in the error too."""
    words = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if check and done.returncode:
        output = (done.stdout + done.stderr)[-6000:]
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{output}")
    return done.stdout if check else done


def conda_bin(name, *packages):
    """The `bin` folder of a conda-forge environment that holds the packages."""
    prefix, wanted = TOOLS / name, " ".join(packages)
    receipt = prefix / "installed.txt"
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / f"{name}.lock"):
        if not receipt.exists() or receipt.read_text() != wanted:
            if not shutil.which("micromamba"):
                raise UnavailableError(f"micromamba is needed to install {wanted}")
            shutil.rmtree(prefix, ignore_errors=True)
            run("micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", *packages)
            receipt.write_text(wanted)
    return prefix / "bin"


def helm():
    return conda_bin("helm", "kubernetes-helm=4") / "helm"


def kubectl():
    return conda_bin("kubectl", "kubernetes-client=1.34") / "kubectl"


def weed():
    """SeaweedFS, in the version that the chart bundles."""
    return conda_bin("seaweedfs", "seaweedfs=4.18") / "weed"


def download(*command, seconds, **options):
    """Retries, as apt can wait for ever on a stalled mirror, and fails if its lists are locked."""

    def done():
        return run("timeout", "--kill-after=10", seconds, *command, **options) is not None

    wait_for(command, done, seconds=600, every=2)


def unpacked(package):
    """The files of a Debian package. Installing one with a server would start a service."""
    folder = TOOLS / package
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(TOOLS / f"{package}.lock"):
        if not (folder / "root").exists():
            if not shutil.which("apt-get"):
                raise UnavailableError(f"apt-get is needed to get {package}")
            if os.geteuid() == 0:
                download("apt-get", "update", seconds=45)
            download("apt-get", "download", package, seconds=120, cwd=folder)
            run("dpkg-deb", "--extract", max(folder.glob("*.deb")), folder / "draft")
            (folder / "draft").rename(folder / "root")
    return folder / "root"


def install_debian_packages(*packages):
    if not shutil.which("apt-get"):
        raise UnavailableError(f"apt-get is needed to install {', '.join(packages)}")
    states = run("dpkg-query", "-W", "-f", "${db:Status-Status}\n", *packages, check=False)
    if states.stdout.split() == ["installed"] * len(packages):
        return
    if os.geteuid() != 0:
        raise UnavailableError(f"root is needed to install {', '.join(packages)}")
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    install = ("apt-get", "install", "--yes", "--no-install-recommends", *packages)
    download("apt-get", "update", seconds=45)
    download(*install, "--download-only", seconds=120)
    run(*install, "-o", "DPkg::Lock::Timeout=600", env=environment)
