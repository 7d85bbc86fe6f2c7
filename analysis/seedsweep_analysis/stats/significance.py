"""Tests of significance that several parts share, and Holm's correction for making many of them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc, stdtr

from seedsweep_analysis.stats import Floats, standardise
from seedsweep_analysis.stats.intervals import ERROR, log_choose


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. A test that could not be made stays None, and does not count."""
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    steps = np.maximum.accumulate([min(1.0, p * (len(made) - i)) for i, (p, _) in enumerate(made)])
    adjusted = {place: float(step) for (_, place), step in zip(made, steps, strict=True)}
    return [adjusted.get(place) for place in range(len(p_values))]


def binomial_p_value(successes: int, trials: int, chance: float) -> float:
    """The one-sided binomial test."""
    return float(bdtrc(successes - 1, trials, chance)) if successes else 1.0


def surely_more_often(new: tuple[int, int], old: tuple[int, int]) -> bool:
    """Of two (events, runs): whether the new side has the higher rate, by Fisher's exact test."""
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
