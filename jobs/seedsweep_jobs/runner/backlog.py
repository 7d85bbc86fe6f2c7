"""The runs that one runner still has to train, shared by its worker threads."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from seedsweep_core.ledger import gives_up
from seedsweep_core.plan import PlannedExperiment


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


class TakenRun(NamedTuple):
    queue: SeedQueue
    seed: int


class Backlog:
    def __init__(self, queues: list[SeedQueue]) -> None:
        self._queues = queues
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
            return next((queue for queue in self._queues if _has_work(queue)), None)

    def longest_queue(self) -> SeedQueue | None:
        """The queue that is furthest behind, so that a sweep stopped halfway can be compared."""
        with self._lock:
            return max(filter(_has_work, self._queues), key=lambda b: len(b.waiting), default=None)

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
                    self._queues.append(repeat)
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
