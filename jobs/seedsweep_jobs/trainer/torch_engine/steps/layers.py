"""Forms of torch's layers and losses that are correct, or faster, under vmap."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine.cpu.gru import gru
from seedsweep_jobs.trainer.torch_engine.cpu.matmul import MAX_UNFUSED_LENGTH, matmul_library
from seedsweep_jobs.trainer.torch_engine.internals import safe_softmax
from seedsweep_jobs.trainer.torch_engine.steps.substitution import Substitution

_LINEAR, _EMBEDDING = functional.linear, functional.embedding
_ATTENTION = functional.scaled_dot_product_attention
_BCE, _BCE_WITH_LOGITS = (
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
)


def stacked_layers() -> list[Substitution]:
    return [
        Substitution({_EMBEDDING: _embedding}, in_transforms=True),
        Substitution({_LINEAR: _linear, _BCE: _bce, _BCE_WITH_LOGITS: _bce_with_logits}),
    ]


def unfused_layers() -> Substitution:
    """Enter it after `SuppliedNoise`, which then sees the dropout inside these layers."""
    return Substitution({torch.gru: gru, _ATTENTION: _attention})


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """vmap has no rule for the CPU's fused attention, and no way into any fused dropout."""
    is_short = query.is_cpu and max(query.shape[-2], key.shape[-2]) <= MAX_UNFUSED_LENGTH
    if not (dropout_p or is_short) or options.get("enable_gqa"):
        return _ATTENTION(query, key, value, attn_mask, dropout_p, is_causal, **options)
    scale = options.get("scale")
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    # Only a mask of the caller's can hide every key from a query.
    softmax = torch.softmax if attn_mask is None else safe_softmax
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:  # A sum is faster than a fill.
        attn_mask = torch.where(attn_mask, 0, -math.inf).to(scores.dtype)
    weights = softmax(scores if attn_mask is None else scores + attn_mask, -1)
    return functional.dropout(weights, dropout_p) @ value


def _bce(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    """torch's raises an error on NaN, so one run that diverged would stop the whole pack."""
    is_nan = input.isnan()
    loss = _BCE(input.masked_fill(is_nan, 0.5), target.nan_to_num(), **options)
    return loss.masked_fill(is_nan.any(), math.nan)


def _bce_with_logits(input: Tensor, target: Tensor, reduction: str, **options: Any) -> Tensor:
    """Under vmap, torch would take 26 kernels for this and its gradient."""
    if any(each is not None for each in options.values()) or input.dtype != torch.float32:
        return _BCE_WITH_LOGITS(input, target, reduction=reduction, **options)
    losses = (1 - target) * input - functional.logsigmoid(input)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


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
    if weight.is_cpu and matmul_library() == "onednn":
        weight = weight.clone()  # oneDNN needs the lanes' weights to have no gaps between them.
    rows = product(input.flatten(0, -2), weight)
    rows = rows if bias is None else rows + bias.to(rows.dtype)
    return torch.unflatten(rows, 0, input.shape[:-1])


class _Product(torch.autograd.Function):
    """`rows @ weight.T`, with no transposing copy of the weight or of its gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Tensor, weight: Tensor) -> Tensor:
        return rows @ weight.mT

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = (each.conj().to(gradient.dtype) for each in context.saved_tensors)
        of_rows, of_weight = context.needs_input_grad
        return gradient @ weight if of_rows else None, gradient.mT @ rows if of_weight else None
