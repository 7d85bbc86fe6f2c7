"""Ranks the experiments that share a metric and data, and tests how certain the ranking is.

The ranking goes by means, so a test of the means confirms a place. Means describe only the finite
scores, so an experiment with unscored runs must also win when those count as defeats.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from seedsweep_analysis.formatting import label
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.runs.factors import DATA, canonical, distinguishing, grouped, key_of
from seedsweep_analysis.stats import LARGEST, comparison, intervals
from seedsweep_analysis.stats.intervals import Interval
from seedsweep_analysis.stats.significance import surely_more_often
from seedsweep_analysis.verdicts.until import Pair

# In a larger group each experiment meets the leader and its neighbours, so the cost stays linear.
ALL_PAIRS_UP_TO = 12

Outcome: TypeAlias = Literal[
    "better", "worse", "too close", "survivors only", "identical", "constant", "too few seeds"
]


@dataclass(frozen=True)
class Comparison:
    """Whether `a` is better than `b`. Both need a finished run."""

    a: Experiment
    b: Experiment
    sequential: int | None = None
    """With `until: ranked`, the winner of that test: 1 for `a`, -1 for `b`, or 0."""

    @property
    def paired(self) -> bool:
        """Whether the two are compared seed by seed, on the seeds that both have a score for."""
        return self.means.paired

    @property
    def mean_difference(self) -> float | None:
        """The mean of the finite scores of `a`, minus that of `b`."""
        difference = self.means.value
        return None if difference is None else self.a.metric.sign * difference + 0.0

    @property
    def mean_difference_interval(self) -> Interval | None:
        interval = self.means.interval if self._varies else None
        return interval and interval.times(self.a.metric.sign)

    @property
    def p(self) -> float | None:
        """The two-sided p-value for the hypothesis that the means are equal."""
        return self.means.p if self._varies else None

    @property
    def capped(self) -> bool:
        """Whether the lead is significant only after the loser's worst runs have been capped."""
        return self.means.capped

    @property
    def win_probability(self) -> float:
        """The probability that a random run of `a` beats a random run of `b`."""
        return self._runs_won[0]

    @property
    def interval(self) -> Interval | None:
        """The 95% interval of the win probability."""
        return self._runs_won[1] if self._varies else None

    @cached_property
    def seeds_won(self) -> comparison.WinCount | None:
        """The wins of `a`, or None if not paired. Its runs with no finite score are defeats."""
        if not self.paired:
            return None
        return comparison.count_wins(self.a.finite_losses, self.b.losses, self.a.without_score)

    @cached_property
    def usual_result(self) -> tuple[float, Interval | None]:
        """The share of seeds or runs that `a` wins, if its runs with no score are defeats."""
        if self.seeds_won:
            return self.seeds_won.share_won()
        if not self.a.without_score:
            return self._runs_won
        worst_case = {run.seed: math.inf for run in self.a.runs} | self.a.finite_losses
        never_tied = {seed: min(loss, 2 * LARGEST) for seed, loss in self.b.losses.items()}
        return comparison.win_probability(worst_case, never_tied)

    @property
    def usual_winner(self) -> Experiment | None:
        """The experiment that wins significantly more often than it loses, if either does."""
        return self._winner(self.usual_result[1], above=0.5)

    @property
    def mean_winner(self) -> Experiment | None:
        """The experiment whose finite scores have a significantly better mean, if either has."""
        interval = self.means.interval
        return self._winner(interval and interval.times(-1), above=0)

    @cached_property
    def wrong_winner(self) -> Mapping[int, float]:
        """By number of seeds: how often the means of that many would reverse the ranking."""
        if not self._varies:
            return {}
        better, worse = sorted((self.a, self.b), key=rank_key)
        return comparison.wrong_winner_rates(better.losses, worse.losses, np.random.default_rng(0))

    @cached_property
    def outcome(self) -> Outcome:
        a, b = self.a, self.b
        if not self._varies:
            return "constant"
        if self.interval is None:
            return "too few seeds"
        if self.seeds_won and not (self.seeds_won.wins or self.seeds_won.defeats):
            return "identical"
        usually_wins = self.usual_winner is a
        if self.mean_winner is a and a.without_score and not usually_wins:
            return "survivors only"
        if self.means.robust or (usually_wins and surely_more_often(b.divergences, a.divergences)):
            # Only the sequential test allows for having looked after every round.
            return "better" if self.sequential in (None, 1) else "too close"
        if self.mean_winner is b:
            return "survivors only" if b.without_score else "worse"
        return "too close" if self.p is not None else "too few seeds"

    @property
    def confirms(self) -> bool:
        return self.outcome == "better"

    @property
    def _varies(self) -> bool:
        """Whether both sides vary. Identical runs say nothing of how a new seed would do."""
        return not (self.a.distribution.constant or self.b.distribution.constant)

    @cached_property
    def means(self) -> comparison.MeanDifference:
        return comparison.mean_difference(self.a.finite_losses, self.b.finite_losses)

    @cached_property
    def _runs_won(self) -> tuple[float, Interval | None]:
        return comparison.win_probability(self.a.losses, self.b.losses)

    def _winner(self, lead: Interval | None, above: float) -> Experiment | None:
        if lead is None or lead.low <= above <= lead.high:
            return None
        return self.a if lead.low > above else self.b


