"""Reads the catalogue's image sets, split, resized and normalised as in the published study.

They come as tar or zip archives, and nothing is ever unpacked onto a disk.
"""

import io
import pickle
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from seedsweep_core.catalogue import Dataset
from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.image_folders import (
    MAX_BYTES,
    check_memory,
    decode_all,
    is_hidden,
)
from seedsweep_jobs.datasets.readers.splits import (
    SPLIT_NAMES,
    Array,
    ParsedData,
    Samples,
    split_and_scale,
)

Contents = dict[PurePosixPath, bytes]
Paths = list[PurePosixPath]
Splits = tuple[Samples, Samples | None, Samples | None]

_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
_CIFAR_SIDE = 32
_TRAIN, _TEST = re.compile(r"data_batch_\d|train"), re.compile(r"test_batch|test")


def read_published(files: Sequence[Path], name: str, dataset: Dataset, size: int) -> ParsedData:
    images = dataset.images
    assert images
    check_memory(name, sum(dataset.samples), size)
    mean, scale = (255 * np.reshape(each, (3, 1, 1)) for each in (images.mean, images.deviation))
    match images.layout:
        case "cifar":
            splits = _cifar(files[0], size)
        case "flowers":
            splits = _flowers(files[0], files[1], files[2], size)
        case "classes":
            contents = _read_archive(files[0], _images)
            splits = _by_folder(files[0], contents, sorted(contents), size), None, None
        case "splits":
            splits = _split_folders(files[0], size)
    return split_and_scale(name, *splits, scaling=(mean, scale))


def _flowers(archive: Path, label_file: Path, split_file: Path, size: int) -> Splits:
    """The study trains on the official test set, which is the largest, and tests on the other."""
    labels = _matlab(label_file, "labels") - 1
    splits = [_matlab(split_file, name) for name in ("tstid", "valid", "trnid")]
    contents = _read_archive(archive, _images)
    by_name = {path.name: path for path in contents}

    def samples(numbers: Array) -> Samples:
        names = [f"image_{number:05}.jpg" for number in np.sort(numbers)]
        if numbers.max() > len(labels) or not by_name.keys() >= set(names):
            raise InputError(
                f"{split_file.name} names images that {archive.name} or {label_file.name} lacks; "
                "download the three again"
            )
        paths = [by_name[name] for name in names]
        return _decode(archive, contents, paths, size), labels[np.sort(numbers) - 1]

    return samples(splits[0]), samples(splits[1]), samples(splits[2])


def _matlab(file: Path, variable: str) -> Array:
    from scipy.io import loadmat

    try:
        values: Array = loadmat(file)[variable].reshape(-1).astype(np.int64)
    except Exception:  # SciPy raises many kinds of error for a damaged file.
        raise InputError(f"{file.name} has no readable '{variable}'; download it again") from None
    return values


def _split_folders(archive: Path, size: int) -> Splits:
    """The study's code reads NAME/train/CLASS/, NAME/val/ and NAME/test/."""

    def main_split(paths: Paths) -> Paths:
        images = [path for path in _images(paths) if len(path.parts) > 2]
        roots = {path.parents[2] for path in images}
        named = {root for root in roots if archive.name.startswith(f"{root.name}-splits.")}
        if len(named or roots) != 1:
            raise InputError(
                f"{archive.name} should hold one folder with train/, val/ and test/, and has "
                f"{', '.join(sorted(map(str, roots))[:12]) or 'none'}; unpack it, and give the "
                "folder that you want as `dataset`"
            )
        return [path for path in images if path.parents[2] in (named or roots)]

    contents = _read_archive(archive, main_split)
    splits = [sorted(p for p in contents if p.parts[-3].lower() in names) for names in SPLIT_NAMES]
    if not all(splits):
        raise InputError(f"{archive.name} lacks one of train/, val/ and test/; download it again")
    train, validation, test = (_by_folder(archive, contents, paths, size) for paths in splits)
    return train, validation, test


def _images(paths: Paths) -> Paths:
    return [path for path in paths if path.suffix.lower() in _SUFFIXES]


def _by_folder(archive: Path, contents: Contents, paths: Paths, size: int) -> Samples:
    classes = sorted({path.parent.name for path in contents})
    if len(classes) < 2:
        raise InputError(f"{archive.name} has no folder of images per class; download it again")
    labels = np.array([classes.index(path.parent.name) for path in paths], np.int64)
    return _decode(archive, contents, paths, size), labels


def _decode(archive: Path, contents: Contents, paths: Paths, size: int) -> Array:
    files = {f"{archive.name}/{path}": io.BytesIO(contents[path]) for path in paths}
    return decode_all(files, size, Image.Resampling.NEAREST)


def _cifar(file: Path, size: int) -> Splits:
    def batches(paths: Paths) -> Paths:
        return [path for path in paths if _TRAIN.fullmatch(path.name) or _TEST.fullmatch(path.name)]

    contents = _read_archive(file, batches)
    nearest = ((np.arange(size) + 0.5) * _CIFAR_SIDE / size).astype(int)

    def joined(names: re.Pattern[str]) -> Samples:
        paths = sorted(path for path in contents if names.fullmatch(path.name))
        if not paths:
            raise InputError(
                f"{file.name} lacks CIFAR's batches; get the publisher's Python version"
            )
        parts = (_cifar_batch(contents[path], f"{file.name}/{path}") for path in paths)
        images, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
        return images if size == _CIFAR_SIDE else images.take(nearest, 2).take(nearest, 3), labels

    return joined(_TRAIN), None, joined(_TEST)


def _cifar_batch(content: bytes, name: str) -> Samples:
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        _, shape, _, by_column, pixels = batch[b"data"].state
        rows = np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if by_column else "C")
        labels = np.array(batch.get(b"fine_labels") or batch[b"labels"], np.int64)
        return rows.reshape(len(labels), 3, _CIFAR_SIDE, _CIFAR_SIDE), labels
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{name} is not a batch of CIFAR ({error}); download it again") from None


class _NumpyStandIn:
    """Replaces NumPy's classes while unpickling, so that a pickle can run no code."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return _NumpyStandIn
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def _read_archive(file: Path, choose: Callable[[Paths], Paths]) -> Contents:
    """Reads into memory the files that `choose` picks from those that are not hidden."""
    try:
        with _opened(file) as (sizes, read):
            names = {PurePosixPath(name): name for name in sizes}
            chosen = set(choose([path for path in names if not any(map(is_hidden, path.parts))]))
            if sum(sizes[names[path]] for path in chosen) > MAX_BYTES:
                raise InputError(f"{file.name} unpacks to more than {MAX_BYTES >> 30} GiB")
            # Read in the archive's order, because seeking backwards in compressed data is slow.
            return {path: read(name) for path, name in names.items() if path in chosen}
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"{file.name} is not a complete tar or zip archive ({cause}); download it again"
        ) from None


@contextmanager
def _opened(file: Path) -> Iterator[tuple[dict[str, int], Callable[[str], bytes]]]:
    if file.suffix.lower() == ".zip":
        with zipfile.ZipFile(file) as zipped:
            files = (each for each in zipped.infolist() if not each.is_dir())
            yield {each.filename: each.file_size for each in files}, zipped.read
        return
    with tarfile.open(file) as tar:
        members = {each.name: each for each in tar if not each.isdir()}

        def read(name: str) -> bytes:
            stream = tar.extractfile(members[name])  # It follows links within the archive only.
            return stream.read() if stream else b""

        yield {name: each.size for name, each in members.items()}, read
