"""Builds the project's images from a clone, and delivers them to a registry or a kind cluster."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from seedsweep_cli.terminal import say
from seedsweep_core.errors import InputError
from seedsweep_core.values import digest

BUILDERS = ("docker", "podman", "buildah")
CHART = "charts/seedsweep"
# The locks are for this platform, and a Mac would otherwise build for arm64.
_PLATFORM = "linux/amd64"
_WITHOUT_CUDA = (
    "BASE=docker.io/library/python:3.11-slim-bookworm",
    "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu",
)


class StepFailed(Exception):
    """A program has failed, and has printed why. The message says what to do next."""


def need(program: str) -> str:
    if not shutil.which(program):
        raise InputError(f"this command needs {program} on your PATH")
    return program


def run_step(command: Sequence[str], advice: str) -> None:
    say(f"+ {shlex.join(command)}", stderr=True)
    if subprocess.run(command).returncode:
        raise StepFailed(f"`{' '.join(command[:2])}` failed. {advice}")


def choose_builder(wanted: str | None) -> str:
    if builder := wanted or next(filter(shutil.which, BUILDERS), None):
        return need(builder)
    raise InputError("building the images needs docker, podman or buildah on your PATH")


@dataclass(frozen=True)
class Images:
    source: Path
    cpu: bool
    build_arguments: Sequence[str]

    def tag(self) -> str:
        """Changes with whatever goes into an image, because nodes cache images by their tag."""
        rules = (self.source / ".dockerignore").read_text().splitlines()
        tops = [self.source / rule[1:] for rule in [*rules, "!images"] if rule.startswith("!")]
        contents = {
            file.relative_to(self.source).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for top in tops
            for file in [top, *top.rglob("*")]
            if file.is_file() and "__pycache__" not in file.parts
        }
        version = yaml.safe_load((self.source / CHART / "Chart.yaml").read_text())["appVersion"]
        inputs = [sorted(contents.items()), self.cpu, list(self.build_arguments)]
        return f"{version}-{digest(inputs)[:10]}"

    def build(self, builder: str, name: str, reference: str) -> None:
        """`name` is control, torch or tensorflow."""
        file, arguments = "control", []
        if name != "control":
            lock = f"PACKAGES=images/locks/{name}-{'cpu' if self.cpu else 'cuda'}.txt"
            file, arguments = "torch", [lock, *(_WITHOUT_CUDA if self.cpu else ())]
        command = [builder, "build", f"--platform={_PLATFORM}", f"--tag={reference}"]
        command += ["--layers"] * (builder == "buildah")  # The others cache layers by default.
        command += [f"--build-arg={each}" for each in [*arguments, *self.build_arguments]]
        command += [f"--file={self.source}/images/{file}.Containerfile", str(self.source)]
        run_step(command, "To use another program, give --builder.")


def push(builder: str, reference: str) -> None:
    host = reference.partition("/")[0]
    advice = f"Run `{builder} login {host}`. Some registries also need the repository to exist."
    run_step([builder, "push", reference], advice)


def load_into_kind(builder: str, reference: str, cluster: str) -> None:
    """Through an archive, because `kind load docker-image` finds only Docker's images."""
    # /tmp is often in memory, and an image with CUDA has several gigabytes.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        archive = f"{folder}/image.tar"
        save = ["save", f"--output={archive}", reference]
        if builder == "buildah":
            save = ["push", reference, f"docker-archive:{archive}:{reference}"]
        run_step([builder, *save], "Check that /var/tmp has room for the image.")
        load = ["kind", "load", "image-archive", archive, f"--name={cluster}"]
        run_step(load, "`kind get clusters` lists the clusters.")
