"""Who takes the room in a store, by kind of file and by sweep."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from seedsweep_core.store import Entry
from seedsweep_core.upkeep.inventory import OF_EXPERIMENTS, OTHER, Inventory, kind_of, size_of
from seedsweep_core.upkeep.sweeps import StoredSweep

_SHARED = (*OF_EXPERIMENTS, "data", "baselines", "snapshots", "environments")


@dataclass
class Amount:
    files: int = 0
    bytes: int = 0

    def add(self, entry: Entry) -> None:
        self.files += 1
        self.bytes += entry.size


@dataclass(frozen=True)
class Share:
    name: str
    revisions: int
    live: bool
    bytes: int
    """All that the sweep's plans need."""
    own_bytes: int
    """The part of that which no other sweep needs."""


def by_kind(entries: Iterable[Entry]) -> dict[str, Amount]:
    amounts: dict[str, Amount] = {}
    for entry in entries:
        amounts.setdefault(kind_of(entry.key), Amount()).add(entry)
    return dict(sorted(amounts.items(), key=lambda item: -item[1].bytes))


def contents(inventory: Inventory) -> dict[str, Amount]:
    """The whole store by kind, with what `gc` never touches last."""
    known = (inventory[top] for top in inventory.tops() if top != OTHER)
    amounts = by_kind(entry for things in known for each in things.values() for entry in each)
    for top, entries in inventory[OTHER].items():
        for entry in entries:
            amounts.setdefault(top if top == "datasets" else OTHER, Amount()).add(entry)
    return amounts


def by_sweep(inventory: Inventory, sweeps: Mapping[str, StoredSweep]) -> list[Share]:
    sizes: Counter[str] = Counter()
    for top in _SHARED:
        sizes.update({name: size_of(entries) for name, entries in inventory[top].items()})
    needs = {name: sweep.needs(since=0) for name, sweep in sweeps.items()}
    for names in needs.values():
        snapshots = (entry for name in names for entry in inventory["snapshots"].get(name, ()))
        names |= inventory.named_by([each for each in snapshots if each.key.endswith(".json")])
    users = Counter(name for names in needs.values() for name in names)
    shares = [
        Share(
            name,
            revisions=sum(not sweep.is_deleted(key) for key in sweep.reports),
            live=sweep.is_live,
            bytes=size_of(sweep.entries) + sum(sizes[each] for each in needs[name]),
            own_bytes=size_of(sweep.entries) + sum(sizes[n] for n in needs[name] if users[n] == 1),
        )
        for name, sweep in sweeps.items()
    ]
    return sorted(shares, key=lambda each: (-each.bytes, each.name))
