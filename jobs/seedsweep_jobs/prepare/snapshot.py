"""The copy of a user's files that `seedsweep submit` puts in the store, named by their hash."""

import hashlib
import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from pydantic import Field

from seedsweep_core import layout
from seedsweep_core.documents import Document, Part
from seedsweep_core.errors import InputError
from seedsweep_core.store import Store
from seedsweep_core.store.base import checked
from seedsweep_core.values import digest
from seedsweep_jobs.datasets.finder import file_digest
from seedsweep_jobs.inputs.project_files import CodePatterns, is_below
from seedsweep_jobs.packages.environment import Environment

MAX_BYTES = 100 * 2**20
MAX_FILES = 20_000


class FileEntry(Part):
    sha256: str
    size: int
    executable: bool


class CodeSnapshot(Document):
    folder: str
    """Where commands run: the sweep file's folder, which is `.` unless files lie above it."""
    files: dict[str, FileEntry]
    datasets: dict[str, str] = Field(default_factory=dict)
    """By data function, the digest of the file with what it returned."""
    environment: Environment | None = None
    """What pods add to the default image."""

    @classmethod
    def of(cls, folder: str, paths: Mapping[str, Path], datasets: dict[str, str]) -> "CodeSnapshot":
        def entry(path: Path) -> FileEntry:
            status = path.stat()
            executable = bool(status.st_mode & 0o100)
            return FileEntry(sha256=file_digest(path), size=status.st_size, executable=executable)

        files = {name: entry(paths[name]) for name in sorted(paths)}
        return cls(folder=folder, files=files, datasets=datasets)

    @cached_property
    def digest(self) -> str:
        files = {name: each.model_dump() for name, each in self.files.items()}
        more = [self.datasets, self.environment and self.environment.digest]
        return digest([self.folder, files, *filter(None, more)])

    def with_environment(self, environment: Environment) -> "CodeSnapshot":
        """One that adds no wheel to the image leaves the snapshot as it is."""
        added = environment if environment.wheels else None
        return CodeSnapshot.model_validate(self.model_dump() | {"environment": added})

    @property
    def size(self) -> int:
        return sum(each.size for each in self.files.values())

    @cached_property
    def from_folder(self) -> dict[str, FileEntry]:
        """The files by their paths from the folder in which commands run."""
        start = f"/{self.folder}"
        return {os.path.relpath(f"/{name}", start): each for name, each in self.files.items()}

    def upload(self, store: Store, paths: Mapping[str, Path], arrays: Mapping[str, bytes]) -> bool:
        """`arrays` are the files of `datasets`. Returns False if the store had this snapshot."""
        for name, content in arrays.items():
            if not store.exists(key := layout.snapshot_arrays_key(name)):
                store.put(key, content)
        keys = layout.snapshot_key(self.digest), layout.snapshot_archive_key(self.digest)
        if all(map(store.exists, keys)):
            return False
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, entry in self.files.items():
                content = paths[name].read_bytes()
                if hashlib.sha256(content).hexdigest() != entry.sha256:
                    raise InputError(f"{paths[name]} changed while it was read; submit again")
                archive.writestr(name, content)
        store.put(keys[1], packed.getvalue())
        self.save(store, keys[0])
        return True


class UnpackedSnapshot:
    """A snapshot on disk, in a folder that the user's programs cannot reach."""

    def __init__(self, store: Store, name: str, root: Path) -> None:
        self.name, self.root = name, root.parent.resolve() / root.name
        snapshot = unpack(store, name, self.root)
        self.folder, self.datasets = self.root / snapshot.folder, snapshot.datasets
        self.environment = snapshot.environment

    def may_contain(self, pattern: str) -> bool:
        """False if this pattern of `code` points into the image or a volume instead."""
        tops = CodePatterns(self.folder, [pattern]).roots
        inside = all(is_below(top, str(self.root)) for top in tops)
        return inside and (not pattern.startswith("/") or any(self.folder.glob(pattern.strip("/"))))


def unpack(store: Store, name: str, root: Path) -> CodeSnapshot:
    """Writes the snapshot's files to the new folder `root`, and checks their hashes."""
    snapshot = CodeSnapshot.find(store, layout.snapshot_key(name))
    key = layout.snapshot_archive_key(name)
    if snapshot is None or not store.exists(key):
        raise InputError(
            f"spec.snapshot: {store.url} has no snapshot {name}; use `seedsweep submit`"
        )
    with tempfile.TemporaryDirectory() as scratch:
        store.download(key, Path(scratch, "code.zip"))
        try:
            if snapshot.digest != name or snapshot.size > MAX_BYTES:
                raise ValueError("its list of files was changed")
            with zipfile.ZipFile(Path(scratch, "code.zip")) as archive:
                _extract(archive, snapshot, root)
        except (ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{store.url}/{key} is damaged ({error}); remove it and submit again"
            ) from None
    return snapshot


def _extract(archive: zipfile.ZipFile, snapshot: CodeSnapshot, root: Path) -> None:
    root.mkdir()
    if snapshot.folder != ".":
        (root / checked(snapshot.folder)).mkdir(parents=True)
    for name, entry in snapshot.files.items():
        path = root / checked(name)
        with archive.open(name) as member:
            content = member.read(max(entry.size, 0))
        if hashlib.sha256(content).hexdigest() != entry.sha256:
            raise ValueError(f"{name} was changed")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o777 if entry.executable else 0o666)
        path.write_bytes(content)
