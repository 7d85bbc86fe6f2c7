"""When a run has taken far longer than its fellows."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from seedsweep_core.messages import Heartbeat, RunningRun

_MIN_FELLOWS = 3
_TIMES_THE_LONGEST = 5
_MIN_SECONDS = 30


class Overdue:
    def __init__(self, heartbeats: Iterable[Heartbeat], now: datetime) -> None:
        """`heartbeats` are those of all the sweep's pods, also the ones that have ended."""
        self._now = now
        self._fellows: Counter[str] = Counter()
        self._longest: dict[str, float] = {}
        for beat in heartbeats:
            for name, outcomes in beat.outcomes.items():
                self._fellows[name] += outcomes.ok
                self._longest[name] = max(self._longest.get(name, 0), outcomes.longest)

    def __call__(self, run: RunningRun) -> bool:
        if self._fellows[run.fingerprint] < _MIN_FELLOWS:
            return False
        limit = max(_TIMES_THE_LONGEST * self._longest[run.fingerprint], _MIN_SECONDS)
        return (self._now - run.since).total_seconds() > limit
