"""Trains packs until each of their runs is stored, or its experiment has been given up."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from seedsweep.ledger import Pack, read_tally
from seedsweep.plan import CommandTask, Plan
from seedsweep.store import Store
from seedsweep_jobs.launch.base import Launcher, Seat
from seedsweep_jobs.runner.backlog import Backlog, Batch
from seedsweep_jobs.runner.commands import run_command
from seedsweep_jobs.runner.engine_pool import EnginePool
from seedsweep_jobs.runner.recorder import Observer, Recorder


class Runner:
    def __init__(
        self, store: Store, plan: Plan, attempt: str, launcher: Launcher, observer: Observer
    ) -> None:
        self._store, self._plan, self._attempt, self._launcher = store, plan, attempt, launcher
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        self._recorder = Recorder(store, attempt, observer)
        self._engine = EnginePool(store, launcher, self._recorder)

    def run(self, packs: Sequence[Pack]) -> None:
        """Runs that the store already has are skipped."""
        by_needs: dict[tuple[int, int | None], list[Batch]] = {}
        for batch in self._store.map(self._batch, packs):
            task, gpus = batch.experiment.task, batch.experiment.gpus
            runs_per_gpu = task.runs_per_gpu if isinstance(task, CommandTask) else 0
            by_needs.setdefault((runs_per_gpu, gpus), []).append(batch)
        for (runs_per_gpu, gpus), batches in sorted(by_needs.items(), key=lambda item: item[0][0]):
            backlog = Backlog(batches)
            if not backlog.next_batch():
                continue
            if runs_per_gpu:
                self._engine.close()  # Its trainers hold GPU memory.
                seats = self._launcher.seats(gpus, runs_per_gpu)
                self._together([partial(self._run_commands, backlog, seat) for seat in seats])
            else:
                self._together(self._engine.workers(backlog, use_gpus=gpus != 0))
        self._recorder.flush()

    def _batch(self, pack: Pack) -> Batch:
        tally = read_tally(self._store, pack.fingerprint, self._plan.seeds, self._attempt)
        stored = tally.repeated if pack.repeat else tally.done | tally.failed
        waiting = deque(seed for seed in pack.seeds if seed not in stored)
        experiment = self._experiments[pack.fingerprint]
        return Batch(experiment, waiting, pack.repeat, len(tally.done), len(tally.failed))

    def _run_commands(self, backlog: Backlog, seat: Seat) -> None:
        while batch := backlog.next_batch():
            for seed in backlog.take(batch):
                self._recorder.observer.starting(batch.experiment, seed)
                outcome = run_command(self._launcher, batch.experiment, seed, seat, batch.repeat)
                self._recorder.record(batch, outcome)
                backlog.finish(batch, outcome.status == "failed")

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
            for _ in threads:
                if error := endings.get():
                    raise error
        except BaseException:
            self._launcher.stop()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(2 / len(threads))  # For records that are on their way to the store.
            raise
