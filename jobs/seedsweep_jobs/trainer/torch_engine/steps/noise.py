"""Draws each lane's random bits for a step, from its seed's own stream. `sampling` reads them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedsweep_jobs.trainer.common.streams import as_integer

_PER_DRAW = 4  # Values of 16 bits in one draw of 64.
_MIXER = -0x61C8864680B583EB  # Odd, and 2**64 divided by the golden ratio.


def _zeros(width: int, size: int, device: torch.device) -> Tensor:
    draws = max(-(-size // _PER_DRAW), 1)  # An empty tensor cannot be viewed as another type.
    return torch.zeros(width, draws, dtype=torch.int64, device=device)


class LaneNoise:
    """[lanes, size] uniform 16-bit integers from a generator per lane, as is fastest on a CPU."""

    def __init__(self, width: int, size: int, device: torch.device) -> None:
        self._draws = _zeros(width, size, device)
        self.values = self._draws.view(torch.int16)
        self._rows: list[Any] = [*(self._draws.numpy() if self._draws.is_cpu else self._draws)]
        self._generators: dict[int, torch.Generator | np.random.SFC64] = {}

    def seed(self, lane: int, source: np.random.SeedSequence) -> None:
        if self._draws.is_cuda:
            generator = torch.Generator(self._draws.device)
            self._generators[lane] = generator.manual_seed(as_integer(source))
        else:  # Several times faster than torch's generator for the CPU.
            self._generators[lane] = np.random.SFC64(source)

    def draw(self, lanes: Iterable[int]) -> None:
        for lane in lanes:
            row, generator = self._rows[lane], self._generators[lane]
            if isinstance(generator, torch.Generator):
                row.random_(-(2**63), None, generator=generator)
            else:
                row.view(np.uint64)[:] = generator.random_raw(len(row))


class PackNoise:
    """Draws for all lanes at once, in four kernels that a CUDA graph can hold.

    Each position has a fixed random number, which is hashed under two keys that the lane's seed
    draws for the step. The hash is one to one, so within a step the values are as independent as
    those numbers are, and fresh keys make each value independent of all earlier steps.
    """

    def __init__(self, width: int, size: int, device: torch.device) -> None:
        self._draws = _zeros(width, size, device)
        self.values = self._draws.view(torch.int16)
        numbers = np.random.SFC64(0).random_raw(self._draws.shape[1]).view(np.int64)
        self._numbers = torch.from_numpy(numbers).to(device)
        self._low, self._high = self._draws.view(torch.int32).unflatten(1, (-1, 2)).unbind(2)

    def draw(self, keys: Tensor) -> None:
        """`keys` is [lanes, 2]. Products wrap around."""
        torch.addcmul(keys[:, :1], keys[:, 1:] | 1, self._numbers, out=self._draws)
        self._low.bitwise_xor_(self._high)  # A product's low bits depend on few of its factors'.
        self._draws.mul_(_MIXER)
        self._low.bitwise_xor_(self._high)
