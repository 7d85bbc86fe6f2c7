"""Lets a CPU take the engine's paths for a GPU. A recorded step stands in for a CUDA graph.

Like a graph, it replays kernels on fixed memory, and misses whatever the module does in Python.
It shows nothing about CUDA itself: streams, captures or a GPU's rounding.
"""

from contextlib import nullcontext

import torch

from seedsweep_jobs.trainer.common.streams import as_integer
from seedsweep_jobs.trainer.torch_engine.checks import selection
from seedsweep_jobs.trainer.torch_engine.cpu.recording import RecordedStep
from seedsweep_jobs.trainer.torch_engine.cuda import graphs
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


class ReplayedStep(RecordedStep):
    def __init__(self, step, device):
        super().__init__(step)
        self._generator = torch.Generator()

    def seed(self, source):
        self._generator.manual_seed(as_integer(source))

    def __call__(self, *given):
        with torch.random.fork_rng([]):
            torch.set_rng_state(self._generator.get_state())
            super().__call__(*given)
            self._generator.set_state(torch.get_rng_state())


def pretend_gpu(monkeypatch):
    monkeypatch.setattr(TrainingSetup, "on_gpu", True)
    monkeypatch.setattr(graphs, "GraphedStep", ReplayedStep)
    monkeypatch.setattr(graphs, "side_streams", lambda steps: nullcontext())
    monkeypatch.setattr(selection, "_gpu_share", lambda device: 2**33)
    monkeypatch.setitem(selection.STACK_LIMITS, "cuda", (2**30, 16))
