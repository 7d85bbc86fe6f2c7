"""Ranks the experiments that share a metric and data, and chooses which pairs to compare."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

from seedsweep_analysis.formatting import label, listed
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.runs.factors import DATA, canonical, distinguishing, grouped, key_of
from seedsweep_analysis.stats import intervals
from seedsweep_analysis.verdicts.comparisons import Comparison, correct, rank_key
from seedsweep_analysis.verdicts.decision import Decision
from seedsweep_analysis.verdicts.until import Pair
from seedsweep_core.errors import InputError, suggest

# In a larger group each experiment meets the leader and its neighbours, so the cost stays linear.
ALL_PAIRS_UP_TO = 12


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    within: Mapping[str, Any]
    metric: Metric
    experiments: Sequence[Experiment]
    """Best first. Experiments with no finished run come last, and are in no comparison."""
    methods: Mapping[Experiment, str]
    """Each experiment's name without what the whole group shares."""
    ranked: bool = True
    baseline: Experiment | None = None
    winners: Mapping[frozenset[str], str | None] = field(default_factory=dict)
    """With `until: ranked`, the winner of that test for each pair of names."""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each experiment against the baseline, or else against those that rank below it."""
        if not self.baseline:
            return self._in_order
        pairs = [self._new(e, self.baseline) for e in self._finished if e is not self.baseline]
        correct(pairs)
        return pairs

    def compare(self, a: Experiment, b: Experiment) -> Comparison:
        """Any two that have a finished run, with the correction that the whole group needs."""
        if pair := self._known.get(frozenset([a, b])):
            return pair if pair.a is a else pair.reversed
        pair = self._new(a, b)
        correct([pair], max(0, math.comb(len(self._finished), 2) - 1))
        return pair

    @property
    def leader(self) -> Experiment | None:
        """None unless some experiment has a score, and another to be compared with."""
        first = self.experiments[0]
        return first if len(self._finished) > 1 and first.scored else None

    @cached_property
    def decision(self) -> Decision | None:
        if not self.leader:
            return None
        losers = {
            each.b if each.confirms else each.a
            for each in self.comparisons
            if each.outcome in ("better", "worse")
        }
        against = [self.compare(self.leader, each) for each in self._finished[1:]]
        return Decision(against, losers, self.comparisons if self.baseline else ())

    @cached_property
    def highlighted(self) -> list[Experiment]:
        """The leader and the experiments that tie with it, or none if that cannot be tested."""
        if not self.decision:
            return []
        tied = self.decision.unsettled
        if any(each.outcome not in ("too close", "identical") for each in tied):
            return []
        if any(each.a.without_score and each.usual_result[0] <= 0.5 for each in tied):
            return []
        return self.decision.contenders

    @cached_property
    def worst_tail(self) -> Experiment | None:
        """Tails are compared at one number of seeds, since more seeds show a longer tail."""
        tailed = [each for each in self.experiments if len(each.losses) > 1]
        seeds = min((len(each.losses) for each in tailed), default=0)

        def tail(experiment: Experiment) -> tuple[float, float]:
            lost, ended = experiment.lost
            losses = experiment.metric.sign * experiment.scores
            return (lost / ended, 0) if lost else (0, intervals.expected_cvar(losses, seeds))

        tails = {each: tail(each) for each in tailed}
        return max(tails, key=tails.__getitem__) if len(set(tails.values())) > 1 else None

    @cached_property
    def _finished(self) -> list[Experiment]:
        return [each for each in self.experiments if each.losses and self.ranked]

    @cached_property
    def _in_order(self) -> list[Comparison]:
        ranked = self._finished
        if len(ranked) <= ALL_PAIRS_UP_TO:
            chosen = [*combinations(ranked, 2)]
        else:
            chosen = [(ranked[0], rival) for rival in ranked[1:]] + [*pairwise(ranked[1:])]
        pairs = [self._new(a, b) for a, b in chosen]
        correct(pairs, math.comb(len(ranked), 2) - len(pairs))
        return pairs

    @cached_property
    def _known(self) -> dict[frozenset[Experiment], Comparison]:
        return {frozenset([each.a, each.b]): each for each in self._in_order + self.comparisons}

    def _new(self, a: Experiment, b: Experiment) -> Comparison:
        if (names := frozenset([a.name, b.name])) not in self.winners:
            return Comparison(a, b)
        return Comparison(a, b, sequential={a.name: 1, b.name: -1, None: 0}[self.winners[names]])


def rank(
    experiments: Sequence[Experiment],
    within: Sequence[str],
    tested: Sequence[Pair] = (),
    baseline: str | None = None,
) -> list[Group]:
    winners = {frozenset([pair.a, pair.b]): pair.winner for pair in tested}
    shared = {e: {c: e.value(c) for c in within if c in e.settings} for e in experiments}
    informative = distinguishing([*shared.values()])
    naming = [c for c in within if c in informative or canonical(c) in DATA] or within
    rivals = grouped(experiments, lambda e: (e.metric, key_of(e.settings, within))).values()
    baselines = _baselines(baseline, [*rivals], within) if baseline is not None else set()
    groups = []
    for members in rivals:
        members.sort(key=lambda each: (rank_key(each), each.name))
        first = members[0]
        names = {experiment: experiment.name_without(within) for experiment in members}
        if len(set(names.values()) - {""}) < len(members):
            names = {experiment: experiment.name for experiment in members}
        groups.append(
            Group(
                name=label({column: first.value(column) for column in naming}) or first.metric.name,
                within=shared[first],
                metric=first.metric,
                experiments=members,
                methods=names,
                baseline=next((e for e in members if e in baselines and e.losses), None),
                winners=winners,
            )
        )
    metrics = list(dict.fromkeys(group.metric for group in groups))
    return sorted(groups, key=lambda group: (metrics.index(group.metric), _natural(group.name)))


def find_baselines(wanted: str, groups: Sequence[Sequence[str]]) -> set[str]:
    """In each group of names, the one that `--baseline` means: a name, or some words of it."""
    found = {name for names in groups if (name := _named(wanted, names))}
    if not found:
        known = (name for names in groups for name in names)
        raise InputError(f"--baseline: no experiment is named '{wanted}'. {suggest(wanted, known)}")
    return found


def _baselines(
    wanted: str, groups: Sequence[Sequence[Experiment]], within: Sequence[str]
) -> set[Experiment]:
    """One method throughout: on a task that lacks `net`, `net deep` must not take its place."""
    names = find_baselines(wanted, [[each.name for each in group] for group in groups])
    found = {e: e.name_without(within) for group in groups for e in group if e.name in names}
    method = _named(wanted, found.values())
    return {each for each in found if method in (None, found[each])}


def _named(wanted: str, names: Iterable[str]) -> str | None:
    def words(name: str) -> set[str]:
        return {part for word in name.split() for part in (word, word.rpartition("=")[2])}

    fitting = {name: words(name) for name in names if set(wanted.split()) <= words(name)}
    if not fitting or not wanted.strip():
        return None
    if wanted in fitting:
        return wanted
    # `net` means `net cola`, although `net augmented cola` has that word too.
    plainest = min(fitting, key=lambda name: len(fitting[name]))
    if all(fitting[plainest] < own for name, own in fitting.items() if name != plainest):
        return plainest
    choices = listed(f"'{name}'" for name in fitting)
    raise InputError(f"--baseline: '{wanted}' fits {choices}. Give more of the one that you mean.")


def _natural(name: str) -> str:
    """A sort key that puts `horizon=96` before `horizon=192`."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(20), name.lower())
