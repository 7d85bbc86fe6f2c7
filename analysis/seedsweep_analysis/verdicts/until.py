"""Decides how many seeds each experiment needs in a sweep with `until`.

Every call replays the rounds from the first, taking seeds in the plan's order. So the answer does
not depend on which runs ended first, on what else is stored, or on an earlier answer.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from seedsweep_analysis.stats import Floats, is_constant, sequential, standardise
from seedsweep_analysis.stats.intervals import ERROR
from seedsweep_core.ledger import gives_up


@dataclass(frozen=True)
class SeedLosses:
    """One experiment's losses, with an entry for each seed up to the sweep's maximum."""

    losses: Floats
    """NaN for a run that failed or is not stored."""
    stored: NDArray[np.bool_]


@dataclass
class Pair:
    a: str
    b: str
    winner: str | None = None
    seeds: int = 0
    """How many seeds it took to find the winner, or how many were tried without finding one."""


@dataclass
class Mean:
    experiment: str
    margin: float = math.inf
    precise: bool = False


@dataclass
class Rounds:
    most: int
    precision: float | None
    """The margin to which each mean must be known, or None for `until: ranked`."""
    pairs: list[Pair] = field(default_factory=list)
    means: list[Mean] = field(default_factory=list)
    seeds: dict[str, int] = field(default_factory=dict)
    """How many seeds each experiment has by the end of the current round."""
    final: bool = False

    @property
    def answered(self) -> bool:
        return all(pair.winner for pair in self.pairs) and all(m.precise for m in self.means)


def until_ranked(
    results: Mapping[str, SeedLosses], groups: Sequence[Sequence[str]], most: int
) -> Rounds:
    """An experiment stops once each of its pairs has a winner."""
    pairs = [Pair(a, b) for group in groups for a, b in combinations(group, 2)]
    rounds, error = Rounds(most, None, pairs), ERROR / max(len(pairs), 1)
    active = set(results)
    for size in sequential.round_sizes(sequential.fewest_to_win(error), most):
        if not _open_round(rounds, results, active, size):
            return rounds
        pairs = [pair for pair in pairs if {pair.a, pair.b} <= active]
        for pair in pairs:
            a, b = results[pair.a].losses[:size], results[pair.b].losses[:size]
            sign, pair.seeds = map(int, sequential.first_winner(a, b, error))
            pair.winner = {1: pair.a, -1: pair.b}.get(sign)
        pairs = [pair for pair in pairs if pair.winner is None]
        active = {name for pair in pairs for name in (pair.a, pair.b)}
    rounds.final = True
    return rounds


def until_precise(results: Mapping[str, SeedLosses], precision: float, most: int) -> Rounds:
    """An experiment stops once its mean is known to within ±precision."""
    error = ERROR / len(results)
    means = {name: Mean(name) for name in results}
    rounds, active = Rounds(most, precision, means=[*means.values()]), set(results)
    for size in sequential.round_sizes(sequential.fewest_for_a_mean(error), most):
        if not _open_round(rounds, results, active, size):
            return rounds
        for name in active:
            means[name].margin = _margin(results[name].losses[:size], error)
            means[name].precise = means[name].margin <= precision
        active = {name for name in active if not means[name].precise}
    rounds.final = True
    return rounds


def _open_round(
    rounds: Rounds, results: Mapping[str, SeedLosses], active: set[str], size: int
) -> bool:
    """Drops from `active` what was given up, and says whether the round's runs are all stored."""
    rounds.seeds |= {name: size for name in results if name in active}
    for name in [*active]:
        done = int((~np.isnan(results[name].losses[:size])).sum())
        if gives_up(done, int(results[name].stored[:size].sum()) - done):
            active.remove(name)
    return all(results[name].stored[:size].all() for name in active)


def _margin(losses: Floats, error: float) -> float:
    # Runs with no score leave the mean unknown, and equal scores give no estimate of the spread.
    if not np.isfinite(losses).all() or is_constant(losses):
        return math.inf
    n = len(losses)
    deviation = standardise(losses)[1] * math.sqrt((n - 1) / n)
    return deviation * sequential.margin_in_deviations(n, error)
