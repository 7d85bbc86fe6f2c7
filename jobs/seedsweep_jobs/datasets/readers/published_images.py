"""Reads the catalogue's image sets, split, resized and normalised as in the published study."""

import io
import pickle
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from seedsweep_core.catalogue import Dataset, Images
from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.archives import Contents, read_archive
from seedsweep_jobs.datasets.readers.image_folders import SPLIT_NAMES, check_memory, decode_all
from seedsweep_jobs.datasets.readers.splits import Array, ParsedData, Samples, split_and_scale

Splits = tuple[Samples, Samples | None, Samples | None]

_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
_CIFAR_SIDE = 32
_TRAIN, _TEST = re.compile(r"data_batch_\d|train"), re.compile(r"test_batch|test")


def read_published(files: Sequence[Path], name: str, dataset: Dataset, size: int) -> ParsedData:
    images = dataset.images
    assert images
    check_memory(name, sum(dataset.samples), size)
    mean, scale = (255 * np.reshape(each, (3, 1, 1)) for each in (images.mean, images.deviation))
    return split_and_scale(name, *_splits(files, images, size), scaling=(mean, scale))


def _splits(files: Sequence[Path], images: Images, size: int) -> Splits:
    match images.layout:
        case "cifar":
            return _cifar(files[0], size)
        case "flowers":
            return _flowers(files[0], files[1], files[2], size)
        case "classes":
            contents = read_archive(files[0], _images)
            return _by_folder(files[0], contents, sorted(contents), size), None, None
        case "splits":
            return _split_folders(files[0], size)


def _flowers(archive: Path, label_file: Path, split_file: Path, size: int) -> Splits:
    """The study trains on the official test set, which is the largest, and tests on the other."""
    labels = _matlab(label_file, "labels") - 1
    splits = [_matlab(split_file, name) for name in ("tstid", "valid", "trnid")]
    contents = read_archive(archive, _images)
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

    def main_split(paths: list[PurePosixPath]) -> list[PurePosixPath]:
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

    contents = read_archive(archive, main_split)
    train, validation, test = (
        sorted(path for path in contents if path.parts[-3].lower() in names)
        for names in SPLIT_NAMES
    )
    if not (train and validation and test):
        raise InputError(f"{archive.name} lacks one of train/, val/ and test/; download it again")
    return (
        _by_folder(archive, contents, train, size),
        _by_folder(archive, contents, validation, size),
        _by_folder(archive, contents, test, size),
    )


def _images(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    return [path for path in paths if path.suffix.lower() in _SUFFIXES]


def _by_folder(archive: Path, contents: Contents, paths: list[PurePosixPath], size: int) -> Samples:
    classes = sorted({path.parent.name for path in contents})
    if len(classes) < 2:
        raise InputError(f"{archive.name} has no folder of images per class; download it again")
    labels = np.array([classes.index(path.parent.name) for path in paths], np.int64)
    return _decode(archive, contents, paths, size), labels


def _decode(archive: Path, contents: Contents, paths: list[PurePosixPath], size: int) -> Array:
    files = {f"{archive.name}/{path}": io.BytesIO(contents[path]) for path in paths}
    return decode_all(files, size, Image.Resampling.NEAREST)


def _cifar(file: Path, size: int) -> Splits:
    def batches(paths: list[PurePosixPath]) -> list[PurePosixPath]:
        return [path for path in paths if _TRAIN.fullmatch(path.name) or _TEST.fullmatch(path.name)]

    contents = read_archive(file, batches)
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
