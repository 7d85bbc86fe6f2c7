"""Two experiments head to head: the difference of their means, and how often one wins.

Each side is a mapping from seed to loss. Runs that share a seed can be correlated, so the seed,
not the run, is the unit of both the interval and the resampling.
"""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtr, stdtrit

from seedsweep_analysis.stats import ROUNDING, Floats, is_constant, standardise
from seedsweep_analysis.stats.intervals import ERROR, Interval
from seedsweep_analysis.stats.significance import mid_ranks

MIN_SEEDS = 5
BUDGETS = (1, 3, 5, 10)

_Z = 1.959964
_DRAWS = 5000
# In median absolute deviations from the median, which is 4 standard deviations for a Gaussian.
_CAP = 6
# The test on capped losses is a second chance, so it is held to a stricter level.
_CAPPED_STRICTNESS = 10

Seed = TypeVar("Seed", bound=Hashable)


class MeanDifference(NamedTuple):
    paired: bool
    value: float | None = None
    interval: Interval | None = None
    p: float | None = None
    capped: bool = False
    """Whether `p` and the end of the interval that is nearer to zero come from capped losses."""
    robust: bool = False
    """Whether `a` leads significantly, and still would after one more seed like its worst."""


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
        return MeanDifference(paired=False)
    shared = [seed for seed in a if seed in b]
    paired = len(shared) >= max(len(a) / 2, min(MIN_SEEDS, len(a), len(b)))
    if paired:
        samples = [_differences(a, b, shared)]
    else:
        samples = [np.array([*a.values()]), -np.array([*b.values()])]
    if min(map(len, samples)) < MIN_SEEDS:
        return MeanDifference(paired, _sum_of_means(samples))
    interval, p, capped = _test(samples)
    with_setback = [np.append(samples[0], samples[0].max()), *samples[1:]]
    robust = interval.high < 0 and _test(with_setback)[0].high < 0
    return MeanDifference(paired, _sum_of_means(samples), interval, p, capped, robust)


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
) -> dict[int, float]:
    """How often the mean of a few seeds a side would put `worse` first, ties counted as half.

    A budget of more seeds than were run is left out.
    """
    seeds = min(len(better), len(worse))
    if seeds < MIN_SEEDS:
        return {}
    shape = (max(BUDGETS), _DRAWS)
    picks = generator.integers(len(better), size=shape)
    first = np.array([*better.values()])
    shared = better.keys() == worse.keys()
    second = np.array([worse[seed] for seed in (better if shared else worse)])
    other_picks = picks if shared else generator.integers(len(worse), size=shape)
    budgets = [budget for budget in BUDGETS if budget <= seeds]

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
    return dict(zip(budgets, ((1 - outcomes.mean(axis=1)) / 2).tolist(), strict=True))


def _test(samples: list[Floats]) -> tuple[Interval, float, bool]:
    """The t-test, on capped losses if only those show a lead; and whether that was so.

    One very bad run of the loser widens the interval by more than it adds to the lead. Capping
    such runs can only shrink the lead, so a lead that is certain with them capped is certain.
    """
    interval, p = _t_test(samples, ERROR)
    if p >= ERROR:
        sign = 1 if _sum_of_means(samples) > 0 else -1
        capped = [_capped(sign * each) for each in samples]
        least, capped_p = _t_test(capped, ERROR / _CAPPED_STRICTNESS)
        if least.low > 0:
            interval = Interval(least.low, interval.times(sign).high).times(sign)
            return interval, _CAPPED_STRICTNESS * capped_p, True
    return interval, p, False


def _t_test(samples: list[Floats], error: float) -> tuple[Interval, float]:
    """The interval for the sum of the samples' means, and the p-value against a sum of zero."""
    value, sizes = _sum_of_means(samples), np.array([len(each) for each in samples])
    parts = np.array([0 if is_constant(x) else standardise(x)[1] for x in samples]) / sizes**0.5
    if not (standard_error := math.hypot(*parts)):
        return Interval(value, value), float(value == 0)
    freedom = 1 / float(np.sum((parts / standard_error) ** 4 / (sizes - 1)))
    margin = float(stdtrit(freedom, 1 - error / 2)) * standard_error
    p = 2 * float(stdtr(freedom, -abs(value) / standard_error))
    return Interval(value - margin, value + margin), p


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
