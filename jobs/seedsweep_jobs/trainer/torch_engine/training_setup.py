"""One experiment as the engine sees it: a way to build the module, its data and its recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.sampler import Sampler
from seedsweep_jobs.trainer.common.streams import Array, Purpose
from seedsweep_jobs.trainer.torch_engine import augmentation
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import trainable
from seedsweep_jobs.trainer.torch_engine.problems import Problem, Regression

if TYPE_CHECKING:
    from seedsweep_core.catalogue import Recipe


class EpochDraws(NamedTuple):
    """The random numbers of one seed for one epoch."""

    sample_ids: Array
    """An integer for each training sample, from which `TrainingSetup.batch` makes that sample."""
    dropout: np.random.SeedSequence
    noise_keys: Array
    """[steps, 2], for `PackNoise`."""
    validated: Array | None
    """The validation samples that count, if not all do."""


@dataclass(frozen=True)
class TrainingSetup:
    factory: Callable[[], nn.Module]
    problem: Problem
    recipe: Recipe
    built_in: bool = False
    """Whether the factory is one of ours, which needs no checks."""
    _drawn: dict[tuple[int, int], EpochDraws] = field(default_factory=dict, init=False)

    @property
    def device(self) -> torch.device:
        return self.problem.device

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    @cached_property
    def sampler(self) -> Sampler:
        problem = self.problem
        return Sampler(self.recipe, problem.samples["train"], problem.shapes.get("input_shape", ()))

    @property
    def batch_sizes(self) -> list[int]:
        return self.sampler.batch_sizes

    def new_module(self, seed: int) -> nn.Module:
        """Built on the CPU, so that a seed starts from the same weights on every device."""
        seed_globals(self.sampler.stream(seed, Purpose.INITIALISATION), self.device)
        given, module = torch.initial_seed(), self.factory()
        if torch.initial_seed() != given:
            raise ValueError(
                "the factory sets torch's seed, so every run would start from the same weights; "
                "remove that call, or put it inside `torch.random.fork_rng()`"
            )
        if not isinstance(module, nn.Module):
            raise TypeError(f"the factory returned a {type(module).__name__}, not an nn.Module")
        return module

    def build(self, seed: int) -> nn.Module:
        """A new module, ready to train."""
        return self.ready(self.new_module(seed), seed)

    def ready(self, module: nn.Module, seed: int) -> nn.Module:
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            inputs, _ = self.problem.batch(self.order(seed, 1)[:2].to(self.device))
            with torch.no_grad():
                module.eval()(*(tensor.cpu() for tensor in inputs))
        _refuse_shared_memory(module)
        return module.to(self.device).train()

    def order(self, seed: int, epoch: int) -> Tensor:
        return torch.from_numpy(self.sampler.order(seed, epoch))

    def draw(self, epochs: Mapping[int, Epoch]) -> dict[int, EpochDraws]:
        """By lane. Lanes with one seed share the work, and a second call finds it done."""
        keys = {lane: (epoch.seed, epoch.number) for lane, epoch in epochs.items()}
        drawn = {key: self._drawn.get(key) or self._draw(*key) for key in {*keys.values()}}
        self._drawn.clear()
        self._drawn.update(drawn)
        return {lane: drawn[key] for lane, key in keys.items()}

    def _draw(self, seed: int, epoch: int) -> EpochDraws:
        sampler = self.sampler
        sample_ids = sampler.order(seed, epoch)
        if sampler.augments:
            sample_ids = augmentation.with_crops(sample_ids, sampler.crops(seed, epoch))
        dropout = sampler.stream(seed, Purpose.DROPOUT, epoch)
        keys = np.random.SFC64(dropout).random_raw((len(self.batch_sizes), 2)).view(np.int64)
        validated = sampler.validated(seed, epoch, len(self.problem.samples["validation"]))
        return EpochDraws(sample_ids, dropout, keys, validated)

    def batch(self, sample_ids: Tensor) -> tuple[list[Tensor], Tensor]:
        if not self.sampler.augments:
            return self.problem.batch(sample_ids)
        assert isinstance(self.problem, Regression)
        augment = partial(augmentation.cropped, sample_ids, self.sampler.margins)
        return self.problem.batch(augmentation.samples(sample_ids), augment)


def _refuse_shared_memory(module: nn.Module) -> None:
    """Moving to a lane would untie them without a word, as moving to a GPU does."""
    owners: dict[int, str] = {}
    for name, parameter in trainable(module).items():
        if parameter.numel() and (first := owners.setdefault(parameter.data_ptr(), name)) != name:
            raise ValueError(
                f"the parameters `{first}` and `{name}` share memory. To tie them, use one, as in "
                "F.linear(x, encoder.weight.T); or else clone one"
            )
