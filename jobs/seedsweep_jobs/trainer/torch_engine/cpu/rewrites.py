"""Other ways to compute some kernels of a recorded step, which are faster or round lanes alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine.cpu.matmul import matmul_library
from seedsweep_jobs.trainer.torch_engine.cpu.numpy_kernels import is_function, is_small_product
from seedsweep_jobs.trainer.torch_engine.internals import is_zeros, schema_of

MIN_COLUMNS = 16  # MKL is several times slower on a product whose rows do not fill its vectors.
MIN_ROWS = 256  # With fewer, a layer norm gains less than its extra kernels cost.
# In floats. Tensors that start and end on a multiple of this leave no remainder.
ALIGNMENT = 64
# These round once or not at all, so any code gives the same bits.
_EXACT = {
    *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "eq", "ne", "ge", "gt", "le", "lt"),
    *("clamp", "clamp_max", "clamp_min", "relu", "threshold_backward"),
    *("clone", "masked_fill", "where", "__rshift__"),
}
# Elementwise, though torch does not tag them so.
_UNTAGGED = {"gelu", "mish", "hardswish"} | {
    f"{name}_backward" for name in ("elu", "hardsigmoid", "hardswish", "mish", "softplus")
}


def rewrite_of(
    func: Any, args: Any, kwargs: dict[str, Any], numpy_lanes: int = 0
) -> Callable[[], Any] | None:
    """The choice does not depend on the number of lanes, so that a narrower pack rounds alike."""
    if numpy_lanes and func is torch.ops.aten.bmm.default and args[0].shape[2] == 1:
        return lambda: (args[0] * args[1]).contiguous()
    if numpy_lanes and (is_function(func, args) or is_small_product(func, args, numpy_lanes)):
        return None
    if has_remainder(func, args, kwargs):
        return partial(_padded_call, func, args, kwargs)
    if func is torch.ops.aten.bmm.default and matmul_library() == "default":
        (left, right), contiguous = args, torch.contiguous_format
        if right.shape[2] < MIN_COLUMNS <= min(left.shape[1:]):
            return lambda: torch.bmm(right.mT, left.mT).mT.clone(memory_format=contiguous)
    if func is torch.ops.aten.native_layer_norm.default:
        values, shape, weight, bias, eps = args
        is_plain = weight is bias is None and len(shape) == 1 and values.dtype == torch.float32
        if is_plain and values.is_contiguous() and values.shape[1:-1].numel() >= MIN_ROWS:
            return partial(_layer_norm, values, eps)
    return None


def _layer_norm(values: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Twice as fast as torch's kernel, which takes much time to start on each row."""
    mean = values.mean(-1, keepdim=True)
    centred = values - mean
    norm = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
    inverse = torch.ones_like(norm).div((norm * norm).div_(values.shape[-1]).add_(eps).sqrt_())
    return centred.mul_(inverse), mean, inverse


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
    if name == "remainder" and not any(map(_is_fractional, args)):
        return False
    if not first.is_contiguous():
        return True
    if all(each.shape == first.shape and each.is_contiguous() for each in others):
        return first.numel() % ALIGNMENT > 0
    strided = any(each.shape[-1] > 1 and each.stride(-1) > 1 for each in others)
    return strided or first.shape[-1] % ALIGNMENT > 0


def _is_fractional(value: Any) -> bool:
    return value.is_floating_point() if isinstance(value, Tensor) else isinstance(value, float)


def _padded_call(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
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
    return [value] if isinstance(value, Tensor) and not is_zeros(value) else []


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_tensors(change, each) for each in value]
    return change(value) if isinstance(value, Tensor) else value


def _operands(args: Any) -> list[Tensor]:
    return [each for each in tensors_in(args) if each.dim()]
