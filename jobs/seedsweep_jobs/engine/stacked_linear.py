"""Linear layers of all lanes as one grouped convolution, on CPUs where that is faster.

torch's matrix products come from MKL, which leaves AVX-512 unused on AMD processors. Its
convolutions come from oneDNN, which does not, and so take half the time for the same float32 sums.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seedsweep_jobs.engine.devices import device_model

# Below this many products per lane, setting the convolution up costs more than it saves.
MIN_PRODUCTS = 2**19


@cache
def pays_on(device: torch.device) -> bool:
    model = device_model(device)
    return device.type == "cpu" and "AMD" in model and "AVX512" in model


def fastest_linear(device: torch.device) -> AbstractContextManager[Any]:
    return LinearAsConvolution() if pays_on(device) else nullcontext()


class LinearAsConvolution(TorchFunctionMode):
    """For use under vmap, or without gradients."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and len(args) == 3 and _suits(*args):
            return torch.ops.seedsweep.linear.default(*args)
        return func(*args, **(kwargs or {}))


def _suits(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    plain = bias is not None and weight.dim() == 2 and weight.dtype == torch.float32
    whole_vectors = all(size % 16 == 0 for size in weight.shape)
    return plain and whole_vectors and inputs.numel() * weight.shape[0] >= MIN_PRODUCTS


def _convolve(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[rows, lanes, in] by [lanes, out, in] to [rows, lanes, out]."""
    count, lanes, size = rows.shape
    image = rows.view(1, count, 1, lanes * size).permute(0, 3, 1, 2)
    filters = weight.reshape(-1, size, 1, 1)
    result = torch.mkldnn_convolution(image, filters, bias.flatten(), (0, 0), (1, 1), (1, 1), lanes)
    return result.permute(0, 2, 3, 1).reshape(count, lanes, -1)


def _weight_gradient(inputs: Tensor, gradient: Tensor) -> Tensor:
    """[lanes, rows, in] and [lanes, rows, out] to [lanes, out, in]."""
    if gradient.shape[-1] < 3 * inputs.shape[-1]:
        return torch.bmm(gradient.mT, inputs)
    # oneDNN needs the inputs transposed, which pays only where they are the small side.
    product = torch.ops.mkldnn._linear_pointwise.default
    pairs = zip(inputs.mT.contiguous(), gradient.contiguous().mT, strict=True)
    return torch.stack([product(left, right, None, "none", [], "").T for left, right in pairs])


class _StackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return _convolve(rows, weight, bias).detach()  # Not a view, so that it may change in place.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        rows, weight = context.saved_tensors
        by_lane = gradient.transpose(0, 1)
        of_rows = (by_lane @ weight).transpose(0, 1) if context.needs_input_grad[0] else None
        # One sum over all lanes would add the last lane's columns in another order.
        of_bias = torch.stack([lane.sum(0) for lane in by_lane])
        return of_rows, _weight_gradient(rows.transpose(0, 1), by_lane), of_bias


def _one_lane(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = inputs.contiguous().view(-1, 1, inputs.shape[-1])
    return _convolve(rows, weight[None], bias).view(*inputs.shape[:-1], -1)


def _all_lanes(info: Any, dims: tuple[int | None, ...], *operands: Tensor) -> tuple[Tensor, int]:
    inputs, weight, bias = (
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(operands, dims, strict=True)
    )
    inputs = inputs.movedim(0, -2).contiguous()
    outputs = torch.ops.seedsweep.stacked.default(inputs.view(-1, *inputs.shape[-2:]), weight, bias)
    return outputs.view(*inputs.shape[:-1], -1).movedim(-2, 0), 0


_library = torch.library.Library("seedsweep", "DEF")
_library.define("linear(Tensor inputs, Tensor weight, Tensor bias) -> Tensor")
_library.impl("linear", _one_lane, "CPU")
torch.library.register_vmap("seedsweep::linear", _all_lanes, lib=_library)
# An operator too, because an autograd.Function cannot be applied from within a vmap rule.
_library.define("stacked(Tensor rows, Tensor weight, Tensor bias) -> Tensor")
_library.impl("stacked", _StackedLinear.apply, "Autograd")
