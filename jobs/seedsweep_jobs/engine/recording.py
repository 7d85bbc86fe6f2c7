"""The CPU's counterpart of a CUDA graph: a step's kernels, recorded once and called again.

A replay has no module calls, vmap, autograd, views or allocations left in it. It is sound for a
step that vmap accepts, since such a step draws no random numbers and never looks at its data.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from seedsweep_jobs.engine.graphs import Step


class RecordedStep:
    """A step with a recording per batch size."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._recordings: dict[torch.Size, tuple[Tensor, Tensor, list[Callable[[], Any]]]] = {}

    def __call__(self, indices: Tensor, factors: Tensor) -> None:
        if indices.shape not in self._recordings:
            inputs = indices.clone(), factors.clone()
            with _Recorder() as recorder:
                self._step(*inputs)
            self._recordings[indices.shape] = (*inputs, recorder.calls)
            return
        own_indices, own_factors, calls = self._recordings[indices.shape]
        own_indices.copy_(indices)
        own_factors.copy_(factors)
        for call in calls:
            call()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch spends a second importing its compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Aliases keep the memory, and today's shapes even if a later call reshapes in place.
        own_args, own_kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        call = partial(func, *own_args, **own_kwargs)
        places = [leaf.detach() for leaf in _tensors(result)]
        if torch.Tag.inplace_view in func.tags:
            return result
        if _memory(places) - _memory((args, kwargs)):
            if writer := _writing_overload(func):
                self.calls.append(partial(writer, *own_args, **own_kwargs, out=places[0]))
            else:
                self.calls.append(partial(_call_and_copy, call, places))
        elif func._schema.is_mutable:
            self.calls.append(call)
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _memory(tree: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in _tensors(tree)}


def _call_and_copy(call: Callable[[], Any], places: list[Tensor]) -> None:
    result = call()
    values = [result] if isinstance(result, Tensor) else _tensors(result)
    for place, value in zip(places, values, strict=True):
        place.copy_(value)


@cache
def _writing_overload(func: Any) -> Any:
    """The same operator with an `out` argument, if it has one."""

    def signature(overload: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments]

    packet = func.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    wanted = [*signature(func), ("out", "Tensor")]
    return next((overload for overload in overloads if signature(overload) == wanted), None)
