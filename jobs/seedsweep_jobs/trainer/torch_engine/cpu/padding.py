"""Keeps elementwise kernels on a CPU from rounding one lane differently.

A kernel works through whole vectors, then through the remainder one value at a time, with other
code. For a function such as SiLU the two can differ in the last bit, so seldom that a probe may
miss it. Padded operands leave no remainder.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine.internals import schema_of

# In floats. Tensors that start and end on a multiple of this leave no remainder.
ALIGNMENT = 64
# These round once or not at all, so any code gives the same bits.
_EXACT = {"abs", "add", "clamp", "clamp_max", "clamp_min", "clone", "div", "eq", "ge", "gt", "le"}
_EXACT |= {
    "lt",
    "masked_fill",
    "mul",
    "ne",
    "neg",
    "relu",
    "sqrt",
    "sub",
    "threshold_backward",
    "where",
}
# Elementwise, though torch does not tag them so.
_UNTAGGED = {"gelu", "mish", "hardswish"} | {
    f"{name}_backward" for name in ("elu", "hardsigmoid", "hardswish", "mish", "softplus")
}


def has_remainder(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = func.overloadpacket.__name__.rstrip("_")
    exact = (name in _EXACT and "alpha" not in kwargs) or (name == "pow" and _squares(args))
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
        if not values.dim():
            return values
        return functional.pad(
            values.expand(shape).flatten(), (0, -shape.numel() % ALIGNMENT), value=1
        )

    result: Tensor = func(*map_tensors(padded, args), **kwargs)
    result = result[: shape.numel()].view(shape)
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


def _squares(args: Any) -> bool:
    return not isinstance(args[1], Tensor) and args[1] in (1, 2)
