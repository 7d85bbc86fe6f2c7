"""Reads CIFAR-10 and CIFAR-100 from their publisher's archives of pickles, and runs no code."""

import io
import pickle
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.archives import read_archive
from seedsweep_jobs.datasets.readers.splits import Samples

SIDE = 32
_TRAIN, _TEST = re.compile(r"data_batch_\d|train"), re.compile(r"test_batch|test")


def read_cifar(file: Path, size: int) -> tuple[Samples, None, Samples]:
    def batches(paths: list[PurePosixPath]) -> list[PurePosixPath]:
        return [path for path in paths if _TRAIN.fullmatch(path.name) or _TEST.fullmatch(path.name)]

    contents = read_archive(file, batches)
    nearest = ((np.arange(size) + 0.5) * SIDE / size).astype(int)

    def joined(names: re.Pattern[str]) -> Samples:
        paths = sorted(path for path in contents if names.fullmatch(path.name))
        if not paths:
            raise InputError(
                f"{file.name} lacks CIFAR's batches; get the publisher's Python version"
            )
        parts = (_batch(contents[path], f"{file.name}/{path}") for path in paths)
        images, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
        return images if size == SIDE else images.take(nearest, 2).take(nearest, 3), labels

    return joined(_TRAIN), None, joined(_TEST)


def _batch(content: bytes, place: str) -> Samples:
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        _, shape, _, by_column, pixels = batch[b"data"].state
        rows = np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if by_column else "C")
        labels = np.array(batch.get(b"fine_labels") or batch[b"labels"], np.int64)
        return rows.reshape(len(labels), 3, SIDE, SIDE), labels
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{place} is not a batch of CIFAR ({error}); download it again") from None


class _Inert:
    """Stands in for NumPy's classes, and only keeps what the pickle would have given them."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it would call {module}.{name}")
