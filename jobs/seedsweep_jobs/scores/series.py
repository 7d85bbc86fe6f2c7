"""Turns the values that a run gave for a metric into its score.

`printed_scores` finds them in a command's output, and `score_files` in what it wrote.
"""

import math
import re
from collections import deque
from collections.abc import Iterable

from seedsweep_core.spec import Metric

MAX_SERIES = 1000  # Longer series are per step, not per epoch; only their score is kept.
_ON_FRACTION = (
    ". Print the quotient, or give a pattern whose group is the percentage; "
    "for the count itself, spell the `/` after the group"
)

Found = float | str
"""A number, or the text that stood where one was expected."""


class NoScore(Exception):
    """The command gave no score that can be trusted. The message may quote its output in full."""


class Series:
    """A metric's values in order, in bounded memory."""

    def __init__(self, metric: Metric, found: Iterable[Found] = ()) -> None:
        self.metric = metric
        self.count = 0
        self._last: deque[float] = deque(maxlen=max(metric.window, MAX_SERIES))
        self._best, self._lower_is_better = math.nan, metric.goal == "min"
        self.unreadable: str | None = None
        for each in found:
            self.add(each)

    def add(self, found: Found) -> None:
        """Something that is no number is passed over, unless it is the last thing found."""
        if isinstance(found, str):
            self.unreadable = found
            return
        self.unreadable = None
        self.count += 1
        self._last.append(found)
        is_no_better = found >= self._best if self._lower_is_better else found <= self._best
        if not is_no_better and math.isfinite(found):  # Any value is better than the first NaN.
            self._best = found

    @property
    def values(self) -> list[float]:
        return list(self._last) if 1 < self.count <= MAX_SERIES else []

    def score(self) -> float:
        """Not finite if the last value is not, however good an earlier one was."""
        metric = self.metric
        if self.unreadable is not None:
            advice = _ON_FRACTION if re.match(r"\d+ ?/ ?\d", self.unreadable) else ""
            raise NoScore(
                f"{metric.name}: found '{self.unreadable}', which is not a number{advice}"
            )
        if not self.count:
            kind, text = ("label", metric.label) if metric.label else ("pattern", metric.pattern)
            raise NoScore(f"{metric.name}: the {kind} '{text}' matched nothing in the output")
        if metric.take == "last" or not math.isfinite(self._last[-1]):
            return self._last[-1]
        if metric.take == "best":
            return self._best
        window = list(self._last)[-metric.window :]
        return sum(window) / len(window)
