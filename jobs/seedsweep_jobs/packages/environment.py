"""What the default training image holds, and the wheels that a sweep adds to it."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import Field

from seedsweep_core import layout
from seedsweep_core.documents import Document, Part
from seedsweep_core.errors import InputError
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.datasets.finder import file_digest

# The courier has little memory, and holds all of an upload at once.
PART_BYTES = 32 * 2**20


class Installed(Part):
    version: str
    requires: list[str]
    extras: list[str]


class ImageContents(Document):
    """As `in_image.describe` found it."""

    markers: dict[str, str]
    """The values of `python_version`, `sys_platform` and the other environment markers."""
    platforms: list[str]
    """The platform tags of the wheels that work there."""
    packages: dict[str, Installed]

    @property
    def digest(self) -> str:
        """Leaves out seedsweep, so that a release with the same libraries stops no sweep."""
        versions = {name: each.version for name, each in self.packages.items()}
        return digest([self.markers["python_full_version"], versions | {"seedsweep": ""}])


class Wheel(Part):
    file: Annotated[str, Field(pattern=r"^\w[\w.+!-]*\.whl$")]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    size: int

    @classmethod
    def of(cls, path: Path) -> "Wheel":
        return cls(file=path.name, sha256=file_digest(path), size=path.stat().st_size)

    @property
    def keys(self) -> list[str]:
        prefix = layout.wheel_prefix(self.sha256)
        return [f"{prefix}{start // PART_BYTES}" for start in range(0, self.size, PART_BYTES)]

    def is_stored(self, store: Store) -> bool:
        return all(map(store.exists, self.keys))

    def upload(self, store: Store, path: Path) -> None:
        with path.open("rb") as file:
            for key in self.keys:
                store.put(key, file.read(PART_BYTES))

    def download(self, store: Store, folder: Path) -> None:
        with (folder / self.file).open("xb") as file:
            file.writelines(self._checked_parts(store))

    def _checked_parts(self, store: Store) -> Iterator[bytes]:
        found = hashlib.sha256()
        for key in self.keys:
            found.update(part := store.get(key) or b"")
            yield part
        if found.hexdigest() != self.sha256:
            raise InputError(
                f"the store's copy of {self.file} is missing or damaged. "
                "Submit again, and add --upgrade if this error remains"
            )


class Environment(Document):
    source: str
    """The digest of the requirements and the image for which the wheels were chosen."""
    image: str
    """The digest of the `ImageContents`, whose packages the wheels rely on."""
    wheels: list[Wheel]

    @property
    def digest(self) -> str:
        return digest([self.image, {each.file: each.sha256 for each in self.wheels}])
