"""Replaces some of torch's functions with ours while a module runs, without changing its code."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seedsweep_jobs.trainer.torch_engine import internals

Function = Callable[..., Any]


class CannotStack(Exception):
    """The message says why, as the end of a sentence about the module."""


class Substitution(TorchFunctionMode):
    def __init__(
        self, substitutes: Mapping[Function, Function], in_transforms: bool = False
    ) -> None:
        """With `in_transforms`, it also applies inside the module's own uses of `torch.func`."""
        super().__init__()
        self._substitutes, self._in_transforms = substitutes, in_transforms
        self._level = internals.transform_level()
        self._replaced: dict[int, tuple[Tensor, Tensor]] = {}
        self._functionals: dict[str, Any] = {
            old.__name__: new
            for old, new in substitutes.items()
            if getattr(functional, old.__name__, None) is old
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self._current((args, kwargs or {}))
        if self.is_nested() and not self._in_transforms:
            return func(*args, **kwargs)
        if func is not functional.multi_head_attention_forward or not self._functionals:
            return self._substitutes.get(func, func)(*args, **kwargs)
        # torch turns a mode off inside a function that the mode handles. Attention calls `linear`
        # and `dropout` itself, so they are replaced in their module for the length of the call.
        originals = {name: getattr(functional, name) for name in self._functionals}
        vars(functional).update(self._functionals)
        try:
            return func(*args, **kwargs)
        finally:
            vars(functional).update(originals)

    def is_nested(self) -> bool:
        return bool(internals.transform_level() != self._level)

    def replace(self, old: Tensor, new: Tensor) -> Tensor:
        """Stands in for a change in place that vmap forbids: later calls get `new` for `old`."""
        self._replaced[id(old)] = old, new  # `old` is held so that its id is not reused.
        return new

    def current(self, tensor: Tensor) -> Tensor:
        while id(tensor) in self._replaced:
            tensor = self._replaced[id(tensor)][1]
        return tensor

    def _current(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._current, value))
        if type(value) is dict:
            return {name: self._current(each) for name, each in value.items()}
        return self.current(value) if isinstance(value, Tensor) else value


Stacked = tuple[Tensor, int | None]
"""The tensor that holds all lanes, and their dimension in it. With None, the lanes share it."""


def lanes_first(lanes: int, tensor: Tensor, dimension: int | None) -> Tensor:
    if dimension is None:
        return tensor.expand(lanes, *tensor.shape).contiguous()
    return tensor.movedim(dimension, 0)


class _OutsideVmap(torch.autograd.Function):
    """A vmap rule is the public way to reach the tensors that hold all lanes.

    `work` takes the number of lanes and a `Stacked` for each tensor, and returns a list of them.
    """

    @staticmethod
    def forward(*_: Any) -> None:
        raise CannotStack("it differentiates a tensor that is the same for every seed")

    @staticmethod
    def setup_context(*_: Any) -> None: ...

    @staticmethod
    def vmap(info: Any, dimensions: Any, work: Any, *tensors: Tensor) -> Any:
        results = work(info.batch_size, *zip(tensors, dimensions[1:], strict=True))
        return tuple(zip(*results, strict=True))


outside_vmap: Callable[..., tuple[Tensor, ...]] = _OutsideVmap.apply
