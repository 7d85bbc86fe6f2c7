"""Stores each run's outcome as the run ends, and tells the observer."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import TypeVar

from seedsweep_core.errors import StoreError, StoreFull
from seedsweep_core.ledger import save_run
from seedsweep_core.records import Outcome, RunRecord
from seedsweep_core.run_files import NOT_KEPT
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Files
from seedsweep_jobs.launch.machine import node_name, pod_name
from seedsweep_jobs.runner.backlog import SeedQueue, TakenRun
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.predictions import Predictions
from seedsweep_jobs.runner.run_files import RunFiles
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
    predictions: Predictions
    files: RunFiles

    def track(self, queue: SeedQueue, outcome: Outcome) -> RunRecord:
        """Tells the tracker that a run has ended, also one that is not to be stored."""
        record = RunRecord(
            **dict(outcome),
            fingerprint=queue.experiment.fingerprint,
            host=node_name(),
            pod=pod_name(),
            finished_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        step = partial(self.tracker.record_to_store, queue.experiment, record, queue.repeat)
        return self._making_room(queue, record.seed, step)

    def record(self, queue: SeedQueue, outcome: Outcome) -> None:
        record = self.track(queue, outcome)
        self.observer.ending(queue.experiment, record, queue.repeat)
        self._making_room(queue, record.seed, partial(self._save, queue, record))
        if record.status != "failed":  # A failed run may resume once its cause is fixed.
            self.checkpoints.discard((record.fingerprint, record.seed))
        if not queue.repeat:
            self.files.recorded(queue.experiment, record.seed)
        self.observer.ended(queue.experiment, record, queue.repeat)

    def collect(self, run: TakenRun, files: Files, run_dir: str, outcome: Outcome) -> None:
        """Call this when a command has ended, before its $(run_dir) is released."""
        queue, experiment = run.queue, run.queue.experiment
        if queue.repeat:
            return
        if self.predictions.wanted and not outcome.failure:
            key = experiment.fingerprint, run.seed
            if note := self.predictions.collect(key, files, run_dir):
                self.observer.note(experiment, note)
        patiently = partial(self._with_retries, queue, unless=(StoreFull,))
        kept = self.files.collect(experiment, outcome, run_dir, patiently)
        for line in kept.lines_on_left_out() if kept else ():
            self.observer.printed(experiment, run.seed, f"{NOT_KEPT}{line}\n")

    def _save(self, queue: SeedQueue, record: RunRecord) -> None:
        # The files come first, since a stored run is never trained again.
        if note := self.weights.save(record):
            self.observer.note(queue.experiment, note)
        if not queue.repeat:
            run = queue.experiment.fingerprint, record.seed
            if note := self.predictions.save(run, record):
                self.observer.note(queue.experiment, note)
            record = record.model_copy(update={"files": self.files.unrecorded.get(run)})
        save_run(self.store, record, self.attempt, queue.repeat)

    def _making_room(self, queue: SeedQueue, seed: int, step: Callable[[], T]) -> T:
        """If a run's files took the last of the store's room, they give way to its score."""

        def attempt() -> T:
            try:
                return step()
            except StoreFull:
                if self.files.give_up((queue.experiment.fingerprint, seed)):
                    self.observer.note(queue.experiment, f"seed {seed} loses its files")
                raise

        return self._with_retries(queue, attempt)

    def _with_retries(
        self, queue: SeedQueue, step: Callable[[], T], unless: tuple[type[StoreError], ...] = ()
    ) -> T:
        for pause in RETRY_PAUSES:
            try:
                return step()
            except unless:
                raise
            except StoreError as error:
                self.observer.note(queue.experiment, f"{error}; trying again")
                time.sleep(pause)
        return step()
