"""Receives a run's weights from its trainer, and stores them if `keepWeights` may need them.

For `extremes`, a runner stores each run that is the best or the worst that it has seen so far. The
best and the worst of the whole sweep are among those, and the rest are removed when it ends.
"""

import threading
from pathlib import Path
from typing import IO

from seedsweep_core import layout
from seedsweep_core.errors import StoreFull
from seedsweep_core.plan import Plan
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.runner.checkpoints import RunKey, receive_file


class Weights:
    def __init__(self, store: Store, plan: Plan, folder: Path) -> None:
        """Users' code must not be able to write to `folder`."""
        self.wanted = plan.keep_weights is not None
        self._store, self._folder = store, folder
        self._extremes_of = plan.name if plan.keep_weights == "extremes" else None
        self._files: dict[RunKey, Path] = {}
        self._extremes: dict[str, tuple[tuple[float, int], ...]] = {}
        self._lock = threading.Lock()

    def receive(self, run: RunKey, source: IO[bytes], size: int) -> bool:
        if file := receive_file(source, size, self._folder):
            self._files[run] = file
        return file is not None

    def save(self, record: RunRecord) -> str | None:
        """Returns a note if they cannot be kept. May be called again after a StoreError."""
        fingerprint, seed = run = record.fingerprint, record.seed
        if run not in self._files:
            return None
        note = None
        # If another runner has stored the run, these are not the weights behind its score.
        taken = self._store.exists(layout.seed_key(layout.runs_prefix(fingerprint), seed))
        if not taken and self._may_be_wanted(record):
            prefix = layout.weights_prefix(fingerprint, self._extremes_of)
            try:
                self._store.upload(layout.weights_key(prefix, seed), self._files[run])
            except StoreFull:
                note = f"the weights of seed {seed} are not kept, since the store is full"
        self._files.pop(run).unlink()
        return note

    def _may_be_wanted(self, record: RunRecord) -> bool:
        if (loss := record.validation_loss) is None:
            return False
        with self._lock:
            seen = [*self._extremes.get(record.fingerprint, ()), (loss, record.seed)]
            extremes = self._extremes[record.fingerprint] = min(seen), max(seen)
        return not self._extremes_of or (loss, record.seed) in extremes
