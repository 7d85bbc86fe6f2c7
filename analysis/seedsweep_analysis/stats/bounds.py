"""Whether a figure keeps to a bound, given an interval for it. Doubt is an answer of its own."""

import math

from seedsweep_analysis.stats.intervals import Interval
from seedsweep_core.published import Verdict


def within(interval: Interval, lowest: float | None, highest: float | None) -> Verdict:
    allowed = Interval(
        -math.inf if lowest is None else lowest, math.inf if highest is None else highest
    )
    if interval.low > allowed.high or interval.high < allowed.low:
        return "violated"
    return "met" if allowed.low <= interval.low and interval.high <= allowed.high else "undecided"


def difference(new: float, around_new: Interval, old: float, around_old: Interval) -> Interval:
    """For new − old, from each side's own interval (the method of variance estimates recovery).

    It takes the sides as independent. Shared seeds make it wider than it need be.
    """
    return Interval(
        new - old - math.hypot(new - around_new.low, around_old.high - old),
        new - old + math.hypot(around_new.high - new, old - around_old.low),
    )


def no_worse(rise: Interval, margin: float | None, noticeable: float) -> Verdict:
    """`rise` is that of a loss. Equality can never be shown, so with no `margin` any certain rise
    is a violation, and the expectation is met once a `noticeable` one is ruled out."""
    if rise.low > (margin or 0):
        return "violated"
    return "met" if rise.high <= (noticeable if margin is None else margin) else "undecided"
