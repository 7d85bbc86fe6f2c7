"""What the runs of a pack share: the module's factory, the data and the recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_core.lane_settings import TrainingRecipe
from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.sampler import Sampler
from seedsweep_jobs.trainer.common.streams import Array, Purpose
from seedsweep_jobs.trainer.torch_engine import objectives
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import trainable
from seedsweep_jobs.trainer.torch_engine.lightning import guard_trainer
from seedsweep_jobs.trainer.torch_engine.objectives import Batch
from seedsweep_jobs.trainer.torch_engine.problems import Labelled, Problem

# An image's crop is encoded in the upper bits of its id. A step therefore takes one tensor of
# integers and draws no random numbers, so it can be stacked and replayed like any other step.
_TOP, _LEFT, _MIRROR = 32, 47, 62  # The lowest bit of each.
_OFFSET_MASK = 2**15 - 1


class EpochDraws(NamedTuple):
    """The random numbers of one seed for one epoch."""

    sample_ids: Array
    """The training samples in shuffled order, each with its crop if images are augmented."""
    dropout: np.random.SeedSequence
    noise_keys: Array
    """[steps, 2], for `PackNoise`."""
    validated: Array | None
    """The samples that count towards the validation loss, or None if all of them do."""


@dataclass(frozen=True)
class TrainingSetup:
    factory: Callable[[], nn.Module]
    problem: Problem
    recipe: TrainingRecipe
    built_in: bool = False
    """Whether the factory is one of ours, which needs no checks."""
    own_loss: objectives.OwnLoss | None = None
    """`own_modules.checked` sets this if the module has a `loss` method."""
    _drawn: dict[tuple[int, int], EpochDraws] = field(default_factory=dict, init=False)

    @property
    def device(self) -> torch.device:
        return self.problem.device

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    @cached_property
    def objective(self) -> objectives.Objective:
        if self.own_loss:
            return self.own_loss
        monitored, classes = self.recipe.monitored, self.problem.shapes.get("classes")
        if classes:
            return objectives.CrossEntropy(monitored, classes, self.recipe.label_smoothing)
        return objectives.SquaredError(monitored)

    @cached_property
    def sampler(self) -> Sampler:
        problem = self.problem
        return Sampler(self.recipe, problem.samples["train"], problem.shapes.get("input_shape", ()))

    @property
    def batch_sizes(self) -> list[int]:
        return self.sampler.batch_sizes

    def new_module(self, seed: int) -> nn.Module:
        """Builds on the CPU, so that a seed starts from the same weights on every device."""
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
        if not self.built_in:
            guard_trainer(module)
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            batch = self.problem.batch(self.order(seed, 1)[:2].to(self.device))
            with self.objective.grad_mode():
                self.objective.run(module.eval(), {n: each.cpu() for n, each in batch.items()})
        _refuse_shared_memory(module)
        return module.to(self.device).train()

    def order(self, seed: int, epoch: int) -> Tensor:
        return torch.from_numpy(self.sampler.order(seed, epoch))

    def draw(self, epochs: Mapping[int, Epoch]) -> dict[int, EpochDraws]:
        """Each lane's random numbers. Lanes with one seed share them, and the latest are cached."""
        keys = {lane: (epoch.seed, epoch.number) for lane, epoch in epochs.items()}
        drawn = {key: self._drawn.get(key) or self._draw(*key) for key in {*keys.values()}}
        self._drawn.clear()
        self._drawn.update(drawn)
        return {lane: drawn[key] for lane, key in keys.items()}

    def _draw(self, seed: int, epoch: int) -> EpochDraws:
        sampler = self.sampler
        sample_ids = sampler.order(seed, epoch)
        if sampler.augments:
            top, left, mirror = sampler.crops(seed, epoch).T
            sample_ids = sample_ids | top << _TOP | left << _LEFT | mirror << _MIRROR
        dropout = sampler.stream(seed, Purpose.DROPOUT, epoch)
        keys = np.random.SFC64(dropout).random_raw((len(self.batch_sizes), 2)).view(np.int64)
        validated = sampler.validated(seed, epoch, len(self.problem.samples["validation"]))
        return EpochDraws(sample_ids, dropout, keys, validated)

    def batch(self, sample_ids: Tensor) -> Batch:
        if not self.sampler.augments:
            return self.problem.batch(sample_ids)
        assert isinstance(self.problem, Labelled)
        augment = partial(_cropped, sample_ids, self.sampler.margins)
        return self.problem.batch(sample_ids & ((1 << _TOP) - 1), augment)


def _cropped(sample_ids: Tensor, margins: list[int], images: Tensor) -> Tensor:
    """Shifts and mirrors images of the shape [*sample_ids.shape, channels, height, width]."""
    sample_ids, (height, width), (rows, columns) = sample_ids.flatten(), images.shape[-2:], margins
    padded = functional.pad(images.flatten(0, -4), (columns, columns, rows, rows))
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    top, left = ((sample_ids >> bit) & _OFFSET_MASK for bit in (_TOP, _LEFT))
    crops = windows[torch.arange(len(sample_ids), device=images.device), :, top, left]
    mirrored = (sample_ids >> _MIRROR).bool().view(-1, 1, 1, 1)
    return torch.where(mirrored, crops.flip(-1), crops).reshape(images.shape)


def _refuse_shared_memory(module: nn.Module) -> None:
    """Moving such parameters into a lane would silently untie them, as moving to a GPU does."""
    owners: dict[int, str] = {}
    for name, parameter in trainable(module).items():
        if parameter.numel() and (first := owners.setdefault(parameter.data_ptr(), name)) != name:
            raise ValueError(
                f"the parameters `{first}` and `{name}` share memory. To tie them, keep only one "
                "and use it twice, as in F.linear(x, encoder.weight.T). Otherwise, clone one"
            )
