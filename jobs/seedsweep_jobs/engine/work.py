"""One experiment as the engine sees it: a way to build the module, its data and its recipe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from seedsweep_jobs.engine.problems import Problem
from seedsweep_jobs.engine.streams import Purpose, permutation, seed_globals, stream

if TYPE_CHECKING:
    from seedsweep.catalogue import Recipe


@dataclass(frozen=True)
class Work:
    factory: Callable[[], nn.Module]
    problem: Problem
    recipe: Recipe

    @property
    def device(self) -> torch.device:
        return self.problem.device

    @property
    def batch_sizes(self) -> list[int]:
        """Of each step of an epoch."""
        full, rest = divmod(len(self.problem.samples["train"]), self.recipe.batch_size)
        last = [rest] if rest and not self.recipe.drop_last else []
        return [self.recipe.batch_size] * full + last

    def build(self, seed: int) -> nn.Module:
        """Built on the CPU, so that a seed starts from the same weights on every device."""
        seed_globals(stream(seed, Purpose.INITIALISATION), self.device)
        module = self.factory()
        if not isinstance(module, nn.Module):
            raise TypeError(f"the factory returned a {type(module).__name__}, not an nn.Module")
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            with torch.no_grad():
                module.eval()(self.problem.batch(self.order(seed, 1)[:2].to(self.device))[0].cpu())
        return module.to(self.device).train()

    def order(self, seed: int, epoch: int) -> Tensor:
        """The training samples of an epoch, in the order of its batches."""
        samples = self.problem.samples["train"]
        shuffled = permutation(stream(seed, Purpose.ORDER, epoch), len(samples))
        return shuffled[: sum(self.batch_sizes)] + samples.start
