"""Stores each outcome as its run ends, and tells whoever is watching."""

import threading
import time
from datetime import datetime, timezone

from seedsweep.errors import StoreError
from seedsweep.ledger import save_run
from seedsweep.plan import PlannedExperiment
from seedsweep.records import Outcome, RunRecord
from seedsweep.store import Store
from seedsweep_jobs.launch.machine import node_name
from seedsweep_jobs.runner.backlog import Batch
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.weights import Weights

# A finished run may be hours of work, so wait out a store's restart before giving up on it.
RETRY_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)


class Observer:
    """Is called from worker threads."""

    def starting(self, experiment: PlannedExperiment, seed: int) -> None: ...

    def ending(self, experiment: PlannedExperiment, seed: int) -> bool:
        """False holds the run back until a later one gets True. An error stops the runner."""
        return True

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None: ...

    def begun(self, worker: int, runs: float) -> None:
        """How much a worker has done of the runs that it holds, in runs."""

    def printed(self, experiment: PlannedExperiment, seed: int, text: str) -> None:
        """Whole lines of a command's output."""

    def code_is_unchanged(self) -> bool:
        """False keeps checkpoints out of the store."""
        return True

    def note(self, experiment: PlannedExperiment, text: str) -> None: ...


class Recorder:
    def __init__(
        self,
        store: Store,
        attempt: str,
        observer: Observer,
        checkpoints: Checkpoints,
        weights: Weights,
    ) -> None:
        self.observer, self.weights, self._checkpoints = observer, weights, checkpoints
        self._store, self._attempt = store, attempt
        self._host = node_name()
        self._held: list[tuple[Batch, RunRecord]] = []
        self._lock = threading.Lock()

    def record(self, batch: Batch, outcome: Outcome) -> None:
        record = RunRecord(
            **dict(outcome),
            fingerprint=batch.experiment.fingerprint,
            host=self._host,
            finished_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        cleared = self.observer.ending(batch.experiment, outcome.seed)
        with self._lock:
            self._held.append((batch, record))
        if cleared:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            held, self._held = self._held, []
        for batch, record in held:
            self._save(batch, record)

    def _save(self, batch: Batch, record: RunRecord) -> None:
        for pause in (*RETRY_PAUSES, None):
            try:
                self.weights.save(record)  # First, since a stored run is never trained again.
                save_run(self._store, record, self._attempt, batch.repeat)
                break
            except StoreError as error:
                if pause is None:
                    raise
                self.observer.note(batch.experiment, f"{error}; trying again")
                time.sleep(pause)
        if record.status != "failed":  # The cause may be mended, and hours of training saved.
            self._checkpoints.discard((record.fingerprint, record.seed))
        self.observer.ended(batch.experiment, record, batch.repeat)
