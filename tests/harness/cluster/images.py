"""Builds images with Buildah, and no registry: the bases are made here from Debian's packages."""

import functools
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from filelock import FileLock

from harness import tools
from harness.cluster.state import PAUSE_IMAGE, STATE

SEAWEEDFS = "localhost/seaweedfs:test"
CONTROL = "localhost/seedsweep-control:test"
TORCH = "localhost/seedsweep-torch:test"

_DEBIAN_PACKAGES = ("buildah", "busybox-static", "catatonit", "mmdebstrap", "runc", "skopeo")
_STORAGE = STATE / "buildah"
_LOADED = _STORAGE / "loaded"  # an OCI layout of all that the cluster has been given
_LOCKS = tools.REPO / "images/locks"
_IMPORT_EVERY_MODULE = """
import contextlib, importlib, pkgutil, sys
for package in map(importlib.import_module, sys.argv[1:]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        with contextlib.suppress(ImportError):  # It needs a package that only another image has.
            if not module.name.endswith((".__main__", ".sitecustomize")):
                importlib.import_module(module.name)
"""


def install_tools():
    tools.install_debian_packages(*_DEBIAN_PACKAGES)
    (_STORAGE / "tmp").mkdir(parents=True, exist_ok=True)
    (_STORAGE / "containers.conf").write_text(f'network.network_config_dir = "{_STORAGE}/net"\n')


def _buildah(*arguments, **options):
    """In a mount namespace of its own, so that an interrupted build leaves nothing mounted."""
    storage = (f"--root={_STORAGE}/root", f"--runroot={_STORAGE}/run", "--storage-driver=overlay")
    private = {"CONTAINERS_CONF": f"{_STORAGE}/containers.conf", "TMPDIR": f"{_STORAGE}/tmp"}
    command = ("unshare", "--mount", "buildah", *storage, *arguments)
    return tools.run(*command, env=os.environ | private, **options)


@functools.cache
def _pip_options():
    """This machine's index, wheel folders and certificates, for RUN steps and not the image."""
    listed = tools.run(sys.executable, "-m", "pip", "config", "list").splitlines()
    settings = {}
    for line in sorted(listed, key=lambda line: line.startswith(":env:")):
        name, value = line.split("=", 1)
        settings[name.rsplit(".", 1)[-1]] = value.strip("'")
    lines, mounts = ["[global]", "disable-pip-version-check = true", "compile = false"], []
    for name in ("index-url", "find-links", "cert"):
        values = settings.get(name, "").split()
        for number, value in enumerate(values):
            if value.startswith("/") and Path(value).exists():
                values[number] = f"/run/pip-{name}-{number}"
                mounts.append(f"--volume={value}:{values[number]}:ro")
        if values:
            lines.append(f"{name} = {' '.join(values)}")
    draft = _STORAGE / f"pip.{uuid.uuid4().hex}"  # Another build may be reading the file.
    draft.write_text("\n".join(lines))
    draft.replace(_STORAGE / "pip.conf")
    return [f"--volume={_STORAGE}/pip.conf:/etc/pip.conf:ro", *mounts]


def build(tag, context, containerfile="Containerfile", **build_arguments):
    # Buildah's default limits are higher than a sandbox may raise its own.
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    options = [f"--ulimit=nofile={open_files}:{open_files}", "--ulimit=nproc=4096:4096"]
    options += ["--isolation=chroot", "--pull-never", "--layers", *_pip_options()]
    options += [f"--build-arg={name}={value}" for name, value in build_arguments.items()]
    # Builds at the same time would all miss the cache, and give the tag different ids. Loading one
    # would then take away the id to which another test's sweep is pinned.
    with FileLock(_STORAGE / f"{Path(tag).name}.lock"):
        _buildah("build", *options, f"--file={context / containerfile}", f"--tag={tag}", context)
    return tag


def build_from(tag, containerfile, files=None):
    """Builds from a Containerfile's text. `files` gives each file a text, or a path to copy."""
    with tempfile.TemporaryDirectory(dir=_STORAGE / "tmp") as name:
        for file, content in {"Containerfile": containerfile, **(files or {})}.items():
            if isinstance(content, Path):
                shutil.copy(content, Path(name, file))
            else:
                Path(name, file).write_text(content)
        return build(tag, Path(name))


def with_bytecode(tag, image, *arguments):
    """The image, with the bytecode of what `python ARGUMENTS` imports.

    Pods cannot write bytecode, and pip would take ten times as long to compile everything.
    """
    user = _buildah("inspect", "--type=image", "--format={{.OCIv1.Config.User}}", image).strip()
    command = json.dumps(["python", *arguments])
    return build_from(tag, f"FROM {image}\nUSER 0\nRUN {command}\nUSER {user or 0}")


