"""Keeps a trainer on each core or GPU fed with seeds."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from seedsweep import layout
from seedsweep.plan import EngineTask
from seedsweep.records import Outcome
from seedsweep.store import Store
from seedsweep_jobs.launch.base import Launcher
from seedsweep_jobs.runner.backlog import Backlog, Batch
from seedsweep_jobs.runner.recorder import Recorder
from seedsweep_jobs.runner.trainers import Trainer, TrainerFailed


class EnginePool:
    """Trainers outlive a backlog, since starting one costs a second or more."""

    def __init__(self, store: Store, launcher: Launcher, recorder: Recorder) -> None:
        self._store, self._launcher, self._recorder = store, launcher, recorder
        self._trainers: dict[int, Trainer] = {}
        self._data_lock = threading.Lock()
        self._data_files: dict[str, Path] = {}

    def workers(self, backlog: Backlog, use_gpus: bool) -> list[Callable[[], None]]:
        found, cuda_build = 0, False
        if use_gpus and self._launcher.may_have_gpus():
            try:
                greeting = self._trainer(0).greeting()
                found, cuda_build = greeting["gpus"], greeting["cuda_build"]
            except TrainerFailed:  # The workers meet the same failure, and record it.
                del self._trainers[0]
        devices = self._launcher.trainer_devices(found, cuda_build)
        slots = list(enumerate(devices))[: backlog.unfinished]
        if (batch := backlog.next_batch()) and batch.repeat and len(self._trainers) > 1:
            # The first seed most likely ran in slot 0; a check means more on another device.
            slots = [slot for slot in enumerate(devices) if slot[0] in self._trainers][1:]
        return [partial(self._work, backlog, *slot, len(slots)) for slot in slots]

    def close(self) -> None:
        while self._trainers:
            self._trainers.popitem()[1].close()

    def _trainer(self, slot: int) -> Trainer:
        if slot not in self._trainers:
            self._trainers[slot] = Trainer(self._launcher)
        return self._trainers[slot]

    def _work(self, backlog: Backlog, slot: int, device: str, workers: int) -> None:
        while batch := backlog.next_batch():
            # Taken first, so that no trainer is set up for a batch that others then empty.
            held = backlog.take(batch)
            try:
                if held:
                    self._train(backlog, batch, held, slot, device, workers)
            except TrainerFailed as crash:
                del self._trainers[slot]
                if len(held) > 1:
                    backlog.put_back(batch, held)
                elif held:
                    outcome = Outcome(seed=held[0], status="failed", failure=crash.failure)
                    self._finish(backlog, batch, outcome)

    def _train(
        self, backlog: Backlog, batch: Batch, held: list[int], slot: int, device: str, workers: int
    ) -> None:
        task, trainer, observer = (
            batch.experiment.task,
            self._trainer(slot),
            self._recorder.observer,
        )
        assert isinstance(task, EngineTask)
        where = {"data": str(self._data_file(task.data)), "device": device}
        observer.starting(batch.experiment, held[0])
        trainer.greeting()
        trainer.send(task.model_dump() | where | {"stop_after": 1 if batch.repeat else None})
        unsent = list(held)
        while "finished" not in (message := trainer.receive()):
            if "room" in message:
                more = backlog.take(batch, message["room"] - len(unsent), len(held), workers)
                held += more
                for seed in more:
                    observer.starting(batch.experiment, seed)
                trainer.send(unsent + more)
                unsent = []
                observer.begun(slot, 0 if batch.repeat else message["begun"])
            elif "note" in message:
                observer.note(batch.experiment, message["note"])
            else:
                outcome = Outcome.model_validate(message["outcome"])
                held.remove(outcome.seed)
                self._finish(backlog, batch, outcome)

    def _finish(self, backlog: Backlog, batch: Batch, outcome: Outcome) -> None:
        self._recorder.record(batch, outcome)
        backlog.finish(batch, outcome.status == "failed")

    def _data_file(self, digest: str) -> Path:
        with self._data_lock:
            if digest not in self._data_files:
                file = self._launcher.scratch / f"{digest}.npz"
                self._store.download(layout.data_key(digest), file)
                self._data_files[digest] = file
            return self._data_files[digest]
