"""Reads a requirements.txt, and fetches its wheels for the training image, with the user's pip."""

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from seedsweep_cli.cluster import pip_program
from seedsweep_cli.cluster.ignore_rules import IGNORE_FILE
from seedsweep_core.errors import InputError
from seedsweep_core.values import digest
from seedsweep_jobs.packages.environment import ImageContents
from seedsweep_jobs.packages.in_image import PROJECT

FILE_NAME = "requirements.txt"
# Some indexes take a password in front of the host, and others a token in the path.
_MAY_HOLD_A_SECRET = re.compile(
    r"://(?!git@)[^/\s]*@|://\S*\?|^\s*(-i|-f|--ind|--ext|--fin).*://", re.MULTILINE
)
_PIP_VARIABLES = {
    "PIP_REQUIRE_VIRTUALENV": "0",
    "SOURCE_DATE_EPOCH": "315532800",  # The same source then builds the same bytes.
}
_WAYS_OUT = (
    f"To install nothing, add the line {FILE_NAME} to {IGNORE_FILE}, or give the experiments an "
    "`image` that has their packages"
)


@dataclass(frozen=True)
class Requirements:
    file: Path
    project: Path
    """The sweep file's folder."""
    digest: str
    """Of the lines of this file and those that it includes, without comments."""
    names_local_files: bool
    """Whether it installs from files of this machine, which may change while its text does not."""
    private_files: list[Path]
    """The files among them, and pip's settings, where a URL may hold a password."""

    @classmethod
    def read(cls, file: Path, project: Path) -> "Requirements | None":
        """None if it asks for no package."""
        with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
            answer = _pip(file, Path(scratch), {}, "--quiet")
        if answer is None:
            raise InputError(f"pip cannot read {file}, and says why above. {_WAYS_OUT}")
        texts = answer["texts"]
        private = [name for name in texts if _MAY_HOLD_A_SECRET.search(texts[name])]
        files = [Path(os.path.normpath(file.parent / name)) for name in private]
        files += [file.with_name(name) for name in ("pip.conf", "pip.ini")]
        found = cls(file, project, digest(answer["lines"]), answer["local"], files)
        return None if answer["empty"] else found

    def fetch(
        self, image: ImageContents, preferred: Mapping[str, str], scratch: Path
    ) -> list[Path]:
        """The wheels that the image lacks. `preferred` versions are chosen wherever they fit."""
        python = image.markers["python_full_version"]
        (scratch / "wheels").mkdir()
        request = {
            "markers": image.markers,
            "installed": str(_as_installed(image, scratch / "the-training-image")),
            "preferred": preferred,
            "wheels": str(scratch / "wheels"),
        }
        options = [f"--python-version={python}", "--implementation=cp", "--prefer-binary"]
        options += [f"--abi=cp{image.markers['python_version'].replace('.', '')}"]
        options += [f"--platform={name}" for name in image.platforms]
        if (answer := _pip(self.file, scratch, request, *options)) is None:
            raise InputError(
                f"pip cannot get the packages of {self.file} for the training image, which has "
                f"Python {python} on Linux ({image.markers['platform_machine']}), and says why "
                f"above. {_WAYS_OUT}"
            )
        for wheel in answer["wheels"]:
            if wheel["built"]:
                _check_is_portable(Path(wheel["path"]), image)
            if wheel["editable"]:
                self._link_to_snapshot(Path(wheel["path"]))
        return sorted(Path(wheel["path"]) for wheel in answer["wheels"])

    def _link_to_snapshot(self, wheel: Path) -> None:
        """The wheel of an editable project holds no code, only paths on this machine."""
        there = str(Path(PROJECT, os.path.relpath(self.file.parent, self.project)))
        with zipfile.ZipFile(wheel) as archive:
            members = {each: archive.read(each) for each in archive.infolist()}
        with zipfile.ZipFile(wheel, "w") as archive:
            for member, content in members.items():
                if member.filename.endswith(".dist-info/RECORD"):
                    content = "".join(f"{each.filename},,\n" for each in members).encode()
                archive.writestr(
                    member, content.replace(bytes(self.file.parent.resolve()), there.encode())
                )


def _pip(file: Path, scratch: Path, request: Mapping[str, Any], *options: str) -> Any:
    """The answer of `pip_program`, or None if it failed. pip prints to the terminal."""
    (scratch / "request.json").write_text(json.dumps(request))
    command = [sys.executable, pip_program.__file__, str(scratch), "install", "-r", file.name]
    # Nothing is installed. The root only keeps pip from checking this machine's environment.
    command += [f"--root={scratch}", "--no-user", "--root-user-action=ignore"]
    command += ["--disable-pip-version-check", *options]
    if subprocess.call(command, cwd=file.parent, env=os.environ | _PIP_VARIABLES, stdout=2):
        return None
    return json.loads((scratch / "answer.json").read_text())


def _as_installed(image: ImageContents, folder: Path) -> Path:
    """Writes just enough of the image's packages for pip to take them as installed."""
    for name, package in image.packages.items():
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
        lines += [f"Provides-Extra: {each}" for each in package.extras]
        lines += [f"Requires-Dist: {each}" for each in package.requires]
        info = folder / re.sub(
            r"[^\w.+!-]", "_", f"{name.replace('-', '_')}-{package.version}.dist-info"
        )
        info.mkdir(parents=True)
        (info / "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder


def _check_is_portable(wheel: Path, image: ImageContents) -> None:
    name, version, _, tags = parse_wheel_filename(wheel.name)
    if any(tag.platform != "any" for tag in tags):
        raise InputError(
            f"{name} {version} has compiled code, and no wheel for Python "
            f"{image.markers['python_version']} on Linux ({image.markers['platform_machine']}). "
            "What is compiled on this machine may not run in the training image. Ask for a "
            "version that has a wheel, or give the experiments an `image` that has the package"
        )
