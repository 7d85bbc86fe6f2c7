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
