"""The runs that one runner still has to train, shared by its worker threads."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from seedsweep_core.ledger import gives_up
from seedsweep_core.plan import CommandTask, PlannedExperiment


@dataclass(eq=False)
class SeedQueue:
    """The seeds of one experiment that wait to be trained. `repeat` marks a determinism check."""

    experiment: PlannedExperiment
    waiting: deque[int]
    repeat: bool
    done: int
    failed: int
    pack_key: str | None = None
    """The runs of queues that have the same key can train in one pack."""
    needs_repeat: bool = False
    """Whether this runner should make the experiment's determinism check, once a run has ended."""
    one_at_a_time: bool = False
    """Set after a crash among several seeds, so that only the seed that causes it fails."""
    max_lanes: int | None = None
    """Set when a wider pack has run out of memory."""
    seconds: float | None = None
    """How long its most recently finished run took."""
    first_seeds: dict[int, int] = field(default_factory=dict)
    """For each worker, the seed of the first run that it stored."""
    expected: int = 0
    """How many more seeds the operator is likely to send."""

    @classmethod
    def of(cls, experiment: PlannedExperiment, seeds: Iterable[int]) -> "SeedQueue":
        pack_key = experiment.task.pack_key if experiment.task.kind == "engine" else None
        return cls(experiment, deque(seeds), False, 0, 0, pack_key)


@dataclass
class Remaining:
    """Its length is the number of a queue's runs that are still to come."""

    queue: SeedQueue

    def __len__(self) -> int:
        return len(self.queue.waiting) + self.queue.expected


class TakenRun(NamedTuple):
    queue: SeedQueue
    seed: int


class Supply:
    """Adds runs to backlogs while they are being trained. This base adds none."""

    def is_open(self, backlog: "Backlog") -> bool:
        """Whether the next runs to come may be for this backlog."""
        return False

    def wait(self, backlog: "Backlog") -> bool:
        """Blocks until there are more runs or none will come. True if they are this backlog's."""
        return False

    def taken(self, runs: Sequence[TakenRun]) -> None: ...


def into_backlogs(queues: Sequence[SeedQueue], supply: Supply | None = None) -> list["Backlog"]:
    """Puts together the queues that can share a runner's workers. Models come first."""
    alike: dict[object, list[SeedQueue]] = defaultdict(list)
    for queue in sorted(queues, key=lambda each: isinstance(each.experiment.task, CommandTask)):
        alike[queue.experiment.worker_kind].append(queue)
    return [Backlog(each, supply) for each in alike.values()]


