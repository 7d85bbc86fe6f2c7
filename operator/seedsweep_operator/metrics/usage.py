"""Counts GPU time by sweep and by owner, from the pods that each pass has listed anyway.

Each sweep's account is kept in the store, where it outlasts the sweep and the operator. The counter
shows only what is stored, because Prometheus would take any step back after a restart for a reset.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kubernetes.utils import parse_quantity
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import ValidationError

from seedsweep_core.errors import StoreError
from seedsweep_core.status import Status
from seedsweep_core.store import Store
from seedsweep_core.user_text import printable
from seedsweep_operator.manifests.pods import is_nvidia_gpu
from seedsweep_operator.model.gpu_time import Account, Hold, hold_of
from seedsweep_operator.model.job_view import PodView
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.work_queue import Key, WorkQueue

PREFIX = "usage/"
MAX_OWNERS = 100
"""In each namespace. Any further owners share one label."""
_NO_OWNER, _FURTHER_OWNERS = "unknown", "other"
_MAX_OWNER_LENGTH = 100
_BETWEEN_SAVES = timedelta(seconds=15)
_POLL_SECONDS = 5.0

logger = logging.getLogger(__name__)


class _Books:
    """The stored accounts of one namespace. Its sweeps' workers and the scrapes share them."""

    def __init__(self) -> None:
        self.loaded = False
        self._lock = threading.RLock()
        self._owners: set[str] = set()
        self._accounts: dict[str, Account] = {}
        self._totals: dict[str, float] = {}

    def label(self, owner: str) -> str:
        owner = printable(owner[:_MAX_OWNER_LENGTH]) or _NO_OWNER
        with self._lock:
            if owner != _FURTHER_OWNERS and len(self._owners) < MAX_OWNERS:
                self._owners.add(owner)
            return owner if owner in self._owners else _FURTHER_OWNERS

    def enter(self, key: str, account: Account) -> None:
        """No total ever falls, whichever state of an account arrives first."""
        with self._lock:
            most = dict(self._accounts[key].seconds) if key in self._accounts else {}
            for owner, seconds in account.seconds.items():
                if (added := seconds - most.get(owner, 0)) > 0:
                    label, most[owner] = self.label(owner), seconds
                    self._totals[label] = self._totals.get(label, 0) + added
            self._accounts[key] = Account(seconds=most)

    def totals(self) -> dict[str, int]:
        """In whole seconds, so that the order of the sum makes no difference."""
        with self._lock:
            return {owner: int(total + 1e-3) for owner, total in self._totals.items()}


@dataclass
class _Meter:
    """The running count of one sweep object."""

    owner: str = _NO_OWNER
    account: Account = field(default_factory=Account)
    holding: dict[str, int] = field(default_factory=dict)
    """The GPUs of each pod that held some at the last pass, by its UID."""
    saved: Account | None = None
    next_save: datetime | None = None

    @property
    def settled(self) -> bool:
        return not self.holding and self.saved == self.account


