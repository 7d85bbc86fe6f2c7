"""Stores each outcome as its run ends, and tells whoever is watching."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import TypeVar

from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import save_run
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import Outcome, RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.machine import node_name
from seedsweep_jobs.runner.backlog import SeedQueue
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.weights import Weights

# A finished run may be hours of work, so wait out a store's restart before giving up on it.
RETRY_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)

T = TypeVar("T")


class Observer:
    """Is called from worker threads."""

    def ending(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        """Before the record is stored."""

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None: ...

    def begun(self, worker: int, runs: float) -> None:
        """How much a worker has done of the runs that it holds, in runs."""

    def printed(self, experiment: PlannedExperiment, seed: int, text: str) -> None:
        """Whole lines of a command's output."""

    def note(self, experiment: PlannedExperiment, text: str) -> None: ...


class Witness:
    """Learns what runs of a user's code read. This one, for frozen code, has nothing to learn."""

    def trainer_variables(self) -> Mapping[str, str]:
        """For a trainer that is about to start."""
        return {}

    def training(self, experiment: PlannedExperiment) -> None:
        """A trainer has been given a run of this model."""

    def begin(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str] | None:
        """Variables for a command that is about to start. None stops its experiment."""
        return {}

    def file(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> RunRecord:
        """The record as it is to be stored, perhaps under another fingerprint."""
        return record

    def may_checkpoint(self) -> bool:
        return True

    def close(self) -> None: ...


class Recorder:
    def __init__(
        self,
        store: Store,
        attempt: str,
        observer: Observer,
        witness: Witness,
        checkpoints: Checkpoints,
        weights: Weights,
    ) -> None:
        self.observer, self.weights, self._checkpoints = observer, weights, checkpoints
        self._store, self._attempt, self.witness = store, attempt, witness
        self._host = node_name()

    def record(self, batch: SeedQueue, outcome: Outcome) -> None:
        record = RunRecord(
            **dict(outcome),
            fingerprint=batch.experiment.fingerprint,
            host=self._host,
            finished_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        record = self._patiently(batch, self.witness.file, batch.experiment, record, batch.repeat)
        self.observer.ending(batch.experiment, record, batch.repeat)
        self._patiently(batch, self._save, record, batch.repeat)
        if record.status != "failed":  # The cause may be mended, and hours of training saved.
            self._checkpoints.discard((record.fingerprint, record.seed))
        self.observer.ended(batch.experiment, record, batch.repeat)

    def _save(self, record: RunRecord, repeat: bool) -> None:
        self.weights.save(record)  # First, since a stored run is never trained again.
        save_run(self._store, record, self._attempt, repeat)

    def _patiently(self, batch: SeedQueue, step: Callable[..., T], *arguments: object) -> T:
        for pause in RETRY_PAUSES:
            try:
                return step(*arguments)
            except StoreError as error:
                self.observer.note(batch.experiment, f"{error}; trying again")
                time.sleep(pause)
        return step(*arguments)
