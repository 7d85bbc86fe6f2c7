"""Turns data sets and pretrained weights into the arrays that trainers load.

The arrays are cached in the store, so that a file is parsed once. They are identified by their
values, so a file that is saved with other line ends is the same data.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from seedsweep_core import layout
from seedsweep_core.catalogue import Dataset, Problem, catalogue
from seedsweep_core.documents import Document
from seedsweep_core.errors import InputError
from seedsweep_core.values import digest
from seedsweep_jobs.datasets.finder import DataFinder, file_digest
from seedsweep_jobs.datasets.options import TABLE_HINT, DataOptions

if TYPE_CHECKING:
    from seedsweep_jobs.datasets.readers.splits import Array, ParsedData

PENDING = "pending "
READER_REVISION = 2  # Increase this when a reader would make other arrays of the same file.
SERIES_REVISION = 3  # Likewise for users' time series alone, so that images stay cached.
TABLE_REVISION = 1  # Likewise for CSV tables of samples.
WEIGHTS_REVISION = 1  # Likewise for pretrained weights.
_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")


class CachedArrays(Document):
    digest: str

    @property
    def pending(self) -> bool:
        """Whether `seedsweep plan` left the source unread, so that the digest is a placeholder."""
        return self.digest.startswith(PENDING)


S = TypeVar("S", bound=CachedArrays)


class PreparedData(CachedArrays):
    values_digest: str
    """The digest of the arrays without the dates, which most models never see."""
    problem: Problem | Literal["own"]
    """`own` if only a module with its own loss can train on it."""
    borders: tuple[int, int, int]
    notes: list[str]
    input_shape: tuple[int, ...] | None = None
    """The shape of one sample. None for a time series."""
    scaling: str | None = None
    """The digest of `ParsedData.scaling`, kept apart because other units give the same runs."""
    split: str | None = None
    """The digest of `Split.described()`, for a user's own samples."""


class PreparedWeights(CachedArrays):
    arguments: dict[str, int]
    """The model arguments that these weights require, such as `width`."""


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


class Preprocessor:
    def __init__(self, finder: DataFinder, write: bool) -> None:
        """Without `write`, nothing is downloaded or decoded from an archive; it stays pending."""
        self._finder, self._store, self._write = finder, finder.store, write
        self._datasets: dict[tuple[str, str, bool], PreparedData] = {}
        self.published, self.weights = cache(self._published), cache(self._prepare_weights)
        self._require = cache(finder.require)

    def _published(self, location: str) -> Dataset | None:
        """The catalogue's data set of that name, unless the user has an image folder so named."""
        dataset = catalogue().datasets.get(location)
        shadowed = dataset and dataset.images and self._finder.has_folders_in(location)
        return None if shadowed else dataset

    def dataset(self, location: str, options: DataOptions, named: bool = False) -> PreparedData:
        """`named` adds the source's arrays as they are, for a module that may have its own loss."""
        if (request := (location, options.model_dump_json(), named)) not in self._datasets:
            with _explaining_os_errors():
                if dataset := self.published(location):
                    _check_options(location, options, is_csv=False)
                    self._datasets[request] = self._prepare_published(location, dataset, options)
                else:
                    self._datasets[request] = self._prepare_own(location, options, named)
        return self._datasets[request]

    def _prepare_own(self, location: str, options: DataOptions, named: bool) -> PreparedData:
        path = self._require(location)
        _check_options(location, options, _is_csv(path))
        is_table = options.target_column is not None
        if not named and options.target_column == []:
            raise InputError(f"{location} has no `target_column`, which a built-in model needs")
        is_series = _is_csv(path) and not is_table
        named = named and not (is_series or path.is_dir())
        revision = SERIES_REVISION if is_series else TABLE_REVISION if is_table else READER_REVISION
        key = _source_key(_content_digest(path) + " named" * named, None, options, revision)
        if (cached := self._find(PreparedData, key)) and (is_series or cached.split):
            return cached
        parsed = _read_own(path, location, options, named)
        return self._save(parsed, key, None if is_series else self._put(parsed.split.described()))

    def _prepare_published(self, name: str, dataset: Dataset, options: DataOptions) -> PreparedData:
        copies = {each: self._finder.find_published(each) for each in dataset.files}
        contents = {
            each: file_digest(copy) if copy else each.sha256 or each.url
            for each, copy in copies.items()
        }
        key = _source_key(" ".join(contents.values()), dataset, options, READER_REVISION)
        if prepared := self._cached(key):
            return prepared
        if not self._write and (dataset.images or not all(copies.values())):
            return _from_catalogue(dataset, options, key)
        files = [copy or self._finder.download(each) for each, copy in copies.items()]
        parsed = _read_published(files, name, dataset, options)
        parsed.notes += [
            f"{name}: {each.file} does not have the publisher's checksum, and is used as it is"
            for each, content in contents.items()
            if dataset.images and each.sha256 not in (content, None)
        ]
        return self._save(parsed, key)

    @_explaining_os_errors()
    def _prepare_weights(self, location: str) -> PreparedWeights:
        """A name on the hub is looked up once per store, so a new upload there changes no sweep."""
        own, on_the_hub = self._finder.find(location), _ON_THE_HUB.fullmatch(location)
        if not (own or on_the_hub):
            raise InputError(f"cannot find {location}; give a folder or a Hugging Face OWNER/NAME")
        content: object = location
        if own:
            files = _weights_in(own, location)
            content = [file and file_digest(file) for file in files]
        key = layout.source_key(digest(["weights", content, WEIGHTS_REVISION]))
        if prepared := self._find(PreparedWeights, key):
            return prepared
        if on_the_hub and not own:
            if not self._write:
                return PreparedWeights(digest=f"{PENDING}{key}", arguments={})
            files = _download_weights(on_the_hub[1], on_the_hub[2])
        from seedsweep_jobs.datasets.readers.vit_weights import read_vit

        arrays, arguments = read_vit(*files, location)
        prepared = PreparedWeights(digest=self._put(arrays), arguments=arguments)
        if self._write:
            prepared.save(self._store, key)
        return prepared

    def _find(self, kind: type[S], key: str) -> S | None:
        """`key` stands for a source file and for the way in which it is read."""
        found = kind.find(self._store, key)
        return found if found and self._store.exists(layout.data_key(found.digest)) else None

    def _cached(self, key: str) -> PreparedData | None:
        found = self._find(PreparedData, key)
        return found if found and (found.problem == "forecast" or found.input_shape) else None

    def _save(self, parsed: "ParsedData", key: str, split: str | None = None) -> PreparedData:
        arrays = parsed.arrays
        problem: Problem | Literal["own"] = "forecast" if "series" in arrays else "own"
        if "targets" in arrays:
            problem = "classify" if arrays["targets"].dtype.kind == "i" else "regress"
        prepared = PreparedData(
            scaling=self._put(parsed.scaling) if parsed.scaling else None,
            digest=(whole := self._put(arrays)),
            values_digest=_arrays_digest(arrays, "calendar") if "calendar" in arrays else whole,
            problem=problem,
            borders=tuple(arrays["borders"].tolist()),
            notes=parsed.notes,
            split=split,
            input_shape=arrays["inputs"].shape[1:] if "inputs" in arrays else None,
        )
        if self._write:
            prepared.save(self._store, key)
        return prepared

    def _put(self, arrays: "dict[str, Array]") -> str:
        """Returns the digest under which the arrays are stored."""
        import numpy as np

        name = _arrays_digest(arrays)
        if self._write:
            np.savez(file := self._finder.scratch / f"{name}.npz", **arrays)  # type: ignore[arg-type]
            self._store.upload(layout.data_key(name), file)
            file.unlink()
        return name


