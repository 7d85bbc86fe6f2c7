"""Functions from arrays of scores to statistics, with no I/O and no state.

A *loss* is a score whose sign is set so that lower is better. A diverged run has an infinite loss.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

# Scores that differ by less than this share of their size differ by rounding alone.
ROUNDING = 1e-12
# Sums of larger scores would overflow, so such a score counts as not finite.
LARGEST = 1e300


def is_constant(values: Floats) -> bool:
    """Whether finite values are all the same, rounding aside."""
    return bool(np.ptp(values) <= max(ROUNDING * np.abs(values).max(), 1 / LARGEST))


def standardise(values: Floats) -> tuple[Floats, float]:
    """Z-scores and the sample standard deviation, without overflow on a run that blew up."""
    centred = values - values.mean()
    largest = np.abs(centred).max()
    unit_std = (centred / largest).std(ddof=1)
    return centred / largest / unit_std, float(unit_std * largest)
