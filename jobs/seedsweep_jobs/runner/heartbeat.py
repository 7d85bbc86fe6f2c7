"""Tells the operator, through the store, how far a pod is."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from types import TracebackType
from typing import Literal

from seedsweep_core.errors import StoreError
from seedsweep_core.messages import Heartbeat
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Interrupted
from seedsweep_jobs.launch.machine import node_name

PAUSE_SECONDS = 2
QUIET_PAUSE_SECONDS = 30


class HeartbeatWriter:
    """Beats while it is entered. A beat that is lost costs nothing but a late figure."""

    def __init__(
        self, store: Store, key: str, gpus: int, idle_gpu: Callable[[], str | None]
    ) -> None:
        self._store, self._key, self._gpus = store, key, gpus
        self._idle_gpu = idle_gpu
        self._started = time.monotonic()
        self._stored = self._retries = 0
        self._begun: dict[int, float] = {}
        self._lock, self._leaving = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._leaving.set()
        self._thread.join()
        self._write("stopped" if isinstance(error, KeyboardInterrupt | Interrupted) else "finished")

    def ended(self, record: RunRecord, repeat: bool) -> None:
        with self._lock:
            self._stored += not repeat
            self._retries += record.retries

    def begun(self, worker: int, runs: float) -> None:
        with self._lock:
            self._begun[worker] = runs

    def _progress(self) -> tuple[int, float, int, str | None]:
        with self._lock:
            return self._stored, sum(self._begun.values()), self._retries, self._idle_gpu()

    def _beat(self) -> None:
        told, due = None, 0.0
        while not self._leaving.is_set():
            if (progress := self._progress()) != told or time.monotonic() >= due:
                told, due = progress, time.monotonic() + QUIET_PAUSE_SECONDS
                self._write("running")
            self._leaving.wait(PAUSE_SECONDS)

    def _write(self, state: Literal["running", "finished", "stopped"]) -> None:
        stored, begun, retries, idle_gpu = self._progress()
        beat = Heartbeat(
            at=datetime.now(timezone.utc),
            seconds=time.monotonic() - self._started,
            gpus=self._gpus,
            stored=stored,
            begun=begun,
            retries=retries,
            state=state,
            node=node_name(),
            idle_gpu=idle_gpu,
        )
        with suppress(StoreError):
            beat.save(self._store, self._key)
