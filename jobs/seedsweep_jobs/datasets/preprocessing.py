"""Turns a data set into the arrays that trainers load, or finds them in the cache.

Data is identified by its values, so a file that is saved with other line ends is the same data.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field

from seedsweep_core import layout
from seedsweep_core.catalogue import Dataset, Problem, catalogue
from seedsweep_core.documents import Part
from seedsweep_core.errors import InputError
from seedsweep_core.values import digest
from seedsweep_jobs.datasets.array_cache import PENDING, ArrayCache, CachedArrays, arrays_digest
from seedsweep_jobs.datasets.finder import DataFinder, file_digest
from seedsweep_jobs.datasets.weights import PreparedWeights, prepare_weights

if TYPE_CHECKING:
    from seedsweep_jobs.datasets.readers.splits import ParsedData

READER_REVISION = 2  # Increase this when a reader would make other arrays of the same file.
SERIES_REVISION = 3  # Likewise for users' CSV files alone, so that images stay cached.


class DataOptions(Part):
    """The parameters that say how a data set is read."""

    model_config = ConfigDict(strict=True, extra="forbid")

    columns: list[str] | None = None
    image_size: Annotated[int, Field(ge=1, le=4096)] = 64


class PreparedData(CachedArrays):
    values_digest: str
    """The digest of the arrays without the dates, which most models never see."""
    problem: Problem
    borders: tuple[int, int, int]
    notes: list[str]
    input_shape: tuple[int, ...] | None = None
    """The shape of one sample. None for a time series."""
    scaling: str | None = None
    """The digest of `ParsedData.scaling`, kept apart because other units give the same runs."""


class Preprocessor:
    def __init__(self, finder: DataFinder, write: bool) -> None:
        """Without `write`, nothing is downloaded or decoded from an archive; it stays pending."""
        self._finder, self._cache = finder, ArrayCache(finder, write)
        self._datasets: dict[tuple[str, str], PreparedData] = {}
        self._weights: dict[str, PreparedWeights] = {}
        self._published: dict[str, Dataset | None] = {}

    def published(self, location: str) -> Dataset | None:
        """The catalogue's data set of that name, unless the user has an image folder so named."""
        if location not in self._published:
            dataset = catalogue().datasets.get(location)
            shadowed = dataset and dataset.images and self._finder.has_folders_in(location)
            self._published[location] = None if shadowed else dataset
        return self._published[location]

    def dataset(self, location: str, options: DataOptions) -> PreparedData:
        request = location, options.model_dump_json()
        if request not in self._datasets:
            with _explaining_os_errors():
                if dataset := self.published(location):
                    self._datasets[request] = self._prepare_published(location, dataset, options)
                else:
                    self._datasets[request] = self._prepare_own(location, options)
        return self._datasets[request]

    def weights(self, location: str) -> PreparedWeights:
        if location not in self._weights:
            with _explaining_os_errors():
                self._weights[location] = prepare_weights(location, self._cache)
        return self._weights[location]

    def _prepare_own(self, location: str, options: DataOptions) -> PreparedData:
        path = self._finder.require(location)
        revision = SERIES_REVISION if _is_series(path) else READER_REVISION
        key = _source_key(_content_digest(path), None, options, revision)
        return self._cached(key) or self._save(_read_own(path, location, options), key)

    def _prepare_published(self, name: str, dataset: Dataset, options: DataOptions) -> PreparedData:
        copies = {each: self._finder.find_published(each) for each in dataset.files}
        contents = {
            each: file_digest(copy) if copy else each.sha256 or each.url
            for each, copy in copies.items()
        }
        key = _source_key(" ".join(contents.values()), dataset, options, READER_REVISION)
        if prepared := self._cached(key):
            return prepared
        if not self._cache.write and (dataset.images or not all(copies.values())):
            return _from_catalogue(dataset, options, key)
        files = [copy or self._finder.download(each) for each, copy in copies.items()]
        parsed = _read_published(files, name, dataset, options)
        parsed.notes += [
            f"{name}: {each.file} does not have the publisher's checksum, and is used as it is"
            for each, content in contents.items()
            if dataset.images and each.sha256 not in (content, None)
        ]
        return self._save(parsed, key)

    def _cached(self, key: str) -> PreparedData | None:
        prepared = self._cache.find(PreparedData, key)
        return (
            prepared
            if prepared and (prepared.problem == "forecast" or prepared.input_shape)
            else None
        )

    def _save(self, parsed: "ParsedData", key: str) -> PreparedData:
        prepared = _describe(parsed)
        if prepared.scaling and parsed.scaling:
            self._cache.put(prepared.scaling, parsed.scaling)
        self._cache.save(prepared, parsed.arrays, key)
        return prepared


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _source_key(
    content: str, published: Dataset | None, options: DataOptions, revision: int
) -> str:
    how = published and (published.images.model_dump() if published.images else published.borders)
    return layout.source_key(digest([content, how, options.model_dump(), revision]))


def _content_digest(path: Path) -> str:
    if not path.is_dir():
        return file_digest(path)
    from seedsweep_jobs.datasets.readers.image_folders import files_below

    return digest({str(file.relative_to(path)): file_digest(file) for file in files_below(path)})


def _is_series(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def _read_own(path: Path, name: str, options: DataOptions) -> "ParsedData":
    """Readers are imported here, so that `seedsweep plan` on cached data need not load NumPy."""
    if path.is_dir():
        from seedsweep_jobs.datasets.readers.image_folders import read_images

        return read_images(path, name, options.image_size)
    if path.suffix.lower() == ".npz":
        from seedsweep_jobs.datasets.readers.npz import read_arrays

        return read_arrays(path, name)
    if _is_series(path):
        from seedsweep_jobs.datasets.readers.time_series import read_series

        return read_series(path, name, options.columns, None)
    raise InputError(f"{name} is not a CSV time series, an .npz file or a folder of images")


def _read_published(
    files: list[Path], name: str, dataset: Dataset, options: DataOptions
) -> "ParsedData":
    if dataset.images:
        from seedsweep_jobs.datasets.readers.published_images import read_published

        return read_published(files, name, dataset, options.image_size)
    from seedsweep_jobs.datasets.readers.time_series import read_series

    return read_series(files[0], dataset.files[0].file, options.columns, dataset.borders)


def _describe(parsed: "ParsedData") -> PreparedData:
    arrays = parsed.arrays
    problem: Problem = "forecast"
    if "targets" in arrays:
        problem = "classify" if arrays["targets"].dtype.kind == "i" else "regress"
    whole = arrays_digest(arrays, arrays.keys())
    undated = arrays.keys() - {"calendar"}
    return PreparedData(
        digest=whole,
        values_digest=arrays_digest(arrays, undated) if "calendar" in arrays else whole,
        problem=problem,
        borders=tuple(arrays["borders"].tolist()),
        notes=parsed.notes,
        input_shape=arrays["inputs"].shape[1:] if "inputs" in arrays else None,
        scaling=arrays_digest(parsed.scaling, parsed.scaling.keys()) if parsed.scaling else None,
    )


def _from_catalogue(dataset: Dataset, options: DataOptions, key: str) -> PreparedData:
    """Describes an unread data set well enough to check the training parameters against it."""
    return PreparedData(
        digest=f"{PENDING}{key}",
        values_digest=f"{PENDING}{key} without dates",
        problem="classify" if dataset.images else "forecast",
        borders=dataset.ends,
        notes=[],
        input_shape=(3, options.image_size, options.image_size) if dataset.images else None,
    )
