"""A queue of sweeps to reconcile. Two workers never handle the same sweep at once."""

import logging
import threading
import time
from collections.abc import Callable

Key = tuple[str, str]
"""A sweep's namespace and name."""

_LONGEST_BACKOFF = 30.0
logger = logging.getLogger(__name__)


class WorkQueue:
    def __init__(self, handle: Callable[[Key], float | None], workers: int) -> None:
        """`handle` returns the seconds after which to call it again, if at all."""
        self._handle = handle
        self._changed = threading.Condition()
        self._due: dict[Key, float] = {}
        self._taken: set[Key] = set()
        self._backoff: dict[Key, float] = {}
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(workers)]

    def add(self, key: Key, delay: float = 0) -> None:
        with self._changed:
            due = time.monotonic() + delay
            self._due[key] = min(due, self._due.get(key, due))
            self._changed.notify_all()
            if self._workers:  # started only when needed, because most namespaces are idle
                self._workers.pop().start()

    def _take(self) -> Key:
        with self._changed:
            while True:
                free = [(due, key) for key, due in self._due.items() if key not in self._taken]
                if not free:
                    self._changed.wait()
                    continue
                due, key = min(free)
                if due <= time.monotonic():
                    del self._due[key]
                    self._taken.add(key)
                    return key
                self._changed.wait(due - time.monotonic())

    def _work(self) -> None:
        while True:
            key = self._take()
            try:
                delay = self._handle(key)
                self._backoff.pop(key, None)
            except Exception:
                logger.exception("reconciling %s/%s failed; it will be tried again", *key)
                delay = self._backoff[key] = min(2 * self._backoff.get(key, 0.25), _LONGEST_BACKOFF)
            with self._changed:
                self._taken.remove(key)
                self._changed.notify_all()
            if delay is not None:
                self.add(key, delay)
