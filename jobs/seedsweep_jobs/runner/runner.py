"""Trains groups of seeds until every run is stored, or its experiment has failed too often."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from seedsweep_core.ledger import SeedGroup, Tally, read_tally
from seedsweep_core.plan import CommandTask, Plan, PlannedExperiment
from seedsweep_core.records import Outcome
from seedsweep_core.spec import Framework
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Interrupted, Launcher, Slot
from seedsweep_jobs.runner.backlog import Backlog, Remaining, SeedQueue, TakenRun, into_backlogs
from seedsweep_jobs.runner.checkpoints import Checkpoints
from seedsweep_jobs.runner.commands.gpu_sharing import GpuSharing
from seedsweep_jobs.runner.commands.run import run_command, run_dir_of
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.models.pool import TrainerPool
from seedsweep_jobs.runner.models.session import TrainerFiles
from seedsweep_jobs.runner.models.trainer_client import Trainer
from seedsweep_jobs.runner.predictions import Predictions
from seedsweep_jobs.runner.recorder import Recorder
from seedsweep_jobs.runner.run_files import RunFiles
from seedsweep_jobs.runner.weights import Weights
from seedsweep_jobs.warm.starts import Start, WarmStarts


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
        """`started` are trainer processes that already run. They are used before any new one."""
        self._store, self._plan, self._attempt, self._launcher = store, plan, attempt, launcher
        variables = (v for e in plan.experiments if e.task.kind == "command" for v in e.task.env)
        launcher.mask_variables({variable.name for variable in variables if variable.value_from})
        launcher.trainer_variables = tracker.trainer_variables
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        self._checkpoints = Checkpoints(store, launcher.private, tracker.may_checkpoint)
        kept = Weights(store, plan, launcher.private), Predictions(store, plan, launcher.private)
        left = RunFiles(store, plan, launcher)
        self._recorder = Recorder(store, attempt, observer, tracker, self._checkpoints, *kept, left)
        files = TrainerFiles(store, launcher.scratch, self._checkpoints)
        self._trainers = TrainerPool(launcher, self._recorder, files, started)
        self._warm_starts = WarmStarts(launcher, observer.note)
        self._stopping = threading.Event()

    def run(self, groups: Sequence[SeedGroup]) -> None:
        """Runs that the store already has are skipped."""
        fingerprints = [*{group.fingerprint for group in groups}]
        tallies = dict(zip(fingerprints, self._store.map(self._tally, fingerprints), strict=True))
        queues = [self._queue(group, tallies[group.fingerprint]) for group in groups]
        for backlog in into_backlogs(queues):
            self.train(backlog)

    def train(self, backlog: Backlog) -> None:
        if not (first := backlog.next_queue()):
            return
        experiment = first.experiment
        if experiment.task.kind == "engine":
            self._train_models(backlog, experiment.task.framework, experiment.gpus != 0)
            return
        self._warm_starts.waiting = [
            (each.experiment.fingerprint, Remaining(each))
            for each in backlog.queues
            if not each.repeat
        ]
        self._trainers.close()  # Its trainers hold GPU memory.
        self._run_workers(self._command_workers(backlog, experiment))

    def _command_workers(
        self, backlog: Backlog, experiment: PlannedExperiment
    ) -> list[Callable[[], None]]:
        assert isinstance(experiment.task, CommandTask)
        launcher, wanted = self._launcher, experiment.task.runs_per_gpu
        slots = launcher.slots(experiment.gpus, 1 if wanted == "auto" else wanted)
        self._warm_starts.slots = slots
        if wanted != "auto" or not slots[0].device:
            return [partial(self._run_commands, backlog, slot) for slot in slots]
        # Threads can change a score, and the first run starts before it is known how many fit.
        gpus = list(dict.fromkeys(replace(slot, threads=1) for slot in slots))
        note = partial(self._recorder.observer.note, experiment)
        sharing = GpuSharing(gpus, launcher.cpus, partial(launcher.usage, gpus), note)
        return sharing.workers(partial(self._run_commands, backlog, sharing=sharing))

    def _train_models(self, backlog: Backlog, framework: Framework, use_gpus: bool) -> None:
        with self._checkpoints:
            while backlog.next_queue():
                self._run_workers(self._trainers.workers(backlog, framework, use_gpus))
        self._checkpoints.survey_again()

    def _tally(self, fingerprint: str) -> Tally:
        return read_tally(self._store, fingerprint, self._plan.seeds, self._attempt)

    def _queue(self, group: SeedGroup, tally: Tally) -> SeedQueue:
        stored = [tally.repeated] if group.repeat else [tally.done, tally.failed]
        waiting = (seed for seed in group.seeds if not any(seed in each for each in stored))
        experiment = self._experiments[group.fingerprint]
        queue = SeedQueue.of(experiment, waiting)
        queue.repeat, queue.done, queue.failed = group.repeat, len(tally.done), len(tally.failed)
        if experiment.task.kind == "engine":
            unchecked = experiment.check_determinism and not (group.repeat or tally.repeated)
            queue.needs_repeat = unchecked and self._launcher.repeats_runs
        return queue

    def _run_commands(
        self, backlog: Backlog, slot: Slot, sharing: GpuSharing | None = None
    ) -> None:
        while backlog.may_have_work():
            with sharing.turn(slot) if sharing else nullcontext():
                if not (backlog.wait_for_work() and (queue := backlog.longest_queue())):
                    continue
                for run in backlog.take(queue):
                    prove = partial(self._prove_warm_start, slot)
                    start = self._warm_starts.choose(queue.experiment, queue.repeat, prove)
                    if outcome := self._run_command(run, slot, start, sharing):
                        start.ended(outcome)
                        self._recorder.record(queue, outcome)
                        backlog.finish(run, outcome.status == "failed")

    def _prove_warm_start(
        self, slot: Slot, experiment: PlannedExperiment, seed: int, start: Start
    ) -> Outcome | None:
        """Repeats a run, and stores nothing of it."""
        queue = SeedQueue(experiment, deque(), repeat=True, done=0, failed=0)
        outcome = self._run_command(TakenRun(queue, seed), slot, start)
        return outcome and self._recorder.track(queue, outcome)

    def _run_command(
        self, run: TakenRun, slot: Slot, start: Start, sharing: GpuSharing | None = None
    ) -> Outcome | None:
        """Returns None if the experiment has been stopped, because its files were edited."""
        (queue, seed), experiment, recorder = run, run.queue.experiment, self._recorder
        run_dir = run_dir_of(self._launcher, experiment, seed, queue.repeat)
        variables = recorder.tracker.command_starting(experiment, seed, queue.repeat, run_dir)
        if variables is None:
            queue.waiting.clear()
            return None
        names = {"SEEDSWEEP_SWEEP": self._plan.name, "SEEDSWEEP_EXPERIMENT": experiment.name}
        printed = None if queue.repeat else partial(recorder.observer.printed, experiment, seed)
        arguments = (experiment, seed, slot, queue.repeat, printed, {**names, **variables})
        ended = partial(recorder.collect, run, self._launcher, run_dir)
        once = partial(run_command, self._launcher, *arguments, ended=ended, start=start)
        outcome = sharing.run(slot, once) if sharing else once()
        # Ctrl-C also reaches a command that is just starting, and has no session yet.
        code = outcome.failure and outcome.failure.exit_code
        if code == 128 + signal.SIGINT and self._stopping.wait(1):
            raise Interrupted
        return outcome

    def _run_workers(self, workers: Sequence[Callable[[], None]]) -> None:
        """Runs each worker in a thread. An error or a signal stops all processes, and is raised."""
        endings: SimpleQueue[BaseException | None] = SimpleQueue()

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
                with suppress(Empty):
                    if error := endings.get(timeout=0.1):
                        raise error
                    running -= 1
        except BaseException:
            self._stopping.set()
            self._launcher.stop()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(2 / len(threads))  # Lets records that are being stored finish.
            raise
