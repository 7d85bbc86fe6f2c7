"""Finds the bad seeds among losses: a second group, or a few that are cut off from the rest.

Both tests look at the gaps between sorted losses, so that a long tail seldom sets them off.
"""

import numpy as np
from scipy.special import betainc, betaincinv

from seedsweep_analysis.stats import Floats
from seedsweep_analysis.stats.intervals import ERROR, Interval

_MIN_SEEDS = 5
_CUT_OFF_LEVEL = 0.01
_VALLEYS_TRIED = 16


def set_apart(losses: Floats) -> int:
    """How many of the sorted, finite losses are set apart from the better ones."""
    count = _beyond_a_valley(losses)
    # A few more may lie scattered between two groups.
    return count + _cut_off(losses[: len(losses) - count])


def _beyond_a_valley(losses: Floats) -> int:
    """How many losses lie beyond a valley, or 0 if they have one peak.

    With one peak, whatever its skew or tails, the density falls away from any stretch on at least
    one side. So a valley is a stretch that is significantly emptier than both of its sides.
    """
    n = len(losses)
    if n < _MIN_SEEDS or losses[0] == losses[-1]:
        return 0
    values, step = _on_a_scale(losses)
    sizes = 2 ** np.arange(int(np.log2(n)) + 1)
    valleys = []
    for size in sizes[sizes <= n / 4].tolist():
        starts = np.arange(1, n - size - 1, max(1, size // 2))
        widths = values[starts + size] - values[starts] - step
        widest = widths.argsort()[-_VALLEYS_TRIED:]
        starts, widths = starts[widest, None], widths[widest, None].clip(1e-300)
        ends = starts + size
        below, above = np.minimum(sizes, starts), np.minimum(sizes, n - 1 - ends)
        sides = (
            (below, values[starts] - values[starts - below] + step),
            (above, values[ends + above] - values[ends] + step),
        )
        p = np.maximum(*(betainc(k, size, w / (w + widths)).min(axis=1) for k, w in sides))
        valleys.append((p.min() * (n - 1) / size, int(starts[p.argmin(), 0]), size))
    p, start, size = min(valleys)
    # More scores offer more stretches to try. This level was fitted by simulation, so that evenly
    # spread scores, the hardest case with one peak, pass it about 3% of the time.
    if p >= 10 / np.log2(n) ** 3.5:
        return 0
    return n - 1 - start - int(np.diff(values[start : start + size + 1]).argmax())


def _cut_off(losses: Floats) -> int:
    """How many losses lie beyond a gap that no exponential tail would leave.

    In such a tail, each gap times the number of losses beyond it has the same distribution. The gap
    must also be wider than the range of all better losses, because many tails are longer still.
    """
    n = len(losses)
    if n < _MIN_SEEDS or losses[0] == losses[-1]:
        return 0
    values, step = _on_a_scale(losses)
    values = values[n // 4 :]
    gaps, beyond = np.diff(values), np.arange(len(values) - 1, 0, -1)
    before = np.cumsum((gaps + step / 2) * beyond)[:-1]
    gaps, beyond = (gaps[1:] - step).clip(0), beyond[1:]
    log_p = -np.arange(1, len(gaps) + 1) * np.log1p(gaps * beyond / before)
    wide = (log_p < np.log(_CUT_OFF_LEVEL / (beyond * (beyond + 1)))) & (2 * beyond < n)
    wide &= gaps > values[1:-1]
    return int(beyond[wide.argmax()]) if wide.any() else 0


def _on_a_scale(losses: Floats) -> tuple[Floats, float]:
    """The losses from 0 to 1, and their resolution. Ties on a coarse grid are no sign of a peak."""
    width = losses[-1] - losses[0]
    values = (losses - losses[0]) / width
    gaps = np.diff(values)
    steps = gaps[gaps > 1e-12]
    # Two values alone show no grid, but 0.1 and 0.9 are hardly neighbours on one.
    return values, steps.min() if len(steps) > 1 else min(1, 0.1 * np.abs(losses).max() / width)


def rate_interval(count: int, unknown: int, total: int) -> Interval:
    """Clopper and Pearson's interval, which holds whether or not the `unknown` runs count."""
    most = count + unknown
    return Interval(
        float(betaincinv(count, total - count + 1, ERROR / 2)) if count else 0.0,
        float(betaincinv(most + 1, total - most, 1 - ERROR / 2)) if most < total else 1.0,
    )
