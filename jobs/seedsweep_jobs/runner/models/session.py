"""Sees one trainer through one pack: gives it runs and checkpoints, and takes its results."""

import itertools
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from seedsweep_core import layout
from seedsweep_core.lane_settings import LANE_FIELDS
from seedsweep_core.plan import EngineTask
from seedsweep_core.records import Outcome
from seedsweep_core.store import Store
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue, TakenRun
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.models.trainer_client import Trainer
from seedsweep_jobs.runner.recorder import Recorder


class TrainerFiles:
    """Brings files from the store to a folder that trainers can read."""

    def __init__(self, store: Store, folder: Path, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self._store, self._folder = store, folder
        self._fetched: set[str] = set()
        self._lock = threading.Lock()

    def arrays(self, digest: str) -> str:
        file = self._folder / f"{digest}.npz"
        with self._lock:
            if digest not in self._fetched:
                self._store.download(layout.data_key(digest), file)
                self._fetched.add(digest)
        return str(file)

    def checkpoint(self, fingerprint: str, seed: int) -> Path | None:
        file = self._folder / f"{fingerprint}-{seed}.npz"
        return file if self.checkpoints.fetch((fingerprint, seed), file) else None


class PackSession:
    def __init__(
        self, trainer: Trainer, recorder: Recorder, files: TrainerFiles, backlog: Backlog, slot: int
    ) -> None:
        self._trainer, self._recorder, self._files = trainer, recorder, files
        self._backlog, self._slot, self._observer = backlog, slot, recorder.observer
        self.held: dict[int, TakenRun] = {}
        """The runs that have not ended, by the numbers that the trainer knows them by."""
        self._numbers, self._unsent = itertools.count(), list[int]()
        self._downloads: list[Path] = []
        # A whole pack can end at once, and the trainer must not wait for so many writes.
        self._writer = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    def train(self, first: TakenRun, device: str, workers: int) -> None:
        """Trains this run, and every other one of the backlog that can share a pack with it."""
        self._hold([first])
        try:
            self._trainer.start(self._order(first, device))
            while "finished" not in (message := self._trainer.receive()):
                if "room" in message:
                    self._refill(first, message["room"] - len(self._unsent), workers)
                    self._report_progress(message["epochs"])
                else:
                    self._take_in(message, first)
                while self._writes and self._writes[0].done():
                    self._writes.popleft().result()
        finally:
            self._writer.shutdown()
            self._await_writes()

    def _order(self, run: TakenRun, device: str) -> dict[str, Any]:
        """The same for all runs of a pack, whose own settings come with each of them."""
        task = _task(run.queue).shared()
        return task.model_dump() | {
            "data": self._files.arrays(task.data),
            "weights": task.weights and self._files.arrays(task.weights),
            "built_in": not task.own_module,
            "device": device,
            "max_lanes": run.queue.max_lanes,
            "keep_weights": self._recorder.weights.wanted,
        }

    def _hold(self, runs: list[TakenRun]) -> None:
        for run, number in zip(runs, self._numbers, strict=False):
            self.held[number] = run
            self._unsent.append(number)
            self._recorder.tracker.model_run_started(run.queue.experiment)

    def _refill(self, first: TakenRun, room: int, workers: int) -> None:
        self._hold(self._backlog.take(first.queue, room, [*self.held.values()], workers))
        if not self.held:
            self._await_writes()
            self._hold(self._backlog.take_repeats(first.queue, room, self._slot))
        while self._downloads:  # The trainer has read them by the time it asks again.
            self._downloads.pop().unlink(missing_ok=True)
        self._trainer.send([self._request(number) for number in self._unsent])
        self._unsent = []

    def _request(self, number: int) -> dict[str, Any]:
        queue, seed = self.held[number]
        file = None if queue.repeat else self._files.checkpoint(queue.experiment.fingerprint, seed)
        self._downloads += [file] if file else []
        return {
            "run": number,
            "seed": seed,
            "settings": _task(queue).recipe.model_dump(include=set(LANE_FIELDS)),
            "stop_after": 1 if queue.repeat else None,
            "checkpoint": file and str(file),
        }

    def _report_progress(self, epochs: list[tuple[int, int]]) -> None:
        runs = ((self.held[number], done) for number, done in epochs)
        shares = (
            done / _task(run.queue).recipe.epochs for run, done in runs if not run.queue.repeat
        )
        self._observer.begun(self._slot, sum(shares))

    def _take_in(self, message: dict[str, Any], first: TakenRun) -> None:
        attachments = self._trainer.attachments
        if "checkpoint" in message:
            queue, seed = self.held[message["checkpoint"]]
            key = queue.experiment.fingerprint, seed
            self._files.checkpoints.receive(key, attachments, message["size"])
        elif "weights" in message:
            queue, seed = self.held[message["weights"]]
            key = queue.experiment.fingerprint, seed
            if not self._recorder.weights.receive(key, attachments, message["size"]):
                text = "the weights cannot be kept, for lack of disk space"
                self._observer.note(queue.experiment, text)
        elif "note" in message:
            self._observer.note(first.queue.experiment, message["note"])
        else:
            run, outcome = self.held.pop(message["run"]), Outcome.model_validate(message["outcome"])
            self._backlog.finish(run, failed=False)
            self._writes.append(self._writer.submit(self._store, run, outcome))

    def _store(self, run: TakenRun, outcome: Outcome) -> None:
        self._recorder.record(run.queue, outcome)
        self._backlog.note_stored(run, self._slot)

    def _await_writes(self) -> None:
        while self._writes:
            self._writes.popleft().result()


def _task(queue: SeedQueue) -> EngineTask:
    task = queue.experiment.task
    assert isinstance(task, EngineTask)
    return task
