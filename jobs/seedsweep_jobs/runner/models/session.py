"""Trains one pack in one trainer: sends it runs and checkpoints, and stores what it returns."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from seedsweep_core import layout
from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_core.plan import EngineTask
from seedsweep_core.records import Outcome
from seedsweep_core.store import Store
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue, TakenRun
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.models.trainer_client import Trainer
from seedsweep_jobs.runner.recorder import Recorder
from seedsweep_jobs.trainer import messages


class TrainerFiles:
    """Downloads data, pretrained weights and checkpoints to a folder that trainers can read."""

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


def training_request(
    task: EngineTask, file_of: Callable[[str], str], device: str
) -> messages.TrainingRequest:
    """`file_of` gives the local path of the arrays that have a certain digest."""
    recipe = TrainingRecipe.of(task.recipe.model_dump())
    files = file_of(task.data), task.weights and file_of(task.weights)
    request = messages.TrainingRequest(
        task.factory, task.arguments, recipe, *files, not task.own_module, device
    )
    request.engine_parameters = task.engine_parameters
    return request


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
        # A whole pack can end at once, and the trainer should not wait for all those writes.
        self._writer = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    def train(self, first: TakenRun, device: str, workers: int) -> None:
        """Trains this run, and every other one of the backlog that can share a pack with it."""
        self._hold([first])
        try:
            request = training_request(_task(first.queue).shared(), self._files.arrays, device)
            experiment = first.queue.experiment
            request.metrics = [m.name for m in experiment.metrics[: experiment.named_metrics]]
            request.max_lanes = first.queue.max_lanes
            request.keep_weights = self._recorder.weights.wanted
            request.keep_predictions = self._recorder.predictions.wanted
            self._trainer.wait_until_ready()
            self._trainer.send(request)
            while not isinstance(message := self._trainer.receive(), messages.Finished):
                self._handle(message, first, workers)
                while self._writes and self._writes[0].done():
                    self._writes.popleft().result()
        finally:
            self._writer.shutdown()
            self._await_writes()

    def _handle(self, message: messages.Message, first: TakenRun, workers: int) -> None:
        match message:
            case messages.Progress(free_lanes, epochs):
                self._refill(first, free_lanes - len(self._unsent), workers)
                self._report_progress(epochs)
            case messages.Note(text):
                self._observer.note(first.queue.experiment, text)
            case messages.RunFile():
                self._receive_file(message)
            case messages.RunEnded(number, fields):
                run, outcome = self.held.pop(number), Outcome.model_validate(fields)
                self._backlog.finish(run, failed=False)
                self._writes.append(self._writer.submit(self._store, run, outcome))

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
        self._trainer.send(messages.NewRuns([self._new_run(number) for number in self._unsent]))
        self._unsent = []

    def _new_run(self, number: int) -> messages.NewRun:
        queue, seed = self.held[number]
        file = None if queue.repeat else self._files.checkpoint(queue.experiment.fingerprint, seed)
        self._downloads += [file] if file else []
        settings = LaneSettings.of(_task(queue).recipe.model_dump())
        stop_after = 1 if queue.repeat else None
        return messages.NewRun(number, seed, settings, stop_after, str(file) if file else None)

    def _report_progress(self, epochs: list[tuple[int, int]]) -> None:
        runs = ((self.held[number], done) for number, done in epochs)
        shares = (
            done / _task(run.queue).recipe.epochs for run, done in runs if not run.queue.repeat
        )
        self._observer.begun(self._slot, sum(shares))

    def _receive_file(self, file: messages.RunFile) -> None:
        queue, seed = self.held[file.number]
        key, source = (queue.experiment.fingerprint, seed), self._trainer.attachments
        if file.kind == "checkpoint":
            self._files.checkpoints.receive(key, source, file.size)
        elif file.kind == "predictions":
            if note := self._recorder.predictions.receive(key, source, file.size):
                self._observer.note(queue.experiment, note)
        elif not self._recorder.weights.receive(key, source, file.size):
            text = "the weights cannot be kept, for lack of disk space"
            self._observer.note(queue.experiment, text)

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
