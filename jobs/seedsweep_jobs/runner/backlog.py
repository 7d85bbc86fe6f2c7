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
class Batch:
    """Seeds of one experiment."""

    experiment: PlannedExperiment
    waiting: deque[int]
    repeat: bool
    done: int
    failed: int
    pack_key: str | None = None
    """Batches that have the same one are trained together."""
    needs_repeat: bool = False
    """Whether this runner should make the experiment's determinism check, once a run has ended."""
    one_at_a_time: bool = False
    """Set after a crash among several seeds, so that only the guilty one fails."""
    most_lanes: int | None = None
    """Set when a wider pack has run out of memory."""
    seconds: float | None = None
    """From when its latest finished run was taken, to its end."""
    first_seeds: dict[int, int] = field(default_factory=dict)
    """By worker, the first run that it stored."""


class Taken(NamedTuple):
    batch: Batch
    seed: int


class Backlog:
    def __init__(self, batches: list[Batch]) -> None:
        self._batches = batches
        self._packs: dict[object, list[Batch]] = defaultdict(list)
        for batch in batches:
            self.alike(batch).append(batch)
        self._lock = threading.Lock()
        self._taken_at: dict[Taken, float] = {}
        self.unfinished = sum(len(batch.waiting) for batch in batches)

    def alike(self, batch: Batch) -> list[Batch]:
        """The batches whose runs can share a pack with this one's, itself included."""
        return self._packs[batch.pack_key or batch]

    def next_batch(self) -> Batch | None:
        with self._lock:
            return next((batch for batch in self._batches if _open(batch)), None)

    def batch_in_turn(self) -> Batch | None:
        """The one that is furthest behind, so that a sweep stopped halfway can be compared."""
        with self._lock:
            return max(filter(_open, self._batches), key=lambda b: len(b.waiting), default=None)

    def take(
        self, batch: Batch, room: int = 1, held: Sequence[Taken] = (), workers: int = 1
    ) -> list[Taken]:
        """Runs for a worker, which with those it holds get no more than its share of the rest."""
        taken: list[Taken] = []
        with self._lock:
            if any(each.batch.one_at_a_time for each in held):
                return []
            wanted = min(room, self._lack(held, workers))
            for each in filter(_open, self.alike(batch)):
                if len(taken) >= wanted:
                    break
                count = int(not (held or taken)) if each.one_at_a_time else wanted - len(taken)
                count = min(count, len(each.waiting))
                taken += [Taken(each, each.waiting.popleft()) for _ in range(count)]
                if each.one_at_a_time and count:
                    break
            self._taken_at |= dict.fromkeys(taken, time.monotonic())
        return taken

    def take_repeats(self, batch: Batch, room: int, worker: int) -> list[Taken]:
        """Determinism checks for a worker that has run dry, while its pack is still set up.

        A check means more in another process, so a worker repeats a run of its own only if it is
        the last one at work on the pack.
        """
        taken: list[Taken] = []
        with self._lock:
            alike = self.alike(batch)
            last = not {run.batch for run in self._taken_at}.intersection(alike)
            for each in [each for each in alike if each.needs_repeat]:
                others = [seed for by, seed in each.first_seeds.items() if by != worker]
                seeds = others or ([*each.first_seeds.values()] if last else [])
                if seeds and len(taken) < room:
                    each.needs_repeat = False
                    repeat = Batch(each.experiment, deque(), True, each.done, 0, each.pack_key)
                    repeat.most_lanes = each.most_lanes
                    self._batches.append(repeat)
                    alike.append(repeat)
                    taken.append(Taken(repeat, min(seeds)))
            self._taken_at |= dict.fromkeys(taken, time.monotonic())
            self.unfinished += len(taken)
        return taken

    def note_stored(self, run: Taken, worker: int) -> None:
        with self._lock:
            run.batch.first_seeds.setdefault(worker, run.seed)

    def _lack(self, held: Sequence[Taken], workers: int) -> int:
        """Runs count by what is left of them. Or the first pack to end would take all the last."""
        now = time.monotonic()
        left = {
            run: max(1 - (now - taken) / run.batch.seconds, 0) if run.batch.seconds else 1
            for run, taken in self._taken_at.items()
        }
        share = (self.unfinished - len(left) + sum(left.values())) / workers
        lack = share - sum(left[run] for run in held)
        timed = any(run.batch.seconds for run in left)
        return max(round(lack) if timed else math.ceil(lack), not held)

    def put_back(self, runs: Sequence[Taken]) -> None:
        with self._lock:
            for run in reversed(runs):
                run.batch.waiting.appendleft(run.seed)
                del self._taken_at[run]

    def finish(self, run: Taken, failed: bool) -> None:
        with self._lock:
            batch = run.batch
            batch.seconds = time.monotonic() - self._taken_at.pop(run)
            self.unfinished -= 1
            batch.failed += failed
            batch.done += not failed


def _open(batch: Batch) -> bool:
    return bool(batch.waiting) and not gives_up(batch.done, batch.failed)
