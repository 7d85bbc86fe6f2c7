"""Dropout for stacked lanes, with masks from each seed's own stream.

Under vmap, torch would draw all lanes' masks from one generator, and a seed's masks would depend
on its lane. So each lane draws its noise before the step, and dropout calls read from that.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seedsweep_jobs.trainer.common.streams import as_integer
from seedsweep_jobs.trainer.torch_engine.internals import safe_softmax
from seedsweep_jobs.trainer.torch_engine.steps.forward import Substitution

LEVELS = 2**16  # A probability is rounded to a multiple of 1 / LEVELS.
_PER_DRAW = 4  # Values of 16 bits in one draw of 64.
_MIXER = -0x61C8864680B583EB  # Odd, and 2**64 divided by the golden ratio.
_ATTENTION = functional.scaled_dot_product_attention
Dimensions = Callable[[Tensor], int]
# For each kind of dropout, how many leading dimensions its mask varies along.
_MASK_DIMENSIONS: dict[Any, Dimensions] = {
    functional.dropout: Tensor.dim,
    functional.dropout1d: lambda values: values.dim() - 1,
    functional.dropout2d: lambda values: 2,
    functional.dropout3d: lambda values: 2 if values.dim() == 5 else 1,
}


class SuppliedDropout(Substitution):
    """While this is active, dropout reads `noise`. With None, it only counts the values needed."""

    def __init__(self, noise: Tensor | None) -> None:
        drops = {drop: partial(self._drop, each) for drop, each in _MASK_DIMENSIONS.items()}
        super().__init__(drops | {_ATTENTION: self._attend})
        self._noise = noise
        self.used = 0

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        if not dropout_p or options.get("enable_gqa"):
            return _ATTENTION(query, key, value, attn_mask, dropout_p, is_causal, **options)
        scale = options.get("scale")
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, -math.inf)
        elif attn_mask is not None:
            scores = scores + attn_mask
        return self._drop(Tensor.dim, safe_softmax(scores, -1), dropout_p) @ value

    def _drop(
        self,
        dimensions: Dimensions,
        values: Tensor,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
    ) -> Tensor:
        dropped = round(p * LEVELS)
        if not training or dropped == 0:
            return values
        multiply = values.mul_ if inplace else values.mul
        if dropped == LEVELS:
            return multiply(0)
        shape = values.shape[: dimensions(values)]
        shape += (1,) * (values.dim() - len(shape))
        start, self.used = self.used, self.used + shape.numel()
        if self._noise is None:
            return values
        # All in floats: on a CPU, `where` takes twenty times as long as a product.
        noise = self._noise[start : self.used].view(shape).float()
        kept = noise.sub_(dropped - LEVELS // 2 - 1).clamp_min_(0).clamp_max_(1)
        return multiply(kept.mul_(LEVELS / (LEVELS - dropped))).to(values.dtype)


class LaneNoise:
    """[lanes, size] uniform 16-bit integers from a generator per lane, as is fastest on a CPU."""

    def __init__(self, width: int, size: int, device: torch.device) -> None:
        self._draws = torch.zeros(width, -(-size // _PER_DRAW), dtype=torch.int64, device=device)
        self.values = self._draws.view(torch.int16)
        self._rows = self._draws.unbind()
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
                row.numpy()[:] = generator.random_raw(len(row)).view(np.int64)


class PackNoise:
    """Draws for all lanes at once, in four kernels that a CUDA graph can hold.

    Each position has a fixed random number, which is hashed under two keys that the lane's seed
    draws for the step. The hash is one to one, so within a step the values are as independent as
    those numbers are, and fresh keys make each value independent of all earlier steps.
    """

    def __init__(self, width: int, size: int, device: torch.device) -> None:
        self._draws = torch.zeros(width, -(-size // _PER_DRAW), dtype=torch.int64, device=device)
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
