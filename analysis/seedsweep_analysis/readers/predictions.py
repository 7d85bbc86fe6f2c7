"""Reads one run's test predictions, as the engine or a user's script wrote them.

docs/how-to/use-seeds-together.md describes the two formats. Nothing is ever unpickled.
"""

import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_core.numerals import UnreadableNumber, read_column
from seedsweep_core.tabular import read_delimited

Array = np.ndarray[Any, Any]

MAX_VALUES = 30_000_000
"""Of one run: its samples, times the classes or the values that are predicted for each."""
IGNORED = -100
"""The target of a token that does not count, as in PyTorch."""
_SCORES = ("logits", "probabilities", "predictions")
_COLUMNS = {"id": "ids", "target": "targets", "prediction": "predictions"}
_COLUMNS |= {"logit": "logits", "probability": "probabilities"}
_BY_CLASS = re.compile(r"(logit|probability)[_ ](.+)", re.IGNORECASE)
_ACCURACY = re.compile(r"(test[_/ -]?)?acc(uracy)?", re.IGNORECASE)


@dataclass(frozen=True)
class Predictions:
    kind: Literal["numbers", "labels", "probabilities"]
    ids: Array
    """A name or number for each sample. Samples are sorted by it."""
    targets: Array
    """[samples, ...]. With probabilities, these are positions in `classes`."""
    values: Array
    """In the shape of the targets. Probabilities have one more axis, for the classes."""
    classes: Array | None = None
    """The name of each class that has a probability, if the file gives it."""


def read_predictions(
    file: Path, name: str, regression: bool, metrics: Mapping[str, float] | None = None
) -> Predictions:
    """With `regression`, whole numbers are amounts and not classes. The run's own `metrics` decide
    between two readings of its scores."""
    arrays = _read_csv(file, name) if file.suffix == ".csv" else _read_npz(file, name)
    try:
        found = _interpret(arrays, regression, metrics or {})
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    if (found.ids[1:] >= found.ids[:-1]).all():
        return found
    order = np.argsort(found.ids, kind="stable")
    changes = {"ids": found.ids, "targets": found.targets, "values": found.values}
    return replace(found, **{field: array[order] for field, array in changes.items()})  # type: ignore[arg-type]


def accuracies_in(metrics: Mapping[str, float]) -> list[str]:
    return [name for name in metrics if _ACCURACY.fullmatch(name)]


def agrees(accuracy: float, reported: float) -> bool:
    """A script may round its accuracy to two digits, or give it in per cent."""
    return min(abs(accuracy - reported), abs(accuracy - reported / 100)) <= 0.0051


def too_many(count: int) -> InputError:
    return InputError(f"has {count:,} values, and the report reads at most {MAX_VALUES:,} a run")


def _read_npz(file: Path, name: str) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                key = member.filename.removesuffix(".npy").lower()
                if key not in (*_COLUMNS, *_COLUMNS.values(), "indices", "classes"):
                    arrays[key] = np.empty(0)  # Only its name is needed, for a message.
                elif member.file_size > 9 * MAX_VALUES:
                    raise InputError(f"{name} has more than the {MAX_VALUES:,} values of a run")
                else:
                    with archive.open(member) as stream:
                        array = np.lib.format.read_array(stream, allow_pickle=False)
                    arrays[_COLUMNS.get(key, key)] = array
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as why:
        raise InputError(
            f"{name} is not an .npz file of plain arrays ({why}). Write it with numpy.savez, and "
            "convert a pandas column of text with `.to_numpy(str)`"
        ) from None
    return {key: a.astype(str) if a.dtype.kind == "S" else a for key, a in arrays.items()}


def _read_csv(file: Path, name: str) -> dict[str, Array]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            grid = read_delimited(text, name, lambda cell: cell.lower() in ("target", "targets"))
            rows = [cells for _, cells in grid.rows()]
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text") from None
    arrays: dict[str, Array] = {}
    by_class: dict[str, dict[str, Array]] = {}
    for position, title in enumerate(grid.header):
        key, match = _COLUMNS.get(title.lower(), title.lower()), _BY_CLASS.fullmatch(title)
        cells = [row[position] for row in rows]
        if key in ("targets", "predictions") and "" in cells:
            raise InputError(f"{name} has an empty cell in the column '{title}'")
        if match:
            by_class.setdefault(_COLUMNS[match[1].lower()], {})[match[2]] = _column(cells)
        else:
            arrays[key] = _column(cells) if key in _COLUMNS.values() else np.empty(0)
    for key, columns in by_class.items():
        arrays |= {key: np.stack([*columns.values()], 1), "classes": _column([*columns])}
    return arrays


