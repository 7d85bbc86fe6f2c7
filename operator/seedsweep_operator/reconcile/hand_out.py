"""Hands out the runs of one pod shape as its pods become free, and tells pods when to leave.

A pod holds a run from the moment it is granted until its heartbeat drops it, or the pod is gone.
Each pod has one grant at a time, which is replaced only after the pod has read it. So the hand-out
needs no conditional write, and no request to the API server.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any

from seedsweep_core.ledger import SeedGroup
from seedsweep_core.messages import Grant, grant_key
from seedsweep_core.plan import PlannedExperiment
from seedsweep_operator.model.actions import Put
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.model.worker import RunKey, Worker
from seedsweep_operator.reconcile.bad_gpus import Verdicts, place_of
from seedsweep_operator.reconcile.packing import LANES_PER_GPU, runs_at_once

# A sweep's only pod is not taken from it sooner, or pods would do nothing but start.
_SHORTEST_TURN_SECONDS = 120
# Runs that have waited this long in a busy pod are worth the start of another.
_LONG_WAIT = timedelta(seconds=30)
_MAX_OUTLOOK = 200


@dataclass(frozen=True)
class Terms:
    """What holds for all pod shapes of a sweep."""

    experiments: Mapping[str, PlannedExperiment]
    verdicts: Verdicts
    max_company: Mapping[RunKey, int]
    """For runs that may kill their pods, how many of them one pod may hold."""
    turn_seconds: int


class HandOut:
    def __init__(
        self,
        seen: Observation,
        terms: Terms,
        free: Iterable[SeedGroup],
        workers: Sequence[Worker],
        placed_pods: int,
        gpus: int,
    ) -> None:
        """No pod holds the `free` runs. `placed_pods` have a node, and perhaps no heartbeat yet."""
        self._seen, self._terms, self._gpus = seen, terms, gpus
        self._workers = [each for each in workers if not each.gone]
        self._free: dict[str, deque[int]] = {}
        self._suspected: list[RunKey] = []
        suspects = {name for name, _ in terms.max_company}
        for group in free:
            name, seeds = group.fingerprint, group.seeds
            if name in suspects:
                self._suspected += [(name, s) for s in seeds if (name, s) in terms.max_company]
                seeds = [seed for seed in seeds if (name, seed) not in terms.max_company]
            if seeds:
                self._free[name] = deque(seeds)
        self._doubted = {name: node for (name, _), node in terms.verdicts.second_opinions.items()}
        live = [each for each in self._workers if each.pod and each.pod.live]
        self._starting = max(placed_pods - sum(bool(each.grant) for each in live), 0)
        self._working = [w for w in live if w.grant and w.serves and not self._rests(w)]
        self._waiting = sum(len(each.waiting) for each in self._workers)
        pods = max(len(self._working) + self._starting, 1)
        self._share = math.ceil((self._free_count() + self._waiting) / pods)
        self._outlook = {k: len(v) // pods for k, v in islice(self._free.items(), _MAX_OUTLOOK)}
        self.answers: dict[str, Put] = {}
        self.made_way = False
        self.granted_pods = {each.beat.pod for each in live if each.grant}

    def _free_count(self) -> int:
        return sum(map(len, self._free.values()))

    def _rests(self, worker: Worker) -> bool:
        return place_of(worker.beat) in self._terms.verdicts.resting

    @property
    def resting_pods(self) -> int:
        """Kubernetes cannot keep a pod from one GPU of a node, so a pod stays on a bad one."""
        return sum(w.serves and self._rests(w) and bool(w.beat.device) for w in self._workers)

    @property
    def has_unstarted_runs(self) -> bool:
        return bool(self._free or self._suspected or self._waiting)

    def answer(self, make_way: bool, all_stored: bool) -> list[Put]:
        """With `make_way`, one pod should leave its GPUs to another sweep."""
        asking = [each for each in self._workers if each.serves and each.has_read_grant]
        asking.sort(key=lambda each: (not each.beat.idle, len(each.held)))
        hungry = False
        for worker in asking:
            beat = worker.beat
            turn_is_over = beat.stored and beat.seconds >= self._terms.turn_seconds
            if all_stored or turn_is_over or beat.attempt != self._seen.sweep.attempt:
                self._send(worker, leave=True)
            elif self._rests(worker):
                self._withhold(worker, leave=not beat.device)
            elif make_way and not self.made_way and self._may_make_way(worker):
                # All such pods go without, and the first one to finish a run leaves.
                self.made_way = beat.idle
                self._withhold(worker, leave=beat.idle, make_way=beat.idle)
            elif not all(map(self._is_still_due, worker.waiting)):
                self._send(worker, recall=True)
            elif beat.wanted > 0 and (runs := self._take(worker)):
                self._grant(worker, runs)
            elif beat.idle and self._waiting:
                hungry = True
            elif beat.idle:
                self._send(worker, leave=True)
        for worker in asking if hungry else ():
            if worker.key not in self.answers:
                self._withhold(worker, leave=False)
        return [*self.answers.values()]

    def _is_still_due(self, run: RunKey) -> bool:
        return self._seen.is_wanted(run) and (
            run[0] in self._doubted or not self._seen.tallies[run[0]].given_up
        )

    def _may_make_way(self, worker: Worker) -> bool:
        can_be_spared = len(self._working) > 1 or worker.beat.seconds >= _SHORTEST_TURN_SECONDS
        return worker.grant is not None and can_be_spared

    def _withhold(self, worker: Worker, leave: bool, make_way: bool = False) -> None:
        if leave or worker.waiting:
            self._send(worker, recall=True, leave=leave, make_way=make_way)

    def _send(self, worker: Worker, **fields: Any) -> None:
        grant = Grant(number=worker.beat.granted + 1, at=self._seen.now, **fields)
        self.answers[worker.key] = Put(grant_key(worker.key), grant)
        self.granted_pods.add(worker.beat.pod)

    def _grant(self, worker: Worker, runs: list[RunKey]) -> None:
        seeds = defaultdict(list)
        for name, seed in runs:
            seeds[name].append(seed)
        self._starting -= worker.grant is None
        self._send(
            worker,
            groups=[SeedGroup(fingerprint=name, seeds=each) for name, each in seeds.items()],
            proven=[name for name in seeds if self._seen.tallies[name].done],
            outlook=self._outlook,
        )

    def _take(self, worker: Worker) -> list[RunKey]:
        max_company = self._terms.max_company
        if not worker.held.isdisjoint(max_company):
            return []
        if self._suspected and not worker.held:
            first = self._suspected[0]
            alike = [run for run in self._suspected if run[0] == first[0]][: max_company[first]]
            runs = alike[: min(max_company[run] for run in alike)]
            self._suspected = [run for run in self._suspected if run not in runs]
            return runs
        names = [name for name in self._free if self._may_train(worker, name)]
        if not names:
            return []
        experiment = self._terms.experiments[names[0]]
        count = self._count_for(worker, experiment)
        take = self._take_pack if experiment.task.kind == "engine" else self._take_in_turn
        runs = take(names, count) if count > 0 else []
        self._free = {name: seeds for name, seeds in self._free.items() if seeds}
        return runs

    def _may_train(self, worker: Worker, name: str) -> bool:
        node = self._doubted.get(name)
        return node != worker.beat.node or node in worker.beat.avoided

    def _count_for(self, worker: Worker, experiment: PlannedExperiment) -> int:
        """A pod gets no more than its share, and leaves enough for those that are starting."""
        least = runs_at_once(experiment, self._gpus)
        if experiment.task.kind == "engine":
            count = each_other = min(max(self._share, least), LANES_PER_GPU * max(self._gpus, 1))
            count *= not worker.waiting
        else:
            count, each_other = min(worker.beat.wanted, self._share - len(worker.waiting)), least
        if worker.beat.idle:
            return max(count, least)
        return min(count, self._free_count() - self._starting * each_other)

    def _take_pack(self, names: list[str], count: int) -> list[RunKey]:
        """Runs that the engine can train together, so that the pod's GPU is full."""
        runs: list[RunKey] = []
        pack_key = _pack_key(self._terms.experiments[names[0]])
        for name in names:
            if len(runs) < count and _pack_key(self._terms.experiments[name]) == pack_key:
                seeds = self._free[name]
                runs += [(name, seeds.popleft()) for _ in range(min(count - len(runs), len(seeds)))]
        return runs

    def _take_in_turn(self, names: list[str], count: int) -> list[RunKey]:
        """From the experiments that are furthest behind, so that all can be compared early."""
        experiments = self._terms.experiments
        kind = experiments[names[0]].worker_kind
        behind = [
            (-len(self._free[name]), position, name)
            for position, name in enumerate(names)
            if experiments[name].worker_kind == kind
        ]
        heapq.heapify(behind)
        runs: list[RunKey] = []
        while behind and len(runs) < count:
            left, position, name = heapq.heappop(behind)
            runs.append((name, self._free[name].popleft()))
            if left < -1:
                heapq.heappush(behind, (left + 1, position, name))
        return runs

    def pods_worth_starting(self, most: int) -> int:
        """For the runs that are left after `answer`."""
        counts = Counter({name: len(seeds) for name, seeds in self._free.items()})
        for worker in self._workers:
            if worker.grant and worker.grant.at + _LONG_WAIT <= self._seen.now:
                counts.update(name for name, _ in filter(self._is_still_due, worker.waiting))
        pods: dict[str, float] = defaultdict(float)
        pods[""] = sum(1 / self._terms.max_company[run] for run in self._suspected)
        for name, count in counts.items():
            experiment = self._terms.experiments[name]
            pods[_pack_key(experiment)] += count / runs_at_once(experiment, self._gpus)
            if len(pods) > most or pods[""] >= most:
                break
        return min(sum(math.ceil(round(each, 6)) for each in pods.values()), most)


def _pack_key(experiment: PlannedExperiment) -> str:
    return experiment.task.pack_key if experiment.task.kind == "engine" else ""