class Usage(Collector):
    def __init__(
        self,
        gpu_resource: str,
        store_of: Callable[[str], Store],
        list_pods: Callable[[str, str], Iterable[PodView]],
    ) -> None:
        """`list_pods` returns the pods of a namespace that are labelled with a sweep's name."""
        self._gpu_resource, self._store_of, self._list_pods = gpu_resource, store_of, list_pods
        self._books: dict[str, _Books] = {}
        self._meters: dict[Key, dict[str, _Meter]] = {}
        """By UID, because a deleted sweep's pods may outlive it into the next of that name."""

    def load_in_background(self, namespaces: Iterable[str]) -> None:
        """A store that is down is tried again, and delays no other."""
        for namespace in namespaces:
            WorkQueue(lambda key: self.load(key[0]), workers=1).add((namespace, PREFIX))

    def load(self, namespace: str) -> None:
        """Reads the accounts of all past sweeps. Until then, the namespace has no counter."""
        store, books = self._store_of(namespace), self._books_of(namespace)
        keys = store.keys(PREFIX)
        for key, account in zip(keys, store.map(lambda key: _read(store, key), keys), strict=True):
            books.enter(key, account)
        books.loaded = True

    def count(self, key: Key, seen: Observation | None, now: datetime) -> None:
        """Call this before any Job is deleted. `seen` is None once the sweep is gone."""
        meters = dict(self._meters.get(key, {}))
        pods = [pod for job in seen.jobs for pod in job.pods] if seen else []
        own = seen.sweep.uid if seen else None
        if seen and (own in meters or any(self._holds(pods))):
            meter = meters.setdefault(seen.sweep.uid, _Meter())
            meter.owner = self._books_of(key[0]).label(seen.sweep.owner)
        # A pod whose Job or sweep was deleted still holds its GPUs until it has stopped.
        lost = {uid for meter in meters.values() for uid in meter.holding} - {p.uid for p in pods}
        orphans = [pod for pod in self._list_pods(*key) if pod.uid in lost] if lost else []
        for uid, meter in meters.items():
            its = [pod for pod in orphans if pod.uid in meter.holding] + pods * (uid == own)
            holds = dict(self._holds(its))
            if _advance(meter, holds, now) and not (seen and seen.store_error):
                with suppress(StoreError):  # the meter keeps counting, and is saved later
                    self._save(key[0], f"{PREFIX}{uid}.json", meter, [*holds.values()], now)
        if meters := {uid: m for uid, m in meters.items() if uid == own or not m.settled}:
            self._meters[key] = meters
        else:
            self._meters.pop(key, None)

    def counted(self, key: Key, seen: Observation, status: Status) -> Status:
        """The status with its GPU time, and the GPUs that are held now."""
        meter = self._meters.get(key, {}).get(seen.sweep.uid, _Meter())
        seconds = max(seen.sweep.status.gpu_seconds, round(meter.account.total))
        return status.model_copy(
            update={"gpu_seconds": seconds, "gpus": sum(meter.holding.values())}
        )

    def delay(self, key: Key) -> float | None:
        """The seconds until the next count, or None if all is counted and stored."""
        return None if all(m.settled for m in self._meters.get(key, {}).values()) else _POLL_SECONDS

    def collect(self) -> Iterable[Metric]:
        labels = ("namespace", "owner")
        seconds = CounterMetricFamily(
            "seedsweep_owner_gpu_seconds_total",
            "The time that pods have held GPUs, including those of deleted sweeps.",
            labels=labels,
        )
        gpus = GaugeMetricFamily("seedsweep_owner_gpus", "GPUs that pods hold now.", labels=labels)
        held: Counter[tuple[str, str]] = Counter()
        for namespace, books in self._books.copy().items():
            for owner, total in books.totals().items() if books.loaded else ():
                seconds.add_metric((namespace, owner), total)
                held[namespace, owner] = 0
        for (namespace, _), meters in self._meters.copy().items():
            for meter in meters.values():
                held[namespace, meter.owner] += sum(meter.holding.values())
        for place, count in held.items():
            gpus.add_metric(place, count)
        return seconds, gpus

    def _books_of(self, namespace: str) -> _Books:
        return self._books.setdefault(namespace, _Books())

    def _holds(self, pods: Iterable[PodView]) -> Iterator[tuple[str, Hold]]:
        for pod in pods:
            amounts = [
                parse_quantity(amount)  # type: ignore[no-untyped-call]
                for container in pod.spec.get("containers", ())
                for name, amount in container.get("resources", {}).get("limits", {}).items()
                if name == self._gpu_resource or is_nvidia_gpu(name)
            ]
            if hold := hold_of(pod, int(sum(amounts))):
                yield pod.uid, hold

    def _save(
        self, namespace: str, key: str, meter: _Meter, holds: Sequence[Hold], now: datetime
    ) -> None:
        """The stored account is the larger one if another operator saw pods that have gone."""
        store = self._store_of(namespace)
        meter.next_save = now + _BETWEEN_SAVES
        stored = _read(store, key)
        caught_up = stored.advanced(holds, meter.owner, now)
        meter.account = max(caught_up, meter.account, key=lambda each: round(each.total, 3))
        if meter.account != stored:
            meter.account.save(store, key)
        meter.saved = meter.account
        self._books_of(namespace).enter(key, meter.account)


def _advance(meter: _Meter, holds: dict[str, Hold], now: datetime) -> bool:
    """Returns whether to save now, as when a pod has ended, since it may soon be deleted."""
    before = meter.holding
    meter.account = meter.account.advanced(holds.values(), meter.owner, now)
    meter.holding = {uid: hold.gpus for uid, hold in holds.items() if hold.lasts(now)}
    due = meter.next_save is None or now >= meter.next_save or before.keys() - meter.holding.keys()
    return meter.account != meter.saved and bool(due)


def _read(store: Store, key: str) -> Account:
    """No result depends on an account, so a damaged one is counted again from what can be seen."""
    try:
        return Account.model_validate_json(store.get(key) or b"{}")
    except ValidationError:
        logger.warning("%s/%s is damaged, and is ignored", store.url, key)
        return Account()
