"""Reads an .npz of samples, whose arrays are called NAME, or NAME_train, NAME_val and NAME_test."""

import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.splits import (
    SPLITS,
    Array,
    ParsedData,
    Samples,
    split_and_scale,
    without_targets,
)

_SPLIT_NAMES = (("train", ""), ("val", "valid", "validation"), ("test",))
_ROLES = (("x", "images", "inputs", "features"), ("y", "labels", "targets"))
_PLACES = {word: place for place, words in enumerate(_SPLIT_NAMES) for word in words}
_WORD = f"(?P<split>{'|'.join(filter(None, _PLACES))})"
_SPELLINGS = (f"(?P<name>.+)_{_WORD}", f"{_WORD}(_(?P<name>.+))?")

Parts = dict[int, str]
"""The keys of one array's parts in the file, by their splits' positions in SPLITS."""


def read_arrays(file: Path, name: str, named: bool) -> ParsedData:
    """With `named`, also gives every array as it is, for a module that has its own loss."""
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} is not an .npz file of plain arrays: {error}") from None
    try:
        parsed = _inputs_and_targets({key.lower(): each for key, each in arrays.items()}, name)
    except InputError as error:
        if not named:
            raise
        return _for_own_loss(arrays, name, str(error))
    if named:
        _add_named(parsed, arrays, name)
    return parsed


def _for_own_loss(arrays: dict[str, Array], name: str, why: str) -> ParsedData:
    groups = _by_name(arrays)
    if not groups:
        raise InputError(f"{name} has no array with a row per sample; it has {[*arrays]}")
    (first, parts), *others = groups.items()
    if 0 not in parts:
        raise InputError(f"{name} has {min(parts.values())}, but no {first}_train to train on")
    for other, theirs in others:
        for place in sorted(parts.keys() | theirs.keys()):
            if place not in parts or place not in theirs:
                key, lacking = (parts[place], other) if place in parts else (theirs[place], first)
                raise InputError(f"{name} has {key}, but no {lacking}_{SPLITS[place]} beside it")
            ours, its = parts[place], theirs[place]
            if len(arrays[ours]) != len(arrays[its]):
                raise InputError(
                    f"{name}: {ours} has {len(arrays[ours])} rows, {its} has {len(arrays[its])}. "
                    "Every array needs a row per sample; keep anything else in the module"
                )
    sizes = [len(arrays[parts[place]]) if place in parts else None for place in range(3)]
    parsed = without_targets(name, sizes, why)
    for array, its_parts in groups.items():
        parsed.add_named(array, _joined(arrays, its_parts, name))
    parsed.notes += _on_left_out(arrays, list(groups.values()), name)
    return parsed


def _add_named(parsed: ParsedData, arrays: dict[str, Array], name: str) -> None:
    """An array that does not fit is no error here, since the engine's own loss never needs it."""
    used = []
    for array, parts in _by_name(arrays).items():
        if [len(arrays[parts[p]]) if p in parts else None for p in range(3)] == parsed.split.sizes:
            try:
                parsed.add_named(array, _joined(arrays, parts, name))
            except InputError as error:
                parsed.notes.append(f"{error}. Until then, that array is ignored")
            used.append(parts)
    parsed.notes += _on_left_out(arrays, used, name)


def _on_left_out(arrays: dict[str, Array], used: list[Parts], name: str) -> list[str]:
    keys = sorted(arrays.keys() - {key for parts in used for key in parts.values()})
    text = f"{name}: a module's own `loss` gets only arrays with a row per sample, so not"
    return [f"{text} {', '.join(keys):.200}"] * bool(keys)


def _by_name(arrays: dict[str, Array]) -> dict[str, Parts]:
    groups: dict[str, Parts] = defaultdict(dict)
    for key in sorted(key for key in arrays if np.ndim(arrays[key])):
        matches = (re.fullmatch(spelling, key, re.IGNORECASE) for spelling in _SPELLINGS)
        match = next(filter(None, matches), None)
        array, split = (match["name"] or "x", match["split"].lower()) if match else (key, "")
        groups[array][_PLACES[split]] = key  # As for x and y, NAME_train wins over NAME.
    return groups


def _joined(arrays: dict[str, Array], parts: Parts, name: str) -> Array:
    """All of one array's rows, with their kind kept. Text is numbered in sorted order."""
    keys = [parts[place] for place in sorted(parts)]
    kinds = {(arrays[key].shape[1:], arrays[key].dtype.kind.replace("u", "i")) for key in keys}
    if len(kinds) > 1:
        raise InputError(f"{name}: {' and '.join(keys)} differ in shape or type; make them alike")
    whole = np.concatenate([arrays[key] for key in keys])
    if whole.dtype.kind in "US":
        return np.unique(whole, return_inverse=True)[1].reshape(whole.shape).astype(np.int64)
    if whole.dtype.kind not in "biufc":
        raise InputError(f"{name}: {keys[0]} holds {whole.dtype}; save it as numbers or text")
    if whole.dtype in (np.uint8, bool):
        return whole
    return whole.astype({"f": np.float32, "c": np.complex64}.get(whole.dtype.kind, np.int64))


def _inputs_and_targets(arrays: dict[str, Array], name: str) -> ParsedData:
    """What the engine's own losses train on: `x` and `y`, under any of their usual names."""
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
    parsed.split.classes = classes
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
