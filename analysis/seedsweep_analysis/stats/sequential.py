"""Tests and intervals that keep their error rate however often one looks, and whenever one stops.

Each rests on a martingale that starts at 1, and so by Ville's inequality ever reaches 1 / error
with a chance of at most that error. Seeds run along the last axis, and NaN is a run with no result.
`benchmarks/sequential_stopping.py` measures both on real scores, and
`benchmarks/false_verdicts.py` on scores that are made to mislead them.
"""

import math
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from seedsweep_analysis.stats import Floats

COLLAPSE_RATE = 0.1
"""A mean is called precise only after enough seeds to reveal a failure that is this frequent."""

# The part of the error that allows for such a seed not showing. The interval needs little of it.
_UNSEEN_SHARE = 0.6
# Smaller steps would save few seeds, and on a cluster each round costs two Jobs.
_GROWTH = 4 / 3
# Of the Gaussian mixture over effect sizes. It makes the interval tightest near 20 seeds.
_PRIOR_PRECISION = 2

Integers = NDArray[np.int64]


def round_sizes(first: int, most: int) -> list[int]:
    """The number of seeds after each round."""
    sizes = [min(first, most)]
    while sizes[-1] < most:
        sizes.append(min(math.ceil(_GROWTH * sizes[-1]), most))
    return sizes


def fewest_to_win(error: float) -> int:
    """How many wins in a row decide a pair."""
    return next(n for n in count(1) if _log_evidence(n, 0) >= -math.log(error))


def fewest_for_a_mean(error: float) -> int:
    return math.ceil(math.log(_UNSEEN_SHARE * error, 1 - COLLAPSE_RATE))


def first_winner(a: Floats, b: Floats, error: float) -> tuple[Integers, Integers]:
    """1 if `a` wins more seeds than it loses, -1 if `b` does, or else 0; and the seeds it took.

    A failed run never helps a claim: it is a defeat for its own side, and no win for the other.
    """

    def proven(own: Floats, other: Floats) -> NDArray[np.bool_]:
        wins, defeats = (x.cumsum(axis=-1) for x in (own < other, (own > other) | np.isnan(own)))
        return (wins > defeats) & (_log_evidence(wins, defeats) >= -math.log(error))

    winners = proven(a, b).astype(np.int64) - proven(b, a)
    first = (winners != 0).argmax(axis=-1)
    winner: Integers = np.take_along_axis(winners, first[..., None], axis=-1)[..., 0]
    return winner, np.where(winner, first + 1, a.shape[-1])


def margin_in_deviations(n: int, error: float) -> float:
    """Half the width of the mean's interval, in population standard deviations of the n scores.

    This is the confidence sequence of the t statistic under a Gaussian mixture.
    """
    if n < fewest_for_a_mean(error):
        return math.inf
    weight = n + _PRIOR_PRECISION
    level = (error**2 * _PRIOR_PRECISION / weight) ** (1 / n)
    return math.sqrt(weight * (1 - level) / (weight * level - _PRIOR_PRECISION))


def _log_evidence(wins: Integers | int, defeats: Integers | int) -> Floats:
    """The log likelihood ratio of a coin with a Beta(1/2, 1/2) bias against a fair coin."""
    mixture = betaln(wins + 0.5, defeats + 0.5) - betaln(0.5, 0.5)
    return np.asarray(mixture + (wins + defeats) * math.log(2))
