"""How much the validation loss rises when the weights are moved a little, at random."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from seedsweep_jobs.trainer.common.streams import Array, Purpose, stream

DIRECTIONS = 10
RADIUS = 1e-4


@dataclass(frozen=True)
class Landscape:
    """The validation loss as a function of the weights. float32 would round the small moves off."""

    weights: Array
    """All trainable parameters as one vector."""
    validation_loss: Callable[[Array], float]


def sharpness(landscape: Landscape, seed: int) -> float:
    generator = np.random.default_rng(stream(seed, Purpose.SHARPNESS))
    loss, rises = landscape.validation_loss(landscape.weights), []
    for _ in range(DIRECTIONS):
        move = generator.standard_normal(len(landscape.weights))
        move *= RADIUS / np.linalg.norm(move)
        rises.append(landscape.validation_loss(landscape.weights + move) - loss)
    return fmean(rises) / loss if loss else float("nan")