def _arrays_digest(arrays: "dict[str, Array]", without: str = "") -> str:
    values = hashlib.sha256()
    for name in sorted(arrays.keys() - {without}):
        values.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        values.update(arrays[name].reshape(-1).data)
    return values.hexdigest()[:32]


def _source_key(
    content: str, published: Dataset | None, options: DataOptions, revision: int
) -> str:
    how = published and (published.images.model_dump() if published.images else published.borders)
    given = options.model_dump(include={"columns", "image_size", *options.for_tables()})
    return layout.source_key(digest([content, how, given, revision]))


def _content_digest(path: Path) -> str:
    if not path.is_dir():
        return file_digest(path)
    from seedsweep_jobs.datasets.readers.image_folders import files_below

    return digest({str(file.relative_to(path)): file_digest(file) for file in files_below(path)})


def _check_options(location: str, options: DataOptions, is_csv: bool) -> None:
    if given := options.for_tables():
        if not is_csv:
            raise InputError(f"`{given[0]}` is for your own CSV table, which {location} is not")
        if options.target_column is None:
            raise InputError(f"`{given[0]}` does not apply to {location}. {TABLE_HINT}")


def _is_csv(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def _read_own(path: Path, name: str, options: DataOptions, named: bool) -> "ParsedData":
    """Readers are imported here, so that `seedsweep plan` on cached data need not load NumPy."""
    if path.is_dir():
        from seedsweep_jobs.datasets.readers.image_folders import read_images

        return read_images(path, name, options.image_size)
    if path.suffix.lower() == ".npz":
        from seedsweep_jobs.datasets.readers.npz import read_arrays

        return read_arrays(path, name, named)
    if options.target_column is not None:
        from seedsweep_jobs.datasets.readers.table import read_table

        return read_table(path, name, options, named)
    if _is_csv(path):
        from seedsweep_jobs.datasets.readers.time_series import read_series

        return read_series(path, name, options.columns, None)
    raise InputError(f"{name} is not a CSV file, an .npz file or a folder of images")


def _read_published(
    files: list[Path], name: str, dataset: Dataset, options: DataOptions
) -> "ParsedData":
    if dataset.images:
        from seedsweep_jobs.datasets.readers.published_images import read_published

        return read_published(files, name, dataset, options.image_size)
    from seedsweep_jobs.datasets.readers.time_series import read_series

    return read_series(files[0], dataset.files[0].file, options.columns, dataset.borders)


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


def _weights_in(path: Path, location: str) -> tuple[Path, Path | None]:
    file = path / _WEIGHTS if path.is_dir() else path
    if file.suffix != ".safetensors" or not file.is_file():
        raise InputError(
            f"{location} has no {_WEIGHTS}. Pickled weights (.bin, .pth) can run code, so save "
            "them again as safetensors"
        )
    config = file.with_name(_CONFIG)
    return file, config if config.is_file() else None


def _download_weights(repository: str, revision: str | None) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download

    try:
        config, file = (
            Path(hf_hub_download(repository, name, revision=revision))
            for name in (_CONFIG, _WEIGHTS)
        )
    except Exception as error:  # The hub's client also raises its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"there is no folder {repository}, and its download from the Hugging Face hub failed "
            f"({cause}); set `weights` to a folder that holds its {_WEIGHTS} and {_CONFIG}"
        ) from None
    return file, config
