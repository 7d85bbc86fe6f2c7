"""Lets a stacked module differentiate with respect to its inputs, as a gradient penalty does.

torch allows neither `x.requires_grad_()` nor `torch.autograd.grad` under vmap. Both are therefore
applied to the underlying tensors, which hold all lanes. No lane depends on another, so the gradient
of the lanes' sum is each lane's own gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.steps.substitution import (
    Stacked,
    Substitution,
    lanes_first,
    outside_vmap,
)

_GRAD = torch.autograd.grad
_REQUIRES_GRAD: Any = vars(Tensor.__base__)["requires_grad"]


class InputGradients(Substitution):
    def __init__(self, stacked: Tensor) -> None:
        """`stacked` is any tensor of the lane, as vmap passed it."""
        substitutes = {Tensor.requires_grad_: self._require, _REQUIRES_GRAD.__set__: self._require}
        super().__init__(substitutes | {_REQUIRES_GRAD.__get__: self._requires, _GRAD: self._grad})
        self._stacked = stacked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        makes_a_leaf = kwargs and kwargs.get("requires_grad") and func not in self._substitutes
        if makes_a_leaf and not self.is_nested():
            plain = kwargs | {"requires_grad": False}  # As in `linspace(..., requires_grad=True)`.
            return self._require(super().__torch_function__(func, types, args, plain))
        return super().__torch_function__(func, types, args, kwargs)

    def current(self, tensor: Tensor) -> Tensor:
        """A constant that requires a gradient gets a copy for each lane, or they would add up."""
        tensor = super().current(tensor)
        is_shared = tensor.requires_grad and tensor.is_leaf and not internals.is_wrapped(tensor)
        return self._as_leaf(tensor, True) if is_shared and not self.is_nested() else tensor

    def _requires(self, tensor: Tensor) -> bool:
        return bool(internals.underlying(tensor).requires_grad)

    def _require(self, tensor: Tensor, requires_grad: bool = True) -> Tensor:
        unchanged = self._requires(tensor) == requires_grad
        return tensor if unchanged else self._as_leaf(tensor, requires_grad)

    def _as_leaf(self, tensor: Tensor, requires_grad: bool) -> Tensor:
        def make(lanes: int, _: Any, given: Stacked) -> list[Stacked]:
            return [(lanes_first(lanes, *given).detach().requires_grad_(requires_grad), 0)]

        return self.replace(tensor, outside_vmap(make, self._stacked, tensor)[0])

    def _grad(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], grad_outputs: Any, **options: Any
    ) -> tuple[Tensor | None, ...]:
        listed = (
            grad_outputs if isinstance(grad_outputs, Sequence) else [grad_outputs] * len(outputs)
        )
        weights = [
            torch.ones_like(output) if given is None else given
            for output, given in zip(outputs, listed, strict=True)
        ]

        def differentiate(lanes: int, *given: Stacked) -> list[Stacked]:
            count = len(inputs)
            wanted, dimensions = zip(*given[:count], strict=True)
            rest = [lanes_first(lanes, *each) for each in given[count:]]
            found = _GRAD(rest[: len(outputs)], wanted, rest[len(outputs) :], **options)
            return [(g, None if g is None else at) for g, at in zip(found, dimensions, strict=True)]

        return outside_vmap(differentiate, *inputs, *outputs, *weights)
