"""A listing of the store, by what each key belongs to. It knows only seedsweep's own keys."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from seedsweep_core.store import Entry, Store
from seedsweep_core.store.base import is_key

RECORDS = ("runs", "failures", "repeats", "set-aside")
FOLDERS_OF_RUNS = ("files", "run-dirs")
OF_EXPERIMENTS = (*RECORDS, *FOLDERS_OF_RUNS, "checkpoints", "logs", "predictions", "weights")
"""The top folders that have a folder for each fingerprint."""
OTHER = "other"

_DIGEST = "([0-9a-f]{24,64})"
# By top folder, what follows it in a key. The group names the thing that the key is part of.
_PATTERNS = {
    top: re.compile(pattern, re.DOTALL)
    for top, pattern in {
        **dict.fromkeys(OF_EXPERIMENTS, "([0-9a-f]{24})/.+"),
        **dict.fromkeys(("baselines", "inputs", "sources"), rf"{_DIGEST}\.json"),
        "data": rf"{_DIGEST}\.npz",
        "snapshots": rf"{_DIGEST}\.(?:json|zip|npz)",
        "environments": rf"wheels/{_DIGEST}/\d+",
        "versions": r"([0-9a-f]{24}/\d+)(?:\.json|/\w+)",
        "sweeps": "([^/]+)/.+",
        "holds": r"((?:hold|turn)-\w+)",
    }.items()
}
_WORD = re.compile(rb"\b%b\b" % _DIGEST.encode())
_READ_AT_ONCE = 1000

Parse = Callable[[bytes], Collection[str]]
Things = dict[str, list[Entry]]
"""The keys of each thing, by its name: a fingerprint, a digest or a sweep's name."""


class Inventory:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._things: dict[str, Things] = defaultdict(dict)
        self._parsed: dict[Parse, dict[Entry, Collection[str]]] = defaultdict(dict)
        self._add(store.entries(""))

    def __getitem__(self, top: str) -> Things:
        """Keys that are not understood are in OTHER, by their top folder."""
        return self._things[top]

    def tops(self) -> list[str]:
        return [*self._things]

    def list_again(self, *tops: str) -> None:
        for top in tops:
            self._things[top] = {}
            self._add(self.store.entries(f"{top}/"), with_other=False)

    def read(self, entries: Iterable[Entry], parse: Parse) -> dict[Entry, Collection[str]]:
        """What `parse` finds in each key, which is read only once. A key that has gone is empty."""
        known, entries = self._parsed[parse], list(entries)
        new = [each for each in entries if each not in known]
        for start in range(0, len(new), _READ_AT_ONCE):
            some = new[start : start + _READ_AT_ONCE]
            for entry, content in zip(
                some, self.store.get_many([e.key for e in some]), strict=True
            ):
                known[entry] = parse(content or b"")
        return {each: known[each] for each in entries}

    def named_by(self, entries: Iterable[Entry]) -> set[str]:
        return set().union(*self.read(entries, digests_in).values())

    def _add(self, entries: Iterable[Entry], with_other: bool = True) -> None:
        for entry in entries:
            top, _, rest = entry.key.partition("/")
            found = top in _PATTERNS and is_key(entry.key) and _PATTERNS[top].fullmatch(rest)
            if found:
                self._things[top].setdefault(found[1], []).append(entry)
            elif with_other:
                self._things[OTHER].setdefault(top, []).append(entry)


def digests_in(content: bytes) -> set[str]:
    """All that a document could refer to. A field that a later release adds counts too."""
    return set(map(bytes.decode, _WORD.findall(content)))


def size_of(entries: Iterable[Entry]) -> int:
    return sum(each.size for each in entries)


def kind_of(key: str) -> str:
    """What people call such keys."""
    top, _, rest = key.partition("/")
    if top == "sweeps":
        folder = rest.partition("/")[2].partition("/")[0]
        return folder if folder in ("reports", "weights") else _OF_SWEEPS.get(folder, "revisions")
    return _KINDS.get(top, top)


INTERIM_FOLDERS = ("interim", "heartbeats", "assignments", "requests", "rounds", "images")
"""The folders of a sweep that only serve it while its object exists on a cluster."""
_OF_SWEEPS = dict.fromkeys(INTERIM_FOLDERS, "interim")
_KINDS = {
    **dict.fromkeys(RECORDS, "runs"),
    **dict.fromkeys(("baselines", "sources"), "data"),
    "run-dirs": "files",
    "environments": "packages",
    "inputs": "versions",
    "holds": "interim",
}
