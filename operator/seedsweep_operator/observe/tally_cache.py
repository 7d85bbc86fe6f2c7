"""Tracks which runs are stored, with a number of listings that does not grow with the sweep.

Within an attempt, runs are added, and only the operator takes one away. So a complete experiment is
not listed again, and the others are listed in turn, or when a pod may have added to them.
"""

import itertools
from collections import Counter
from collections.abc import Iterable

from seedsweep_core import ledger
from seedsweep_core.ledger import Tally
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store
from seedsweep_operator.model.worker import Worker

_LISTED_IN_TURN = 8


class TallyCache:
    def __init__(self, store: Store, plan: Plan, attempt: str) -> None:
        self._store, self._plan, self._attempt = store, plan, attempt
        self._tallies: dict[str, Tally] = {}
        self._listed_at: dict[str, int] = {}
        self._clock = itertools.count(1)
        self._running: set[str] = set()
        self._reported: Counter[str] = Counter()

    def forget(self, fingerprint: str) -> None:
        self._tallies.pop(fingerprint, None)

    def tallies(self, running: set[str], workers: Iterable[Worker]) -> dict[str, Tally]:
        """They include every run that the `workers` have stored and no longer hold.

        They are exact if no Job is `running`, or one has ended since the last call.
        """
        reported = _reported(workers)
        names = [each.fingerprint for each in self._plan.experiments]
        due = [n for n in names if n not in self._tallies or reported[n] != self._reported[n]]
        growing = self._growing()
        if running and self._running <= running:
            growing = growing[:_LISTED_IN_TURN]
        self._store.map(self._list, [*dict.fromkeys(due + growing)])
        self._running, self._reported = running, reported
        return {name: self._tallies[name] for name in names}

    def _growing(self) -> list[str]:
        """The incomplete experiments, starting with the one that was listed longest ago."""
        growing = [
            each.fingerprint
            for each in self._plan.experiments
            if (tally := self._tallies.get(each.fingerprint))
            and (
                len(tally.done) < len(self._plan.seeds)
                or (each.check_determinism and not tally.repeated)
            )
        ]
        return sorted(growing, key=self._listed_at.__getitem__)

    def _list(self, fingerprint: str) -> None:
        tally = ledger.read_tally(self._store, fingerprint, self._plan.seeds, self._attempt)
        self._listed_at[fingerprint] = next(self._clock)
        self._tallies[fingerprint] = tally


def _reported(workers: Iterable[Worker]) -> Counter[str]:
    """A number for each experiment, which grows when a pod stores a run or ends with one."""
    counts: Counter[str] = Counter()
    for worker in workers:
        beat = worker.beat
        counts.update({name: each.ok + each.bad for name, each in beat.outcomes.items()})
        if worker.gone:
            counts.update(run.fingerprint for run in beat.running)
            counts.update(group.fingerprint for group in beat.waiting)
    return counts
