"""Orders experiments, and judges whether one is better than another.

The order goes by means, so a test of the means confirms a place. Means describe only the finite
scores, so an experiment with unscored runs must also win when those count as defeats.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import LARGEST, comparison
from seedsweep_analysis.stats.intervals import ERROR, Interval
from seedsweep_analysis.stats.significance import holm, surely_more_often

Outcome: TypeAlias = Literal[
    "better", "worse", "too close", "survivors only", "identical", "constant", "too few seeds"
]


@dataclass(eq=False)
class Comparison:
    """Whether `a` is better than `b`. Both need a finished run."""

    a: Experiment
    b: Experiment
    sequential: int | None = None
    """With `until: ranked`, the winner of that test: 1 for `a`, -1 for `b`, or 0."""
    tests: int = 1
    """How many comparisons were made along with this one, itself included."""
    corrected: float | None = None
    """The p-value that `correct` gave it."""
    opposite: "Comparison | None" = field(default=None, repr=False)
    """The comparison of `b` with `a`, if this one is made from it and so shares its test."""

    @cached_property
    def reversed(self) -> "Comparison":
        winner = self.sequential and -self.sequential
        return self.opposite or Comparison(self.b, self.a, winner, self.tests, self.corrected, self)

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
    def p_holm(self) -> float | None:
        """`p` with Holm's correction for the number of comparisons."""
        return self.p if self.corrected is None else self.corrected

    @property
    def p_capped(self) -> float | None:
        """A second test, with the loser's very bad runs capped, and with Bonferroni's correction.

        It is made only where `p_holm` is not significant.
        """
        if self.p_holm is None or self.p_holm < ERROR or (p := self.means.p_capped) is None:
            return None
        return min(1.0, p * self.tests)

    @property
    def capped(self) -> bool:
        """Whether the lead is significant by `p_capped` alone."""
        return self.p_capped is not None and self.p_capped < ERROR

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
        if self.sequential is not None:
            return {1: self.a, -1: self.b}.get(self.sequential)
        share = self.usual_result[1]
        if share is None or share.low <= 0.5 <= share.high:
            return None
        return self.a if share.low > 0.5 else self.b

    @property
    def mean_winner(self) -> Experiment | None:
        """The experiment whose finite scores have a significantly better mean, if either has."""
        if not self.means.value or self.p_holm is None or not (self.p_holm < ERROR or self.capped):
            return None
        return self.a if self.means.value < 0 else self.b

    @cached_property
    def wrong_winner(self) -> Mapping[int, float | None]:
        """By number of seeds: how often the means of that many would reverse the ranking."""
        if not self._varies:
            return {}
        better, worse = sorted((self.a, self.b), key=rank_key)
        return comparison.wrong_winner_rates(better.losses, worse.losses, np.random.default_rng(0))

    @cached_property
    def outcome(self) -> Outcome:
        if not self._varies:
            return "constant"
        if self.interval is None:
            return "too few seeds"
        if self.seeds_won and not (self.seeds_won.wins or self.seeds_won.defeats):
            return "identical"
        if self._a_is_better:
            return "better"
        if self.reversed._a_is_better:
            return "worse"
        if (ahead := self.mean_winner) and ahead.without_score:
            own = self if ahead is self.a else self.reversed
            if own.usual_winner is not ahead:
                return "survivors only"
        return "too close" if self.p is not None else "too few seeds"

    @property
    def confirms(self) -> bool:
        return self.outcome == "better"

    @property
    def _varies(self) -> bool:
        """Whether both sides vary. Identical runs say nothing of how a new seed would do."""
        return not (self.a.ignores_seed or self.b.ignores_seed)

    @cached_property
    def means(self) -> comparison.MeanDifference:
        if self.opposite:
            theirs = self.opposite.means
            return comparison.MeanDifference(theirs.paired, [-x for x in theirs.samples[::-1]])
        return comparison.mean_difference(self.a.finite_losses, self.b.finite_losses)

    @cached_property
    def _runs_won(self) -> tuple[float, Interval | None]:
        return comparison.win_probability(self.a.losses, self.b.losses)

    @property
    def _a_is_better(self) -> bool:
        # Only the sequential test allows for having looked after every round.
        if self.sequential not in (None, 1):
            return False
        if self.mean_winner is self.a and self.means.robust:
            return not self.a.without_score or self.usual_winner is self.a
        b_diverges_more = surely_more_often(self.b.divergences, self.a.divergences)
        return b_diverges_more and self.usual_winner is self.a


def correct(comparisons: Sequence[Comparison], passed_over: int = 0) -> None:
    """Makes the comparisons one family of tests, so that 5% is the chance of any false verdict."""
    p_values = [each.p for each in comparisons]
    tests = max(1, sum(p is not None for p in p_values) + passed_over)
    for each, corrected in zip(comparisons, holm(p_values, passed_over), strict=True):
        each.tests, each.corrected = tests, corrected


def rank_key(experiment: Experiment) -> tuple[float, ...]:
    """The mean loss, with the experiment's worst score in place of each diverged or failed run.

    Where half of the runs or more are such, the scores are not typical of it, and it ranks last.
    """
    if experiment.distribution.mean is None:
        return 2, not experiment.losses
    lost, ended = experiment.lost
    share, mean = lost / ended, experiment.metric.sign * experiment.distribution.mean
    if experiment.mostly_lost:
        return 1, share, mean
    worst = max(experiment.finite_losses.values()) if share else mean
    return 0, mean + share * (worst - mean), share
