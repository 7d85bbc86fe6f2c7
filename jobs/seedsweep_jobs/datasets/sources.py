"""Brings a data set's file or folder to this machine, from wherever it is."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from seedsweep import layout
from seedsweep.catalogue import Dataset, catalogue
from seedsweep.errors import InputError, suggest
from seedsweep.store import Store, open_store


@dataclass(frozen=True)
class Sources:
    store: Store
    folder: Path | None
    """The sweep file's; None on a cluster."""
    data_folder: Path | None
    scratch: Path

    def find_published(self, dataset: Dataset) -> Path | None:
        """A copy that the user or an earlier download put within reach."""
        names = [dataset.file, f"{dataset.file}.gz"]
        if self.data_folder:
            present = {path.name.lower(): path for path in self.data_folder.iterdir()}
            if found := [present[name.lower()] for name in names if name.lower() in present]:
                return found[0]
        return next(
            filter(None, (self._fetch(self.store, layout.dataset_key(n)) for n in names)), None
        )

    def download(self, dataset: Dataset) -> Path:
        """From the publisher, and into the store, so that it happens once."""
        from http.client import HTTPException
        from urllib.request import urlopen

        file, key = self._new_folder() / dataset.file, layout.dataset_key(dataset.file)
        by_hand = f"put {dataset.file} at {self.store.url}/{key}"
        if self.folder:
            by_hand = f"give --data with a folder that holds {dataset.file}"
        try:
            with urlopen(dataset.url, timeout=30) as response, file.open("wb") as copy:
                shutil.copyfileobj(response, copy)
        except (OSError, HTTPException) as error:
            raise InputError(f"cannot download {dataset.url} ({error}); {by_hand}") from None
        if file_digest(file) != dataset.sha256:
            raise InputError(f"{dataset.url} does not have the published checksum; {by_hand}")
        self.store.upload(key, file)
        return file

    def find_own(self, location: str) -> Path:
        if location.startswith("s3://"):
            bucket, _, key = location.removeprefix("s3://").partition("/")
            if found := self._fetch(open_store(f"s3://{bucket}"), key):
                return found
            raise InputError(f"there is nothing at {location}")
        path = Path(location).expanduser()
        places = [base / path for base in (self.data_folder, self.folder) if base]
        if self.data_folder:
            places.insert(1, self.data_folder / path.name)
        for place in [path] if path.is_absolute() else places:
            if place.exists():
                return place
        key = layout.dataset_key(str(PurePosixPath(location)))
        if found := self._fetch(self.store, key):
            return found
        if path.name == location and not path.suffix:
            raise InputError(
                f"unknown data set '{location}'. {suggest(location, catalogue().datasets)}"
            )
        tried = [*map(str, places), f"{self.store.url}/{key}"]
        raise InputError(
            f"cannot find {location}" + ("" if path.is_absolute() else f" at {' or '.join(tried)}")
        )

    def _fetch(self, store: Store, key: str) -> Path | None:
        key = key.rstrip("/")
        if {"", ".", ".."} & {*key.split("/")}:
            return None
        target = self._new_folder() / PurePosixPath(key).name
        # Some servers answer for a folder as if it were an empty file.
        keys = store.keys(f"{key}/") or ([key] if store.exists(key) else [])

        def copy(each: str) -> None:
            file = Path(f"{target}{each.removeprefix(key)}")
            if ".." not in file.parts:
                file.parent.mkdir(parents=True, exist_ok=True)
                store.download(each, file)

        store.map(copy, keys)
        return target if keys else None

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def file_digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()
