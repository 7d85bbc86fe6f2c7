"""Every random number of a run comes from a stream named by (seed, purpose, epoch)."""

from enum import IntEnum
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


class Purpose(IntEnum):
    INITIALISATION = 0
    ORDER = 1
    DROPOUT = 2
    VALIDATION = 3
    AUGMENTATION = 4
    SHARPNESS = 5


SOURCES = {
    "all": set(Purpose),
    "initialisation": {Purpose.INITIALISATION},
    "order": {Purpose.ORDER, Purpose.VALIDATION},
    "dropout": {Purpose.DROPOUT},
    "augmentation": {Purpose.AUGMENTATION},
}
"""For each value of the recipe's `seed_varies`, the streams that change with the run's seed."""


def stream(seed: int, purpose: Purpose, epoch: int = 0) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(int(purpose), epoch))


def as_integer(source: np.random.SeedSequence) -> int:
    return int(source.generate_state(1, np.uint64)[0] >> np.uint64(1))


def permutation(source: np.random.SeedSequence, size: int) -> Array:
    return np.random.default_rng(source).permutation(size)


def through_buffer(source: np.random.SeedSequence, size: int, buffer: int) -> Array:
    """The order in which items leave a buffer at random, each replaced by the next in line."""
    generator, buffer = np.random.default_rng(source), min(buffer, size)
    places = generator.integers(buffer, size=size - buffer)
    # Sorted by place, each item is followed by the one that pushes it out.
    homes = np.concatenate([np.arange(buffer), places]).astype(np.min_scalar_type(buffer))
    items = np.argsort(homes, kind="stable")
    pushed_out = np.empty(size, np.int64)
    pushed_out[items[1:]] = items[:-1]
    held = items[np.cumsum(np.bincount(homes)) - 1]
    return np.concatenate([pushed_out[buffer:], generator.permutation(held)])
