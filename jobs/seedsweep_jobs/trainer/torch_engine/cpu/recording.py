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
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.internals import kernel_of, schema_of

_aten = torch.ops.aten
# The `out` forms of these fill a new tensor first, or do not exist.
_DIRECT: dict[Any, Callable[[Tensor, Tensor], Any]] = {
    _aten.clone.default: lambda values, out: out.copy_(values),
    internals.TO_COPY: lambda values, out: out.copy_(values),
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
# In floats. Tensors that start and end on a multiple of this leave no remainder.
ALIGNMENT = 64
# These round once or not at all, so any code gives the same bits.
_EXACT = {
    *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "eq", "ne", "ge", "gt", "le", "lt"),
    *("clamp", "clamp_max", "clamp_min", "relu", "threshold_backward"),
    *("clone", "masked_fill", "where"),
}
# Elementwise, though torch does not tag them so.
_UNTAGGED = {"gelu", "mish", "hardswish"} | {
    f"{name}_backward" for name in ("elu", "hardsigmoid", "hardswish", "mish", "softplus")
}


class RecordedStep:
    """A step with a recording per batch size."""

    def __init__(self, step: Callable[..., object]) -> None:
        self._step = step
        self._recordings: dict[torch.Size, tuple[list[Tensor], list[Callable[[], Any]]]] = {}

    def __call__(self, *given: Tensor) -> None:
        shape = given[0].shape
        if shape in self._recordings:
            inputs, calls = self._recordings[shape]
            internals.copy_all(inputs, given)
            for call in calls:
                call()
            return
        inputs = [each.clone() for each in given]
        with _Recorder() as recorder:
            self._step(*inputs)
        share_memory(recorder.kernels)
        self._recordings[shape] = inputs, [each.call for each in recorder.kernels]


class _Recorder(internals.KernelWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if has_remainder(func, args, kwargs):
            with self:
                return padded_call(func, args, kwargs)
        result = func(*args, **kwargs)
        known = {*map(address_of, tensors_in([args, *kwargs.values()]))}
        made = tensors_in(result)
        # New views keep their shapes even if a later call reshapes a tensor in place.
        args, values, places = map_tensors(Tensor.detach, [args, [*kwargs.values()], made])
        kwargs = dict(zip(kwargs, values, strict=True))
        new = [each for each in places if address_of(each) not in known]
        if not new and (not schema_of(func).is_mutable or torch.Tag.inplace_view in func.tags):
            return result
        call: Callable[[], Any] = partial(kernel_of(func), *args, **kwargs)
        if func.overloadpacket in _ALLOCATING:
            call = lambda: None  # noqa: E731
        elif new and func in _DIRECT:
            call = partial(_DIRECT[func], args[0], places[0])
        elif new and (writer := _out_form(func)):
            out = {schema_of(writer).arguments[-1].name: places[0]}
            call = partial(kernel_of(writer), *args, **kwargs, **out)
        elif new:
            call = partial(_call_and_copy, call, places)
        tensors = tensors_in([args, values, places])
        self.kernels.append(Kernel(call, tensors, new, func in _OVERWRITING))
        return result


def has_remainder(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether an elementwise kernel could round one lane differently, unless it is padded.

    A kernel works through whole vectors, then through the remainder with other code. For a function
    such as SiLU the two can differ in the last bit, so seldom that a probe may miss it.
    """
    name = func.overloadpacket.__name__.rstrip("_")
    squares = name == "pow" and not isinstance(args[1], Tensor) and args[1] in (1, 2)
    exact = squares or (name in _EXACT and "alpha" not in kwargs)
    schema = schema_of(func)
    single = len(schema.returns) == 1 and not any(each.is_out for each in schema.arguments)
    if exact or not single or not (torch.Tag.pointwise in func.tags or name in _UNTAGGED):
        return False
    first, *others = _operands(args) or [torch.empty(ALIGNMENT)]
    if not first.is_contiguous():
        return True
    if all(each.shape == first.shape and each.is_contiguous() for each in others):
        return first.numel() % ALIGNMENT > 0
    strided = any(each.shape[-1] > 1 and each.stride(-1) > 1 for each in others)
    return strided or first.shape[-1] % ALIGNMENT > 0


def padded_call(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    shape = torch.broadcast_tensors(*_operands(args))[0].shape

    def padded(values: Tensor) -> Tensor:
        remainder = -shape.numel() % ALIGNMENT
        return functional.pad(values.expand(shape).flatten(), (0, remainder), value=1)

    given = map_tensors(lambda each: padded(each) if each.dim() else each, args)
    result: Tensor = func(*given, **kwargs)[: shape.numel()].view(shape)
    return args[0].copy_(result) if schema_of(func).is_mutable else result


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors among a kernel's arguments or results, which may be nested in lists."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_tensors(change, each) for each in value]
    return change(value) if isinstance(value, Tensor) else value


def _operands(args: Any) -> list[Tensor]:
    return [each for each in tensors_in(args) if each.dim()]


def _call_and_copy(call: Callable[[], Any], places: list[Tensor]) -> None:
    for place, value in zip(places, tensors_in(call()), strict=True):
        place.copy_(value)


@cache
def _out_form(func: Any) -> Any:
    """The overload of an operator that writes its result in place, if it has one."""

    def signature(overload: Any) -> list[tuple[str, str]]:
        arguments = schema_of(overload).arguments
        return [("out" if each.is_out else each.name, str(each.type)) for each in arguments]

    packet, wanted = func.overloadpacket, [*signature(func), ("out", "Tensor")]
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next((each for each in overloads if signature(each) == wanted), None)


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
            views = used[address] + kernel.results
            layouts = {(v.dtype, v.storage_offset(), v.shape, v.stride()) for v in views}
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
