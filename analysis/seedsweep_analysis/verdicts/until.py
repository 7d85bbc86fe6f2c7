"""How many seeds each experiment of a sweep with `until` needs.

The rounds are played anew from the first, each on the first seeds in order. So the answer depends
neither on which runs ended first, nor on what else the store holds, nor on any earlier answer.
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
    """One experiment's, with an entry for each seed up to the maximum."""

    losses: Floats
    """NaN for a run that failed or is not stored."""
    stored: NDArray[np.bool_]

    def hopeless(self, seeds: int) -> bool:
        done = int((~np.isnan(self.losses[:seeds])).sum())
        return gives_up(done, int(self.stored[:seeds].sum()) - done)


@dataclass
class Pair:
    a: str
    b: str
    winner: str | None = None
    seeds: int = 0
    """That it took to tell, or that have been looked at in vain."""


@dataclass
class Mean:
    experiment: str
    margin: float = math.inf
    precise: bool = False


@dataclass
class Rounds:
    most: int
    precision: float | None
    """None where the question is the ranking."""
    pairs: list[Pair] = field(default_factory=list)
    means: list[Mean] = field(default_factory=list)
    seeds: dict[str, int] = field(default_factory=dict)
    """By experiment, up to the end of the round that is open."""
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
    going = set(results)
    for size in sequential.round_sizes(sequential.fewest_to_win(error), most):
        if not _is_stored(rounds, results, going, size):
            return rounds
        pairs = [pair for pair in pairs if {pair.a, pair.b} <= going]
        for pair in pairs:
            a, b = results[pair.a].losses[:size], results[pair.b].losses[:size]
            sign, pair.seeds = map(int, sequential.first_winner(a, b, error))
            pair.winner = {1: pair.a, -1: pair.b}.get(sign)
        pairs = [pair for pair in pairs if pair.winner is None]
        going = {name for pair in pairs for name in (pair.a, pair.b)}
    rounds.final = True
    return rounds


def until_precise(results: Mapping[str, SeedLosses], precision: float, most: int) -> Rounds:
    """An experiment stops once its mean is known to within ±precision."""
    error = ERROR / len(results)
    means = {name: Mean(name) for name in results}
    rounds, going = Rounds(most, precision, means=[*means.values()]), set(results)
    for size in sequential.round_sizes(sequential.fewest_for_a_mean(error), most):
        if not _is_stored(rounds, results, going, size):
            return rounds
        for name in going:
            means[name].margin = _margin(results[name].losses[:size], error)
            means[name].precise = means[name].margin <= precision
        going = {name for name in going if not means[name].precise}
    rounds.final = True
    return rounds


def _is_stored(
    rounds: Rounds, results: Mapping[str, SeedLosses], going: set[str], size: int
) -> bool:
    """Opens a round for those that are `going`, and takes out of them any that was given up."""
    rounds.seeds |= {name: size for name in results if name in going}
    going -= {name for name in going if results[name].hopeless(size)}
    return all(results[name].stored[:size].all() for name in going)


def _margin(losses: Floats, error: float) -> float:
    # The runs that survived say nothing of the others, nor do ties of how far off the next may be.
    if not np.isfinite(losses).all() or is_constant(losses):
        return math.inf
    n = len(losses)
    deviation = standardise(losses)[1] * math.sqrt((n - 1) / n)
    return deviation * sequential.margin_in_deviations(n, error)
