"""Tracks which runs are stored, with a number of listings that does not grow with the sweep.

Within an attempt, runs are only ever added. So a complete experiment is never listed again, and the
others are listed in turn, or when a heartbeat shows that their pod has stored a run.
"""

import itertools
from collections.abc import Sequence

from seedsweep_core import ledger
from seedsweep_core.ledger import SeedGroup, Tally
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store
from seedsweep_operator.model.progress import count_finished

_LISTED_IN_TURN = 8


class TallyCache:
    def __init__(self, store: Store, plan: Plan, attempt: str) -> None:
        self._store, self._plan, self._attempt = store, plan, attempt
        self._tallies: dict[str, Tally] = {}
        self._listed_at: dict[str, int] = {}
        self._clock = itertools.count(1)
        self._running: set[str] = set()

    def tallies(
        self, running: set[str], indexes: Sequence[tuple[Sequence[SeedGroup], int]]
    ) -> dict[str, Tally]:
        """The tallies are exact if no Job is `running`, or one has ended since the last call.

        `indexes` gives, for each index of those Jobs, its seeds and how many runs it has reported.
        """
        unread = [
            e.fingerprint for e in self._plan.experiments if e.fingerprint not in self._tallies
        ]
        growing = self._growing()
        if running and self._running <= running:
            growing = growing[:_LISTED_IN_TURN]
        self._store.map(self._list, unread + growing)
        self._store.map(lambda index: self._catch_up(*index), indexes)
        self._running = running
        return {
            each.fingerprint: self._tallies[each.fingerprint] for each in self._plan.experiments
        }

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

    def _catch_up(self, groups: Sequence[SeedGroup], stored: int) -> None:
        """A pod trains its groups in order, so its new runs are in the first incomplete ones."""
        behind = stored - count_finished(groups, self._tallies)
        for group in groups:
            if behind <= 0:
                return
            before = count_finished([group], self._tallies)
            if before < len(group.seeds) and group.fingerprint in self._tallies:
                self._list(group.fingerprint)
                behind -= count_finished([group], self._tallies) - before
