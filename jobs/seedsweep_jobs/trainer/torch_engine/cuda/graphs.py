"""Replays a training step as a CUDA graph, so that Python costs one call for all its kernels."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from seedsweep_jobs.trainer.common.streams import as_integer


class GraphedStep:
    """Runs a step with its own stream and random generator, and with a graph per batch size.

    The step must write its results into tensors whose memory does not move.
    """

    def __init__(self, step: Callable[..., object], device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self._step = step
        self._generator = torch.Generator(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._inputs: dict[torch.Size, list[Tensor]] = {}
        self._graphs: dict[torch.Size, torch.cuda.CUDAGraph] = {}

    def seed(self, source: np.random.SeedSequence) -> None:
        self._generator.manual_seed(as_integer(source))

    def __call__(self, *given: Tensor) -> None:
        """Call within `side_streams`. It leaves its own stream current."""
        torch.cuda.set_stream(self.stream)
        shape = given[0].shape
        if shape not in self._inputs:
            # The first step is run plainly: libraries set themselves up outside a capture.
            self._inputs[shape] = [each.clone() for each in given]
            with self._own_generator(), _waiting_forbidden():
                self._step(*self._inputs[shape])
            return
        for own, each in zip(self._inputs[shape], given, strict=True):
            own.copy_(each)
        if shape not in self._graphs:
            self._graphs[shape] = self._capture(self._inputs[shape])
        self._graphs[shape].replay()

    def _capture(self, inputs: list[Tensor]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with self._own_generator(), _collection_paused():
            graph.capture_begin(self._pool)
            try:
                self._step(*inputs)
            finally:
                graph.capture_end()
        return graph

    @contextmanager
    def _own_generator(self) -> Iterator[None]:
        default = torch.cuda.default_generators[self.stream.device.index]
        shared = default.graphsafe_get_state()
        default.graphsafe_set_state(self._generator)
        try:
            yield
        finally:
            default.graphsafe_set_state(shared)


@contextmanager
def side_streams(steps: Sequence[GraphedStep]) -> Iterator[None]:
    """Makes the steps' streams wait for the current stream, and then makes it wait for them."""
    main = torch.cuda.current_stream()
    for step in steps:
        step.stream.wait_stream(main)
    torch.cuda.set_stream(steps[0].stream)  # The caller draws noise on this stream between steps.
    try:
        yield
    finally:
        torch.cuda.set_stream(main)
        for step in steps:
            main.wait_stream(step.stream)


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Destroying an earlier graph in the middle of a capture would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    """Raises if a step waits for the GPU. Such a step would otherwise fail during a capture."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
