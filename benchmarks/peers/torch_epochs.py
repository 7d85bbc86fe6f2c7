"""The epochs of an ordinary PyTorch script, whichever way its batches come."""

import copy
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_jobs.trainer.common.data import Split
from seedsweep_jobs.trainer.common.sampler import learning_rate
from seedsweep_jobs.trainer.common.task import TrainingTask

Batches = Callable[[Split], Iterable[list[Tensor]]]
"""Of each batch: the module's arguments, then the targets."""


def fit(module: nn.Module, task: TrainingTask, batches: Batches, fused: bool) -> float:
    """Returns the headline score on the test set."""
    recipe, forecasts = task.recipe, "series" in task.arrays
    loss = functional.mse_loss if forecasts else functional.cross_entropy
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    own = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {"eps": recipe.eps}
    optimizer = kinds[recipe.optimizer](
        module.parameters(), weight_decay=recipe.weight_decay, fused=fused, **own
    )

    @torch.no_grad()
    def mean(split: Split, measure: Callable[[Tensor, Tensor], Tensor]) -> float:
        module.eval()
        total, count = 0, 0
        for *inputs, targets in batches(split):
            total += measure(module(*inputs), targets) * len(targets)
            count += len(targets)
        return float(total) / count

    best_loss, best_epoch, best = float("inf"), 0, None
    for epoch in range(1, recipe.epochs + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        module.train()
        for *inputs, targets in batches("train"):
            optimizer.zero_grad()
            loss(module(*inputs), targets).backward()
            optimizer.step()
        if (val_loss := mean("validation", loss)) <= best_loss and recipe.patience:
            best_loss, best_epoch, best = val_loss, epoch, copy.deepcopy(module.state_dict())
        if 0 < recipe.patience <= epoch - best_epoch:
            break
    if best:
        module.load_state_dict(best)
    return mean("test", functional.l1_loss if forecasts else accuracy)


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).float().mean()
