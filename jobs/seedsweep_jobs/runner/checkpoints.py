"""Keeps each unfinished run's latest checkpoint, and stores it periodically and on a stop."""

import re
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.store import Store

SAVE_EVERY_SECONDS = 180
_SURVEY_LASTS_SECONDS = 1

RunKey = tuple[str, int]
"""A fingerprint and a seed."""


class Checkpoints:
    """A checkpoint only saves time, so a store that is down is no error here."""

    def __init__(self, store: Store, folder: Path, may_save: Callable[[], bool]) -> None:
        """Users' code must not be able to write to `folder`."""
        self._store, self._folder, self._may_save = store, folder, may_save
        self._unsaved: dict[RunKey, Path] = {}
        self._stored: set[RunKey] = set()
        self._surveyed_at: dict[str, float] = {}
        self._lock, self._saving = threading.Lock(), threading.RLock()
        self._closing, self._closed = threading.Event(), threading.Event()

    def __enter__(self) -> None:
        self._closing.clear()
        self._closed.clear()
        threading.Thread(target=self._save_until_closed, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        while not self._closed.is_set():
            with suppress(KeyboardInterrupt):  # A pod's two containers are not signalled at once.
                self._closed.wait()

    def survey(self, fingerprint: str) -> None:
        """Finds an experiment's stored checkpoints, and removes those of runs that have ended."""
        prefix = layout.checkpoints_prefix(fingerprint)
        with suppress(StoreError):
            for key in self._store.keys(prefix):
                if name := re.fullmatch(r"(\d+)\.npz", key.removeprefix(prefix)):
                    self._stored.add((fingerprint, int(name[1])))
                    self._discard_if_ended((fingerprint, int(name[1])))
        self._surveyed_at[fingerprint] = time.monotonic()

    def survey_again(self) -> None:
        """A runner that was presumed lost may have saved more checkpoints in the meantime."""
        self._store.map(self.survey, [*self._surveyed_at])

    def fetch(self, run: RunKey, file: Path) -> bool:
        """The run may come from a pod that has only just been stopped."""
        surveyed_at = self._surveyed_at.get(run[0])
        if surveyed_at is None or time.monotonic() - surveyed_at > _SURVEY_LASTS_SECONDS:
            self.survey(run[0])
        if run in self._stored:
            with suppress(StoreError):
                self._store.download(layout.checkpoint_key(*run), file)
                return True
        return False

    def receive(self, run: RunKey, source: IO[bytes], size: int) -> None:
        if file := receive_file(source, size, self._folder):
            with self._lock:
                earlier, self._unsaved[run] = self._unsaved.get(run), file
            if earlier:
                earlier.unlink()

    def discard(self, run: RunKey) -> None:
        if file := self._take(run):
            file.unlink()
        if run in self._stored:
            with self._saving, suppress(StoreError):
                self._store.delete(layout.checkpoint_key(*run))
                self._stored.discard(run)

    def save(self) -> None:
        with self._saving:
            self._store.map(self._save, list(self._unsaved) if self._may_save() else [])

    def _save(self, run: RunKey) -> None:
        self._stored.add(run)
        if not (file := self._take(run)):
            return
        try:
            self._store.upload(layout.checkpoint_key(*run), file)
            self._discard_if_ended(run)  # Another runner may have had the same seed.
        except StoreError:
            with self._lock:
                if self._unsaved.setdefault(run, file) is file:
                    return
        file.unlink()

    def _take(self, run: RunKey) -> Path | None:
        with self._lock:
            return self._unsaved.pop(run, None)

    def _discard_if_ended(self, run: RunKey) -> None:
        if self._store.exists(layout.seed_key(layout.runs_prefix(run[0]), run[1])):
            self._store.delete(layout.checkpoint_key(*run))
            self._stored.discard(run)

    def _save_until_closed(self) -> None:
        try:
            while not self._closing.wait(SAVE_EVERY_SECONDS):
                self.save()
            self.save()
        finally:
            self._closed.set()


def receive_file(source: IO[bytes], size: int, folder: Path) -> Path | None:
    """Copies `size` bytes to a new file. Returns None if the source ends or the disk fills."""
    left, written = size, 0
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0, delete=False) as file:
        while left and (block := source.read(min(left, 2**20))):
            left -= len(block)
            with suppress(OSError):
                written += file.write(block)
    if written == size:
        return Path(file.name)
    Path(file.name).unlink()
    return None