def _column(cells: list[str]) -> Array:
    """Numbers if all of the cells are, and otherwise text."""
    if cells and {*cells} <= {"True", "False"}:
        return np.array([cell == "True" for cell in cells])
    for kind in (np.int64, np.float64):
        try:
            return np.array(cells, kind)
        except (ValueError, OverflowError):
            continue
    try:
        numbers = read_column(cells)
    except UnreadableNumber:
        return np.array(cells)
    return np.array(cells) if {*numbers} == {None} else np.array(numbers, np.float64)


def _interpret(
    arrays: dict[str, Array], regression: bool, metrics: Mapping[str, float]
) -> Predictions:
    role = next((each for each in _SCORES if each in arrays), None)
    if not role or "targets" not in arrays:
        raise InputError(
            "needs `targets`, and one of `predictions`, `probabilities` and `logits`, but it has "
            f"{', '.join(arrays) or 'nothing':.200}"
        )
    targets, values = np.atleast_1d(arrays["targets"], arrays[role])
    ids = arrays.get("ids", arrays.get("indices", np.arange(len(targets))))
    if values.size > MAX_VALUES:
        raise too_many(values.size)
    if any(each.dtype.kind not in "biufU" for each in (ids, targets, values)):
        raise InputError("has an array that holds neither numbers nor text")
    if not targets.size or ids.shape != (len(targets),) or len(values) != len(targets):
        raise InputError(
            f"needs a row per sample, but has {len(targets):,} targets, {len(values):,} {role} "
            f"and {ids.size:,} ids"
        )
    targets, values = _without_lone_axes(targets), _without_lone_axes(values)
    if "f" in targets.dtype.kind and not np.isfinite(targets).all():
        raise InputError("has targets that are not finite")
    if role == "predictions" and values.shape == targets.shape:
        return _same_shape(ids, targets, values, regression)
    if values.dtype.kind == "U":
        raise InputError(f"has {role} that are not numbers")
    found = _with_probabilities(ids, targets, values, role, arrays.get("classes"))
    if not (doubt := _other_reading(found, values, role)):
        return found
    scores, other_role, question = doubt
    second = _with_probabilities(ids, targets, scores, other_role, arrays.get("classes"))
    ours, theirs = (_metrics_explained(each, metrics) for each in (found, second))
    if ours == theirs:
        raise InputError(f"has `{role}` {question}")
    return found if ours > theirs else second


def _other_reading(found: Predictions, scores: Array, role: str) -> tuple[Array, str, str] | None:
    """The scores and the role that the file might also mean, and what to ask about them."""
    if role == "probabilities" or (scores.shape == found.values.shape and _sum_to_one(scores)):
        return None
    if scores.shape == found.targets.shape:
        if _is_whole(scores):
            raise InputError("has `logits` that are whole numbers. Call labels `predictions`")
        if scores.min() < 0 or scores.max() > 1:
            return None
        question = "that all lie between 0 and 1. Call them `probabilities`, after a sigmoid if "
        return scores, "probabilities", question + "they really are logits"
    moved = np.moveaxis(scores, 1, -1)
    if scores.ndim == 2 or moved.shape != scores.shape or scores.shape[:-1] != found.targets.shape:
        return None
    question = (
        f"of shape {list(scores.shape)}, whose classes could be on the second axis or the last. "
        "Give `probabilities` instead, with the classes on the last axis"
    )
    return moved, role, question


def _metrics_explained(found: Predictions, metrics: Mapping[str, float]) -> int:
    """How many of the run's metrics are the accuracy or the cross-entropy of this reading."""
    counted = found.targets != IGNORED
    rows, truth = found.values[counted], found.targets[counted]
    if not len(truth):
        return 0
    accuracy = float((rows.argmax(1) == truth).mean())
    entropy = -np.log(rows[np.arange(len(truth)), truth].clip(1e-37)).mean(dtype=np.float64)
    same = [agrees(accuracy, metrics[name]) for name in accuracies_in(metrics)]
    return sum(same) + sum(math.isclose(entropy, each, rel_tol=1e-3) for each in metrics.values())


