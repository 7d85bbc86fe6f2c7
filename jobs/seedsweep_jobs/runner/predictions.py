"""Stores a run's test predictions, which its trainer sends or its command leaves in $(run_dir).

The files are stored as they come. Only the analysis reads them.
"""

import io
from pathlib import Path, PurePosixPath
from typing import IO

from seedsweep_core import layout
from seedsweep_core.errors import StoreFull
from seedsweep_core.plan import Plan
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import MAX_FILE_BYTES, Files
from seedsweep_jobs.runner.checkpoints import RunKey, receive_file

_NO_ROOM = "the predictions cannot be kept, for lack of disk space"


class Predictions:
    def __init__(self, store: Store, plan: Plan, folder: Path) -> None:
        """Users' code must not be able to write to `folder`."""
        self.wanted = plan.keep_predictions
        self._store, self._folder = store, folder
        self._files: dict[RunKey, tuple[Path, str]] = {}

    def receive(
        self, run: RunKey, source: IO[bytes], size: int, suffix: str = ".npz"
    ) -> str | None:
        """Returns a note for the user if the predictions cannot be kept."""
        if not (file := receive_file(source, size, self._folder)):
            return _NO_ROOM
        self._files[run] = file, suffix
        return None

    def collect(self, run: RunKey, files: Files, run_dir: str) -> str | None:
        """Takes the file that a command wrote. Returns a note for the user if there is none."""
        if not (found := _read_from(files, run_dir)):
            return "a run wrote no predictions.npz or predictions.csv to $(run_dir)"
        content, suffix = found
        if len(content) > MAX_FILE_BYTES:
            return f"predictions{suffix} is not kept, since it is over {MAX_FILE_BYTES >> 20} MiB"
        return self.receive(run, io.BytesIO(content), len(content), suffix)

    def save(self, run: RunKey, record: RunRecord) -> str | None:
        """Returns a note if they cannot be kept. May be called again after a StoreError.

        The record may have got another fingerprint than `run` has.
        """
        if run not in self._files:
            return None
        note = None
        file, suffix = self._files[run]
        fingerprint, seed = record.fingerprint, record.seed
        # If another runner has stored the run, these are not the predictions behind its score.
        taken = self._store.exists(layout.seed_key(layout.runs_prefix(fingerprint), seed))
        if record.status == "ok" and not taken:
            try:
                self._store.upload(layout.predictions_key(fingerprint, seed, suffix), file)
            except StoreFull:
                note = f"the predictions of seed {seed} are not kept, since the store is full"
        self._files.pop(run)[0].unlink()
        return note


def adopt_predictions(store: Store, plan: Plan, files: Files) -> None:
    """Stores what commands left in their $(run_dir) while `keepPredictions` was not yet set."""
    for each in plan.experiments if plan.keep_predictions else ():
        if each.task.kind != "command":
            continue
        name = each.fingerprint
        kept = {PurePosixPath(key).stem for key in store.keys(layout.predictions_prefix(name))}
        for seed in (seed for seed in plan.seeds_of(name) if str(seed) not in kept):
            record = RunRecord.find(store, layout.seed_key(layout.runs_prefix(name), seed))
            found = record and record.run_dir and _read_from(files, record.run_dir)
            if found and len(found[0]) <= MAX_FILE_BYTES:
                store.put(layout.predictions_key(name, seed, found[1]), found[0])


def _read_from(files: Files, run_dir: str) -> tuple[bytes, str] | None:
    for suffix in layout.PREDICTIONS_SUFFIXES:
        try:
            return files.read(f"{run_dir}/predictions{suffix}"), suffix
        except OSError:
            continue
    return None
