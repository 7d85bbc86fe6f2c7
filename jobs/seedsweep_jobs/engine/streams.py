"""Every random number of a run comes from a stream named by (seed, purpose, epoch)."""

import random
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    INITIALISATION = 0
    ORDER = 1
    DROPOUT = 2
    VALIDATION = 3


def stream(seed: int, purpose: Purpose, epoch: int = 0) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(int(purpose), epoch))


def permutation(source: np.random.SeedSequence, size: int) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng(source).permutation(size))


def through_buffer(source: np.random.SeedSequence, size: int, buffer: int) -> torch.Tensor:
    """The order in which items leave a buffer at random, each replaced by the next in line."""
    generator, buffer = np.random.default_rng(source), min(buffer, size)
    held, order = list(range(buffer)), []
    for arriving, place in enumerate(
        generator.integers(buffer, size=size - buffer).tolist(), buffer
    ):
        order.append(held[place])
        held[place] = arriving
    return torch.from_numpy(np.array(order + generator.permutation(held).tolist()))


def as_integer(source: np.random.SeedSequence) -> int:
    return int(source.generate_state(1, np.uint64)[0] >> np.uint64(1))


def seed_globals(source: np.random.SeedSequence, device: torch.device) -> None:
    """Seed each generator that a module can draw from without being handed one."""
    number = as_integer(source)
    random.seed(number)
    np.random.seed(number % 2**32)
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(number)
