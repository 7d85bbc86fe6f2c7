"""Reduces the values that a run gave for a metric to its score: the last, the best or a mean."""

import math
import re
from collections import deque
from collections.abc import Iterable

from seedsweep_core.score_files import NoScore, Value
from seedsweep_core.spec import Metric

MAX_SERIES = 1000  # Longer series are per step, not per epoch; only their score is kept.
_FRACTION_HINT = (
    ". Print the fraction as a decimal, or give a pattern whose group is the percentage. To use "
    "the count itself, write the `/` after the pattern's group"
)


class Series:
    """A metric's values in order, in bounded memory."""

    def __init__(self, metric: Metric, found: Iterable[Value] = ()) -> None:
        self.metric = metric
        self.count = 0
        self._last: deque[float] = deque(maxlen=max(metric.window, MAX_SERIES))
        self._best, self._lower_is_better = math.nan, metric.goal == "min"
        self.unreadable: str | None = None
        for each in found:
            self.add(each)

    def add(self, found: Value) -> None:
        """Text that is not a number is skipped, unless it is the last thing found."""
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
        """A last value of NaN or infinity is the score, however good an earlier one was."""
        metric = self.metric
        if self.unreadable is not None:
            fix = _FRACTION_HINT if re.match(r"\d+ ?/ ?\d", self.unreadable) else ""
            raise NoScore(f"{metric.name}: found '{self.unreadable}', which is not a number{fix}")
        if not self.count:
            kind, text = ("label", metric.label) if metric.label else ("pattern", metric.pattern)
            raise NoScore(f"{metric.name}: the {kind} '{text}' matched nothing in the output")
        if metric.take == "last" or not math.isfinite(self._last[-1]):
            return self._last[-1]
        if metric.take == "best":
            return self._best
        window = list(self._last)[-metric.window :]
        return sum(window) / len(window)
