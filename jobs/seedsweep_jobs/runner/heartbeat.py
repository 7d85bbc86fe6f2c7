"""Reports a training pod's progress to the operator through the store, and in the pod's log."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from typing import Any, Literal

from seedsweep_core.errors import GpuError, StoreError
from seedsweep_core.messages import BadRun, Heartbeat, Outcomes
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Interrupted
from seedsweep_jobs.runner.run_logs import RunLogs

PAUSE_SECONDS = 2
QUIET_PAUSE_SECONDS = 30
_MAX_BAD_RUNS = 1000


class PodObserver(RunLogs):
    def __init__(self, store: Store, key: str, describe: Callable[[], dict[str, Any]]) -> None:
        """`describe` gives the fields of a heartbeat that tell of the pod and not of its runs."""
        super().__init__(store)
        self.key, self._describe = key, describe
        self._started = time.monotonic()
        self._state: Literal["running", "finished", "stopped"] = "running"
        self._gpu_error: str | None = None
        self._retries = self._streak = 0
        self._stored_at: datetime | None = None
        self._outcomes: dict[str, Outcomes] = {}
        self._bad: deque[BadRun] = deque(maxlen=_MAX_BAD_RUNS)
        self._begun: dict[int, float] = {}
        self._written: dict[str, Any] = {}
        self._due = 0.0
        self._lock, self._writing = threading.RLock(), threading.Lock()

    @contextmanager
    def sending_heartbeats(self) -> Iterator[None]:
        over = threading.Event()

        def keep() -> None:
            while not over.wait(PAUSE_SECONDS):
                self.report()

        threading.Thread(target=keep, daemon=True).start()
        try:
            yield
        except (KeyboardInterrupt, Interrupted):
            self._state = "stopped"
            raise
        except GpuError as error:
            self._gpu_error = str(error)
            raise
        finally:
            over.set()
            if self._state == "running":
                self._state = "finished"
            self.report()

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        with self._lock:
            self._retries += record.retries
            if not repeat:
                self._count(record)
        failure = record.failure
        result = f"{failure.message}\n{failure.log_tail}" if failure else record.metrics
        again = " (repeat)" if repeat else ""
        self.note(experiment, f"seed {record.seed}{again} {record.status}: {result}")

    def _count(self, record: RunRecord) -> None:
        so_far = self._outcomes.get(record.fingerprint, Outcomes())
        change: dict[str, float]
        if record.status == "ok":
            change = {"ok": so_far.ok + 1, "longest": max(so_far.longest, self._seconds_of(record))}
            self._streak = 0
        else:
            change, diverged = {"bad": so_far.bad + 1}, record.status == "diverged"
            run = BadRun(fingerprint=record.fingerprint, seed=record.seed, diverged=diverged)
            self._bad.append(run)
            self._streak += 1
        self._outcomes[record.fingerprint] = so_far.model_copy(update=change)
        self._stored_at = datetime.now(timezone.utc)

    def _seconds_of(self, record: RunRecord) -> float:
        return record.seconds

    def note(self, experiment: PlannedExperiment, text: str) -> None:
        print(f"{experiment.name}: {text}", flush=True)

    def begun(self, worker: int, runs: float) -> None:
        with self._lock:
            self._begun[worker] = runs

    def _fields(self) -> dict[str, Any]:
        """Call this with the lock held."""
        return self._describe() | {
            "state": self._state,
            "gpu_error": self._gpu_error,
            "stored": sum(each.ok + each.bad for each in self._outcomes.values()),
            "stored_at": self._stored_at,
            "begun": sum(self._begun.values()),
            "retries": self._retries,
            "outcomes": dict(self._outcomes),
            "bad": list(self._bad),
            "streak": self._streak,
        }

    def report(self) -> None:
        """Writes a heartbeat if there is news. One that is lost is written at the next call."""
        with self._writing, suppress(StoreError):
            with self._lock:
                fields = self._fields()
            if fields != self._written or time.monotonic() >= self._due:
                seconds = time.monotonic() - self._started
                beat = Heartbeat(at=datetime.now(timezone.utc), seconds=seconds, **fields)
                beat.save(self._store, self.key)
                self._written, self._due = fields, time.monotonic() + QUIET_PAUSE_SECONDS