@dataclass(frozen=True)
class Group:
    name: str
    within: Mapping[str, Any]
    metric: Metric
    experiments: Sequence[Experiment]
    """Best first. Experiments with no finished run come last, and are in no comparison."""
    methods: Mapping[Experiment, str]
    """Each experiment's name without what the whole group shares."""
    comparisons: Sequence[Comparison]

    @property
    def leader(self) -> Experiment | None:
        """None unless some experiment has a score, and another to be compared with."""
        first = self.experiments[0]
        return first if self.comparisons and first.distribution.n else None

    @cached_property
    def closest(self) -> Comparison:
        """The comparison in which the leader's win is least certain."""
        of_leader = (each for each in self.comparisons if each.a is self.experiments[0])
        return min(of_leader, key=lambda each: (each.confirms, -(each.p or 0)))

    @cached_property
    def best_mean(self) -> Experiment:
        """The experiment whose finite scores have the best mean. The group needs a leader."""
        return min((each for each in self.experiments if each.scored), key=_mean_loss)

    @cached_property
    def highlighted(self) -> list[Experiment]:
        """The leader and the experiments that tie with it, or none if that cannot be tested."""
        if (leader := self.leader) is None:
            return []
        tied = [each for each in self.comparisons if each.a is leader and not each.confirms]
        if any(each.outcome not in ("too close", "identical") for each in tied):
            return []
        if leader.without_score and any(each.usual_result[0] <= 0.5 for each in tied):
            return []
        return [leader, *(each.b for each in tied)]

    @cached_property
    def tail_seeds(self) -> int:
        """The number of seeds at which tails are compared, since more seeds show a longer tail."""
        return min((n for each in self.experiments if (n := len(each.losses)) > 1), default=0)

    @cached_property
    def worst_tail(self) -> Experiment | None:
        def tail(experiment: Experiment) -> tuple[float, float]:
            if share := _share_unscored(experiment):
                return share, 0
            losses = experiment.metric.sign * experiment.scores
            return 0, intervals.expected_cvar(losses, self.tail_seeds)

        tails = {each: tail(each) for each in self.experiments if len(each.losses) > 1}
        return max(tails, key=tails.__getitem__) if len(set(tails.values())) > 1 else None


def rank(
    experiments: Sequence[Experiment], within: Sequence[str], tested: Sequence[Pair] = ()
) -> list[Group]:
    winners = {frozenset([pair.a, pair.b]): pair.winner for pair in tested}

    def compared(a: Experiment, b: Experiment) -> Comparison:
        if (names := frozenset([a.name, b.name])) not in winners:
            return Comparison(a, b)
        return Comparison(a, b, sequential={a.name: 1, b.name: -1, None: 0}[winners[names]])

    shared = {e: {c: e.value(c) for c in within if c in e.settings} for e in experiments}
    informative = distinguishing([*shared.values()])
    naming = [c for c in within if c in informative or canonical(c) in DATA] or within
    groups = []
    for members in grouped(experiments, lambda e: (e.metric, key_of(e.settings, within))).values():
        members.sort(key=lambda each: (rank_key(each), each.name))
        finished = [experiment for experiment in members if experiment.losses]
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
                comparisons=[compared(a, b) for a, b in _pairs(finished)],
            )
        )
    metrics = list(dict.fromkeys(group.metric for group in groups))
    return sorted(groups, key=lambda group: (metrics.index(group.metric), _natural(group.name)))


def rank_key(experiment: Experiment) -> tuple[float, ...]:
    """The mean loss, with the experiment's worst score in place of each diverged or failed run.

    Where half of the runs or more are such, the scores are not typical of it, and it ranks last.
    """
    if not experiment.scored:
        return 2, not experiment.losses
    share, mean = _share_unscored(experiment), _mean_loss(experiment)
    if share >= 0.5:
        return 1, share, mean
    worst = max(experiment.finite_losses.values()) if share else mean
    return 0, mean + share * (worst - mean), share


def _mean_loss(experiment: Experiment) -> float:
    return experiment.metric.sign * (experiment.distribution.mean or 0)


def _share_unscored(experiment: Experiment) -> float:
    """Of the runs that have ended, the share that diverged or failed."""
    lost = len(experiment.unscored["diverged"]) + len(experiment.unscored["failed"])
    return lost / (lost + len(experiment.scored))


def _natural(name: str) -> str:
    """A sort key that puts `horizon=96` before `horizon=192`."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(20), name.lower())


def _pairs(ranked: Sequence[Experiment]) -> list[tuple[Experiment, Experiment]]:
    if len(ranked) <= ALL_PAIRS_UP_TO:
        return list(combinations(ranked, 2))
    return [(ranked[0], rival) for rival in ranked[1:]] + list(pairwise(ranked[1:]))
