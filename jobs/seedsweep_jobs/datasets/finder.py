"""Brings a data set's file or folder to this machine, from wherever it is."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from seedsweep_core import layout
from seedsweep_core.catalogue import Download, catalogue
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.store import Store, StoreRefusal, open_store
from seedsweep_core.values import digest as digest_of


@dataclass(frozen=True)
class DataFinder:
    store: Store
    folder: Path | None
    """The sweep file's; None on a cluster."""
    data_folder: Path | None
    scratch: Path

    def find_published(self, published: Download) -> Path | None:
        """A copy that the user put within reach."""
        names = [published.file, *[f"{published.file}.gz"] * published.file.endswith(".csv")]
        if self.data_folder:
            present = {path.name.lower(): path for path in self.data_folder.iterdir()}
            if found := [present[name.lower()] for name in names if name.lower() in present]:
                return found[0]
        return next(
            filter(None, (self._fetch(self.store, layout.dataset_key(n)) for n in names)), None
        )

    def download(self, published: Download) -> Path:
        """From the publisher, and into the store, so that it happens once.

        It is kept apart from the user's copies, which have to be fetched and hashed for each plan.
        """
        from http.client import HTTPException
        from urllib.request import urlopen

        name, url = published.file, published.url
        key = layout.dataset_key(f"downloads/{digest_of([url, published.sha256])}/{name}")
        if earlier := self._fetch(self.store, key):
            return earlier
        file = self._new_folder() / name
        by_hand = f"put {name} at {self.store.url}/{layout.dataset_key(name)}"
        if self.folder:
            by_hand = f"give --data with a folder that holds {name}, or {by_hand}"
        try:
            with urlopen(url, timeout=30) as response, file.open("wb") as copy:
                shutil.copyfileobj(response, copy)
                if response.length:  # Reading in blocks takes a broken connection for the end.
                    raise HTTPException("the connection broke")
        except (OSError, HTTPException) as error:
            raise InputError(f"cannot download {url} ({error}); {by_hand}") from None
        if published.sha256 and file_digest(file) != published.sha256:
            raise InputError(f"{url} does not have the published checksum; {by_hand}")
        if published.sha256:  # An unchecked file may be a proxy's error page.
            self.store.upload(key, file)
        return file

    def look_for(self, location: str) -> Path | None:
        if location.startswith("s3://"):
            bucket, _, key = location.removeprefix("s3://").partition("/")
            try:
                return self._fetch(open_store(f"s3://{bucket}"), key)
            except StoreRefusal as error:
                raise InputError(f"cannot read {location}: {error}") from None
        found = next(filter(Path.exists, self._places(location)), None)
        return found or self._fetch(self.store, _key_of(location))

    def find_own(self, location: str) -> Path:
        if found := self.look_for(location):
            return found
        if location.startswith("s3://"):
            raise InputError(f"there is nothing at {location}")
        path = Path(location).expanduser()
        if path.name == location and not path.suffix:
            raise InputError(
                f"unknown data set '{location}'. {suggest(location, catalogue().datasets)}"
            )
        tried = [*map(str, self._places(location)), f"{self.store.url}/{_key_of(location)}"]
        raise InputError(
            f"cannot find {location}" + ("" if path.is_absolute() else f" at {' or '.join(tried)}")
        )

    def has_folders_in(self, location: str) -> bool:
        """Whether it is a folder with two or more below it, as one of classes or splits has."""
        prefix = f"{_key_of(location)}/"
        if found := next(filter(Path.is_dir, self._places(location)), None):
            return sum(path.is_dir() for path in found.iterdir()) > 1
        below = (key.removeprefix(prefix).partition("/") for key in self.store.keys(prefix))
        return len({folder for folder, _, rest in below if rest}) > 1

    def _places(self, location: str) -> list[Path]:
        path = Path(location).expanduser()
        places = [base / path for base in (self.data_folder, self.folder) if base]
        if self.data_folder:
            places.insert(1, self.data_folder / path.name)
        return [path] if path.is_absolute() else places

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


def _key_of(location: str) -> str:
    return layout.dataset_key(str(PurePosixPath(location)))


def file_digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()
