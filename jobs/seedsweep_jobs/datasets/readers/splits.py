"""Splits and scales data in the same way for every seed, fitting only on the training split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seedsweep_core import layout
from seedsweep_core.errors import InputError

Array = np.ndarray[Any, Any]
Samples = tuple[Array, Array]
SPLITS = ("train", "val", "test")
SPLIT_NAMES = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))


@dataclass
class Split:
    """Which samples of the source are used for training, validation and testing."""

    sizes: list[int | None] = field(default_factory=list)
    """Of the parts that the source has. Its rows are counted through them, in this order."""
    rows: list[Array] = field(default_factory=list)
    names: Array | None = None
    """What the user calls each row. By default, that is its number within its part."""
    classes: Array | None = None

    @property
    def borders(self) -> Array:
        return np.cumsum([len(rows) for rows in self.rows])

    def described(self) -> dict[str, Array]:
        """What is kept beside predictions, so that they can be traced to their samples."""
        names = self.names
        if names is None:
            names = np.concatenate([np.arange(size or 0) for size in self.sizes])
        classes = {} if self.classes is None else {"classes": self.classes}
        return {split: names[rows] for split, rows in zip(SPLITS, self.rows, strict=True)} | classes


@dataclass
class ParsedData:
    arrays: dict[str, Array]
    """`borders` (where training, validation and test end), and `series` or `inputs`, `targets`."""
    scaling: dict[str, Array] | None
    """The `mean` and `scale` by which inputs are standardised, if they are."""
    notes: list[str] = field(default_factory=list)
    split: Split = field(default_factory=Split)
    """Empty for a time series."""

    def add_named(self, name: str, source: Array) -> None:
        """Adds an array for the batches of a module's own loss. `source` has the source's order."""
        self.arrays[layout.NAMED + name] = source[np.concatenate(self.split.rows)]


def mean_and_scale(training: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """A constant channel gets scale 1. Works in pieces, to avoid a float64 copy of all images."""
    pieces = np.array_split(training, -(-training.size // 2**24))
    count = np.prod([training.shape[axis] for axis in axes])
    mean = sum(piece.sum(axes, np.float64, keepdims=True) for piece in pieces) / count
    squares = sum(np.square(piece - mean).sum(axes, keepdims=True) for piece in pieces)
    constant = training.min(axes, keepdims=True) == training.max(axes, keepdims=True)
    return mean[0], np.where(constant, 1, np.sqrt(squares / count))[0]


def split_and_scale(
    dataset: str,
    train: Samples,
    validation: Samples | None,
    test: Samples | None,
    scaling: tuple[Array, Array] | None = None,
) -> ParsedData:
    given = train, validation, test
    inputs, targets = (np.concatenate(column) for column in zip(*filter(None, given), strict=True))
    split = split_of(dataset, [part and len(part[0]) for part in given], targets)
    order, borders = np.concatenate(split.rows), split.borders
    inputs = inputs[order] if not all(given) else inputs
    arrays = {"inputs": inputs, "targets": targets[order], "borders": borders}
    if inputs.dtype == np.int64:  # Those are indices, for an embedding.
        return ParsedData(arrays, None, split=split)
    channel = 1 if inputs.ndim > 3 else inputs.ndim - 1
    axes = tuple(axis for axis in range(inputs.ndim) if axis != channel)
    # The layout of an array in memory decides how its sum is rounded, and so the data's digest.
    training = inputs[: borders[0]] if not all(given) else train[0]
    mean, scale = scaling or mean_and_scale(training, axes)
    if inputs.dtype == np.uint8:
        arrays |= {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}
    else:
        arrays["inputs"] = ((inputs - mean) / scale).astype(np.float32)
    return ParsedData(arrays, {"mean": mean, "scale": scale}, split=split)


def without_targets(dataset: str, sizes: Sequence[int | None], why: str) -> ParsedData:
    """Data for a module's own loss alone. `why` is shown to a module that has none."""
    split = split_of(dataset, sizes, None)
    return ParsedData({"borders": split.borders, "needs_loss": np.array(why)}, None, split=split)


def split_of(dataset: str, sizes: Sequence[int | None], targets: Array | None) -> Split:
    """A part whose size is None is taken from the training rows, aiming at 70%, 10% and 20%."""
    ends = np.cumsum([size or 0 for size in sizes])
    train, validation, test = np.split(np.arange(ends[-1]), ends[:-1])
    classes = targets if targets is not None and targets.dtype.kind == "i" else None
    if sizes[2] is None:
        train, test = _hold_out(train, classes, 1 / 5)
    if sizes[1] is None:
        train, validation = _hold_out(train, classes, 1 / 8 if sizes[2] is None else 1 / 10)
    for name, rows in {"training": train, "validation": validation, "test": test}.items():
        if not len(rows):
            raise InputError(f"{dataset} has too few samples to leave any for {name}")
    return Split(list(sizes), [train, validation, test])


def _hold_out(rows: Array, classes: Array | None, share: float) -> tuple[Array, Array]:
    """Holds out the same share of every class, as nearly as whole samples allow."""
    # RandomState's numbers are frozen across NumPy releases, so the split is too.
    order = np.random.RandomState(0).permutation(len(rows))
    if classes is not None:
        order = order[np.argsort(classes[rows[order]], kind="stable")]
    held = np.zeros(len(rows), bool)
    held[order] = np.diff(np.floor(np.arange(len(rows) + 1) * share + 0.5)) > 0
    return rows[~held], rows[held]
