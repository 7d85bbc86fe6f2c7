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

from seedsweep_jobs.trainer.torch_engine.cpu import padding
from seedsweep_jobs.trainer.torch_engine.cpu.memory_plan import Kernel, address_of, share_memory

_aten = torch.ops.aten
# The `out` forms of these fill a new tensor first, or do not exist.
_DIRECT: dict[Any, Callable[[Tensor, Tensor], Any]] = {
    _aten.clone.default: lambda values, out: out.copy_(values),
    _aten._to_copy.default: lambda values, out: out.copy_(values),
    _aten.relu.default: lambda values, out: torch.clamp_min(values, 0, out=out),
}
_ALLOCATING = {_aten.empty, _aten.empty_like, _aten.new_empty}
# These read each value of an operand before they write the result's value of the same place.
_OVERWRITING = {
    *(_aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor),
    *(_aten.relu.default, _aten.sigmoid.default, _aten.tanh.default, _aten.gelu.default),
    *(_aten.threshold_backward.default, _aten.sigmoid_backward.default),
    *(_aten.tanh_backward.default, _aten.gelu_backward.default),
}


class RecordedStep:
    """A step with a recording per batch size."""

    def __init__(self, step: Callable[..., object]) -> None:
        self._step = step
        self._recordings: dict[torch.Size, tuple[list[Tensor], list[Callable[[], Any]]]] = {}

    def __call__(self, *given: Tensor) -> None:
        shape = given[0].shape
        if shape not in self._recordings:
            inputs = [each.clone() for each in given]
            with _Recorder() as recorder:
                self._step(*inputs)
            share_memory(recorder.kernels)
            self._recordings[shape] = inputs, [each.call for each in recorder.kernels]
            return
        inputs, calls = self._recordings[shape]
        for own, each in zip(inputs, given, strict=True):
            own.copy_(each)
        for call in calls:
            call()


class KernelWatcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch spends a second importing its compiler.


class _Recorder(KernelWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if padding.has_remainder(func, args, kwargs):
            with self:
                return padding.padded_call(func, args, kwargs)
        result = func(*args, **kwargs)
        known = {*map(address_of, _tensors([args, *kwargs.values()]))}
        changes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if changes or not known.issuperset(map(address_of, _tensors(result))):
            own_kwargs = {name: _aliases(value) for name, value in kwargs.items()}
            self._note(func, _aliases(args), own_kwargs, _aliases(_tensors(result)), known)
        return result

    def _note(
        self, func: Any, args: Any, kwargs: dict[str, Any], places: list[Tensor], known: set[int]
    ) -> None:
        new = [each for each in places if address_of(each) not in known]
        call: Callable[[], Any] = partial(func._op, *args, **kwargs)
        if func.overloadpacket in _ALLOCATING:
            call = _nothing
        elif new and (writer := _writer(func)):
            call = writer(args, kwargs, places[0])
        elif new:
            call = partial(_call_and_copy, call, places)
        tensors = _tensors([args, *kwargs.values(), places])
        self.kernels.append(Kernel(call, tensors, new, func in _OVERWRITING))


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []


def _aliases(value: Any) -> Any:
    """They keep the memory, and today's shapes even if a later call reshapes in place."""
    if isinstance(value, list | tuple):
        return [*map(_aliases, value)]
    return value.detach() if isinstance(value, Tensor) else value


def _nothing() -> None:
    return


def _call_and_copy(call: Callable[[], Any], places: list[Tensor]) -> None:
    for place, value in zip(places, _tensors(call()), strict=True):
        place.copy_(value)


@cache
def _writer(func: Any) -> Callable[[Any, Any, Tensor], Callable[[], Any]] | None:
    """Binds the operator's arguments to a kernel that writes its result in place, if it has one."""
    if func in _DIRECT:
        return lambda args, _, out: partial(_DIRECT[func], args[0], out)

    def signature(overload: Any) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [("out" if each.is_out else each.name, str(each.type)) for each in arguments]

    packet = func.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        if signature(overload) == [*signature(func), ("out", "Tensor")]:
            name = overload._schema.arguments[-1].name
            return lambda args, kwargs, out: partial(overload._op, *args, **kwargs, **{name: out})
    return None
