"""Every private name of PyTorch that the engine uses. A test keeps them out of all other modules.

A new release of PyTorch may remove or change any of them. `incompatibility` detects that, and
seeds then train one at a time with plain steps, which need none of these names.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

_missing: list[str] = []


def _find(name: str, fallback: Any = None) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        _missing.append(name.replace(":", "."))
        return fallback


def _copy_one_by_one(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


copy_all = _find("torch:_foreach_copy_", _copy_one_by_one)
safe_softmax: Callable[..., Tensor] = _find("torch:_safe_softmax", torch.softmax)
sparse_values = _find("torch:Tensor._values", lambda tensor: tensor.coalesce().values())
Convolution = _find("torch:nn.modules.conv._ConvNd", nn.Conv1d | nn.Conv2d | nn.Conv3d)
Criterion = _find("torch:nn.modules.loss._Loss", nn.MSELoss | nn.CrossEntropyLoss | nn.NLLLoss)
standard_gamma: Callable[..., Tensor] = _find("torch:_standard_gamma", torch.empty)
gamma_slope = _find("torch:_standard_gamma_grad")
dirichlet_slope = _find("torch:_dirichlet_grad")
is_zeros = _find("torch:Tensor._is_zerotensor", lambda _: False)  # Such a tensor has no memory.
is_view = _find("torch:Tensor._is_view")
# Under vmap and the other transforms of `torch.func`, a tensor may be a wrapper around another.
is_wrapped = _find("torch:_C._functorch.is_functorch_wrapped_tensor", lambda _: False)
_unwrapped = _find("torch:_C._functorch.get_unwrapped")
transform_level = _find("torch:_C._functorch.maybe_current_level", lambda: None)
TO_COPY = _find("torch:ops.aten._to_copy.default")
CPU_ATTENTION = _find("torch:ops.aten._scaled_dot_product_flash_attention_for_cpu.default")
_FUSED_ADAM = {name: _find(f"torch:_fused_{name}_") for name in ("adam", "adamw")}
schema_of = attrgetter("_schema")
kernel_of = attrgetter("_op")  # The function behind an operator, which is faster to call.

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", object)


class KernelWatcher(TorchDispatchMode):
    """While a subclass is active, every kernel call goes through its `__torch_dispatch__`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch spends a second importing its compiler.


def underlying(tensor: Tensor) -> Any:
    return _unwrapped(tensor) if is_wrapped(tensor) else tensor


def backward_hooks(module: nn.Module) -> list[Any]:
    """The hooks of each layer and parameter, as collections that may be empty or None."""
    layers = ((each._backward_hooks, each._backward_pre_hooks) for each in module.modules())
    tensors = ((p._backward_hooks, p._post_accumulate_grad_hooks) for p in module.parameters())
    return [hooks for pair in (*layers, *tensors) for hooks in pair]


def fused_adam(name: str, state: Sequence[list[Tensor]], step: Tensor, **settings: Any) -> None:
    """One step of `adam` or `adamw`. `state` has the weights, the gradients and both moments."""
    _FUSED_ADAM[name](*state, [], [step], amsgrad=False, maximize=False, **settings)


@cache
def incompatibility() -> str | None:
    """Says why this version of PyTorch allows only plain steps, or returns None if all is well."""
    if problem := f"it lacks {_missing[0]}" if _missing else _try_out():
        return f"seedsweep's fast paths do not work with PyTorch {torch.__version__} ({problem})"
    return None


def _try_out() -> str | None:
    try:
        add, one = torch.ops.aten.add.Tensor, torch.tensor(1.0, dtype=torch.float32, device="cpu")
        schema_of(add), kernel_of(add), backward_hooks(nn.ParameterList([one]))
        for name in _FUSED_ADAM:
            state = [[one.new_tensor([value])] for value in (1, 1, 0, 0)]
            fused_adam(name, state, one, lr=one / 4, beta1=0.5, beta2=0.5, weight_decay=0, eps=0)
            if abs(state[0][0].item() - 0.75) > 1e-3:  # Adam's first step is as long as the rate.
                return f"its fused {name} computes something else"
    except Exception as error:
        return str(error).partition("\n")[0]
    return None
