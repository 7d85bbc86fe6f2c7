"""`runsPerGpu: auto`: measures the first run on each GPU, then lets in as many runs as fit.

Sharing a GPU must never fail a seed. A run that fails beside others is therefore run again alone,
and only that result counts. If it succeeds alone, fewer runs share a GPU from then on.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from seedsweep_core.records import Outcome
from seedsweep_jobs.launch.base import Slot, Usage

MAX_RUNS_PER_CORE = 2
MAX_RUNS_PER_GPU = 32
# Later epochs and the final test often need more memory than was measured.
_HEADROOM = 1.25
# A long first run need not be alone to its end, only until its GPU memory has stopped growing.
STEADY_SECONDS = 30
_READ_EVERY_SECONDS = 0.5
_FIRST_RUN = "judging by the first run's GPU memory, host memory and use of the CPU"
_FAILED_RUN = "since a run failed beside others and then succeeded alone"


def runs_that_fit(before: Usage, readings: Sequence[Usage], gpus: int, cores: int) -> int:
    """The runs for each GPU, from readings before and during one run on each of `gpus` GPUs."""
    on_gpu = [each for each in readings if each.gpu_memory > before.gpu_memory]
    if len(on_gpu) < 2:  # The run was too short to be seen, or made no use of the GPU.
        return 1
    first, last = on_gpu[0], on_gpu[-1]
    gpu_memory = max(each.gpu_memory for each in on_gpu) - before.gpu_memory
    host_memory = max(each.host_memory for each in readings) - before.host_memory
    busy_cores = (last.cpu_seconds - first.cpu_seconds) / (last.time - first.time)
    fit = min(
        before.gpu_free / (gpu_memory * _HEADROOM),
        before.host_free / max(host_memory * _HEADROOM, 1),
        round(cores / max(busy_cores, gpus / MAX_RUNS_PER_CORE)),
    )
    return max(min(int(fit), MAX_RUNS_PER_GPU), 1)


def is_steady(before: Usage, readings: Sequence[Usage]) -> bool:
    peak = max(readings, key=lambda each: each.gpu_memory)
    return peak.gpu_memory > before.gpu_memory and readings[-1].time - peak.time >= STEADY_SECONDS


class GpuSharing:
    """Worker threads call `run` inside `turn`. `gpus` has a slot for each GPU."""

    def __init__(
        self,
        gpus: Sequence[Slot],
        cores: int,
        read_usage: Callable[[], Usage | None],
        note: Callable[[str], None],
    ) -> None:
        self._gpus, self._cores, self._read_usage, self._note = gpus, cores, read_usage, note
        self._before = read_usage()
        self.limit = 1
        self._changed = threading.Condition()
        self._running: Counter[Slot] = Counter()
        self._started: Counter[Slot] = Counter()
        self._want_to_be_alone: Counter[Slot] = Counter()
        self._measured = threading.Event()

    def workers(self, train: Callable[[Slot], None]) -> list[Callable[[], None]]:
        """More threads than can ever run at once. The others wait for their turn."""

        def work(slot: Slot) -> None:
            try:
                train(slot)
            finally:
                self._measured.set()

        most = min(max(MAX_RUNS_PER_CORE * self._cores // len(self._gpus), 1), MAX_RUNS_PER_GPU)
        return [self._measure, *(partial(work, slot) for slot in [*self._gpus] * most)]

    def _measure(self) -> None:
        before, readings = self._before, []
        while before and not self._measured.wait(_READ_EVERY_SECONDS):
            if reading := self._read_usage():
                readings.append(reading)
                if is_steady(before, readings):
                    break
        if before:
            self._set_limit(
                runs_that_fit(before, readings, len(self._gpus), self._cores), _FIRST_RUN
            )
        else:
            self._note("runsPerGpu: auto cannot read this GPU's memory, so each run has it alone.")

    def _set_limit(self, limit: int, reason: str) -> None:
        with self._changed:
            self.limit = limit
            self._changed.notify_all()
        runs = "one run at a time" if limit == 1 else f"{limit} runs at once"
        self._note(f"Each GPU now trains {runs}, {reason}.")

    @contextmanager
    def turn(self, slot: Slot) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(
                lambda: self._running[slot] < self.limit and not self._want_to_be_alone[slot]
            )
            self._running[slot] += 1
            self._started[slot] += 1
        try:
            yield
        finally:
            self._add(self._running, slot, -1)

    def run(self, slot: Slot, once: Callable[[], Outcome]) -> Outcome:
        with self._changed:
            limit, others, started = self.limit, self._running[slot] - 1, self._started[slot]
        outcome = once()
        if not outcome.failure:
            self._measured.set()
        if not outcome.failure or not (others or self._started[slot] > started):
            return outcome
        with self._alone(slot):
            again = once()
            # Runs that failed together lower the limit only once.
            if not again.failure and self.limit >= max(limit, 2):
                self._set_limit(self.limit // 2, _FAILED_RUN)
        return again.model_copy(update={"retries": outcome.retries + again.retries + 1})

    @contextmanager
    def _alone(self, slot: Slot) -> Iterator[None]:
        with self._changed:
            self._want_to_be_alone[slot] += 1
            self._add(self._running, slot, -1)
            self._changed.wait_for(lambda: not self._running[slot])
            self._running[slot] += 1
        try:
            yield
        finally:
            self._add(self._want_to_be_alone, slot, -1)

    def _add(self, counts: Counter[Slot], slot: Slot, change: int) -> None:
        with self._changed:
            counts[slot] += change
            self._changed.notify_all()
