"""Statistics of a method across tasks, from a list with an array of scores for each task.

Higher scores are better here, and every task has the same weight, whatever its number of runs.
The IQM, the profile and the probability of improvement follow Agarwal et al., "Deep Reinforcement
Learning at the Edge of the Statistical Precipice" (2021). The tests of ranks follow Demšar,
"Statistical Comparisons of Classifiers over Multiple Data Sets" (2006).
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, stdtrit

from seedsweep_analysis.stats import Floats
from seedsweep_analysis.stats.intervals import ERROR, Interval
from seedsweep_analysis.stats.significance import mid_ranks

_RESAMPLES = 100, 2000
_DRAWS_AT_ONCE = 1_000_000


def iqm(tasks: Sequence[Floats]) -> float:
    """The mean of the middle half of all runs."""
    scores, weights = _pooled(tasks)
    order = scores.argsort()
    return float(_middle_mean(scores[order], weights[order]))


def iqm_interval(tasks: Sequence[Floats], rng: np.random.Generator) -> Interval | None:
    """A 95% interval from resampling the seeds of each task. It needs two seeds for every task.

    The percentiles of such a bootstrap are too close together with few seeds. So this takes the
    bootstrap's standard error, corrects its bias, and uses Student's t with the degrees of freedom
    of the tasks that contribute to it.
    """
    sizes = np.array([len(each) for each in tasks])
    if sizes.min() < 2:
        return None
    scores, weights = _pooled(tasks)
    order, total = scores.argsort(), len(scores)
    starts, counts = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    batch = max(_DRAWS_AT_ONCE // total, 1)
    wanted = int(np.clip(batch, *_RESAMPLES))
    resampled = []
    for rows in [min(batch, wanted)] * math.ceil(wanted / batch):
        picks = starts + (rng.random((rows, total)) * counts).astype(np.intp)
        picks += total * np.arange(rows)[:, None]
        times = np.bincount(picks.ravel(), minlength=rows * total).reshape(rows, total)
        resampled.append(_middle_mean(scores[order], (times * weights)[:, order]))
    quartiles = np.quantile(scores, [0.25, 0.75])
    shares = np.array([each.clip(*quartiles).var(ddof=1) / len(each) for each in tasks]) + 1e-100
    shares /= shares.sum()
    error = np.concatenate(resampled).std(ddof=1) / math.sqrt(shares @ (1 - 1 / sizes))
    margin = float(stdtrit(1 / (shares**2 @ (1 / (sizes - 1))), 1 - ERROR / 2) * error)
    centre = iqm(tasks)
    return Interval(centre - margin, centre + margin)


def _pooled(tasks: Sequence[Floats]) -> tuple[Floats, Floats]:
    weights = [np.full(len(each), 1 / len(each) / len(tasks)) for each in tasks]
    return np.concatenate(tasks), np.concatenate(weights)


def _middle_mean(ordered: Floats, weights: Floats) -> Floats:
    """For each row of weights. As in SciPy's trimmed mean, a whole number of runs is cut off."""
    cut = len(ordered) // 4 / len(ordered)
    kept = np.diff(weights.cumsum(axis=-1).clip(cut, 1 - cut), prepend=cut)
    # Rounding must not leave a sliver of weight on a run that blew up.
    return np.asarray(np.where(kept > 1e-12, kept, 0) @ ordered / (1 - 2 * cut))


def profile(tasks: Sequence[Floats], thresholds: Floats) -> Floats:
    """For each threshold, the share of runs that score above it."""
    below = [np.sort(each).searchsorted(thresholds, "right") / len(each) for each in tasks]
    return np.asarray(1 - np.mean(below, axis=0))


def improvement(
    a: Sequence[Floats], b: Sequence[Floats], error: float = ERROR
) -> tuple[float, Interval]:
    """The probability that a run of `a` beats a run of `b` on a task that is picked at random.

    The interval is Wilson's, with the number of trials that gives the Mann-Whitney variance when
    the two are equal. It therefore agrees with that test, and stays wide when a few runs all win.
    """
    share = float(np.mean([mid_ranks(x, y).mean() / len(y) for x, y in zip(a, b, strict=True)]))
    m, n = (np.array([len(each) for each in side]) for side in (a, b))
    ratio = float(ndtri(1 - error / 2) ** 2 * ((m + n + 1) / (3 * m * n)).sum() / len(a) ** 2)
    centre = (share + ratio / 2) / (1 + ratio)
    half = math.sqrt(ratio * (share * (1 - share) + ratio / 4)) / (1 + ratio)
    return share, Interval(max(centre - half, 0), min(centre + half, 1))


def friedman_p(ranks: Floats) -> float | None:
    """Whether any method ranks better than chance, from a row of ranks for each task."""
    methods = ranks.shape[1]
    centred = ranks - (methods + 1) / 2
    if not centred.any():
        return None
    statistic = (methods - 1) * (centred.sum(axis=0) ** 2).sum() / (centred**2).sum()
    return float(chdtrc(methods - 1, statistic))


def critical_difference(methods: int, tasks: int) -> float:
    """Mean ranks that differ by more than this differ significantly (Nemenyi's test)."""
    return _range_quantile(methods) * math.sqrt(methods * (methods + 1) / (12 * tasks))


@cache
def _range_quantile(count: int) -> float:
    """The 95% quantile of the range of so many standard normal values, by bisection."""
    lowest, step = np.linspace(-9, 9, 1801, retstep=True)
    density = count * np.exp(-(lowest**2) / 2) / math.sqrt(2 * math.pi) * step
    low, high = 0.0, 16.0
    for _ in range(40):
        middle = (low + high) / 2
        within = density @ (ndtr(lowest + middle) - ndtr(lowest)) ** (count - 1)
        low, high = (middle, high) if within < 1 - ERROR else (low, middle)
    return low
