"""The CPU's counterpart of a CUDA graph: it records a step's kernels once, and replays them.

A replay has no module calls, vmap, autograd, views or allocations left in it. It is correct for a
step that vmap accepts, since such a step draws no random numbers and never branches on its data.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from seedsweep_jobs.trainer.torch_engine.cpu import padding
from seedsweep_jobs.trainer.torch_engine.cpu.padding import map_tensors, tensors_in
from seedsweep_jobs.trainer.torch_engine.internals import (
    TO_COPY,
    KernelWatcher,
    kernel_of,
    schema_of,
)

_aten = torch.ops.aten
# The `out` forms of these fill a new tensor first, or do not exist.
_DIRECT: dict[Any, Callable[[Tensor, Tensor], Any]] = {
    _aten.clone.default: lambda values, out: out.copy_(values),
    TO_COPY: lambda values, out: out.copy_(values),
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
        known = {*map(address_of, tensors_in([args, *kwargs.values()]))}
        changes = schema_of(func).is_mutable and torch.Tag.inplace_view not in func.tags
        if changes or not known.issuperset(map(address_of, tensors_in(result))):
            own_kwargs = {name: _aliases(value) for name, value in kwargs.items()}
            self._note(func, _aliases(args), own_kwargs, _aliases(tensors_in(result)), known)
        return result

    def _note(
        self, func: Any, args: Any, kwargs: dict[str, Any], places: list[Tensor], known: set[int]
    ) -> None:
        new = [each for each in places if address_of(each) not in known]
        call: Callable[[], Any] = partial(kernel_of(func), *args, **kwargs)
        if func.overloadpacket in _ALLOCATING:
            call = _nothing
        elif new and (writer := _writer(func)):
            call = writer(args, kwargs, places[0])
        elif new:
            call = partial(_call_and_copy, call, places)
        tensors = tensors_in([args, *kwargs.values(), places])
        self.kernels.append(Kernel(call, tensors, new, func in _OVERWRITING))


def _aliases(value: Any) -> Any:
    """New views of the tensors, which keep their shapes even if a later call reshapes in place."""
    return map_tensors(Tensor.detach, value)


def _nothing() -> None:
    """Stands for an allocation, which a replay does not need."""


def _call_and_copy(call: Callable[[], Any], places: list[Tensor]) -> None:
    for place, value in zip(places, tensors_in(call()), strict=True):
        place.copy_(value)


@cache
def _writer(func: Any) -> Callable[[Any, Any, Tensor], Callable[[], Any]] | None:
    """Binds the operator's arguments to a kernel that writes its result in place, if it has one."""
    if func in _DIRECT:
        return lambda args, _, out: partial(_DIRECT[func], args[0], out)

    def signature(overload: Any) -> list[tuple[str, str]]:
        arguments = schema_of(overload).arguments
        return [("out" if each.is_out else each.name, str(each.type)) for each in arguments]

    packet = func.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        if signature(overload) == [*signature(func), ("out", "Tensor")]:
            name = schema_of(overload).arguments[-1].name
            return lambda args, kwargs, out: partial(
                kernel_of(overload), *args, **kwargs, **{name: out}
            )
    return None


@dataclass(frozen=True)
class Kernel:
    call: Callable[[], Any]
    tensors: list[Tensor]
    """Every tensor that the call reads or writes."""
    results: list[Tensor]
    """The tensors whose memory this call is the first to fill."""
    may_overwrite: bool
    """Whether its result can take the place of an operand that is laid out alike."""


def share_memory(kernels: Sequence[Kernel]) -> None:
    """Moves each result into the memory of an earlier one, which is still in the CPU's cache.

    The results' original memory is left alone, since a module may have cached a tensor there.
    """
    operands = [_by_address(kernel.tensors) for kernel in kernels]
    results = [_by_address(kernel.results) for kernel in kernels]
    last_uses = {address: number for number, each in enumerate(operands) for address in each}
    places: dict[int, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)

    def release(address: int) -> None:
        place = places.pop(address)
        free[place.nbytes()].append(place)

    for number, kernel in enumerate(kernels):
        used = operands[number]
        moves = {address: places[address] for address in used if address in places}
        for address in moves if kernel.may_overwrite else ():
            layouts = {*map(_layout, used[address] + kernel.results)}
            if last_uses[address] == number and len(layouts) == 1:
                release(address)
        for address, (result, *_) in results[number].items():
            size = result.untyped_storage().nbytes()
            place = free[size].pop() if free[size] else UntypedStorage(size)
            places[address] = moves[address] = place
        for address, place in moves.items():
            for view in used[address]:
                view.set_(place, view.storage_offset(), view.shape, view.stride())
            if last_uses[address] == number and address in places:
                release(address)


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _by_address(tensors: list[Tensor]) -> dict[int, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in filter(torch.numel, tensors):
        groups[address_of(tensor)].append(tensor)
    return groups


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
