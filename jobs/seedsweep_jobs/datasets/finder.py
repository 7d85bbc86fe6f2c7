"""Finds a data set's file or folder on disk, in the store or at its publisher, and fetches it."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from seedsweep_core import layout
from seedsweep_core.catalogue import Download, catalogue
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.store import Store, StoreRefusal, open_store
from seedsweep_core.values import digest as digest_of
from seedsweep_jobs.datasets.function import FUNCTION, call_function


@dataclass(frozen=True)
class DataFinder:
    store: Store
    folder: Path | None
    """The folder of the sweep file. None on a cluster, unless the code was submitted."""
    data_folder: Path | None
    scratch: Path
    submitted: Mapping[str, str] | None = None
    """On a cluster, where no data function is called since this process holds the store's
    credentials: by function, the digest of the file that `seedsweep submit` made with it."""

    def find_published(self, published: Download) -> Path | None:
        """Returns the user's copy of a catalogue file, from `--data` or from the store."""
        names = [published.file, *[f"{published.file}.gz"] * published.file.endswith(".csv")]
        if self.data_folder:
            present = {path.name.lower(): path for path in self.data_folder.iterdir()}
            if found := [present[name.lower()] for name in names if name.lower() in present]:
                return found[0]
        copies = (self._fetch(self.store, layout.dataset_key(name)) for name in names)
        return next(filter(None, copies), None)

    def download(self, published: Download) -> Path:
        """Downloads a catalogue file, and keeps it in the store so that this happens once.

        Its key differs from that of a user's copy, which must be fetched and hashed for each plan.
        """
        from seedsweep_jobs.datasets.download import DownloadError, download_to, sources_of

        name, url = published.file, published.url
        key = layout.dataset_key(f"downloads/{digest_of([url, published.sha256])}/{name}")
        if cached := self._fetch(self.store, key):
            return cached
        file = Path(tempfile.mkdtemp(dir=self.scratch), name)
        fix = f"put {name} at {self.store.url}/{layout.dataset_key(name)}"
        if self.folder:
            fix = f"give --data with a folder that holds {name}, or {fix}"
        problems = []
        for source in sources_of(published):
            try:
                download_to(file, source)
            except DownloadError as error:
                problems.append(f"cannot download {source} ({error})")
                continue
            if not published.sha256:  # An unchecked file may be a proxy's error page.
                return file
            if file_digest(file) == published.sha256:
                self.store.upload(key, file)
                return file
            problems.append(f"{source} does not have the published checksum")
        raise InputError("; ".join([*problems, fix]))

    def find(self, location: str) -> Path | None:
        if location.startswith("s3://"):
            bucket, _, key = location.removeprefix("s3://").partition("/")
            try:
                return self._fetch(open_store(f"s3://{bucket}"), key)
            except StoreRefusal as error:
                raise InputError(f"cannot read {location}: {error}") from None
        found = next(filter(Path.exists, self._local_paths(location)), None)
        return found or self._fetch(self.store, _key_of(location))

    def require(self, location: str) -> Path:
        if found := self.find(location):
            return found
        if location.startswith("s3://"):
            raise InputError(f"there is nothing at {location}")
        if FUNCTION.fullmatch(location):
            return self._returned_by(location)
        if file := re.fullmatch(r"(?:\./)?(.+)\.py:(\w+)", location):
            module = file[1].replace("/", ".")
            raise InputError(f"name the module and not its file, as in {module}:{file[2]}")
        path = Path(location).expanduser()
        if path.name == location and not path.suffix:
            raise InputError(
                f"unknown data set '{location}'. {suggest(location, catalogue().datasets)}"
            )
        tried = [*map(str, self._local_paths(location)), f"{self.store.url}/{_key_of(location)}"]
        raise InputError(
            f"cannot find {location}" + ("" if path.is_absolute() else f" at {' or '.join(tried)}")
        )

    def _returned_by(self, function: str) -> Path:
        if self.submitted is None and self.folder:
            return call_function(function, self.folder, self.scratch)
        digest = (self.submitted or {}).get(function)
        if file := digest and self._fetch(self.store, layout.snapshot_arrays_key(digest)):
            return file
        raise InputError(
            f"a cluster does not call {function}, since your code must not run beside the store's "
            "credentials. Use `seedsweep submit`, which calls it on your machine and sends its "
            f"arrays, or save them as an .npz file in {self.store.url}/{layout.dataset_key('')}"
        )

    def has_folders_in(self, location: str) -> bool:
        """Whether it has two or more subfolders, as a folder of classes or of splits does."""
        prefix = f"{_key_of(location)}/"
        if found := next(filter(Path.is_dir, self._local_paths(location)), None):
            return sum(path.is_dir() for path in found.iterdir()) > 1
        below = (key.removeprefix(prefix).partition("/") for key in self.store.keys(prefix))
        return len({folder for folder, _, rest in below if rest}) > 1

    def _local_paths(self, location: str) -> list[Path]:
        path = Path(location).expanduser()
        places = [base / path for base in (self.data_folder, self.folder) if base]
        if self.data_folder:
            places.insert(1, self.data_folder / path.name)
        return [path] if path.is_absolute() else places

    def _fetch(self, store: Store, key: str) -> Path | None:
        key = key.rstrip("/")
        if {"", ".", ".."} & {*key.split("/")}:
            return None
        target = Path(tempfile.mkdtemp(dir=self.scratch), PurePosixPath(key).name)
        # Some servers answer for a folder as if it were an empty file.
        keys = store.keys(f"{key}/") or ([key] if store.exists(key) else [])

        def copy(each: str) -> None:
            file = Path(f"{target}{each.removeprefix(key)}")
            if ".." not in file.parts:
                file.parent.mkdir(parents=True, exist_ok=True)
                store.download(each, file)

        store.map(copy, keys)
        return target if keys else None


def _key_of(location: str) -> str:
    return layout.dataset_key(str(PurePosixPath(location)))


def file_digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()
