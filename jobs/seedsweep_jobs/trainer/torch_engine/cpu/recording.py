"""The CPU's counterpart of a CUDA graph: it records a step's kernels once, and replays them.

A replay has no module calls, vmap, autograd, views or allocations left in it. It is correct for a
step that vmap accepts, since such a step is given its noise and never branches on its data.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.cpu.numpy_kernels import NumpyCall, numpy_call
from seedsweep_jobs.trainer.torch_engine.cpu.replay import (
    Kernel,
    address_of,
    share_memory,
    without_constants,
    without_repeats,
    without_unused,
)
from seedsweep_jobs.trainer.torch_engine.cpu.rewrites import map_tensors, rewrite_of, tensors_in
from seedsweep_jobs.trainer.torch_engine.internals import kernel_of, schema_of

_aten = torch.ops.aten
# The `out` forms of these fill a new tensor first, do not exist, or have several results.
_DIRECT: dict[Any, Callable[..., Any]] = {
    _aten.clone.default: lambda values, out: out.copy_(values),
    internals.TO_COPY: lambda values, out: out.copy_(values),
    _aten.relu.default: lambda values, out: torch.clamp_min(values, 0, out=out),
    _aten.log_sigmoid_forward.default: lambda values, out, buffer: _aten.log_sigmoid_forward.output(
        values, output=out, buffer=buffer
    ),
}
_ALLOCATING = {_aten.empty, _aten.empty_like, _aten.new_empty}
_FILLING = {_aten.ones_like, _aten.zeros_like, _aten.new_ones, _aten.new_zeros}
# These read each value of an operand before they write the result's value of the same place.
_OVERWRITING = {
    *(_aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor),
    *(_aten.mul.Scalar, _aten.neg.default),
    *(_aten.relu.default, _aten.sigmoid.default, _aten.tanh.default, _aten.gelu.default),
    *(_aten.threshold_backward.default, _aten.sigmoid_backward.default),
    *(_aten.tanh_backward.default, _aten.gelu_backward.default),
}


class RecordedStep:
    """A step with a recording per batch size."""

    def __init__(self, step: Callable[..., object], numpy_lanes: int = 0) -> None:
        """`numpy_lanes` is the number of lanes, if the step may use NumPy's kernels."""
        self._step, self._numpy_lanes = step, numpy_lanes
        self._recordings: dict[torch.Size, tuple[list[Tensor], list[Callable[[], Any]]]] = {}

    def __call__(self, *given: Tensor) -> None:
        shape = given[0].shape
        if shape in self._recordings:
            inputs, calls = self._recordings[shape]
            internals.copy_all(inputs, given)
            with np.errstate(all="ignore"):
                for call in calls:
                    call()
            return
        inputs = [each.clone() for each in given]
        with _Recorder(self._numpy_lanes) as recorder:
            self._step(*inputs)
        kernels = without_constants(without_repeats(without_unused(recorder.kernels)))
        share_memory(kernels)
        calls = [each.call for each in kernels]
        calls = [each.bound() if isinstance(each, NumpyCall) else each for each in calls]
        self._recordings[shape] = inputs, calls


class _Recorder(internals.KernelWatcher):
    def __init__(self, numpy_lanes: int = 0) -> None:
        super().__init__()
        self._numpy_lanes = numpy_lanes
        self.kernels: list[Kernel] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if rewritten := rewrite_of(func, args, kwargs, self._numpy_lanes):
            with self:
                return rewritten()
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
        elif (
            self._numpy_lanes
            and places
            and (faster := numpy_call(func, args, kwargs, places[0], self._numpy_lanes))
        ):
            call = faster
            if new:  # This step must round as its replays will.
                call()
        elif new and func in _DIRECT:
            call = partial(_DIRECT[func], args[0], *places)
        elif new and (writer := _out_form(func)):
            out = {schema_of(writer).arguments[-1].name: places[0]}
            call = partial(kernel_of(writer), *args, **kwargs, **out)
        elif new:
            call = partial(_call_and_copy, call, places)
        read = [] if func.overloadpacket in _FILLING else [args, values]
        tensors, changed = tensors_in([read, places]), _changed(func, args, kwargs)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        operation = func, repr([*kwargs, map_tensors(_placeholder, [args, values])])
        flags = func in _OVERWRITING, is_random
        self.kernels.append(Kernel(call, tensors, new, changed, *flags, operation))
        return result


def _placeholder(tensor: Tensor) -> Any:
    return ("zeros", tensor.shape, tensor.dtype) if internals.is_zeros(tensor) else ...


def _changed(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    arguments = schema_of(func).arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    # Batch norm updates its running statistics, though its schema does not say so.
    names = [each.name for each in arguments if each.is_write or each.name.startswith("running_")]
    return tensors_in([given.get(name) for name in names])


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
