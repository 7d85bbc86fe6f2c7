"""Tests of significance and of normality, and Holm's correction.

Importing these from `scipy.stats` would add half a second to every analysis. The tests check that
the two give the same values.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import bdtrc, ndtr, ndtri, stdtr

from seedsweep_analysis.stats import Floats, standardise
from seedsweep_analysis.stats.intervals import ERROR, log_choose

MIN_SCORES = 3
SIGNIFICANCE = 0.05

_END_WEIGHT_CORRECTIONS = (
    (0.0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056),
    (0.0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
)


def holm(p_values: Sequence[float | None], passed_over: int = 0) -> list[float | None]:
    """Holm's step-down correction. A test that could not be made stays None, and does not count.

    Tests that were `passed_over` after a look at the scores do count, each as if its p were 1.
    """
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    tests = len(made) + passed_over
    steps = np.maximum.accumulate([min(1.0, p * (tests - i)) for i, (p, _) in enumerate(made)])
    adjusted = {place: float(step) for (_, place), step in zip(made, steps, strict=True)}
    return [adjusted.get(place) for place in range(len(p_values))]


def binomial_p_value(successes: int, trials: int, chance: float) -> float:
    """The probability of at least this many successes: the one-sided binomial test."""
    return float(bdtrc(successes - 1, trials, chance)) if successes else 1.0


def surely_more_often(new: tuple[int, int], old: tuple[int, int]) -> bool:
    """Fisher's exact test of whether `new` has the higher rate. Each side is (events, runs)."""
    if not new[0]:
        return False
    events = new[0] + old[0]
    as_many = np.arange(new[0], min(events, new[1]) + 1)
    ways = log_choose(new[1], as_many) + log_choose(old[1], events - as_many)
    return bool(np.exp(ways - log_choose(new[1] + old[1], events)).sum() < ERROR / 2)


def spearman(x: Floats, y: Floats) -> tuple[float, float]:
    """The rank correlation and its two-sided p-value. Neither side may be constant."""
    return pearson(mid_ranks(x, x), mid_ranks(y, y))


def pearson(x: Floats, y: Floats) -> tuple[float, float]:
    freedom = len(x) - 2
    r = float(np.clip(standardise(x)[0] @ standardise(y)[0] / (len(x) - 1), -1, 1))
    if abs(r) == 1:
        return r, 0.0
    return r, float(2 * stdtr(freedom, -abs(r) * np.sqrt(freedom / (1 - r**2))))


def mid_ranks(values: Floats, among: Floats) -> Floats:
    """For each value, how many of `among` are smaller, with ties counted as half."""
    ordered = np.sort(among)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def normal_scores(n: int) -> Floats:
    """Where the sorted values of a standard normal sample are expected to lie (Blom)."""
    return np.asarray(ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25)))


def shapiro_wilk(scores: Floats) -> tuple[float, float]:
    """W and its p-value, for at least three scores that are not all equal, by Royston's
    approximation (Applied Statistics 44, 1995, AS R94)."""
    n = len(scores)
    z_scores, _ = standardise(np.sort(scores))
    w = min(1.0, float(_shapiro_weights(n) @ z_scores) ** 2 / (n - 1))
    return w, _shapiro_p(w, n)


def _shapiro_weights(n: int) -> Floats:
    expected = normal_scores(n)
    weights = expected / math.sqrt(expected @ expected)
    if n == MIN_SCORES:
        return weights
    ends = 2 if n > 5 else 1
    for place, correction in enumerate(_END_WEIGHT_CORRECTIONS[:ends]):
        weights[-1 - place] += polyval(n**-0.5, correction)
        weights[place] = -weights[-1 - place]
    middle = weights[ends:-ends]
    middle *= math.sqrt((1 - 2 * weights[:ends] @ weights[:ends]) / (middle @ middle))
    return weights


def _shapiro_p(w: float, n: int) -> float:
    if w == 1:
        return 1.0
    if n == MIN_SCORES:
        return max(0.0, 6 / math.pi * math.asin(math.sqrt(w)) - 2)
    statistic = math.log1p(-w)
    if n <= 11:
        statistic = -math.log(0.459 * n - 2.273 - statistic)
        centre = polyval(n, (0.5440, -0.39978, 0.025054, -6.714e-4))
        log_spread = polyval(n, (1.3822, -0.77857, 0.062767, -0.0020322))
    else:
        centre = polyval(math.log(n), (-1.5861, -0.31082, -0.083751, 0.0038915))
        log_spread = polyval(math.log(n), (-0.4803, -0.082676, 0.0030302))
    return float(ndtr((centre - statistic) / math.exp(log_spread)))
