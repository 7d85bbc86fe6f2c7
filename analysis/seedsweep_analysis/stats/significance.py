"""Tests of significance, Holm's correction, and checks of an interval against a limit."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc, stdtr

from seedsweep_analysis.stats import Floats, standardise
from seedsweep_analysis.stats.intervals import ERROR, Interval, log_choose
from seedsweep_core.published import Verdict


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. A test that could not be made stays None, and does not count."""
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    steps = np.maximum.accumulate([min(1.0, p * (len(made) - i)) for i, (p, _) in enumerate(made)])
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


def within_limits(interval: Interval, lowest: float | None, highest: float | None) -> Verdict:
    allowed = Interval(
        -math.inf if lowest is None else lowest, math.inf if highest is None else highest
    )
    if interval.low > allowed.high or interval.high < allowed.low:
        return "violated"
    return "met" if allowed.low <= interval.low and interval.high <= allowed.high else "undecided"


def difference_interval(
    new: float, around_new: Interval, old: float, around_old: Interval
) -> Interval:
    """The interval of new − old, by the method of variance estimates recovery (MOVER).

    It treats the sides as independent, so it is wider than it need be if they share seeds.
    """
    return Interval(
        new - old - math.hypot(new - around_new.low, around_old.high - old),
        new - old + math.hypot(around_new.high - new, old - around_old.low),
    )


def no_worse(rise: Interval, margin: float | None, noticeable: float) -> Verdict:
    """Judges the interval of a rise in loss. Equality can never be shown, so with no `margin` any
    significant rise is a violation, and it is enough to rule out a `noticeable` one."""
    if rise.low > (margin or 0):
        return "violated"
    return "met" if rise.high <= (noticeable if margin is None else margin) else "undecided"
