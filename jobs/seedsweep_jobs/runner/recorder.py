"""Stores each outcome as its run ends, and tells whoever is watching."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TypeVar

from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import save_run
from seedsweep_core.records import Outcome, RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.machine import node_name
from seedsweep_jobs.runner.backlog import SeedQueue
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.weights import Weights

# A finished run may be hours of work, so wait out a store's restart before giving up on it.
RETRY_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)

T = TypeVar("T")


@dataclass
class Recorder:
    store: Store
    attempt: str
    observer: Observer
    tracker: InputTracker
    checkpoints: Checkpoints
    weights: Weights

    def record(self, batch: SeedQueue, outcome: Outcome) -> None:
        record = RunRecord(
            **dict(outcome),
            fingerprint=batch.experiment.fingerprint,
            host=node_name(),
            finished_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        record = self._patiently(
            batch, self.tracker.record_to_store, batch.experiment, record, batch.repeat
        )
        self.observer.ending(batch.experiment, record, batch.repeat)
        self._patiently(batch, self._save, record, batch.repeat)
        if record.status != "failed":  # The cause may be mended, and hours of training saved.
            self.checkpoints.discard((record.fingerprint, record.seed))
        self.observer.ended(batch.experiment, record, batch.repeat)

    def _save(self, record: RunRecord, repeat: bool) -> None:
        self.weights.save(record)  # First, since a stored run is never trained again.
        save_run(self.store, record, self.attempt, repeat)

    def _patiently(self, batch: SeedQueue, step: Callable[..., T], *arguments: object) -> T:
        for pause in RETRY_PAUSES:
            try:
                return step(*arguments)
            except StoreError as error:
                self.observer.note(batch.experiment, f"{error}; trying again")
                time.sleep(pause)
        return step(*arguments)
