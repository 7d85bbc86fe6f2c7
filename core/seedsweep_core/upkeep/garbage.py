"""Decides which keys may be removed. It only reads the store.

A thing goes if no kept plan needs it, and either it is older than its retention or a deleted plan
was the last to need it. A thing that stays keeps all that it refers to.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields

from seedsweep_core import layout
from seedsweep_core.store import Entry
from seedsweep_core.store.holds import current
from seedsweep_core.upkeep.inventory import (
    FOLDERS_OF_RUNS,
    INTERIM_FOLDERS,
    OF_EXPERIMENTS,
    OTHER,
    RECORDS,
    Inventory,
    Things,
    digests_in,
)
from seedsweep_core.upkeep.run_folders import RunFolders
from seedsweep_core.upkeep.sweeps import StoredSweep, folder_of

DAY = 86_400.0
# Local runs note here which inputs made each file in the project.
_OUTPUT_LOG = "made.jsonl"
_AGAIN_MARKER = "/afresh"


@dataclass(frozen=True)
class Retention:
    """For how many seconds after their last write things are kept that could be removed."""

    unused: float = 7 * DAY
    """Runs, data and plans that no revision has."""
    snapshots: float = 7 * DAY
    """Code snapshots and packages that no revision has."""
    checkpoints: float = 7 * DAY
    """Of unfinished runs that no live sweep is training."""
    interim: float = DAY
    """Interim reports, the operator's notes, and the files of tries that do not count."""
    logs: float = math.inf
    """Of runs that have ended. A log goes with its run in any case."""

    @classmethod
    def all(cls, seconds: float) -> "Retention":
        return cls(**{each.name: seconds for each in fields(cls)})


