"""Two experiments head to head: how often a run of one beats a run of the other.

Each side is a mapping from seed to loss. Runs that share a seed can be correlated, so the seed,
not the run, is the unit of both the interval and the resampling.
"""

import math
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from seedsweep_analysis.stats import ROUNDING, Floats
from seedsweep_analysis.stats.intervals import Interval

MIN_SEEDS = 5
BUDGETS = (1, 3, 5, 10)

_Z = 1.959964
_DRAWS = 5000

Seed = TypeVar("Seed", bound=Hashable)


def win_probability(
    a: Mapping[Seed, float], b: Mapping[Seed, float]
) -> tuple[float, Interval | None]:
    """The share of all pairs of runs that `a` wins, ties counted as half, and its 95% interval."""
    losses_a, losses_b = np.array([*a.values()]), np.array([*b.values()])
    wins_of_a = _share_beaten(losses_a, losses_b)
    probability = float(wins_of_a.mean())
    seeds = min(len(a), len(b))
    if seeds < MIN_SEEDS:
        return probability, None
    defeats_of_b = 1 - _share_beaten(losses_b, losses_a)
    influence = dict.fromkeys([*a, *b], 0.0)
    for side, shares in ((a, wins_of_a), (b, defeats_of_b)):
        pulls = (shares - probability) / math.sqrt(len(side) * (len(side) - 1))
        for seed, pull in zip(side, pulls.tolist(), strict=True):
            influence[seed] += pull
    variance = math.fsum(pull**2 for pull in influence.values())
    return probability, _wilson(probability, _effective_trials(probability, variance, seeds))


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
    if better.keys() == worse.keys():
        second, other_picks = np.array([worse[seed] for seed in better]), picks
    else:
        second, other_picks = (
            np.array([*worse.values()]),
            generator.integers(len(worse), size=shape),
        )
    budgets = [budget for budget in BUDGETS if budget <= seeds]

    def lead(of_first: Floats, of_second: Floats) -> Floats:
        totals: Floats = (of_second[other_picks] - of_first[picks]).cumsum(axis=0)
        return totals[[budget - 1 for budget in budgets]]

    finite = np.nan_to_num(first, posinf=0), np.nan_to_num(second, posinf=0)
    by_score = lead(*finite)
    outcomes = np.sign(by_score) * (np.abs(by_score) > ROUNDING * np.median(np.abs(finite[0])))
    if np.isinf(first).any() or np.isinf(second).any():
        # The side that drew more diverged runs loses, whatever its scores.
        by_diverged = lead(np.isinf(first).astype(float), np.isinf(second).astype(float))
        outcomes = np.where(by_diverged == 0, outcomes, np.sign(by_diverged))
    return dict(zip(budgets, ((1 - outcomes.mean(axis=1)) / 2).tolist(), strict=True))


def _share_beaten(losses: Floats, rivals: Floats) -> Floats:
    ordered = np.sort(rivals)
    as_good = ordered.searchsorted(losses, "left") + ordered.searchsorted(losses, "right")
    return 1 - as_good / (2 * len(rivals))


def _effective_trials(probability: float, variance: float, seeds: int) -> float:
    """The number of coin tosses that would give this variance.

    Near a clean sweep the sample hides the rare upset, and its variance is far too small. There
    the cap falls to one toss a seed, the worst case for independent runs.
    """
    coin_variance = probability * (1 - probability)
    cap = seeds * (1 + 4 * coin_variance * math.log10(seeds))
    return min(cap, coin_variance / variance) if variance > ROUNDING**2 else seeds


def _wilson(share: float, trials: float) -> Interval:
    pull = _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin)))
