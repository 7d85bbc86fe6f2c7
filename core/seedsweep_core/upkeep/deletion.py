"""Deletes sweeps or revisions, with all that only they needed.

It first marks them with empty keys, which a full store still takes. From then on they count as
deleted, and if the removal is cut short, the next `gc` finishes it.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from seedsweep_core import layout
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.history import numbered, revisions
from seedsweep_core.store import Entry, Store
from seedsweep_core.store.holds import LASTS_SECONDS
from seedsweep_core.upkeep.collector import PATIENCE_SECONDS, Collector
from seedsweep_core.upkeep.garbage import Retention
from seedsweep_core.upkeep.sweeps import ListSweeps, StoredSweep, folder_of

_NOTHING_ELSE = Retention.all(math.inf)


class Target(NamedTuple):
    name: str
    number: int | None = None
    """A revision. None is the whole sweep."""

    def __str__(self) -> str:
        return self.name if self.number is None else f"{self.name}@{self.number}"


class Deletion:
    def __init__(
        self, store: Store, targets: Sequence[Target], list_sweeps: ListSweeps | None = None
    ) -> None:
        self._store, self._targets = store, targets
        self._collector = Collector(store, list_sweeps)
        self._collector.inventory.list_again("sweeps")  # The first listing may have left keys out.
        self._plans = {target: [*self._plans_of(target)] for target in targets}
        self._marks = {
            layout.deletion_key(target.name, key)
            for target, keys in self._plans.items()
            for key in keys
        }

    def preview(self) -> list[Entry]:
        """What would be removed. Raises InputError if any of the targets must stay."""
        self._check(self._collector.reader.read(time.time(), self._marks))
        return self._collector.find(_NOTHING_ELSE, self._marks)

    def carry_out(self, patience: float = PATIENCE_SECONDS) -> list[Entry]:
        self._collector.remove(_NOTHING_ELSE, self._marks, self._mark, patience)
        return self._collector.removed

    def _plans_of(self, target: Target) -> Iterator[str]:
        name, stored = target.name, self._collector.inventory["sweeps"]
        if target.number is not None and name in stored:
            yield numbered(revisions(self._store, name), name, target.number).plan_key
            return
        # A request is named like its plan, and is all that a sweep has until it is prepared.
        folders = ("plans", "revisions", "requests", layout.LAST_LOCAL_PLAN)
        yield from [e.key for e in stored.get(name, ()) if folder_of(e) in folders] or ["nothing"]

    def _check(self, sweeps: Mapping[str, StoredSweep]) -> None:
        compared = {
            expectation.get("baseline"): each.name
            for sweep in sweeps.values()
            for each in sweep.unplanned
            for expectation in each.body["spec"].get("expect") or ()
        }
        for target, plans in self._plans.items():
            if target.name in compared:
                raise InputError(
                    f"the sweep {compared[target.name]} has {target.name} as its baseline, and has "
                    "not read it yet; wait until it trains, or remove it"
                )
            if (sweep := sweeps.get(target.name)) is None:
                advice = f" {suggest(target.name, sweeps)}" if sweeps else ""
                raise InputError(f"{self._store.url} has no sweep '{target.name}'.{advice}")
            if sweep.held:
                raise InputError(
                    f"{target.name} is running; stop it first. A run that was killed counts for "
                    f"{LASTS_SECONDS['hold'] // 60} more minutes"
                )
            if any(target.number is None or each.plan_key in plans for each in sweep.objects):
                raise InputError(
                    f"the sweep on the cluster still uses {target}; first remove that with "
                    f"`kubectl delete seedsweep {target.name} -n {sweep.objects[0].namespace}`"
                )

    def _mark(self, sweeps: Mapping[str, StoredSweep]) -> None:
        self._check(sweeps)
        for name in {each.name for each in self._targets if each.number is not None}:
            # The date of a revision of 0.2.0, and so its number, is worked out from its runs.
            for each in revisions(self._store, name):
                if each.plan_key.endswith(layout.LAST_LOCAL_PLAN):
                    each.store_for(self._store, name)
        self._store.map(lambda key: self._store.put(key, b""), sorted(self._marks))