class Garbage:
    def __init__(
        self,
        inventory: Inventory,
        sweeps: Mapping[str, StoredSweep],
        retention: Retention,
        now: float,
    ) -> None:
        self._inventory, self._folders = inventory, RunFolders(inventory)
        self._sweeps = [*sweeps.values()]
        self._retention, self._now = retention, now
        self._since = now - retention.unused
        self._needed: set[str] = set()
        self._live: set[str] = set()
        self._released: set[str] = set()
        for sweep in self._sweeps:
            self._needed |= (needs := sweep.needs(self._since))
            self._live |= needs if sweep.is_live else set()
            for plan, names in sweep.plans.items():
                self._released |= names if sweep.is_deleted(plan.key) else set()

    def find(self) -> list[Entry]:
        """In no order. `removal_order` says which must go first."""
        inventory = self._inventory
        experiments: Things = {}
        for top in OF_EXPERIMENTS:
            for fingerprint, entries in inventory[top].items():
                experiments.setdefault(fingerprint, []).extend(entries)
        unwanted = self._unwanted(experiments, self._retention.unused)
        kept = self._needed | (experiments.keys() - unwanted)
        found = [
            *self._of_runs(unwanted),
            *self._of_run_folders(unwanted, kept),
            *self._of_versions(kept),
            *self._of_snapshots(),
            *self._of_data(),
            *self._expired_leases(),
        ]
        return found + [entry for sweep in self._sweeps for entry in self._of_sweep(sweep, kept)]

    def _is_old(self, entries: Iterable[Entry], seconds: float) -> bool:
        # The store's clock is known as of the start of the turn, so an age can be below zero.
        return all(max(self._now - each.modified, 0) >= seconds for each in entries)

    def _unwanted(
        self, things: Things, seconds: float, also_needed: Iterable[str] = ()
    ) -> set[str]:
        return {
            name
            for name in things.keys() - self._needed - {*also_needed}
            if name in self._released or self._is_old(things[name], seconds)
        }

    def _of_runs(self, unwanted: set[str]) -> Iterator[Entry]:
        inventory, retention = self._inventory, self._retention
        for top in {*OF_EXPERIMENTS} - {*FOLDERS_OF_RUNS}:
            yield from _entries(inventory[top], unwanted)
        checkpoints = inventory["checkpoints"]
        for entry in _entries(checkpoints, checkpoints.keys() - unwanted - self._live):
            if self._is_old([entry], retention.checkpoints):
                yield entry
        for fingerprint in inventory["logs"].keys() - unwanted:
            ended = {each.key for each in inventory["runs"].get(fingerprint, ())}
            for entry in inventory["logs"][fingerprint]:
                is_over = fingerprint not in self._live or f"runs{entry.key[4:]}" in ended
                if is_over and self._is_old([entry], retention.logs):
                    yield entry

    def _of_run_folders(self, unwanted: set[str], kept: set[str]) -> Iterator[Entry]:
        doubtful = {
            folder: entries
            for folder, entries in self._folders.spare_tries(kept - self._live).items()
            if self._is_old(entries, self._retention.interim)
        }
        doubtful |= self._folders.of(unwanted)
        return _entries(doubtful, doubtful.keys() - self._folders.named(doubtful, kept))

    def _of_versions(self, kept: set[str]) -> Iterator[Entry]:
        """An `afresh` marker stays, or runs that `--again` set aside would count once more."""
        inventory = self._inventory
        versions, inputs = inventory["versions"], inventory["inputs"]
        documents = [e for e in _entries(versions) if e.key.endswith(".json")]
        named = {e.key: names for e, names in inventory.read(documents, _fingerprint_in).items()}
        in_use: set[str] = set()
        for version, entries in versions.items():
            names = {*named.get(f"versions/{version}.json", ())}
            parts = {each.key.rpartition("/")[2] for each in entries}
            is_due = names & self._released or self._is_old(entries, self._retention.unused)
            if names & kept or not is_due:
                in_use |= parts
            else:
                self._released |= parts
                yield from (each for each in entries if not each.key.endswith(_AGAIN_MARKER))
        # A run that ends adds its inputs without a hold, and may find them stored already.
        if any(sweep.is_live for sweep in self._sweeps):
            return
        self._released |= inventory.named_by(_entries(inputs, self._released - in_use))
        if self._unwanted(inputs, self._retention.unused, in_use):
            in_use |= inventory.named_by(inventory[OTHER].get(_OUTPUT_LOG, ()))
            in_use |= inputs.keys() - self._unwanted(inputs, self._retention.unused)
            in_use |= inventory.named_by(_entries(inputs, in_use))
            yield from _entries(inputs, self._unwanted(inputs, self._retention.unused, in_use))

    def _of_snapshots(self) -> Iterator[Entry]:
        """A snapshot's list of files also names its arrays and its wheels."""
        inventory, seconds = self._inventory, self._retention.snapshots
        things = inventory["snapshots"] | inventory["environments"]
        lists = {
            name: [each for each in entries if each.key.endswith(".json")]
            for name, entries in inventory["snapshots"].items()
        }
        self._released |= inventory.named_by(_entries(lists, self._released))
        if unwanted := self._unwanted(things, seconds):
            in_use = inventory.named_by(_entries(lists, lists.keys() - unwanted))
            yield from _entries(things, unwanted - in_use)

    def _of_data(self) -> Iterator[Entry]:
        """A note on a parsed file is believed, so it goes as soon as any of its arrays do."""
        inventory = self._inventory
        things = inventory["data"] | inventory["baselines"]
        if unwanted := self._unwanted(things, self._retention.unused):
            yield from _entries(things, unwanted)
            notes = inventory.read(_entries(inventory["sources"]), digests_in)
            yield from (entry for entry, names in notes.items() if not unwanted.isdisjoint(names))

    def _expired_leases(self) -> set[Entry]:
        leases = {*_entries(self._inventory["holds"])}
        # Well after they have stopped counting, as a dry run has only this machine's clock.
        past = self._now - 3600
        return leases - {*current(leases, "hold", past), *current(leases, "turn", past)}

    def _of_sweep(self, sweep: StoredSweep, kept: set[str]) -> Iterator[Entry]:
        if sweep.is_all_deleted:
            yield from sweep.entries
            return
        yield from sweep.plans.keys() - {*sweep.kept_plans(self._since)}
        statuses = [] if sweep.is_live else [each.status for each in sweep.objects]
        shown = [each.report or "" for each in statuses]
        reports = {key: sweep.is_deleted(plan) for plan, key in sweep.reports.items()}
        for entry in sweep.entries:
            folder, parent = folder_of(entry), entry.key.rpartition("/")[0]
            if folder == "reports" and parent in reports:
                is_garbage = reports[parent]
            elif sweep.is_live or any(url.endswith(f"/{parent}/") for url in shown):
                is_garbage = False
            elif folder == "weights":
                is_garbage = self._is_unused_weights(entry, parent.rpartition("/")[2], kept)
            else:
                spare = ("reports", *(["interim"] if sweep.objects else INTERIM_FOLDERS))
                is_garbage = folder in spare and self._is_old([entry], self._retention.interim)
            if is_garbage:
                yield entry

    def _is_unused_weights(self, entry: Entry, fingerprint: str, kept: set[str]) -> bool:
        is_due = fingerprint in self._released or self._is_old([entry], self._retention.unused)
        return is_due and fingerprint not in kept


def _entries(things: Things, names: Iterable[str] | None = None) -> Iterator[Entry]:
    return (each for name in (things if names is None else names) for each in things.get(name, ()))


def _fingerprint_in(version: bytes) -> list[str]:
    return [each.decode() for each in re.findall(rb'"fingerprint": ?"(\w+)"', version)]


def removal_order(entry: Entry) -> int:
    """What refers to a thing goes before it, so that a removal can stop at any key.

    A deleted sweep's plans and marks go last, so that the next `gc` finishes its deletion.
    """
    top = entry.key.partition("/")[0]
    if top == "sweeps":
        last = {"plans": 4, layout.LAST_LOCAL_PLAN: 4, "revisions": 5, "deleted": 6}
        return last.get(folder_of(entry), 2)
    if top == "versions":
        return 0 if entry.key.endswith(".json") else 2
    if top in (*RECORDS, "sources") or (top == "snapshots" and entry.key.endswith(".json")):
        return 1
    return 3 if top == "inputs" else 2
