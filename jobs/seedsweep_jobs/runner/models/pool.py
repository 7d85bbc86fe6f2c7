"""Runs a trainer on each core or GPU, and recovers when one crashes or runs out of memory."""

import signal
import threading
from collections.abc import Callable, Sequence
from functools import partial

from seedsweep_core.records import Failure, Outcome
from seedsweep_core.spec import Framework
from seedsweep_jobs.launch.base import Launcher
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue, TakenRun
from seedsweep_jobs.runner.models.session import PackSession, TrainerFiles
from seedsweep_jobs.runner.models.trainer_client import Trainer, TrainerFailed
from seedsweep_jobs.runner.recorder import Recorder


class TrainerPool:
    """Keeps its trainers from one backlog to the next, since starting one takes seconds."""

    def __init__(
        self,
        launcher: Launcher,
        recorder: Recorder,
        files: TrainerFiles,
        started: Sequence[Trainer],
    ) -> None:
        self._launcher, self._recorder, self._files = launcher, recorder, files
        self._trainers = dict(enumerate(started))
        self._kind: tuple[Framework, bool] = started[0].kind if started else ("pytorch", True)
        self._devices: dict[int, str] = {}
        """The device of each slot that is in use. A slot is the place of one trainer."""
        self._stopped_slots: set[int] = set()
        self._too_large: set[str] = set()
        """The fingerprints of the experiments for which slots were stopped to free memory."""
        self._lock = threading.Lock()

    def workers(
        self, backlog: Backlog, framework: Framework, use_gpus: bool
    ) -> list[Callable[[], None]]:
        """A function for each worker thread. If runs are left when all return, call this again."""
        use_gpus = use_gpus and self._launcher.may_have_gpus()
        if (framework, use_gpus) != self._kind:
            self.close()
            self._kind = framework, use_gpus
        if self._can_restart_slots(backlog.next_queue()):
            self._stopped_slots.clear()
        found, cuda_build = 0, False
        if use_gpus:
            self._trainer(0)
            # So that the other GPUs' trainers do not wait for the first to import its framework.
            for slot in range(1, min(self._launcher.likely_gpus(), backlog.unfinished)):
                self._trainer(slot)
            try:
                ready = self._trainer(0).wait_until_ready()
                found, cuda_build = ready.gpus, ready.cuda_build
            except TrainerFailed:  # The workers meet the same failure, and record it.
                del self._trainers[0]
        devices = enumerate(self._launcher.trainer_devices(found, cuda_build))
        usable = [(slot, device) for slot, device in devices if slot not in self._stopped_slots]
        slots = usable[: backlog.unfinished]
        if (queue := backlog.next_queue()) and queue.repeat:
            # The first seed probably ran in slot 0, and another device makes a stronger check.
            slots = [each for each in usable if each[0] in self._trainers][1:] or slots
        self._devices = dict(slots)
        return [partial(self._work, backlog, slot) for slot in self._devices]

    def close(self) -> None:
        self._stopped_slots.clear()
        while self._trainers:
            self._trainers.popitem()[1].close()

    def _can_restart_slots(self, queue: SeedQueue | None) -> bool:
        return bool(
            self._stopped_slots and queue and queue.experiment.fingerprint not in self._too_large
        )

    def _trainer(self, slot: int) -> Trainer:
        if slot not in self._trainers:
            self._trainers[slot] = Trainer(self._launcher, *self._kind)
        return self._trainers[slot]

    def _trainer_for(self, slot: int, queue: SeedQueue) -> Trainer:
        """Replaces a trainer that imported another user module, whose settings may remain."""
        task = queue.experiment.task
        assert task.kind == "engine"
        if self._trainer(slot).own_module not in (None, task.own_module):
            self._trainers.pop(slot).close()
        trainer = self._trainer(slot)
        trainer.own_module = task.own_module
        return trainer

    def _work(self, backlog: Backlog, slot: int) -> None:
        while slot in self._devices and backlog.wait_for_work():
            if not (queue := backlog.next_queue()):
                continue
            if self._can_restart_slots(queue):
                return
            # A run is taken first, so that no trainer is set up for a queue that others empty.
            if not (first := backlog.take(queue)):
                continue
            trainer = self._trainer_for(slot, queue)
            session = PackSession(trainer, self._recorder, self._files, backlog, slot)
            try:
                session.train(first[0], self._devices[slot], len(self._devices))
            except TrainerFailed as crash:
                del self._trainers[slot]
                self._recorder.observer.begun(slot, 0)
                self._files.checkpoints.save()
                self._recover(backlog, queue, [*session.held.values()], slot, crash)
            else:
                if trainer.changed_globals:  # The next experiment must not inherit them.
                    self._trainers.pop(slot).close()

    def _recover(
        self,
        backlog: Backlog,
        queue: SeedQueue,
        held: list[TakenRun],
        slot: int,
        crash: TrainerFailed,
    ) -> None:
        if self._reduce_memory_use(backlog.sharing_pack(queue), slot, crash):
            backlog.put_back(held)
        elif crash.bad_input:  # Every other seed of the queue would fail in the same way.
            while held:
                self._fail(backlog, held.pop(), crash.failure)
                held = held or backlog.take(queue)
        elif len(held) > 1:
            for run in held:
                run.queue.one_at_a_time = True
            backlog.put_back(held)
        elif held:
            self._fail(backlog, held[0], crash.failure)

    def _fail(self, backlog: Backlog, run: TakenRun, failure: Failure) -> None:
        self._recorder.record(run.queue, Outcome(seed=run.seed, status="failed", failure=failure))
        backlog.finish(run, failed=True)

    def _reduce_memory_use(self, queues: list[SeedQueue], slot: int, crash: TrainerFailed) -> bool:
        """Whether the crash was for lack of memory, and the next try will have more."""
        note, lanes = partial(self._recorder.observer.note, queues[0].experiment), crash.lanes
        if lanes > 1:
            most = min(lanes // 2, queues[0].max_lanes or lanes)
            for queue in queues:
                queue.max_lanes = most
            note(f"{lanes} seeds at once ran out of memory; going on with {most}")
            return True
        killed = crash.failure.exit_code == 128 + signal.SIGKILL
        with self._lock:
            device = self._devices[slot]
            competitors = [each for each in self._devices.values() if killed or each == device]
            if len(competitors) == 1 or not (killed or lanes):
                return False
            del self._devices[slot]
            self._too_large.update(queue.experiment.fingerprint for queue in queues)
            self._stopped_slots.add(slot)
        note(f"{crash.failure.message}; going on with fewer workers")
        return True
