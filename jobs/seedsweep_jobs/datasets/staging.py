"""Parses each data set once, and keeps its arrays in the store under a digest of their values.

So a file saved again with other line ends is the same data, and one changed value is not.
"""

import hashlib
from collections.abc import Set
from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field

from seedsweep import layout
from seedsweep.catalogue import Dataset, Problem, catalogue
from seedsweep.documents import Document, Part
from seedsweep.errors import InputError
from seedsweep.values import digest
from seedsweep_jobs.datasets.sources import Sources, file_digest

if TYPE_CHECKING:
    from pathlib import Path

    from seedsweep_jobs.datasets.splits import Array, Parsed

READER_REVISION = 1  # Raised when a reader would make other arrays of the same file.


class DataOptions(Part):
    """The parameters that say how a data set is read."""

    model_config = ConfigDict(strict=True, extra="forbid")

    columns: list[str] | None = None
    image_size: Annotated[int, Field(ge=1, le=4096)] = 64


class Staged(Document):
    digest: str
    values_digest: str
    """Without the dates, which most models never see."""
    problem: Problem
    borders: tuple[int, int, int]
    notes: list[str]


class Stager:
    def __init__(self, sources: Sources, write: bool) -> None:
        self._sources, self._store, self._write = sources, sources.store, write
        self._staged: dict[tuple[str, str], Staged] = {}

    def stage(self, location: str, options: DataOptions) -> Staged:
        request = location, options.model_dump_json()
        if request not in self._staged:
            try:
                self._staged[request] = self._stage(location, options)
            except OSError as error:
                raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return self._staged[request]

    def _stage(self, location: str, options: DataOptions) -> Staged:
        published = catalogue().datasets.get(location)
        if not published:
            path = self._sources.find_own(location)
        elif copy := self._sources.find_published(published):
            path = copy
        elif staged := self._earlier(_source_key(published.sha256, published, options)):
            return staged
        else:
            path = self._sources.download(published)
        key = _source_key(_content_digest(path), published, options)
        if staged := self._earlier(key):
            return staged
        parsed = _read(path, published.file if published else location, published, options)
        staged = _describe(parsed)
        if self._write:
            import numpy as np

            file = self._sources.scratch / f"{staged.digest}.npz"
            np.savez(file, **parsed.arrays)  # type: ignore[arg-type]
            self._store.upload(layout.data_key(staged.digest), file)
            staged.save(self._store, key)
        return staged

    def _earlier(self, key: str) -> Staged | None:
        staged = Staged.find(self._store, key)
        return staged if staged and self._store.exists(layout.data_key(staged.digest)) else None


def _source_key(content: str, published: Dataset | None, options: DataOptions) -> str:
    borders = published.borders if published else None
    return layout.source_key(digest([content, borders, options.model_dump(), READER_REVISION]))


def _content_digest(path: "Path") -> str:
    if not path.is_dir():
        return file_digest(path)
    from seedsweep_jobs.datasets.images import files_below

    return digest({str(file.relative_to(path)): file_digest(file) for file in files_below(path)})


def _read(path: "Path", name: str, published: Dataset | None, options: DataOptions) -> "Parsed":
    """Readers import NumPy, which `seedsweep plan` can do without once the data is staged."""
    if path.is_dir():
        from seedsweep_jobs.datasets.images import read_images

        return read_images(path, name, options.image_size)
    if path.suffix.lower() == ".npz":
        from seedsweep_jobs.datasets.arrays import read_arrays

        return read_arrays(path, name)
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        from seedsweep_jobs.datasets.series import read_series

        return read_series(path, name, options.columns, published.borders if published else None)
    raise InputError(f"{name} is not a CSV time series, an .npz file or a folder of images")


def _arrays_digest(arrays: "dict[str, Array]", names: Set[str]) -> str:
    values = hashlib.sha256()
    for name in sorted(names):
        values.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        values.update(arrays[name].reshape(-1).data)
    return values.hexdigest()[:32]


def _describe(parsed: "Parsed") -> Staged:
    arrays = parsed.arrays
    problem: Problem = "forecast"
    if "targets" in arrays:
        problem = "classify" if arrays["targets"].dtype.kind == "i" else "regress"
    return Staged(
        digest=_arrays_digest(arrays, arrays.keys()),
        values_digest=_arrays_digest(arrays, arrays.keys() - {"calendar"}),
        problem=problem,
        borders=tuple(arrays["borders"].tolist()),
        notes=parsed.notes,
    )
