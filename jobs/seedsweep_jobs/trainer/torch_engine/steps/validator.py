"""Validates all lanes at once, with a replayed step under vmap."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.streams import Purpose
from seedsweep_jobs.trainer.torch_engine.cpu.recording import RecordedStep
from seedsweep_jobs.trainer.torch_engine.cuda import graphs
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.steps.evaluation import chunks_of
from seedsweep_jobs.trainer.torch_engine.steps.forward import noise_size, stacked_forward
from seedsweep_jobs.trainer.torch_engine.steps.noise import PackNoise
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


class PackValidator:
    def __init__(self, setup: TrainingSetup, lanes: Lanes, chunk: int) -> None:
        self.chunks = chunks_of(setup, "validation", chunk)
        self._setup, self._lanes, template = setup, lanes, setup.build(0).eval()
        self._noise_size = noise_size(setup, template, setup.problem.batch(self.chunks[0]))
        self.noise = PackNoise(lanes.width, self._noise_size, setup.device)
        shape = lanes.width, len(setup.objective.validated), len(self.chunks[0])
        self._latest = torch.zeros(shape, device=setup.device)
        self._forward = stacked_forward(setup, template)
        self._graphed = graphs.GraphedStep(self._measure, setup.device) if setup.on_gpu else None
        self._step = self._graphed or RecordedStep(
            self._measure, lanes.width if setup.own_loss else 0
        )

    def figures(self, chunks: Sequence[Tensor], epochs: Mapping[int, Epoch]) -> Tensor:
        """Returns a tensor of [lanes, figures, samples], without waiting for the device."""
        sizes, keys = [len(chunk) for chunk in chunks], self._keys(len(chunks), epochs)
        figures = self._latest.new_empty(*self._latest.shape[:2], sum(sizes))
        with graphs.side_streams([self._graphed]) if self._graphed else nullcontext():
            for number, (chunk, place) in enumerate(
                zip(chunks, figures.split(sizes, 2), strict=True)
            ):
                if keys is not None:
                    self.noise.draw(keys[number])
                self._step(chunk)
                place.copy_(self._latest[..., : len(chunk)])
        return figures

    def _keys(self, chunks: int, epochs: Mapping[int, Epoch]) -> Tensor | None:
        if not self._noise_size:
            return None
        keys = np.zeros((chunks, self._lanes.width, 2), np.uint64)
        for lane, epoch in epochs.items():
            source = self._setup.sampler.stream(epoch.seed, Purpose.VALIDATION, epoch.number)
            keys[:, lane] = np.random.SFC64(source).random_raw((chunks, 2))
        return torch.from_numpy(keys.view(np.int64)).to(self._setup.device)

    @torch.no_grad()
    def _measure(self, indices: Tensor) -> None:
        lanes, objective = self._lanes, self._setup.objective
        batch = self._setup.problem.batch(indices.expand(lanes.width, -1).contiguous())
        with objective.grad_mode():
            outputs = self._forward(lanes.parameters | lanes.buffers, batch, self.noise.values)
        figures = objective.validation(outputs, batch, kept=2)
        for place, name in enumerate(objective.validated):
            self._latest[:, place, : len(indices)].copy_(figures[name].reshape(lanes.width, -1))
