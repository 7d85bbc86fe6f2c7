"""Reads an .npz of samples: `x` and `y`, or `x_train`, `y_train`, `x_test` and so on."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.splits import Array, ParsedData, Samples, split_and_scale

_SPLIT_NAMES = (("train", ""), ("val", "valid", "validation"), ("test",))
_ROLES = (("x", "images", "inputs", "features"), ("y", "labels", "targets"))


def read_arrays(file: Path, name: str) -> ParsedData:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = {key.lower(): archive[key] for key in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} is not an .npz file of plain arrays: {error}") from None
    train, validation, test = (_split(arrays, names, name) for names in _SPLIT_NAMES)
    if train is None:
        raise InputError(f"{name} needs arrays x and y, or x_train and y_train; it has {[*arrays]}")
    given = [part for part in (train, validation, test) if part]
    if len({(x.shape[1:], x.dtype, y.shape[1:], y.dtype.kind) for x, y in given}) > 1:
        raise InputError(f"{name}: its splits differ in shape or type")
    classes = None
    if train[1].dtype.kind != "f":
        classes = np.unique(np.concatenate([targets for _, targets in given]))

    def encoded(part: Samples) -> Samples:
        inputs, targets = part
        return _inputs(inputs), _targets(targets, classes, name)

    parsed = split_and_scale(
        name, encoded(train), validation and encoded(validation), test and encoded(test)
    )
    if classes is not None and not np.array_equal(classes, np.arange(len(classes))):
        parsed.notes.append(f"{name}: its {len(classes)} classes are numbered from 0, in order")
    return parsed


def _split(arrays: dict[str, Array], split_names: tuple[str, ...], name: str) -> Samples | None:
    keys = []
    for role_names in _ROLES:
        spellings = (
            "_".join(words).strip("_")
            for split in split_names
            for role in role_names
            for words in ((role, split), (split, role))
        )
        keys += [key for key in spellings if key in arrays][:1]
    if not keys:
        return None
    if len(keys) == 1:
        raise InputError(f"{name}: {keys[0]} is alone; each split needs inputs and targets")
    inputs, targets = (np.atleast_1d(arrays[key]) for key in keys)
    if len(inputs) != len(targets):
        raise InputError(f"{name}: {keys[0]} has {len(inputs)} rows, {keys[1]} has {len(targets)}")
    if inputs.dtype.kind not in "biuf":
        raise InputError(f"{name}: {keys[0]} holds {inputs.dtype}, not numbers")
    for key, array in zip(keys, (inputs, targets), strict=True):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            raise InputError(f"{name}: {key}{index} is not a finite number; fix or drop the sample")
    return inputs, targets


def _inputs(inputs: Array) -> Array:
    if inputs.dtype.kind in "iu" and inputs.dtype != np.uint8:
        return inputs.astype(np.int64)
    if inputs.dtype == np.uint8 and inputs.ndim == 3:
        return inputs[:, None]
    if inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:
        inputs = np.ascontiguousarray(inputs.transpose(0, 3, 1, 2))
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    return inputs.astype(np.float32) if inputs.dtype == bool else inputs


def _targets(targets: Array, classes: Array | None, name: str) -> Array:
    if classes is None:
        return (targets[:, None] if targets.ndim == 1 else targets).astype(np.float32)
    if targets.size != len(targets):
        raise InputError(
            f"{name}: targets of shape {list(targets.shape)} are not one class per sample; "
            "save class numbers, or floats for regression"
        )
    return np.searchsorted(classes, targets.reshape(-1)).astype(np.int64)
