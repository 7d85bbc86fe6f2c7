"""The statistics of one experiment's scores.

Moments, extremes and outlier fences describe the finite scores. The median, the interquartile mean,
CVaR and the bound on the next seed count a diverged run as the worst, and are None if that makes
them infinite. The share of seeds within that bound also counts failed runs as worse.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from seedsweep_analysis.stats import ROUNDING, Floats, intervals, is_constant, standardise
from seedsweep_analysis.stats.intervals import Interval
from seedsweep_analysis.stats.significance import MIN_SCORES, SIGNIFICANCE, shapiro_wilk

# A fence is made of three scores, each of which may have been rounded to 32 bits.
_FLOAT32_ROUNDING = 3e-7
_SUBSTANTIVE_W = 0.95


@dataclass(frozen=True)
class Distribution:
    """A statistic is None if these scores leave it undefined."""

    n: int
    mean: float | None = None
    median: float | None = None
    iqm: float | None = None
    min: float | None = None
    max: float | None = None
    range: float | None = None
    std: float | None = None
    std_population: float | None = None
    skewness: float | None = None
    shapiro_w: float | None = None
    shapiro_p: float | None = None
    non_gaussian: bool | None = None
    substantively_non_gaussian: bool | None = None
    fences: Interval | None = None
    lower_outliers: int = 0
    upper_outliers: int = 0
    underperforming: int = 0
    overperforming: int = 0
    cvar: float | None = None
    mean_interval: Interval | None = None
    median_interval: Interval | None = None
    std_interval: Interval | None = None
    cvar_interval: Interval | None = None
    next_seed_bound: float | None = None
    next_seed_share: float | None = None
    constant: bool = False


def describe(scores: Floats, sign: int, diverged: int = 0, failed: int = 0) -> Distribution:
    """Describe finite scores. `sign` is 1 where lower is better, and -1 where higher is."""
    n = len(scores)
    if n == 0:
        return Distribution(n=0)
    # Sorted, so that the order of the rows changes no bit of a sum.
    scores = np.sort(scores)
    losses = np.concatenate([sign * scores, np.full(diverged, np.inf)])
    first, third = np.quantile(scores, [0.25, 0.75]).tolist()
    fences = Interval(first - 1.5 * (third - first), third + 1.5 * (third - first))
    sides = outlier_sides(scores, fences) * sign
    worse, better = int((sides > 0).sum()), int((sides < 0).sum())
    median_interval = intervals.median_interval(losses)
    cvar_interval = intervals.cvar_interval(losses)
    location = Distribution(
        n=n,
        mean=intervals.bounded_mean(scores),
        median=_finite(sign * float(np.median(losses))),
        iqm=_finite(sign * intervals.trimmed_mean(np.sort(losses), 0.25)),
        min=float(scores[0]),
        max=float(scores[-1]),
        range=float(scores[-1] - scores[0]),
        fences=fences,
        lower_outliers=better if sign > 0 else worse,
        upper_outliers=worse if sign > 0 else better,
        underperforming=worse,
        overperforming=better,
        cvar=_finite(sign * intervals.cvar(losses)),
        mean_interval=intervals.mean_interval(scores),
        median_interval=median_interval.times(sign) if median_interval else None,
        std_interval=intervals.std_interval(scores),
        cvar_interval=cvar_interval.times(sign) if cvar_interval else None,
    )
    if n == 1:
        return location
    if is_constant(scores):
        return replace(location, std=0.0, std_population=0.0, constant=True)
    z_scores, std = standardise(scores)
    spread = replace(
        location,
        std=std,
        std_population=std * math.sqrt((n - 1) / n),
        skewness=float(np.mean(z_scores**3) / np.mean(z_scores**2) ** 1.5),
        next_seed_bound=location.max if sign > 0 else location.min,
        next_seed_share=intervals.share_no_worse(n, diverged + failed),
    )
    if n < MIN_SCORES:
        return spread
    w, p = shapiro_wilk(scores)
    tested = replace(spread, shapiro_w=w, shapiro_p=p, non_gaussian=p < SIGNIFICANCE)
    return replace(tested, substantively_non_gaussian=p < SIGNIFICANCE and w < _SUBSTANTIVE_W)


def percentiles(scores: Floats, sign: int, diverged: int) -> dict[str, float | None]:
    """Diverged runs count as the worst, and a percentile that falls among them is None."""
    ordered = np.sort(scores)
    ahead = 0 if sign > 0 else diverged
    found: dict[str, float | None] = {}
    for percent in (5, 25, 75, 95):
        place = percent * (len(scores) + diverged - 1) / 100 - ahead
        finite = 0 <= place <= len(scores) - 1
        value = np.interp(place, np.arange(len(scores)), ordered) if finite else None
        found[f"p{percent:02}"] = None if value is None else float(value)
    return found


def outlier_sides(scores: Floats, fences: Interval) -> NDArray[np.int64]:
    """For each score: -1 below the fences, 1 above, and 0 between them or on one."""
    size = max(abs(fences.low), abs(fences.high))
    slack = ROUNDING * size + min(_FLOAT32_ROUNDING * size, (fences.high - fences.low) / 4000)
    return (scores > fences.high + slack).astype(np.int64) - (scores < fences.low - slack)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def histogram(scores: Floats, bins: int) -> list[int]:
    """Counts in equal bins. `np.histogram` refuses a range that is only a few bits wide."""
    if len(scores) == 0 or scores.min() == scores.max():
        return [len(scores)] if len(scores) else []
    shares = (scores - scores.min()) / (scores.max() - scores.min())
    places = np.minimum((shares * bins).astype(int), bins - 1)
    return [int(count) for count in np.bincount(places, minlength=bins)]


def seeds_needed(found: Distribution, precision: float | None) -> dict[float, int | None]:
    """The seeds needed to know the mean within ±precision, or else within three round margins."""
    if found.mean_interval is None or not found.std:
        return {}
    margins = [precision] if precision is not None else []
    if not margins:
        margin = found.std / math.sqrt(found.n) * 2
        power = math.floor(math.log10(margin))
        steps = [float(f"{m}e{p}") for p in range(power - 1, power + 2) for m in (1, 2, 5)]
        place = sum(step <= margin for step in steps)
        margins = [steps[place], steps[place - 1], steps[place - 2]]
    return {margin: intervals.seeds_for_margin(found.std, margin) for margin in margins}
