"""A stepper trains every lane of a pack for an epoch, either stacked or lane by lane."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.cpu.recording import RecordedStep
from seedsweep_jobs.trainer.torch_engine.cuda import graphs
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.objectives import Figures
from seedsweep_jobs.trainer.torch_engine.steps import optimizer
from seedsweep_jobs.trainer.torch_engine.steps.forward import stacked_forward
from seedsweep_jobs.trainer.torch_engine.steps.noise import LaneNoise, PackNoise
from seedsweep_jobs.trainer.torch_engine.steps.validator import PackValidator
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


class StepInputs(NamedTuple):
    """What one step takes, each with a row per lane."""

    indices: Tensor
    factors: Tensor
    noise_keys: Tensor


class Stepper(ABC):
    validator: PackValidator | None = None
    """Validates all lanes at once. If it is None, each lane's module is validated in turn."""

    def __init__(self, setup: TrainingSetup, lanes: Lanes) -> None:
        self.setup, self.lanes = setup, lanes
        self._gradients = list(lanes.named(lanes.gradients).values())
        self.figure_sums = torch.zeros(
            lanes.width, len(setup.objective.trained) - 1, device=setup.device
        )
        """As `lanes.loss_sums`, for the other figures of a module's own loss."""
        fused = not (setup.on_gpu or internals.incompatibility())
        self._cpu_optimizer = optimizer.CpuOptimizer(setup.recipe, lanes) if fused else None

    def train_epoch(self, epochs: Mapping[int, Epoch], steps: Sequence[int] | None = None) -> None:
        """Train each lane's epoch, or only some of its steps, without waiting for the device."""
        setup, width, sizes = self.setup, self.lanes.width, self.setup.batch_sizes
        factors = optimizer.coefficients(setup.recipe, epochs, width, len(sizes))
        keys = np.zeros((len(sizes), width, 2), np.int64)
        samples: slice | np.ndarray = slice(None)
        if steps is not None:
            starts = np.arange(len(sizes)) * sizes[0]
            samples = np.concatenate([starts[step] + np.arange(sizes[step]) for step in steps])
            sizes = [sizes[step] for step in steps]
        order = np.zeros((width, sum(sizes)), np.int64)
        for lane, drawn in setup.draw(epochs).items():
            order[lane], keys[:, lane] = drawn.sample_ids[samples], drawn.noise_keys
        if steps is not None:
            factors, keys = factors[steps], keys[steps]
        indices, *rest = (torch.from_numpy(a).to(setup.device) for a in (order, factors, keys))
        self.lanes.loss_sums.zero_()
        self.lanes.norm_sums.zero_()
        self.figure_sums.zero_()
        if self._cpu_optimizer:
            self._cpu_optimizer.begin(epochs)
        self._train([*map(StepInputs, indices.split(sizes, 1), *rest)], epochs)

    @abstractmethod
    def _train(self, batches: Sequence[StepInputs], epochs: Mapping[int, Epoch]) -> None: ...

    @torch.no_grad()
    def _apply_gradients(
        self, rows: slice, figures: Figures, samples: int, factors: Tensor
    ) -> None:
        """Adds up the figures, and updates the weights unless the CPU's optimiser will."""
        lanes = self.lanes
        lanes.loss_sums[rows].add_(figures["loss"] * samples)
        if others := [figures[name] for name in self.setup.objective.trained[1:]]:
            self.figure_sums[rows].add_(torch.stack(others, -1) * samples)
        if self.setup.recipe.gradient_norms:
            norms = torch.linalg.vector_norm(lanes.gradients[rows], dim=1, dtype=torch.float64)
            lanes.norm_sums[rows].add_(torch.stack([norms, norms * norms], 1))
        if limit := self.setup.recipe.max_grad_norm:
            optimizer.clip(lanes.gradients[rows], limit)
        if not self._cpu_optimizer:
            optimizer.update_together(self.setup.recipe, lanes, rows, factors)


