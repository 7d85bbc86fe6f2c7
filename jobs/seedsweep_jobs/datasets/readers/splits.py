"""Splits and scales data in the same way for every seed, fitting only on the training split."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seedsweep_core.errors import InputError

Array = np.ndarray[Any, Any]
Samples = tuple[Array, Array]


@dataclass
class ParsedData:
    arrays: dict[str, Array]
    """`borders` (where training, validation and test end), and `series` or `inputs`, `targets`."""
    scaling: dict[str, Array] | None
    """The `mean` and `scale` by which inputs are standardised, if they are."""
    notes: list[str] = field(default_factory=list)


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
    """A missing split is taken from the training samples, aiming at 70%, 10% and 20% in all."""
    share = 1 / 8 if test is None else 1 / 10
    if test is None:
        train, test = _hold_out(train, 1 / 5)
    if validation is None:
        train, validation = _hold_out(train, share)
    parts = {"training": train, "validation": validation, "test": test}
    for name, (inputs, _) in parts.items():
        if not len(inputs):
            raise InputError(f"{dataset} has too few samples to leave any for {name}")
    inputs, targets = (np.concatenate(column) for column in zip(*parts.values(), strict=True))
    borders = np.cumsum([len(part[0]) for part in parts.values()])
    arrays = {"inputs": inputs, "targets": targets, "borders": borders}
    if inputs.dtype == np.int64:  # Those are indices, for an embedding.
        return ParsedData(arrays, None)
    channel = 1 if inputs.ndim > 3 else inputs.ndim - 1
    axes = tuple(axis for axis in range(inputs.ndim) if axis != channel)
    mean, scale = scaling or mean_and_scale(train[0], axes)
    if inputs.dtype == np.uint8:
        arrays |= {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}
    else:
        arrays["inputs"] = ((inputs - mean) / scale).astype(np.float32)
    return ParsedData(arrays, {"mean": mean, "scale": scale})


def _hold_out(samples: Samples, share: float) -> tuple[Samples, Samples]:
    """Holds out the same share of every class, as nearly as whole samples allow."""
    inputs, targets = samples
    # RandomState's numbers are frozen across NumPy releases, so the split is too.
    order = np.random.RandomState(0).permutation(len(targets))
    if targets.dtype.kind == "i":
        order = order[np.argsort(targets[order], kind="stable")]
    held = np.zeros(len(targets), bool)
    held[order] = np.diff(np.floor(np.arange(len(targets) + 1) * share + 0.5)) > 0
    return (inputs[~held], targets[~held]), (inputs[held], targets[held])
