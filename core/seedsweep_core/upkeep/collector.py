"""Removes what no sweep needs, while sweeps run and start beside it.

The store is listed once, and the long reads are done, before the collector takes its turn. In the
turn it lists again only what can have made a thing needed. A sweep that starts waits for one batch.
"""

import itertools
import time
from collections.abc import Callable, Collection, Mapping

from seedsweep_core.store import Entry, Store
from seedsweep_core.store.holds import StoreBusy, turn
from seedsweep_core.upkeep.garbage import Garbage, Retention, removal_order
from seedsweep_core.upkeep.inventory import FOLDERS_OF_RUNS, RECORDS, Inventory
from seedsweep_core.upkeep.sweeps import ListSweeps, StoredSweep, SweepReader

PATIENCE_SECONDS = 60.0
_BATCH = 500
_PAUSE_SECONDS = 2
_SMALL_FOLDERS = ("versions", "snapshots", "sources", "inputs")


class Collector:
    def __init__(self, store: Store, list_sweeps: ListSweeps | None = None) -> None:
        self.inventory, self._store = Inventory(store), store
        self.reader = SweepReader(self.inventory, list_sweeps)
        self.removed: list[Entry] = []

    def find(
        self, retention: Retention, marks: Collection[str] = (), now: float | None = None
    ) -> list[Entry]:
        """What would be removed now, if these deletion keys were stored too."""
        now = time.time() if now is None else now
        return self.garbage(self.reader.read(now, marks), retention, now)

    def remove(
        self,
        retention: Retention,
        marks: Collection[str] = (),
        first: Callable[[Mapping[str, StoredSweep]], None] | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        """Adds to `removed`. `first` stores the `marks`, at a time when no sweep can start."""
        deadline = time.monotonic() + patience
        while True:
            before = len(self.removed)
            with turn(self._store, deadline - time.monotonic()) as lease:
                sweeps = self.reader.read(now := lease.look()[1], marks)
                if not (starting := [name for name, each in sweeps.items() if each.is_starting]):
                    if first:
                        first(sweeps)
                        first, marks = None, ()
                        sweeps = self.reader.read(now)
                    if self._remove(self._settled(sweeps, retention, now), lease.may_remove):
                        return
            if len(self.removed) > before:
                deadline = time.monotonic() + patience
            elif time.monotonic() >= deadline:
                who = f"the sweep {starting[0]} is" if starting else "sweeps keep"
                raise StoreBusy(
                    f"{who} starting, and may reuse any of {self._store.url}; try again later"
                )
            time.sleep(_PAUSE_SECONDS)

    def garbage(
        self, sweeps: Mapping[str, StoredSweep], retention: Retention, now: float
    ) -> list[Entry]:
        found = Garbage(self.inventory, sweeps, retention, now).find()
        return [*{*found}.difference(self.removed)]

    def _settled(
        self, sweeps: Mapping[str, StoredSweep], retention: Retention, now: float
    ) -> list[Entry]:
        self.inventory.list_again(*_SMALL_FOLDERS)
        found = self.garbage(sweeps, retention, now)
        if any(each.key.partition("/")[0] in FOLDERS_OF_RUNS for each in found):
            self.inventory.list_again(*RECORDS)  # A newer record may name one of those folders.
            found = self.garbage(sweeps, retention, now)
        return found

    def _remove(self, garbage: list[Entry], may_remove: Callable[[], bool]) -> bool:
        """False if it had to give way."""
        for _, group in itertools.groupby(sorted(garbage, key=removal_order), removal_order):
            entries = sorted(group)
            for start in range(0, len(entries), _BATCH):
                if not may_remove():
                    return False
                batch = entries[start : start + _BATCH]
                self._store.delete_many([each.key for each in batch])
                self.removed += batch
        return True


def collect(
    store: Store,
    retention: Retention,
    list_sweeps: ListSweeps | None = None,
    dry_run: bool = False,
    patience: float = PATIENCE_SECONDS,
) -> list[Entry]:
    """What `seedsweep gc` does. Returns what was removed, or would be.

    Raises StoreBusy if a sweep takes longer than `patience` seconds to start.
    """
    collector = Collector(store, list_sweeps)
    found = collector.find(retention)
    if dry_run or not found:
        return found
    collector.remove(retention, patience=patience)
    return collector.removed
