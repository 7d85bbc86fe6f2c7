"""95% intervals that hold with few seeds and long tails, and the number of seeds that they need.

No function here draws random numbers. Each returns None if the scores cannot support an interval.
`benchmarks/analysis_coverage.py` measures how often each one covers the true value.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv, gammaincinv, gammaln, stdtrit

from seedsweep_analysis.stats import Floats, is_constant, standardise

CONFIDENCE = 0.95
ERROR = 1 - CONFIDENCE
TAIL_SHARE = 0.05
MIN_SEEDS = {"mean": 5, "median": 6, "std": 10, "cvar": 20}

_ONE_SIDE = ERROR / 2
# Bonett's 1.96 covers too rarely on the skewed scores of real training runs.
_BONETT_Z = 2.33
# A spread that is more than this many times another's, as after a run blew up, says nothing of it.
_ALIKE = 10
_MOST_SEEDS = 10**9


class Interval(NamedTuple):
    low: float
    high: float

    def times(self, sign: int) -> "Interval":
        """Multiplies by ±1, which turns an interval of losses into one of scores, and back."""
        return self if sign > 0 else Interval(-self.high, -self.low)


def mean_interval(scores: Floats) -> Interval | None:
    """Student's t interval."""
    if len(scores) < MIN_SEEDS["mean"] or is_constant(scores):
        return None
    margin = _margin_of_mean(standardise(scores)[1], len(scores))
    return Interval(float(scores.mean() - margin), float(scores.mean() + margin))


def best_mean_interval(losses: Floats, rivals: Sequence[Floats]) -> Interval | None:
    """The interval of a mean that was picked as the lowest, when any of `rivals` might have been.

    Such a mean is flattered, so the interval's upper end has Bonferroni's correction. Its spread
    is flattered too, since a sample without bad seeds wins, and so the pooled spread is a floor.
    """
    plain = mean_interval(losses)
    if plain is None or not rivals:
        return plain
    own = standardise(losses)[1]
    varied = [each for each in (losses, *rivals) if len(each) > 1 and not is_constant(each)]
    freedom = np.array([len(each) - 1 for each in varied])
    ratios = np.array([min(standardise(each)[1], _ALIKE * own) / own for each in varied])
    std = own * max(1, math.sqrt(freedom @ ratios**2 / freedom.sum()))
    quantile = float(stdtrit(freedom.sum(), 1 - _ONE_SIDE / (len(rivals) + 1)))
    high = float(losses.mean()) + quantile * std / math.sqrt(len(losses))
    return Interval(plain.low, max(plain.high, high))