def load(cluster, tag):
    """Sends only the layers that the cluster has not been given yet."""
    with FileLock(_STORAGE / "load.lock"):
        given = set(_LOADED.glob("blobs/*/*"))
        # Buildah would compress the layers, or else write all of them again.
        source = f"containers-storage:[overlay@{_STORAGE}/root+{_STORAGE}/run]{tag}"
        copy = ("skopeo", "copy", "--quiet", "--dest-oci-accept-uncompressed-layers")
        tools.run("unshare", "--mount", *copy, source, f"oci:{_LOADED}:{tag}")
        blobs = [blob.relative_to(_LOADED) for blob in {*_LOADED.glob("blobs/*/*")} - given]
        archive = ["tar", "--create", "oci-layout", "index.json", *blobs]
        with subprocess.Popen(archive, cwd=_LOADED, stdout=subprocess.PIPE) as tar:
            cluster.load_image(tar.stdout)
        (_LOADED / "index.json").unlink()  # so that the next one names only its own image
    return tag


def forget_loaded():
    shutil.rmtree(_LOADED, ignore_errors=True)


def remove_untagged():
    _buildah("rm", "--all")  # the containers of builds that failed
    _buildah("rmi", "--prune")


def pause():
    recipe = 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/pause", "-P"]'
    return build_from(PAUSE_IMAGE, recipe, {"pause": Path(shutil.which("catatonit"))})


def busybox():
    """One file, /bin/sh, with the usual commands built in."""
    recipe = "FROM scratch\nCOPY sh /bin/sh"
    return build_from("localhost/busybox:test", recipe, {"sh": Path(shutil.which("busybox"))})


def bare_shell():
    """dash and its C library, and no other program: not even `sleep` or `cat`."""
    dash = Path(shutil.which("dash"))
    libraries = [Path(word) for word in tools.run("ldd", dash).split() if word.startswith("/")]
    copies = [f"COPY {library.name} {library}" for library in libraries]
    recipe = "\n".join(["FROM scratch", "COPY dash /bin/sh", *copies])
    return build_from("localhost/dash:test", recipe, {f.name: f for f in (dash, *libraries)})


def seaweedfs():
    """Like the upstream image where the chart relies on it: `weed` on the path, and a shell."""
    return build_from(SEAWEEDFS, f"FROM {base()}\nCOPY weed /usr/bin/", {"weed": tools.weed()})


def base():
    """Debian with Python 3.11, in place of the bases that would have to be pulled."""
    contents = ["--variant=essential", "--include=python3-venv,ca-certificates,libstdc++6"]
    contents += [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale")]
    recipe = (
        "FROM scratch\nADD root.tar /\n"
        "ENV LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    )
    # Not seedsweep's `digest`: `ahead` gets here before seedsweep is installed.
    version = hashlib.sha256(json.dumps([contents, recipe]).encode()).hexdigest()[:24]
    tag = f"localhost/python-base:{version}"
    with (
        FileLock(_STORAGE / "base.lock"),
        tempfile.TemporaryDirectory(dir=_STORAGE / "tmp") as folder,
    ):
        if _buildah("inspect", "--type=image", tag, check=False).returncode:
            root = Path(folder, "root.tar")
            bootstrap = ("unshare", "--mount", "mmdebstrap", *contents, "bookworm", root)
            tools.download(*bootstrap, seconds=240)
            build_from(tag, recipe, {root.name: root})
    return tag


def scientific_base():
    """The base with pip and the packages that both locks pin, which are then installed once.

    Each Containerfile still installs the rest of its lock, and `pip check` finds what that lacks.
    """
    locks = [(_LOCKS / f"{name}.txt").read_text().splitlines() for name in ("control", "torch-cpu")]
    pins = "\n".join(line for line in locks[0] if line in locks[1])
    recipe = (
        f"FROM {base()}\nCOPY pins.txt /tmp/\n"
        "RUN python3 -m venv /opt/seedsweep"
        " && /opt/seedsweep/bin/pip install --no-cache-dir --no-deps --requirement /tmp/pins.txt"
        " && find /opt/seedsweep -type d -name tests -prune -exec rm -r {} +\n"
        "ENV PATH=/opt/seedsweep/bin:$PATH"
    )
    return build_from("localhost/scientific-base:test", recipe, {"pins.txt": pins})


def product(tag, containerfile, packages, source=tools.REPO, **build_arguments):
    """One of the project's own images, with the bytecode for these packages of ours."""
    file = f"images/{containerfile}.Containerfile"
    image = build(f"{tag}-as-released", source, file, **build_arguments)
    return with_bytecode(tag, image, "-c", _IMPORT_EVERY_MODULE, *packages)


def control():
    packages = [f"seedsweep_{name}" for name in ("core", "jobs", "analysis", "operator")]
    return product(CONTROL, "control", packages, BASE=scientific_base())


def torch():
    lock = "images/locks/torch-cpu.txt"
    return product(TORCH, "torch", ["seedsweep_jobs"], BASE=scientific_base(), PACKAGES=lock)