def _sum_to_one(scores: Array) -> bool:
    return bool(scores.min() >= 0 and np.allclose(scores.sum(-1), 1, atol=0.02))


def _without_lone_axes(array: Array) -> Array:
    return array.reshape(len(array), *(size for size in array.shape[1:] if size != 1))


def _is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu" or (array.dtype.kind == "f" and bool((array % 1 == 0).all()))


def _as_labels(array: Array) -> Array:
    """So that 1, 1.0 and True are one class."""
    return array.astype(np.int64) if _is_whole(array) else array


def _same_shape(ids: Array, targets: Array, values: Array, regression: bool) -> Predictions:
    if values.dtype.kind == "f" and not (abs(values) < np.float64(1e18)).all():
        raise InputError("has predictions that are not finite")
    is_text = [each.dtype.kind == "U" for each in (targets, values)]
    if any(is_text) or (not regression and _is_whole(targets) and _is_whole(values)):
        targets, values = _as_labels(targets), _as_labels(values)
        if not all(is_text) and any(is_text):
            targets, values = targets.astype(str), values.astype(str)
            if not np.isin(values, targets).any():
                raise InputError("names classes in two ways, since no prediction is a target")
        return Predictions("labels", ids, targets, values)
    if not regression and targets.max() == 1 and np.isin(targets, (0, 1)).all():
        raise InputError(
            "has targets of 0 and 1, and `predictions` that are no classes. Call them "
            "`probabilities` or `logits`, whichever they are"
        )
    return Predictions("numbers", ids, targets, values)


def _with_probabilities(
    ids: Array, targets: Array, scores: Array, role: str, classes: Array | None
) -> Predictions:
    scores, targets = scores.astype(np.float32), _as_labels(targets)
    one_hot = scores.shape == targets.shape and targets.ndim > 1 and targets.dtype.kind == "i"
    if one_hot and targets.min() == 0 and (targets.sum(-1) == 1).all():
        targets = targets.argmax(-1)
        targets = targets if classes is None else classes[targets]
    if is_binary := scores.shape == targets.shape:  # Each is the score of class 1 against class 0.
        classes = classes if classes is not None and classes.size == 2 else None
        scores = np.stack([1 - scores if role == "probabilities" else 0 * scores, scores], -1)
    if scores.shape[:-1] != targets.shape:
        raise InputError(
            f"has {role} of shape {list(scores.shape)}, which do not fit its targets of shape "
            f"{list(targets.shape)}. Classes go on the last axis"
        )
    sum_to_one = _sum_to_one(scores)
    if role == "probabilities" and not sum_to_one:
        raise InputError(
            "has `probabilities` that do not add up to 1 along the last axis. Are they `logits`?"
        )
    # Scores that add up to 1 for every sample are probabilities, whatever they are called.
    if not sum_to_one or (is_binary and role == "logits"):
        with np.errstate(invalid="ignore"):
            scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(-1, keepdims=True)
    if np.isnan(scores).any():
        raise InputError(f"has {role} that are not finite")
    return Predictions("probabilities", ids, _positions(targets, scores, classes), scores, classes)


def _positions(targets: Array, scores: Array, classes: Array | None) -> Array:
    """Each target's position on the last axis of the scores."""
    width = scores.shape[-1]
    if classes is not None and classes.shape != (width,):
        raise InputError(f"has scores for {width} classes, and {classes.size} `classes`")
    names = np.arange(width) if classes is None else _as_labels(classes)
    known = {str(IGNORED): IGNORED} | {str(name): place for place, name in enumerate(names)}
    distinct, inverse = np.unique(targets, return_inverse=True)
    if unknown := [str(each) for each in distinct if str(each) not in known]:
        raise InputError(
            f"has the target '{unknown[0]:.60}', which is none of its {width} classes. Number them "
            "from 0, or name them: in an array `classes`, or in columns such as probability_cat"
        )
    return np.array([known[str(each)] for each in distinct])[inverse].reshape(targets.shape)
