"""Two experiments head to head: the difference of their means, and how often one wins.

Each side is a mapping from seed to loss. Runs that share a seed can be correlated, so the seed,
not the run, is the unit of both the interval and the resampling.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtr, stdtrit

from seedsweep_analysis.stats import ROUNDING, Floats, is_constant, standardise
from seedsweep_analysis.stats.intervals import ERROR, Interval
from seedsweep_analysis.stats.significance import mid_ranks

MIN_SEEDS = 5
MOST_SEEDS = 10_000
BUDGETS = (1, 3, 5, 10)

_Z = 1.959964
_POWER = 0.8
_DRAWS = 5000
# In median absolute deviations from the median, which is 4 standard deviations for a Gaussian.
_CAP = 6
# The test on capped losses is a second chance, so it is held to a stricter level.
_CAPPED_STRICTNESS = 10

Seed = TypeVar("Seed", bound=Hashable)


@dataclass(frozen=True, eq=False)
class MeanDifference:
    """The mean loss of one experiment minus that of another, and the t-test of that difference."""

    paired: bool
    samples: list[Floats]
    """Their means add up to the difference. There is one if paired, and none without scores."""

    @cached_property
    def value(self) -> float | None:
        return _sum_of_means(self.samples) if self.samples else None

    @property
    def seeds(self) -> int:
        return min(map(len, self.samples), default=0)

    @property
    def interval(self) -> Interval | None:
        return self._test[0] if self.seeds >= MIN_SEEDS else None

    @property
    def p(self) -> float | None:
        return self._test[1] if self.seeds >= MIN_SEEDS else None

    @property
    def margin(self) -> float | None:
        """The smallest difference that these seeds could show. It is only a guide below five."""
        return (self._test[0].high - self._test[0].low) / 2 if self.seeds > 1 else None

    @property
    def p_capped(self) -> float | None:
        return self._capped_test[1] if self.seeds >= MIN_SEEDS else None

    @property
    def capped_interval(self) -> Interval | None:
        """`interval`, with its end near zero from the capped test if only that shows a lead."""
        if self.seeds < MIN_SEEDS or self._test[1] < ERROR or self._capped_test[1] >= ERROR:
            return self.interval
        sign = 1 if _sum_of_means(self.samples) > 0 else -1
        return Interval(self._capped_test[0], self._test[0].times(sign).high).times(sign)

    @cached_property
    def robust(self) -> bool:
        """Whether the first would lead significantly even after one more seed like its worst."""
        if self.seeds < MIN_SEEDS:
            return False
        first, *others = self.samples
        setback = MeanDifference(self.paired, [np.append(first, first.max()), *others])
        return bool((interval := setback.capped_interval) and interval.high < 0)

    def seeds_to_show(self, error: float) -> int | None:
        """How many seeds a side would, four times in five, show a difference as large as this one
        at the level `error`. None if it takes more than `MOST_SEEDS`."""
        if self.seeds < 2:
            return MIN_SEEDS
        spread, lead = math.hypot(*map(_std, self.samples)), abs(_sum_of_means(self.samples))

        def enough(n: int) -> bool:
            needed = float(stdtrit(n - 1, 1 - error / 2) + stdtrit(n - 1, _POWER))
            return lead * math.sqrt(n) > needed * spread

        counts = range(max(MIN_SEEDS, self.seeds + 1), MOST_SEEDS + 1)
        place = bisect_left(counts, True, key=enough)
        return counts[place] if place < len(counts) else None

    @cached_property
    def _test(self) -> tuple[Interval, float]:
        return _t_test(self.samples, ERROR)

    @cached_property
    def _capped_test(self) -> tuple[float, float]:
        """The least lead, and its p-value, once the loser's very bad runs are capped.

        One such run widens the interval by more than it adds to the lead. Capping can only shrink
        the lead, so a lead that is certain with those runs capped is certain.
        """
        sign = 1 if _sum_of_means(self.samples) > 0 else -1
        capped = [_capped(sign * each) for each in self.samples]
        interval, p = _t_test(capped, ERROR / _CAPPED_STRICTNESS)
        return interval.low, min(1.0, _CAPPED_STRICTNESS * p) if _sum_of_means(capped) > 0 else 1.0


class WinCount(NamedTuple):
    """How many seeds one experiment won, tied and lost against another."""

    wins: int
    ties: int
    defeats: int

    def share_won(self) -> tuple[float, Interval | None]:
        """The share won among the seeds that did not tie, with its 95% interval."""
        if not (decided := self.wins + self.defeats):
            return 0.5, None
        share = self.wins / decided
        return share, _wilson(share, decided) if decided >= MIN_SEEDS else None


def mean_difference(a: Mapping[Seed, float], b: Mapping[Seed, float]) -> MeanDifference:
    """For finite losses, `a` minus `b`: by the paired t-test on shared seeds, or else by Welch's.

    Pairing leaves out the other seeds, so it needs half of those of `a`, whose lead is in question.
    """
    if not (a and b):
        return MeanDifference(False, [])
    shared = [seed for seed in a if seed in b]
    if len(shared) >= max(len(a) / 2, min(MIN_SEEDS, len(a), len(b))):
        return MeanDifference(True, [_differences(a, b, shared)])
    return MeanDifference(False, [np.array([*a.values()]), -np.array([*b.values()])])


def count_wins(a: Mapping[Seed, float], b: Mapping[Seed, float], unscored: int) -> WinCount:
    """Counts the wins of `a` on shared seeds. Each of its `unscored` runs is one more defeat."""
    leads = _differences(a, b, [seed for seed in a if seed in b])
    wins, defeats = int((leads < 0).sum()), int((leads > 0).sum())
    return WinCount(wins, len(leads) - wins - defeats, defeats + unscored)


def win_probability(
    a: Mapping[Seed, float], b: Mapping[Seed, float]
) -> tuple[float, Interval | None]:
    """The share of all pairs of runs that `a` wins, ties counted as half, and its 95% interval."""
    losses_a, losses_b = np.array([*a.values()]), np.array([*b.values()])
    wins_of_a = 1 - mid_ranks(losses_a, losses_b) / len(b)
    probability = float(wins_of_a.mean())
    seeds = min(len(a), len(b))
    if seeds < MIN_SEEDS:
        return probability, None
    defeats_of_b = mid_ranks(losses_b, losses_a) / len(a)
    influence = dict.fromkeys([*a, *b], 0.0)
    for side, shares in ((a, wins_of_a), (b, defeats_of_b)):
        pulls = (shares - probability) / math.sqrt(len(side) * (len(side) - 1))
        for seed, pull in zip(side, pulls.tolist(), strict=True):
            influence[seed] += pull
    variance = math.fsum(pull**2 for pull in influence.values())
    # As many coin tosses as would give this variance. Near a clean sweep the sample hides the rare
    # upset, and its variance is far too small. There the cap falls to one toss a seed.
    coin_variance = probability * (1 - probability)
    cap = seeds * (1 + 4 * coin_variance * math.log10(seeds))
    tosses = min(cap, coin_variance / variance) if variance > ROUNDING**2 else seeds
    return probability, _wilson(probability, tosses)


def wrong_winner_rates(
    better: Mapping[Seed, float], worse: Mapping[Seed, float], generator: np.random.Generator
) -> dict[int, float | None]:
    """How often the mean of a few seeds a side would put `worse` first, ties counted as half.

    Resampling takes the seeds that were run for all there are, and so understates the rate unless
    they far outnumber the budget. It is None where they do not, and left out if they are fewer.
    """
    seeds = min(len(better), len(worse))
    rates: dict[int, float | None] = {n: None for n in BUDGETS if max(n, MIN_SEEDS) <= seeds}
    if not (budgets := [budget for budget in rates if seeds >= max(10, 4 * budget)]):
        return rates
    shape = (max(BUDGETS), _DRAWS)
    picks = generator.integers(len(better), size=shape)
    first = np.array([*better.values()])
    shared = better.keys() == worse.keys()
    second = np.array([worse[seed] for seed in (better if shared else worse)])
    other_picks = picks if shared else generator.integers(len(worse), size=shape)

    def lead(of_first: Floats, of_second: Floats) -> Floats:
        gaps = (of_second - of_first)[picks] if shared else of_second[other_picks] - of_first[picks]
        return np.array([gaps[:budget].sum(axis=0) for budget in budgets])

    finite = np.nan_to_num(first, posinf=0), np.nan_to_num(second, posinf=0)
    by_score = lead(*finite)
    outcomes = np.sign(by_score) * (np.abs(by_score) > ROUNDING * np.median(np.abs(finite[0])))
    if np.isinf(first).any() or np.isinf(second).any():
        # The side that drew more diverged runs loses, whatever its scores.
        by_diverged = lead(np.isinf(first).astype(float), np.isinf(second).astype(float))
        outcomes = np.where(by_diverged == 0, outcomes, np.sign(by_diverged))
    return rates | dict(zip(budgets, ((1 - outcomes.mean(axis=1)) / 2).tolist(), strict=True))


def _t_test(samples: list[Floats], error: float) -> tuple[Interval, float]:
    """The interval for the sum of the samples' means, and the p-value against a sum of zero."""
    value, sizes = _sum_of_means(samples), np.array([len(each) for each in samples])
    parts = np.array([*map(_std, samples)]) / sizes**0.5
    if not (standard_error := math.hypot(*parts)):
        return Interval(value, value), float(value == 0)
    freedom = 1 / float(np.sum((parts / standard_error) ** 4 / (sizes - 1)))
    margin = float(stdtrit(freedom, 1 - error / 2)) * standard_error
    p = 2 * float(stdtr(freedom, -abs(value) / standard_error))
    return Interval(value - margin, value + margin), p


def _std(values: Floats) -> float:
    return 0.0 if is_constant(values) else standardise(values)[1]


def _sum_of_means(samples: list[Floats]) -> float:
    return sum(float(each.mean()) for each in samples)


def _capped(values: Floats) -> Floats:
    median = float(np.median(values))
    return np.minimum(values, median + _CAP * float(np.median(np.abs(values - median))))


def _differences(a: Mapping[Seed, float], b: Mapping[Seed, float], seeds: list[Seed]) -> Floats:
    """`a` minus `b` for each seed, and zero where they differ only by rounding."""
    first, second = (np.array([side[seed] for seed in seeds]) for side in (a, b))
    return np.where(np.abs(first - second) > ROUNDING * np.abs(first), first - second, 0.0)


def _wilson(share: float, trials: float) -> Interval:
    pull = _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin)))
