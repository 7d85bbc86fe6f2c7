"""Tells a bad GPU from a bad seed, by training elsewhere what went wrong in one place.

A place is a GPU whose UUID is known, or else a single pod. It falls under suspicion when its latest
runs all failed or diverged, although their experiments work elsewhere. It then gets no seeds, and
those runs are set aside and trained again. It is named only if they then succeed.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from seedsweep_core.ledger import GIVE_UP_AFTER
from seedsweep_core.messages import Heartbeat
from seedsweep_core.status import BadGpu
from seedsweep_operator.model.actions import SetAside
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.model.worker import RunKey

_MIN_STREAK = 3
# A run that has gone wrong in this many places is to blame itself.
_MAX_PLACES = 3
# The chance, over the whole sweep, that a sound GPU has such a streak.
_FALSE_ALARMS = 0.05

PlaceKey = tuple[str, str]


def place_of(beat: Heartbeat) -> PlaceKey:
    return beat.node, beat.device or beat.pod


@dataclass(eq=False)
class _Place:
    node: str
    device: str
    ok: Counter[str] = field(default_factory=Counter)
    """By fingerprint, as is `not_ok`."""
    not_ok: Counter[str] = field(default_factory=Counter)
    bad: dict[RunKey, SetAside] = field(default_factory=dict)
    streak: list[RunKey] = field(default_factory=list)
    has_gpu: bool = False
    is_last_resort: bool = False
    """Whether a pod came here although it was asked to keep away from this node."""


@dataclass
class Verdicts:
    named: list[BadGpu] = field(default_factory=list)
    resting: set[PlaceKey] = field(default_factory=set)
    """The places that get no seeds."""
    avoided: set[str] = field(default_factory=set)
    """The nodes that new pods should keep away from."""
    set_aside: list[SetAside] = field(default_factory=list)
    second_opinions: dict[RunKey, str] = field(default_factory=dict)
    """A run of each experiment that has only ever failed, and the one node where it did."""


def judge_gpus(seen: Observation) -> Verdicts:
    verdicts, places = Verdicts(), _places(seen)
    _name_gpus_that_cannot_start(seen, verdicts)
    if any(place.bad for place in places.values()):
        judge = _Judge(seen, [*places.values()], verdicts)
        for key, place in places.items():
            if len(place.streak) >= _MIN_STREAK and judge.must_rest(place):
                verdicts.resting.add(key)
                verdicts.avoided.add(place.node)
        judge.ask_second_opinions()
    verdicts.set_aside = [each for each in verdicts.set_aside if each not in seen.set_aside]
    return verdicts


def _places(seen: Observation) -> dict[PlaceKey, _Place]:
    places: dict[PlaceKey, _Place] = {}
    for beat in (worker.beat for worker in seen.current_workers):
        place = places.setdefault(place_of(beat), _Place(beat.node, beat.device))
        place.has_gpu = beat.gpus > 0
        place.is_last_resort |= beat.node in beat.avoided
        for name, outcomes in beat.outcomes.items():
            place.ok[name] += outcomes.ok
            place.not_ok[name] += outcomes.bad
        bad = [run for run in beat.bad if seen.is_wanted(run.key)]
        place.bad |= {run.key: SetAside(*run.key, beat.pod, run.diverged) for run in bad}
        earlier = place.streak if beat.streak == beat.stored else []
        latest = [run.key for run in bad[max(len(bad) - beat.streak, 0) :]]
        place.streak = [*dict.fromkeys(earlier + latest)]
    return places


def _name_gpus_that_cannot_start(seen: Observation, verdicts: Verdicts) -> None:
    """A later pod that has used the same GPU shows that it is mended."""
    broken: dict[tuple[str, str], str] = {}
    for beat in (worker.beat for worker in seen.current_workers):
        if beat.gpu_error:
            broken[beat.node, beat.device] = beat.gpu_error
        elif beat.device and beat.stored:
            broken.pop((beat.node, beat.device), None)
    for (node, device), error in broken.items():
        message = f"On node {node}, {error.rstrip('.')}. Repair or cordon the node."
        verdicts.named.append(BadGpu(node=node, device=device, message=message))
        verdicts.avoided.add(node)


class _Judge:
    def __init__(self, seen: Observation, places: list[_Place], verdicts: Verdicts) -> None:
        self._seen, self._verdicts = seen, verdicts
        self._held = seen.held_runs
        self._working = {place for place in places if place.ok.total()}
        self._ok: Counter[str] = Counter()
        self._not_ok: Counter[str] = Counter()
        """Like `_ok` it counts only working places, so that bad GPUs do not excuse each other."""
        for place in self._working:
            self._ok.update(place.ok)
            self._not_ok.update(place.not_ok)
        self._bad_at: dict[RunKey, list[_Place]] = defaultdict(list)
        for place in places:
            for run in place.bad:
                self._bad_at[run].append(place)

    def must_rest(self, place: _Place) -> bool:
        doubtful = [run for run in place.streak if not self._is_to_blame(run, place)]
        evidence = [run for run in doubtful if self._ok[run[0]] > place.ok[run[0]]]
        is_unlikely = self._chance(place, evidence) * self._ok.total() <= _FALSE_ALARMS
        # Retraining a diverged run on a whim would hide a bad seed, so that needs more evidence.
        retried = [run for run in evidence if is_unlikely or not place.bad[run].diverged]
        if len(retried) < _MIN_STREAK:
            return False
        cured = [run for run in retried if self._is_cured(run, place)]
        if is_bad := is_unlikely and len(cured) >= _MIN_STREAK:
            self._verdicts.named.append(_named(place))
            retried = doubtful
        self._verdicts.set_aside += [place.bad[run] for run in retried]
        return is_bad or not all(self._is_retried(run, place) for run in retried)

    def _is_to_blame(self, run: RunKey, place: _Place) -> bool:
        others = [each for each in self._bad_at[run] if each is not place]
        return len(others) + 1 >= _MAX_PLACES or not self._working.isdisjoint(others)

    def _chance(self, place: _Place, runs: list[RunKey]) -> float:
        """That all these runs go wrong, if they do as well as their experiments do elsewhere."""
        chance = 1.0
        for name, count in Counter(name for name, _ in runs).items():
            ok = self._ok[name] - place.ok[name]
            bad = self._not_ok[name] - (place.not_ok[name] if place in self._working else 0)
            chance *= math.prod((bad + n) / (bad + ok + n) for n in range(1, count + 1))
        return chance

    def _is_retried(self, run: RunKey, place: _Place) -> bool:
        seen = self._seen
        return place.bad[run] in seen.set_aside and not (seen.is_missing(run) or run in self._held)

    def _is_cured(self, run: RunKey, place: _Place) -> bool:
        is_done = run[1] in self._seen.tallies[run[0]].done
        elsewhere = (each for each in self._bad_at[run] if each in self._working)
        return is_done and self._is_retried(run, place) and set(elsewhere) <= {place}

    def ask_second_opinions(self) -> None:
        """Before an experiment is given up, one of its runs is tried away from that node."""
        failures: dict[str, list[tuple[RunKey, _Place]]] = defaultdict(list)
        for run, tried in self._bad_at.items():
            failures[run[0]] += [(run, each) for each in tried]
        plan = self._seen.plan
        assert plan
        for name, found in failures.items():
            enough = max(min(len(plan.seeds_of(name)), GIVE_UP_AFTER), _MIN_STREAK)
            if self._seen.tallies[name].done or len(found) < enough:
                continue
            places = {place for _, place in found}
            settled = any(p in self._working or p.is_last_resort or not p.has_gpu for p in places)
            if not settled and len({place.node for place in places}) == 1:
                run, place = min(found, key=lambda each: each[0])
                self._verdicts.set_aside.append(place.bad[run])
                self._verdicts.second_opinions[run] = place.node
                self._verdicts.avoided.add(place.node)


def _named(place: _Place) -> BadGpu:
    where = f"On node {place.node}" + (f", on the GPU {place.device}" if place.device else "")
    message = (
        f"{where}, runs failed or diverged one after another, and then succeeded elsewhere. They "
        "do not count against their seeds. Ask your administrator to check or cordon the node."
    )
    return BadGpu(node=place.node, device=place.device, message=message)
