"""One experiment as the engine sees it: a way to build the module, its data and its recipe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from seedsweep_jobs.engine.problems import Problem
from seedsweep_jobs.engine.streams import Purpose, permutation, seed_globals, stream, through_buffer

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

    def new_module(self, seed: int) -> nn.Module:
        """Built on the CPU, so that a seed starts from the same weights on every device."""
        seed_globals(stream(seed, Purpose.INITIALISATION), self.device)
        module = self.factory()
        if not isinstance(module, nn.Module):
            raise TypeError(f"the factory returned a {type(module).__name__}, not an nn.Module")
        return module

    def build(self, seed: int) -> nn.Module:
        """A new module, ready to train."""
        module = self.new_module(seed)
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            inputs, _ = self.problem.batch(self.order(seed, 1)[:2].to(self.device))
            with torch.no_grad():
                module.eval()(*(tensor.cpu() for tensor in inputs))
        return module.to(self.device).train()

    def order(self, seed: int, epoch: int) -> Tensor:
        """The training samples of an epoch, in the order of its batches."""
        samples = self.problem.samples["train"]
        source = stream(seed, Purpose.ORDER, epoch)
        if self.recipe.shuffle == "full":
            shuffled = permutation(source, len(samples))
        else:
            once = permutation(stream(seed, Purpose.ORDER), len(samples))
            shuffled = once[through_buffer(source, len(samples), 8 * self.recipe.batch_size)]
        return shuffled[: sum(self.batch_sizes)] + samples.start