def median_interval(losses: Floats) -> Interval | None:
    """The narrowest symmetric pair of order statistics. A diverged run can leave it open."""
    n = len(losses)
    if n < MIN_SEEDS["median"]:
        return None
    ordered = np.sort(losses)
    if np.isinf(ordered[n // 2]) or (np.isfinite(ordered[-1]) and is_constant(ordered)):
        return None
    depth = bisect_left(range(n), _ONE_SIDE, key=lambda below: bdtr(below, n, 0.5))
    return Interval(float(ordered[depth - 1]), float(ordered[n - depth]))


def std_interval(scores: Floats) -> Interval | None:
    """Bonett's interval (2006), which allows for the sample's kurtosis."""
    n = len(scores)
    if n < MIN_SEEDS["std"] or is_constant(scores):
        return None
    z_scores, std = standardise(np.sort(scores))
    centre = trimmed_mean(z_scores, 1 / (2 * math.sqrt(n - 4)))
    kurtosis = n * np.sum((z_scores - centre) ** 4) / (n - 1) ** 2
    inflation = n / (n - _BONETT_Z)
    error = inflation * math.sqrt((kurtosis - (n - 3) / n) / (n - 1))
    middle, factor = std * math.sqrt(inflation), math.exp(_BONETT_Z * error / 2)
    return Interval(min(std, middle / factor), middle * factor)


def bounded_mean(ordered: Floats) -> float:
    """The mean, kept within the values' range: rounding puts the mean of three 0.7s below 0.7."""
    return float(min(max(ordered.mean(), ordered[0]), ordered[-1]))


def tail_size(n: int) -> int:
    """How many runs CVaR averages: the worst 5%, and at least one."""
    return max(1, int(TAIL_SHARE * n))


def cvar(losses: Floats) -> float:
    return bounded_mean(np.sort(losses)[-tail_size(len(losses)) :])


def expected_cvar(losses: Floats, seeds: int) -> float:
    """The average CVaR over all ways to choose so many of these finite losses, and at least two."""
    if (n := len(losses)) == seeds:
        return cvar(losses)
    size, places = tail_size(seeds), np.arange(n - 1)
    # A chosen run is in the tail unless `size` of the other chosen runs are worse than it.
    last_of_tail = np.exp(
        log_choose(places, size - 1)
        + log_choose(n - 2 - places, seeds - 1 - size)
        - log_choose(n - 1, seeds - 1)
    )
    weights = last_of_tail[::-1].cumsum()
    return float(np.sort(losses)[1:] @ (weights / weights.sum()))


def cvar_interval(losses: Floats) -> Interval | None:
    """Exact if the losses beyond a high threshold fall off exponentially.

    A bootstrap cannot reach past the worst seed seen, which is where most of the doubt lies.
    """
    n = len(losses)
    if n < MIN_SEEDS["cvar"] or np.isinf(losses).any():
        return None
    beyond = max(4, n // 10)
    tail = np.sort(losses)[-beyond - 1 :]
    if is_constant(tail):
        return None
    threshold, excess = float(tail[0]), float((tail[1:] - tail[0]).mean())
    low, high = (threshold + excess * pivot for pivot in _tail_pivot(n, beyond))
    estimate = cvar(losses)
    return Interval(min(low, estimate), max(high, estimate))


def share_no_worse(finite: int, others: int) -> float:
    """The share of all seeds that, with 95% confidence, do no worse than the worst finite score.

    The other runs, which diverged or failed, count as worse.
    """
    return float(betaincinv(finite, others + 1, ERROR)) if finite else 0.0


def seeds_for_margin(std: float, margin: float) -> int | None:
    """The fewest seeds that give the mean to within ±margin; None if more than a billion."""
    counts = range(MIN_SEEDS["mean"], _MOST_SEEDS)
    place = bisect_left(counts, True, key=lambda n: _margin_of_mean(std, n) <= margin)
    return counts[place] if place < len(counts) else None


def log_choose(n: ArrayLike, k: ArrayLike) -> Floats:
    """The logarithm of the binomial coefficient, which is −∞ where k exceeds n."""
    rest = np.subtract(n, k)
    return np.asarray(gammaln(np.add(n, 1)) - gammaln(np.add(k, 1)) - gammaln(rest + 1))


def _margin_of_mean(std: float, n: int) -> float:
    return _t_quantile(n) * std / math.sqrt(n)


@cache
def _t_quantile(n: int) -> float:
    return float(stdtrit(n - 1, 1 - _ONE_SIDE))


def trimmed_mean(ordered: Floats, share: float) -> float:
    cut = int(share * len(ordered))
    return bounded_mean(ordered[cut : len(ordered) - cut])


@cache
def _tail_pivot(n: int, beyond: int) -> Interval:
    """Quantiles of (true CVaR − threshold) / mean excess, by quadrature.

    The share of seeds past the threshold is Beta, the mean excess an independent Gamma.
    """
    grid = (np.arange(200) + 0.5) / 200
    share_beyond = betaincinv(beyond + 1, n - beyond, grid)
    excess = gammaincinv(beyond, grid) / beyond
    pivots = np.outer(np.log(share_beyond / TAIL_SHARE) + 1, 1 / excess)
    return Interval(*np.quantile(pivots, [_ONE_SIDE, 1 - _ONE_SIDE]).tolist())