class StackedStepper(Stepper):
    """Takes one step for all lanes under vmap. An empty lane has a learning rate of zero."""

    def __init__(
        self, setup: TrainingSetup, width: int, noise_size: int, validation_chunk: int | None = None
    ) -> None:
        """With a `validation_chunk`, lanes are validated at once, and a GPU draws noise at once."""
        template = setup.build(0)
        super().__init__(setup, Lanes(template, width))
        self._leaves = {n: p.detach().requires_grad_() for n, p in self.lanes.parameters.items()}
        kind = PackNoise if validation_chunk and setup.on_gpu else LaneNoise
        noise = kind(width, noise_size, setup.device)
        self.noise, self._noise_values = noise if noise_size else None, noise.values
        if validation_chunk:
            self.validator = PackValidator(setup, self.lanes, validation_chunk)
        self._forward = stacked_forward(setup, template)
        self._graphed = graphs.GraphedStep(self._step, setup.device) if setup.on_gpu else None
        self._recorded = RecordedStep(self._step, width if setup.own_loss else 0)

    def _train(self, batches: Sequence[StepInputs], epochs: Mapping[int, Epoch]) -> None:
        step = self._graphed or self._recorded
        noise = self.noise if isinstance(self.noise, LaneNoise) else None
        if noise:
            for lane, drawn in self.setup.draw(epochs).items():
                noise.seed(lane, drawn.dropout)
        with graphs.side_streams([self._graphed]) if self._graphed else nullcontext():
            for batch in batches:
                if noise:
                    noise.draw(epochs)
                step(*batch[: 3 if isinstance(self.noise, PackNoise) else 2])
                if self._cpu_optimizer:
                    self._cpu_optimizer.update(batch.factors)

    def _step(self, indices: Tensor, factors: Tensor, noise_keys: Tensor | None = None) -> None:
        batch = self.setup.batch(indices)
        if isinstance(self.noise, PackNoise) and noise_keys is not None:
            self.noise.draw(noise_keys)
        outputs = self._forward(self._leaves | self.lanes.buffers, batch, self._noise_values)
        figures = self.setup.objective.training(outputs, batch, kept=1)
        leaves = list(self._leaves.values())
        gradients = torch.autograd.grad(figures["loss"].sum(), leaves, materialize_grads=True)
        internals.copy_all(self._gradients, gradients)
        self._apply_gradients(slice(None), figures, indices.shape[1], factors)


class SeparateStepper(Stepper):
    """Each lane steps its own module: as CUDA graphs on a stream per lane, or plainly.

    Plain steps draw from the global generators, so they are for one lane at a time.
    """

    def __init__(self, setup: TrainingSetup, lanes: Lanes, graphed: bool = False) -> None:
        super().__init__(setup, lanes)
        every = range(lanes.width)
        steps = [partial(self._step, lane) for lane in every]
        self._graphed = [graphs.GraphedStep(step, setup.device) for step in steps if graphed]
        self._steps: Sequence[Callable[..., object]] = self._graphed or steps
        self._own_gradients = [[each[lane] for each in self._gradients] for lane in every]
        self._captured: list[nn.Module] = []

    def _train(self, batches: Sequence[StepInputs], epochs: Mapping[int, Epoch]) -> None:
        for lane, drawn in self.setup.draw(epochs).items():
            seed_globals(drawn.dropout, self.setup.device)
            if self._graphed:
                self._graphed[lane].seed(drawn.dropout)
        with graphs.side_streams(self._graphed) if self._graphed else nullcontext():
            for indices, factors, _ in batches:
                for lane in epochs:
                    self._steps[lane](indices[lane], factors[lane : lane + 1])
                if self._cpu_optimizer:
                    self._cpu_optimizer.update(factors)

    def _step(self, lane: int, indices: Tensor, factors: Tensor) -> None:
        module = self.lanes.modules[lane]
        if self._graphed:  # A graph may read constants of the module that it was captured from.
            self._captured.append(module)
        batch = self.setup.batch(indices)
        outputs = self.setup.objective.run(module, batch, self.setup.recipe.bf16)
        figures = self.setup.objective.training(outputs, batch, kept=0)
        leaves = self.lanes.leaves(lane)
        # Some hooks and activation checkpointing need `.grad`.
        torch.autograd.backward(figures["loss"])
        found = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in leaves]
        internals.copy_all(self._own_gradients[lane], found)
        for each in leaves:
            each.grad = None
        self.lanes.recapture_tensors(lane)
        self._apply_gradients(slice(lane, lane + 1), figures, len(indices), factors)
