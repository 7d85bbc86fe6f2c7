"""Finds the checkpoints of experiments that an edit has dropped from a sweep."""

from collections.abc import Callable, Iterable

from seedsweep_core import layout
from seedsweep_core.messages import Prepared
from seedsweep_core.store import Store
from seedsweep_core.sweep_object import SweepObject

_ROOT = layout.checkpoints_prefix("").removesuffix("/")


def dropped_checkpoints(
    store: Store, sweep: SweepObject, neighbours: Callable[[], Iterable[SweepObject]]
) -> list[str]:
    """The prefixes of those that an earlier plan of this sweep had, and no unfinished sweep has."""
    earlier = [key for key in store.keys(sweep.plans_prefix) if key != sweep.plan_key]
    if not earlier:
        return []
    spare = {key[len(_ROOT) :].partition("/")[0] for key in store.keys(_ROOT)}
    spare -= _fingerprints(store, [sweep.plan_key] if spare else [])
    dropped = spare & _fingerprints(store, earlier if spare else [])
    if dropped:
        dropped -= _fingerprints(store, (e.plan_key for e in neighbours() if not e.finished))
    return [layout.checkpoints_prefix(each) for each in sorted(dropped) if each.isalnum()]


def _fingerprints(store: Store, plan_keys: Iterable[str]) -> set[str]:
    """An edit that was invalid has no plan."""
    plans = (prepared.plan for key in plan_keys if (prepared := Prepared.find(store, key)))
    return {each.fingerprint for plan in plans if plan for each in plan.experiments}
