"""Runs a module's forward pass, either for one lane or under vmap for all lanes at once.

Under vmap, some of torch's functions are replaced with ours, without changing the module's code.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seedsweep_jobs.trainer.torch_engine.cpu.gru import gru
from seedsweep_jobs.trainer.torch_engine.cpu.matmul import matmul_library
from seedsweep_jobs.trainer.torch_engine.objectives import Batch, Figures

_LINEAR, _EMBEDDING = functional.linear, functional.embedding
Function = Callable[..., Any]


class Substitution(TorchFunctionMode):
    def __init__(self, substitutes: Mapping[Function, Function]) -> None:
        super().__init__()
        self._substitutes = substitutes
        self._functionals: dict[str, Any] = {
            old.__name__: new
            for old, new in substitutes.items()
            if hasattr(functional, old.__name__)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.multi_head_attention_forward or not self._functionals:
            return self._substitutes.get(func, func)(*args, **(kwargs or {}))
        # torch turns a mode off inside a function that the mode handles. Attention calls `linear`
        # and `dropout` itself, so they are replaced in their module for the length of the call.
        originals = {name: getattr(functional, name) for name in self._functionals}
        vars(functional).update(self._functionals)
        try:
            return func(*args, **(kwargs or {}))
        finally:
            vars(functional).update(originals)


def stackable_gru() -> Substitution:
    return Substitution({torch.gru: gru})


def forward_with(
    template: nn.Module,
    state: dict[str, Tensor],
    batch: Batch,
    run: Callable[[nn.Module, Batch], Figures],
    *substitutions: Substitution,
) -> Figures:
    """One lane's `run` under vmap, which runs the template's code on that lane's tensors."""
    state = {f"module.{name}": each for name, each in state.items()}
    with ExitStack() as active:
        for each in (Substitution({_LINEAR: _linear, _EMBEDDING: _embedding}), *substitutions):
            active.enter_context(each)
        figures: Figures = functional_call(_Caller(template), state, (run, batch))
        return figures


class _Caller(nn.Module):
    """Lets `functional_call`, which calls only `forward`, reach a module's other methods."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, run: Callable[[nn.Module, Batch], Figures], batch: Batch) -> Figures:
        return run(self.module, batch)


def _embedding(input: Tensor, weight: Tensor, padding_idx: int | None, **options: Any) -> Tensor:
    """Under vmap, torch would honour `padding_idx` only in the first lane."""
    rows = _EMBEDDING(input, weight, **options)
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Under vmap, torch would compute a small product for each sample of a strided input."""
    if input.dim() < 2 or weight.dim() != 2:
        return _LINEAR(input, weight, bias)
    product: Callable[..., Tensor] = _Product.apply
    rows = product(input.flatten(0, -2), weight)
    rows = rows if bias is None else rows + bias.to(rows.dtype)
    return torch.unflatten(rows, 0, input.shape[:-1])


class _Product(torch.autograd.Function):
    """`rows @ weight.T`, with no transposing copy of the weight or of its gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Tensor, weight: Tensor) -> Tensor:
        # oneDNN needs the lanes' weights to follow each other without gaps.
        onednn = weight.is_cpu and matmul_library() == "onednn"
        return rows @ (weight.clone() if onednn else weight).mT

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = (each.conj().to(gradient.dtype) for each in context.saved_tensors)
        of_rows, of_weight = context.needs_input_grad
        return gradient @ weight if of_rows else None, gradient.mT @ rows if of_weight else None
