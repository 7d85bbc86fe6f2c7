"""Computes validation losses and test scores, lane by lane or, on a GPU, for all lanes at once."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from seedsweep_jobs.trainer.common.data import Split
from seedsweep_jobs.trainer.common.loop import Landscape
from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.streams import Array, Purpose
from seedsweep_jobs.trainer.torch_engine.cuda import graphs
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes, trainable
from seedsweep_jobs.trainer.torch_engine.steps.forward import forward, forward_with
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

# Limits on the bytes of a chunk's largest tensor, and of all its tensors together.
CHUNK_BYTES = {"cpu": (5 * 2**19, 24 * 2**20), "cuda": (2**28, 2**28)}


def _chunks(setup: TrainingSetup, split: Split, size: int) -> Sequence[Tensor]:
    samples = setup.problem.samples[split]
    return torch.split(torch.arange(samples.start, samples.stop, device=setup.device), size)


class PackValidator:
    """The validation losses of all lanes, from a replayed step under vmap."""

    def __init__(self, setup: TrainingSetup, template: nn.Module, lanes: Lanes, chunk: int) -> None:
        self.chunks = _chunks(setup, "validation", chunk)
        self._setup, self._template, self._lanes = setup, template, lanes
        self._latest = torch.zeros(lanes.width, len(self.chunks[0]), device=setup.device)
        self._forward = torch.vmap(partial(forward_with, template, bf16=setup.recipe.bf16))
        self._graphed = graphs.GraphedStep(self._measure, setup.device)

    def losses(self, chunks: Sequence[Tensor]) -> Tensor:
        """Returns a tensor of [lanes, samples], without waiting for the device."""
        sizes = [len(chunk) for chunk in chunks]
        losses = self._latest.new_empty(self._lanes.width, sum(sizes))
        with graphs.side_streams([self._graphed]):
            for chunk, place in zip(chunks, losses.split(sizes, 1), strict=True):
                self._graphed(chunk)
                place.copy_(self._latest[:, : len(chunk)])
        return losses

    @torch.no_grad()
    def _measure(self, indices: Tensor) -> None:
        lanes, problem = self._lanes, self._setup.problem
        inputs, targets = problem.batch(indices.expand(lanes.width, -1).contiguous())
        self._template.eval()
        outputs = self._forward(lanes.parameters | lanes.buffers, inputs)
        self._template.train()
        self._latest[:, : len(indices)].copy_(problem.loss(outputs, targets, kept=2))


class Evaluator:
    """Results stay on the device, so that a pack waits for it once per epoch."""

    def __init__(self, setup: TrainingSetup, largest_bytes: int, activation_bytes: int) -> None:
        self._setup = setup
        largest, together = CHUNK_BYTES[setup.device.type]
        batches = min(largest // largest_bytes, together // activation_bytes)
        size = setup.batch_sizes[0] * max(batches, 1)
        self._chunks = {split: _chunks(setup, split, size) for split in setup.problem.samples}

    def validation_loss(self, module: nn.Module, epoch: Epoch, counted: Array | None) -> Tensor:
        setup = self._setup
        source = setup.sampler.stream(epoch.seed, Purpose.VALIDATION, epoch.number)
        seed_globals(source, setup.device)
        losses = self._per_sample(module, "validation", self._losses)["loss"]
        if counted is not None:
            losses = losses[torch.from_numpy(counted).to(setup.device)]
        return losses.mean()

    def test_scores(self, module: nn.Module, seed: int) -> dict[str, float]:
        seed_globals(self._setup.sampler.stream(seed, Purpose.VALIDATION), self._setup.device)
        values = self._per_sample(module, "test", self._setup.problem.metrics)
        return {name: each.mean().item() for name, each in values.items()}

    def landscape(self, module: nn.Module, seed: int) -> Landscape:
        device, exact = self._setup.device, copy.deepcopy(module).double()
        parameters = trainable(exact).values()

        def validation_loss(weights: Array) -> float:
            vector_to_parameters(torch.from_numpy(weights).to(device), parameters)
            seed_globals(self._setup.sampler.stream(seed, Purpose.VALIDATION), device)
            losses = self._per_sample(exact, "validation", self._losses, exact=True)
            return losses["loss"].mean().item()

        return parameters_to_vector(parameters).numpy(force=True), validation_loss

    def _losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"loss": self._setup.problem.loss(outputs, targets, 1)}

    @torch.no_grad()
    def _per_sample(
        self,
        module: nn.Module,
        split: Split,
        measure: Callable[[Tensor, Tensor], dict[str, Tensor]],
        exact: bool = False,
    ) -> dict[str, Tensor]:
        module.eval()
        samples, start = len(self._setup.problem.samples[split]), 0
        # These are filled in place, since many small results would fragment the memory.
        values: dict[str, Tensor] = defaultdict(
            lambda: torch.empty(samples, dtype=torch.float64, device=self._setup.device)
        )
        for indices in self._chunks[split]:
            inputs, targets = self._setup.problem.batch(indices)
            if exact:
                *inputs, targets = (
                    each.double() if each.is_floating_point() else each
                    for each in (*inputs, targets)
                )
            outputs = forward(module, inputs, self._setup.recipe.bf16 and not exact)
            for name, part in measure(outputs, targets).items():
                values[name][start : start + len(indices)] = part
            start += len(indices)
        module.train()
        return values
