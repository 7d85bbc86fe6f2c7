"""Reports a training pod's progress to the operator through the store, and in the pod's log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from typing import Literal

from seedsweep_core.errors import StoreError
from seedsweep_core.messages import Heartbeat
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Interrupted
from seedsweep_jobs.launch.machine import node_name
from seedsweep_jobs.runner.run_logs import RunLogs

PAUSE_SECONDS = 2
QUIET_PAUSE_SECONDS = 30


class PodObserver(RunLogs):
    def __init__(
        self, store: Store, key: str, gpus: int, idle_gpu: Callable[[], str | None]
    ) -> None:
        super().__init__(store)
        self._key, self._gpus, self._idle_gpu = key, gpus, idle_gpu
        self._started = time.monotonic()
        self._stored = self._retries = 0
        self._begun: dict[int, float] = {}
        self._lock, self._leaving = threading.Lock(), threading.Event()

    @contextmanager
    def sending_heartbeats(self) -> Iterator[None]:
        thread = threading.Thread(target=self._beat, daemon=True)
        thread.start()
        stopped = False
        try:
            yield
        except (KeyboardInterrupt, Interrupted):
            stopped = True
            raise
        finally:
            self._leaving.set()
            thread.join()
            self._write("stopped" if stopped else "finished")

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        with self._lock:
            self._stored += not repeat
            self._retries += record.retries
        failure = record.failure
        result = f"{failure.message}\n{failure.log_tail}" if failure else record.metrics
        again = " (repeat)" if repeat else ""
        self.note(experiment, f"seed {record.seed}{again} {record.status}: {result}")

    def note(self, experiment: PlannedExperiment, text: str) -> None:
        print(f"{experiment.name}: {text}", flush=True)

    def begun(self, worker: int, runs: float) -> None:
        with self._lock:
            self._begun[worker] = runs

    def _progress(self) -> tuple[int, float, int, str | None]:
        with self._lock:
            return self._stored, sum(self._begun.values()), self._retries, self._idle_gpu()

    def _beat(self) -> None:
        reported, due = None, 0.0
        while not self._leaving.is_set():
            if (progress := self._progress()) != reported or time.monotonic() >= due:
                reported, due = progress, time.monotonic() + QUIET_PAUSE_SECONDS
                self._write("running")
            self._leaving.wait(PAUSE_SECONDS)

    def _write(self, state: Literal["running", "finished", "stopped"]) -> None:
        stored, begun, retries, idle_gpu = self._progress()
        beat = Heartbeat(
            at=datetime.now(timezone.utc),
            seconds=time.monotonic() - self._started,
            gpus=self._gpus,
            stored=stored,
            begun=begun,
            retries=retries,
            state=state,
            node=node_name(),
            idle_gpu=idle_gpu,
        )
        with suppress(StoreError):  # A lost heartbeat only delays the progress shown.
            beat.save(self._store, self._key)
