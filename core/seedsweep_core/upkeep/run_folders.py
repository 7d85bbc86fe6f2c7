"""The folders in which runs keep their files, and which of them a record names.

A run that was copied to a new version still names the folder under its first fingerprint. So only
the records can tell, and they are read just for the seeds whose folders are in doubt.
"""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from seedsweep_core.store import Entry
from seedsweep_core.upkeep.inventory import FOLDERS_OF_RUNS, RECORDS, Inventory, Things


class RunFolders:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def of(self, fingerprints: Iterable[str], tops: Iterable[str] = FOLDERS_OF_RUNS) -> Things:
        """The keys in each `files/FINGERPRINT/SEED/TRY` and `run-dirs/FINGERPRINT/SEED`."""
        folders: Things = {}
        for things in (self._inventory[top] for top in tops):
            for entry in (each for name in fingerprints for each in things.get(name, ())):
                depth = 4 if entry.key.startswith("files/") else 3
                folders.setdefault("/".join(entry.key.split("/")[:depth]), []).append(entry)
        return folders

    def spare_tries(self, fingerprints: set[str]) -> Things:
        """The tries of the seeds that have more than one, or have no record."""
        folders = self.of(fingerprints, ["files"])
        tries = Counter(map(_run_of, folders))
        recorded = {
            _run_of(e.key) for e in self._records(fingerprints) if e.key.startswith("runs/")
        }
        return {
            folder: entries
            for folder, entries in folders.items()
            if tries[run := _run_of(folder)] > 1 or run not in recorded
        }

    def named(self, folders: Iterable[str], kept: set[str]) -> set[str]:
        """Includes each of these folders that a record of a kept fingerprint names."""
        seeds = {seed for _, seed in map(_run_of, folders)}
        records = [e for e in self._records(kept if seeds else set()) if _seed_of(e) in seeds]
        return set().union(*self._inventory.read(records, _folders_in).values())

    def _records(self, fingerprints: set[str]) -> list[Entry]:
        tables = (self._inventory[top] for top in RECORDS)
        return [e for things in tables for name in fingerprints for e in things.get(name, ())]


def _run_of(key: str) -> tuple[str, str]:
    _, fingerprint, seed = key.split("/")[:3]
    return fingerprint, _leading_number(seed)


def _seed_of(record: Entry) -> str:
    return _leading_number(record.key.rpartition("/")[2])


def _leading_number(name: str) -> str:
    return name[: len(name) - len(name.lstrip("0123456789"))]


def _folders_in(content: bytes) -> list[str]:
    """Reads two fields only, which is several times faster than a whole record."""
    with suppress(ValueError, AttributeError, KeyError):  # A damaged record names nothing.
        record = json.loads(content)
        run_dir = "/".join(["run-dirs", *record.get("run_dir", "").split("/")[-2:]])
        return [run_dir, *([record["files"]["prefix"].rstrip("/")] if record.get("files") else [])]
    return []
