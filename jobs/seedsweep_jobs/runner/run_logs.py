"""Keeps what each command prints in the store, for `seedsweep logs` and for later metrics."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunLog, RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.runner.hooks import Observer

HEAD_CHARACTERS = 2**16
TAIL_CHARACTERS = 2**20
# The pause between saves of a log grows with the age of its run.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_SECOND = 3, 30, 0.02


class _BufferedLog:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._writer = uuid.uuid4().hex
        self._head, self._tail, self._length = "", "", 0
        self._stored_length = -1
        self._started = self._stored_at = time.monotonic()
        # Two locks: the command must not wait for the store, and saves must stay in order.
        self._text_lock, self._store_lock = threading.Lock(), threading.Lock()

    def add(self, text: str) -> None:
        with self._text_lock:
            room = HEAD_CHARACTERS - len(self._head)
            self._head += text[:room]
            self._tail += text[room:]
            self._length += len(text)
            if len(self._tail) > 2 * TAIL_CHARACTERS:
                self._tail = self._tail[-TAIL_CHARACTERS:]

    def move(self, key: str) -> None:
        with self._store_lock:
            self._key, self._stored_length = key, -1

    def due(self) -> bool:
        now = time.monotonic()
        pause = min(max((now - self._started) * _PAUSE_PER_SECOND, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return now - self._stored_at >= pause

    def save(self) -> None:
        """A log that cannot be stored is no reason to lose the run."""
        with self._store_lock, suppress(StoreError):
            with self._text_lock:
                tail = self._tail[-TAIL_CHARACTERS:]
                log = RunLog(writer=self._writer, head=self._head, tail=tail, length=self._length)
            if log.length != self._stored_length:
                self._stored_at = time.monotonic()
                log.save(self._store, self._key)
                self._stored_length = log.length


class RunLogs(Observer):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[tuple[str, int], _BufferedLog] = {}

    def printed(self, experiment: PlannedExperiment, seed: int, text: str) -> None:
        run = experiment.fingerprint, seed
        if run not in self._open:
            self._open[run] = _BufferedLog(
                self._store, layout.seed_key(layout.logs_prefix(run[0]), seed)
            )
        self._open[run].add(text)

    def ending(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        """Saves the log before the record, so that whoever sees the record finds the whole log."""
        if not repeat and (log := self._open.pop((experiment.fingerprint, record.seed), None)):
            if record.fingerprint != experiment.fingerprint:
                log.move(layout.seed_key(layout.logs_prefix(record.fingerprint), record.seed))
            log.save()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Stores the logs of unfinished runs now and then, and when the runner is stopped."""
        over = threading.Event()

        def keep() -> None:
            while not over.wait(1):
                for log in filter(_BufferedLog.due, list(self._open.values())):
                    log.save()

        threading.Thread(target=keep, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self._store.map(_BufferedLog.save, list(self._open.values()))
