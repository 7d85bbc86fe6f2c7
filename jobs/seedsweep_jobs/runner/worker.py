"""A pod that asks the operator for seeds. It asks in its heartbeat, and is answered by a grant.

It keeps a few seconds of work in hand, so that its GPU does not wait for the operator. It gives
those runs back when told to, and the operator takes only its word or its end as proof of that.
"""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from statistics import fmean
from typing import Any

from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.messages import Grant, RunningRun, grant_key
from seedsweep_core.plan import Plan
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue, Supply, TakenRun, into_backlogs
from seedsweep_jobs.runner.heartbeat import PodObserver

PATIENCE_SECONDS = 120
"""A pod that has had nothing to train and no answer for this long gives up its GPU."""
_AHEAD_SECONDS = 8
_MAX_AHEAD = 1000
_POLL_WHILE_IDLE, _POLL_WHILE_BUSY = 0.1, 1.0


class Worker(PodObserver, Supply):
    def __init__(
        self, store: Store, key: str, describe: Callable[[], dict[str, Any]], plan: Plan
    ) -> None:
        super().__init__(store, key, describe)
        self._queues = {each.fingerprint: SeedQueue.of(each, ()) for each in plan.experiments}
        self._backlogs = into_backlogs([*self._queues.values()], self)
        self._backlog_of = {queue: each for each in self._backlogs for queue in each.queues}
        self._held: dict[tuple[str, int], datetime] = {}
        """The runs that it answers for, and when each was granted or, later, begun."""
        self._durations: deque[float] = deque(maxlen=8)
        self._granted = self._idle_threads = 0
        self._leaving = False
        self._made_way_at: datetime | None = None
        self._store_error: StoreError | None = None
        self._idle_since: float | None = None
        self._longest_wait = 0.0
        self._news, self._poll_now = threading.Condition(self._lock), threading.Event()

    def serve(self, train: Callable[[Backlog], None]) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while backlog := self._await_work():
            train(backlog)
        if self._store_error:
            raise self._store_error

    def is_open(self, backlog: Backlog) -> bool:
        return not self._leaving and self._with_work() in (None, backlog)

    def wait(self, backlog: Backlog) -> bool:
        return self._await_work() is backlog

    def taken(self, runs: Sequence[TakenRun]) -> None:
        """The operator must know what is running before it can kill the pod."""
        with self._lock:
            keys = {(run.queue.experiment.fingerprint, run.seed) for run in runs}
            self._held |= dict.fromkeys(keys, datetime.now(timezone.utc))
        self.report()

    def _count(self, record: RunRecord) -> None:
        super()._count(record)
        if record.status == "failed":  # A broken GPU fails fast, and must not earn more for that.
            self._durations.clear()
        else:
            self._durations.append(self._seconds_of(record))
        del self._held[record.fingerprint, record.seed]

    def _seconds_of(self, record: RunRecord) -> float:
        since = self._held[record.fingerprint, record.seed]
        return (datetime.now(timezone.utc) - since).total_seconds()

    def _with_work(self) -> Backlog | None:
        return next((each for each in self._backlogs if each.next_queue()), None)

    def _await_work(self) -> Backlog | None:
        with self._news:
            self._idle_threads += 1
            while not ((backlog := self._with_work()) or self._leaving):
                if self._idle_since is None:
                    self._idle_since = time.monotonic()
                    self._poll_now.set()
                self._news.wait(0.5)  # With a limit, so that the main thread handles signals.
            self._idle_threads -= 1
            self._idle_since = None
            return backlog

    def _listen(self) -> None:
        while not self._leaving:
            self._poll_now.clear()
            if self._idle_since is not None:
                self.report()
            try:
                grant, self._store_error = Grant.find(self._store, grant_key(self.key)), None
            except StoreError as error:
                grant, self._store_error = None, error
            with self._news:
                waited = time.monotonic() - (self._idle_since or time.monotonic())
                answered = bool(grant and grant.number > self._granted)
                if grant and answered:
                    self._longest_wait = max(self._longest_wait, waited)
                    self._accept(grant)
                elif waited > PATIENCE_SECONDS:
                    print("The operator has sent no more seeds, so this pod ends.", flush=True)
                    self._leaving = True
                self._give_back(everything=False)
                self._news.notify_all()
            if answered:
                self.report()
            self._poll_now.wait(_POLL_WHILE_IDLE if self._idle_since else _POLL_WHILE_BUSY)

    def _accept(self, grant: Grant) -> None:
        self._granted, self._leaving = grant.number, grant.leave
        self._made_way_at = grant.at if grant.make_way else None
        if grant.recall or grant.leave:
            self._give_back(everything=True)
        for group in grant.groups:
            queue = self._queues[group.fingerprint]
            queue.done = max(queue.done, group.fingerprint in grant.proven)
            seeds = [seed for seed in group.seeds if (group.fingerprint, seed) not in self._held]
            self._held |= {(group.fingerprint, seed): grant.at for seed in seeds}
            self._backlog_of[queue].add(queue, seeds)
            self._idle_since = None
        for fingerprint, queue in self._queues.items() if grant.groups else ():
            queue.expected = grant.outlook.get(fingerprint, 0)

    def _give_back(self, everything: bool) -> None:
        for backlog in self._backlogs:
            for queue, seed in backlog.withdraw(everything):
                del self._held[queue.experiment.fingerprint, seed]

    def _fields(self) -> dict[str, Any]:
        waiting: dict[str, set[int]] = defaultdict(set)
        for backlog in self._backlogs:
            for queue, seed in backlog.waiting():
                waiting[queue.experiment.fingerprint].add(seed)
        running = [
            RunningRun(fingerprint=fingerprint, seed=seed, since=since)
            for (fingerprint, seed), since in self._held.items()
            if seed not in waiting.get(fingerprint, ())
        ]
        in_hand = len(self._held) - len(running)
        return super()._fields() | {
            "running": running,
            "waiting": [SeedGroup(fingerprint=k, seeds=sorted(v)) for k, v in waiting.items()],
            "granted": self._granted,
            "wanted": 0 if self._leaving else max(self._enough(len(running)) - in_hand, 0),
            "idle": self._idle_since is not None,
            "made_way_at": self._made_way_at,
        }

    def _enough(self, running: int) -> int:
        """A run for each place, and as many more as end while the operator answers."""
        ahead = max(_AHEAD_SECONDS, 3 * self._longest_wait)
        rounds = ahead / max(fmean(self._durations), 1e-3) if self._durations else 1
        return min(max(running + self._idle_threads, 1) * math.ceil(rounds), _MAX_AHEAD)
