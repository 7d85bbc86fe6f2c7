"""The epochs of an ordinary PyTorch script, whichever way its batches come."""

import copy
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_jobs.trainer.common.data import Split, named_in
from seedsweep_jobs.trainer.common.sampler import learning_rate
from seedsweep_jobs.trainer.common.task import TrainingTask

Batch = list[Tensor] | dict[str, Tensor]
"""The module's arguments and then the targets, or the arrays that its own `loss` takes."""


def fit(
    module: nn.Module, task: TrainingTask, batches: Callable[[Split], Iterable[Batch]], fused: bool
) -> float:
    """Returns the headline score on the test set."""
    recipe, (loss, score) = task.recipe, measures(module, task)
    differentiates = hasattr(module, "loss") and needs_gradients(module, task)
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    own = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {"eps": recipe.eps}
    optimizer = kinds[recipe.optimizer](
        parameters := list(module.parameters()),
        weight_decay=recipe.weight_decay,
        fused=fused,
        **own,
    )

    @torch.set_grad_enabled(differentiates)
    def mean(split: Split, measure: Callable[[Batch], Tensor]) -> float:
        module.eval()
        total, count = 0, 0
        for batch in batches(split):
            size = len(next(iter(batch.values())) if isinstance(batch, dict) else batch[-1])
            total += measure(batch).detach() * size
            count += size
        return float(total) / count

    best_loss, best_epoch, best = float("inf"), 0, None
    for epoch in range(1, recipe.epochs + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        module.train()
        for batch in batches("train"):
            optimizer.zero_grad()
            loss(batch).backward()
            if recipe.max_grad_norm:
                nn.utils.clip_grad_norm_(parameters, recipe.max_grad_norm, foreach=fused)
            optimizer.step()
        if (val_loss := mean("validation", loss)) <= best_loss and recipe.patience:
            best_loss, best_epoch, best = val_loss, epoch, copy.deepcopy(module.state_dict())
        if 0 < recipe.patience <= epoch - best_epoch:
            break
    if best:
        module.load_state_dict(best)
    return mean("test", score)


def measures(module: nn.Module, task: TrainingTask) -> list[Callable[[Batch], Tensor]]:
    """The loss and the score of a batch."""

    def own(name: str, batch: Batch) -> Tensor:
        figures = module.loss(batch)
        return figures[name] if isinstance(figures, dict) else figures

    def compared(function: Callable[[Tensor, Tensor], Tensor], batch: Batch) -> Tensor:
        return function(module(*batch[:-1]), batch[-1])

    if hasattr(module, "loss"):
        return [partial(own, name) for name in ("loss", task.metrics[0])]
    if "series" in task.arrays:
        return [partial(compared, each) for each in (functional.mse_loss, functional.l1_loss)]
    return [partial(compared, each) for each in (functional.cross_entropy, accuracy)]


@torch.no_grad()
def needs_gradients(module: nn.Module, task: TrainingTask) -> bool:
    try:
        module.eval().loss(first_rows(task, task.device))
    except RuntimeError:
        return True
    return False


def first_rows(task: TrainingTask, device: str, rows: int = 2) -> dict[str, Tensor]:
    named = named_in(task.arrays).items()
    return {name: torch.from_numpy(each[:rows]).to(device) for name, each in named}


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).float().mean()
