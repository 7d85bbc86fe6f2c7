"""The Shapiro-Wilk test, by Royston's approximation (Applied Statistics 44, 1995, AS R94).

SciPy has this test only in `scipy.stats`, whose import would add half a second to every analysis.
The tests check that the two give the same values.
"""

import math

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtr, ndtri

from seedsweep_analysis.stats import Floats, standardise

MIN_SCORES = 3
SIGNIFICANCE = 0.05
SUBSTANTIVE_W = 0.95

_END_WEIGHT_CORRECTIONS = (
    (0.0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056),
    (0.0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
)


def normal_scores(n: int) -> Floats:
    """Where the sorted values of a standard normal sample are expected to lie (Blom)."""
    return np.asarray(ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25)))


def shapiro_wilk(scores: Floats) -> tuple[float, float]:
    """W and its p-value, for at least three scores that are not all equal."""
    n = len(scores)
    z_scores, _ = standardise(np.sort(scores))
    w = min(1.0, float(_weights(n) @ z_scores) ** 2 / (n - 1))
    return w, _p_value(w, n)


def _weights(n: int) -> Floats:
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


def _p_value(w: float, n: int) -> float:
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
