"""Trains packs until each of their runs is stored, or its experiment has been given up."""

import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from seedsweep_core.ledger import SeedGroup, Tally, read_tally
from seedsweep_core.plan import CommandTask, Plan
from seedsweep_core.spec import Framework
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Interrupted, Launcher, Slot
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.commands.run import run_command, run_dir_of
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.models.pool import TrainerPool
from seedsweep_jobs.runner.models.session import TrainerFiles
from seedsweep_jobs.runner.models.trainer_client import Trainer
from seedsweep_jobs.runner.recorder import Recorder
from seedsweep_jobs.runner.weights import Weights


class Runner:
    def __init__(
        self,
        store: Store,
        plan: Plan,
        attempt: str,
        launcher: Launcher,
        observer: Observer,
        tracker: InputTracker,
        started: Sequence[Trainer] = (),
    ) -> None:
        """Trainers that are `started` already are used before any new one."""
        self._store, self._plan, self._attempt, self._launcher = store, plan, attempt, launcher
        variables = (v for e in plan.experiments if e.task.kind == "command" for v in e.task.env)
        launcher.mask_variables({variable.name for variable in variables if variable.value_from})
        launcher.trainer_variables = tracker.trainer_variables
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        self._checkpoints = Checkpoints(store, launcher.private, tracker.may_checkpoint)
        weights = Weights(store, plan, launcher.private)
        self._recorder = Recorder(store, attempt, observer, tracker, self._checkpoints, weights)
        supplies = TrainerFiles(store, launcher.scratch, self._checkpoints)
        self._engine = TrainerPool(launcher, self._recorder, supplies, started)
        self._stopping = threading.Event()

    def run(self, packs: Sequence[SeedGroup]) -> None:
        """Runs that the store already has are skipped."""
        fingerprints = [*{pack.fingerprint for pack in packs}]
        tallies = dict(zip(fingerprints, self._store.map(self._tally, fingerprints), strict=True))
        batches = [self._batch(pack, tallies[pack.fingerprint]) for pack in packs]
        models: dict[tuple[Framework, bool], list[SeedQueue]] = {}
        commands: dict[tuple[int | None, int], list[SeedQueue]] = {}
        for batch in batches:
            task, gpus = batch.experiment.task, batch.experiment.gpus
            if isinstance(task, CommandTask):
                commands.setdefault((gpus, task.runs_per_gpu), []).append(batch)
            else:
                models.setdefault((task.framework, gpus != 0), []).append(batch)
        for (framework, use_gpus), alike in models.items():
            self._train_models(alike, framework, use_gpus)
        for (gpus, runs_per_gpu), alike in commands.items():
            if (backlog := Backlog(alike)).next_queue():
                self._engine.close()  # Its trainers hold GPU memory.
                slots = self._launcher.slots(gpus, runs_per_gpu)
                self._together([partial(self._run_commands, backlog, slot) for slot in slots])

    def _train_models(self, batches: list[SeedQueue], framework: Framework, use_gpus: bool) -> None:
        backlog, fingerprints = Backlog(batches), [*{b.experiment.fingerprint for b in batches}]
        self._store.map(self._checkpoints.survey, fingerprints)
        with self._checkpoints:
            while backlog.next_queue():
                self._together(self._engine.workers(backlog, framework, use_gpus))
        # A runner that was thought lost may have saved some since.
        self._store.map(self._checkpoints.survey, fingerprints)

    def _tally(self, fingerprint: str) -> Tally:
        return read_tally(self._store, fingerprint, self._plan.seeds, self._attempt)

    def _batch(self, pack: SeedGroup, tally: Tally) -> SeedQueue:
        stored = [tally.repeated] if pack.repeat else [tally.done, tally.failed]
        waiting = deque(seed for seed in pack.seeds if not any(seed in each for each in stored))
        experiment = self._experiments[pack.fingerprint]
        batch = SeedQueue(experiment, waiting, pack.repeat, len(tally.done), len(tally.failed))
        if experiment.task.kind == "engine":
            batch.pack_key = experiment.task.pack_key
            unchecked = experiment.check_determinism and not (pack.repeat or tally.repeated)
            batch.needs_repeat = unchecked and self._launcher.repeats_runs
        return batch

    def _run_commands(self, backlog: Backlog, slot: Slot) -> None:
        while batch := backlog.longest_queue():
            for run in backlog.take(batch):
                experiment, seed, observer = batch.experiment, run.seed, self._recorder.observer
                run_dir = run_dir_of(self._launcher, experiment, seed, batch.repeat)
                variables = self._recorder.tracker.command_starting(
                    experiment, seed, batch.repeat, run_dir
                )
                if variables is None:
                    batch.waiting.clear()
                    break
                printed = None if batch.repeat else partial(observer.printed, experiment, seed)
                outcome = run_command(
                    self._launcher, experiment, seed, slot, batch.repeat, printed, variables
                )
                # Ctrl-C also reaches a command that is just starting, and has no session yet.
                code = outcome.failure and outcome.failure.exit_code
                if code == 128 + signal.SIGINT and self._stopping.wait(1):
                    raise Interrupted
                self._recorder.record(batch, outcome)
                backlog.finish(run, outcome.status == "failed")

    def _together(self, workers: Sequence[Callable[[], None]]) -> None:
        """The first error, or a signal, stops all processes and is raised here."""
        endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def guarded(worker: Callable[[], None]) -> None:
            try:
                worker()
                endings.put(None)
            except BaseException as error:
                endings.put(error)

        threads = [threading.Thread(target=guarded, args=(w,), daemon=True) for w in workers]
        try:
            for thread in threads:
                thread.start()
            running = len(threads)
            while running:
                # A signal that another thread received is handled only once this one wakes.
                with suppress(queue.Empty):
                    if error := endings.get(timeout=0.1):
                        raise error
                    running -= 1
        except BaseException:
            self._stopping.set()
            self._launcher.stop()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(2 / len(threads))  # For records that are on their way to the store.
            raise
