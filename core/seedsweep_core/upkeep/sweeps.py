"""The sweeps of a store: their revisions and plans, and which of them still run.

A document that cannot be read stops the survey, since what it needs would be unknown.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from seedsweep_core import layout
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.history import Revision
from seedsweep_core.messages import Prepared
from seedsweep_core.plan import Plan
from seedsweep_core.store import Entry
from seedsweep_core.store.holds import current
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.upkeep.inventory import Inventory
from seedsweep_core.upkeep.needs import Needs

ListSweeps = Callable[[], Iterable[SweepObject]]
"""Asks the cluster for all the sweep objects that use the store."""


@dataclass
class StoredSweep:
    name: str
    entries: list[Entry] = field(default_factory=list)
    """All keys in its folder."""
    plans: dict[Entry, set[str]] = field(default_factory=dict)
    """What each plan needs. Not every plan got as far as a revision."""
    reports: dict[str, str] = field(default_factory=dict)
    """By the key of its plan, each revision's report prefix. A local one's is empty."""
    marks: set[str] = field(default_factory=set)
    """Its deletion keys."""
    objects: list[SweepObject] = field(default_factory=list)
    held: list[Needs] = field(default_factory=list)
    """One for each `seedsweep run` of it that is in progress."""

    @property
    def is_live(self) -> bool:
        return bool(self.held) or any(map(_may_train, self.objects))

    @property
    def unplanned(self) -> list[SweepObject]:
        """Its objects that have yet to choose their runs and read their baselines."""
        planned = {each.key for each in self.plans}
        return [e for e in self.objects if not e.finished and e.plan_key not in planned]

    @property
    def is_starting(self) -> bool:
        """One that is suspended or waits may do so for ever, or for the room that `gc` makes."""
        return any(not (each.option("suspend") or _waits(each)) for each in self.unplanned)

    def is_deleted(self, plan_key: str) -> bool:
        is_current = any(each.plan_key == plan_key for each in self.objects)
        return layout.deletion_key(self.name, plan_key) in self.marks and not is_current

    @property
    def is_all_deleted(self) -> bool:
        keys = [*self.reports, *(each.key for each in self.plans)]
        return (
            bool(self.marks) and not (self.held or self.objects) and all(map(self.is_deleted, keys))
        )

    def kept_plans(self, since: float) -> list[Entry]:
        """One that never got to a revision is kept only if it was written after that time."""
        current_keys, live = {each.plan_key for each in self.objects}, self.is_live
        return [
            plan
            for plan in self.plans
            if not self.is_deleted(plan.key)
            and (
                live
                or plan.key in self.reports
                or plan.key in current_keys
                or plan.modified > since
            )
        ]

    def needs(self, since: float) -> set[str]:
        snapshots = {each.body["spec"].get("snapshot") or "" for each in self.objects}
        planned = (self.plans[each] for each in self.kept_plans(since))
        return snapshots.union(*planned, *(each.names for each in self.held))


class SweepReader:
    def __init__(self, inventory: Inventory, list_sweeps: ListSweeps | None) -> None:
        """Without `list_sweeps`, the store must not be a cluster's."""
        self._inventory, self._store, self._list_sweeps = inventory, inventory.store, list_sweeps
        self._plans: dict[Entry, set[str]] = {}
        self._revisions: dict[Entry, Revision | None] = {}

    def read(self, now: float, marks: Collection[str] = ()) -> dict[str, StoredSweep]:
        """`marks` are deletion keys that count as if they were stored.

        Holds and objects are read before the plans, since a sweep that ends leaves a revision
        first. Objects are read afterwards too, since a sweep that begins has its object first.
        """
        sweeps: dict[str, StoredSweep] = {}

        def named(name: str) -> StoredSweep:
            return sweeps.setdefault(name, StoredSweep(name))

        self._inventory.list_again("holds")
        leases = (entry for each in self._inventory["holds"].values() for entry in each)
        for entry in current(leases, "hold", now):
            if entry.size and (needs := Needs.find(self._store, entry.key)):
                named(needs.sweep).held.append(needs)
        objects = [*self._list_sweeps()] if self._list_sweeps else []
        self._inventory.list_again("sweeps")
        for each in [*objects, *(self._list_sweeps() if self._list_sweeps else ())]:
            named(each.name).objects.append(each)
        for name, entries in self._inventory["sweeps"].items():
            sweep, prefix = named(name), layout.deletions_prefix(name)
            sweep.entries = entries
            keys = (*marks, *(each.key for each in entries))
            sweep.marks = {key for key in keys if key.startswith(prefix)}
        self._store.map(self._read_documents, [*sweeps.values()])
        return sweeps

    def _read_documents(self, sweep: StoredSweep) -> None:
        for entry in sweep.entries:
            if not entry.key.endswith(".json"):
                continue
            folder = folder_of(entry)
            if folder == "requests" and not self._list_sweeps:
                raise InputError(
                    f"{self._store.url} is a cluster's store, and only the cluster knows which of "
                    "its sweeps still run; give the namespace with -n instead of --store"
                )
            try:
                if folder in ("plans", layout.LAST_LOCAL_PLAN):
                    sweep.plans[entry] = self._needs_of(entry)
                if folder == layout.LAST_LOCAL_PLAN:
                    sweep.reports[entry.key] = ""
                if folder == "revisions" and (revision := self._revision(entry)):
                    sweep.reports[revision.plan_key] = revision.report
            except StoreError:
                # A damaged sweep can still be deleted. What it needed is left to a later `gc`.
                if not sweep.is_deleted(entry.key):
                    raise
                if folder != "revisions":
                    sweep.plans[entry] = set()

    def _revision(self, entry: Entry) -> Revision | None:
        if entry not in self._revisions:
            self._revisions[entry] = Revision.find(self._store, entry.key)
        return self._revisions[entry]

    def _needs_of(self, entry: Entry) -> set[str]:
        if entry not in self._plans:
            if folder_of(entry) == layout.LAST_LOCAL_PLAN:
                plan = Plan.find(self._store, entry.key)
            else:
                plan = (Prepared.find(self._store, entry.key) or Prepared()).plan
            self._plans[entry] = Needs.of(plan).names if plan else set()
        return self._plans[entry]


def folder_of(entry: Entry) -> str:
    """The part of a key that follows the sweep's name."""
    return entry.key.split("/", 3)[2]


def _waits(sweep: SweepObject) -> bool:
    condition = sweep.status.condition("Waiting")
    return condition is not None and condition.status == "True"


def _may_train(sweep: SweepObject) -> bool:
    """An invalid edit ends a sweep without a report, while its earlier pods go on."""
    return not sweep.finished or sweep.status.report is None
