"""How full a bundled store is, from the note that its server keeps up to date."""

import json
from contextlib import suppress
from dataclasses import dataclass

from seedsweep_core import layout
from seedsweep_core.errors import StoreFull
from seedsweep_core.store.base import Store


@dataclass(frozen=True)
class Space:
    used: int
    """Bytes in use on the volume, with what has been deleted and not yet compacted."""
    capacity: int
    """The bytes in use at which the store is full. The rest of the volume is for compacting."""
    full: bool

    def complaint(self, store: Store) -> StoreFull:
        return StoreFull(
            f"{store.url} is full. `seedsweep du` shows what it holds, and `seedsweep gc` and "
            "`seedsweep delete` make room; give each the namespace with -n. Or enlarge its volume "
            "with the chart's store.bundled.size"
        )


def read_space(store: Store) -> Space | None:
    """None for any other store, and for a note that makes no sense."""
    with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        note = json.loads(store.get(layout.SPACE_KEY) or b"")
        used, capacity = (min(max(int(note[name]), 0), 2**63) for name in ("used", "capacity"))
        return Space(used, capacity, note["full"] is True)
    return None


def check_room(store: Store) -> None:
    if (space := read_space(store)) and space.full:
        raise space.complaint(store)
