"""Keeps `gc` and `delete` from removing what a sweep is about to reuse.

A process takes a *hold* before it looks at what is stored, and keeps it open until a plan or a
sweep object names what it chose. A collector removes things only in its *turn*. Each writes its own
key before it lists the others', so at least one of the two sees the other, also on a store without
conditional writes. The collector is the one that gives way.

The keys are renewed while their process lives, and their age is read from the store's own clock.
"""

import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.store.base import Entry, Store

Kind = Literal["hold", "turn"]

LASTS_SECONDS: dict[Kind, int] = {"hold": 300, "turn": 90}
"""How long the key of a killed process counts."""
_RENEW_SECONDS = 15
_POLL_SECONDS = 0.5


class StoreBusy(StoreError):
    """A sweep is starting, so nothing more can be removed for now."""


def current(entries: Iterable[Entry], kind: Kind, now: float) -> list[Entry]:
    name = re.compile(rf"{layout.HOLDS_PREFIX}{kind}-\w+")
    return [e for e in entries if name.fullmatch(e.key) and now - e.modified < LASTS_SECONDS[kind]]


class Lease:
    def __init__(self, store: Store, kind: Kind) -> None:
        self._store, self._key = store, f"{layout.HOLDS_PREFIX}{kind}-{uuid.uuid4().hex}"
        self._content, self._lock, self._over = b"", threading.Lock(), threading.Event()
        self._renewed, self._lapsed = time.time(), False

    def narrow(self, needs: bytes) -> None:
        """Ends an open hold by saying what it needs. Collectors may then remove the rest."""
        self._content = needs
        self._renew()

    def look(self) -> tuple[list[Entry], float]:
        """All holds and turns, and the store's time when this one was last renewed."""
        entries = self._store.entries(layout.HOLDS_PREFIX)
        if not (own := [each for each in entries if each.key == self._key]):
            raise StoreError(f"{self._store.url} does not list {self._key}, which was just written")
        return entries, own[0].modified

    def may_remove(self) -> bool:
        """For a turn: whether no sweep is starting, and none can have started unseen."""
        entries, now = self.look()
        starting = any(not each.size for each in current(entries, "hold", now))
        return not (starting or self._lapsed or self._is_overdue())

    @contextmanager
    def kept(self) -> Iterator["Lease"]:
        self._renew()
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        try:
            yield self
        finally:
            self._over.set()
            with self._lock, suppress(StoreError):
                self._store.delete(self._key)

    def _is_overdue(self) -> bool:
        """With half of its time left, which the requests that follow need."""
        return time.time() - self._renewed > LASTS_SECONDS["turn"] / 2

    def _renew(self) -> None:
        with self._lock:
            if not self._over.is_set():
                self._store.put(self._key, self._content)
                self._lapsed |= self._is_overdue()
                self._renewed = time.time()

    def _keep_renewing(self) -> None:
        while not self._over.wait(_RENEW_SECONDS):
            with suppress(StoreError):
                self._renew()


@contextmanager
def hold(store: Store, tell: Callable[[str], None] = lambda _: None) -> Iterator[Lease]:
    """Waits until no collector is at work. Then nothing is removed until it is narrowed."""

    def collecting() -> bool:
        entries, now = lease.look()
        return bool(current(entries, "turn", now))

    with Lease(store, "hold").kept() as lease:
        if collecting():
            tell("Waiting for a `seedsweep gc` or `delete` to give way.")
            while collecting():
                time.sleep(_POLL_SECONDS)
        yield lease


@contextmanager
def turn(store: Store, patience: float) -> Iterator[Lease]:
    """Waits up to `patience` seconds until no hold is open. Ask `may_remove` before each batch."""
    deadline = time.monotonic() + patience
    while True:
        with Lease(store, "turn").kept() as lease:
            if lease.may_remove():
                yield lease
                return
        if time.monotonic() >= deadline:
            raise StoreBusy(
                f"a sweep is being submitted or prepared in {store.url}, and may reuse any of it. "
                f"Try again when it has started, or {LASTS_SECONDS['hold'] // 60} minutes after "
                "it was killed"
            )
        time.sleep(2 * _POLL_SECONDS)