class Backlog:
    def __init__(self, queues: list[SeedQueue], supply: Supply | None = None) -> None:
        self.queues, self._supply = queues, supply or Supply()
        self._packs: dict[object, list[SeedQueue]] = defaultdict(list)
        for queue in queues:
            self.sharing_pack(queue).append(queue)
        self._lock = threading.Lock()
        self._taken_at: dict[TakenRun, float] = {}
        self.unfinished = sum(len(queue.waiting) for queue in queues)

    def sharing_pack(self, queue: SeedQueue) -> list[SeedQueue]:
        """The queues whose runs can share a pack with this queue's runs, including itself."""
        return self._packs[queue.pack_key or queue]

    def next_queue(self) -> SeedQueue | None:
        with self._lock:
            return next((queue for queue in self.queues if _has_work(queue)), None)

    def may_have_work(self) -> bool:
        return bool(self.next_queue()) or self._supply.is_open(self)

    def wait_for_work(self) -> bool:
        return bool(self.next_queue()) or self._supply.wait(self)

    def longest_queue(self) -> SeedQueue | None:
        """The queue that is furthest behind, so that a sweep stopped halfway can be compared."""
        with self._lock:
            return max(filter(_has_work, self.queues), key=lambda b: len(b.waiting), default=None)

    def waiting(self) -> list[TakenRun]:
        with self._lock:
            return [TakenRun(queue, seed) for queue in self.queues for seed in queue.waiting]

    def add(self, queue: SeedQueue, seeds: Sequence[int]) -> None:
        with self._lock:
            queue.waiting.extend(seeds)
            self.unfinished += len(seeds)

    def withdraw(self, everything: bool) -> list[TakenRun]:
        """Removes the waiting runs, or only those of experiments that have been given up."""
        runs = []
        with self._lock:
            for queue in self.queues:
                if queue.waiting and (everything or not _has_work(queue)):
                    runs += [TakenRun(queue, seed) for seed in queue.waiting]
                    queue.waiting.clear()
            self.unfinished -= len(runs)
        return runs

    def take(
        self, queue: SeedQueue, room: int = 1, held: Sequence[TakenRun] = (), workers: int = 1
    ) -> list[TakenRun]:
        """Takes up to `room` runs for a worker that has `held`, but no more than its fair share."""
        taken: list[TakenRun] = []
        with self._lock:
            if any(each.queue.one_at_a_time for each in held):
                return []
            wanted = min(room, self._fair_count(held, workers))
            for each in filter(_has_work, self.sharing_pack(queue)):
                if len(taken) >= wanted:
                    break
                count = int(not (held or taken)) if each.one_at_a_time else wanted - len(taken)
                count = min(count, len(each.waiting))
                taken += [TakenRun(each, each.waiting.popleft()) for _ in range(count)]
                if each.one_at_a_time and count:
                    break
            self._taken_at |= dict.fromkeys(taken, time.monotonic())
        if taken:
            self._supply.taken(taken)
        return taken

    def take_repeats(self, queue: SeedQueue, room: int, worker: int) -> list[TakenRun]:
        """Takes determinism checks for a worker that has no runs left, but still has its pack.

        A check in another process is stronger, so a worker repeats one of its own runs only if it
        is the last worker that trains this pack.
        """
        taken: list[TakenRun] = []
        with self._lock:
            sharing_pack = self.sharing_pack(queue)
            last = not {run.queue for run in self._taken_at}.intersection(sharing_pack)
            for each in [each for each in sharing_pack if each.needs_repeat]:
                others = [seed for by, seed in each.first_seeds.items() if by != worker]
                seeds = others or ([*each.first_seeds.values()] if last else [])
                if seeds and len(taken) < room:
                    each.needs_repeat = False
                    repeat = SeedQueue(each.experiment, deque(), True, each.done, 0, each.pack_key)
                    repeat.max_lanes = each.max_lanes
                    self.queues.append(repeat)
                    sharing_pack.append(repeat)
                    taken.append(TakenRun(repeat, min(seeds)))
            self._taken_at |= dict.fromkeys(taken, time.monotonic())
            self.unfinished += len(taken)
        return taken

    def note_stored(self, run: TakenRun, worker: int) -> None:
        with self._lock:
            run.queue.first_seeds.setdefault(worker, run.seed)

    def _fair_count(self, held: Sequence[TakenRun], workers: int) -> int:
        """How many more runs a worker should take. A started run counts by its remaining time,
        since otherwise the first pack to end would take all the last runs."""
        now = time.monotonic()
        left = {
            run: max(1 - (now - taken) / run.queue.seconds, 0) if run.queue.seconds else 1
            for run, taken in self._taken_at.items()
        }
        share = (self.unfinished - len(left) + sum(left.values())) / workers
        missing = share - sum(left[run] for run in held)
        timed = any(run.queue.seconds for run in left)
        return max(round(missing) if timed else math.ceil(missing), not held)

    def put_back(self, runs: Sequence[TakenRun]) -> None:
        with self._lock:
            for run in reversed(runs):
                run.queue.waiting.appendleft(run.seed)
                del self._taken_at[run]

    def finish(self, run: TakenRun, failed: bool) -> None:
        with self._lock:
            queue = run.queue
            queue.seconds = time.monotonic() - self._taken_at.pop(run)
            self.unfinished -= 1
            queue.failed += failed
            queue.done += not failed


def _has_work(queue: SeedQueue) -> bool:
    return bool(queue.waiting) and not gives_up(queue.done, queue.failed)
