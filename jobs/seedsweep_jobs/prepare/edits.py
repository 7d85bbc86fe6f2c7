"""Watches a user's files while a sweep runs, to tell a person's edit from a program's output.

A file that appears is an output. One that was there is an output if it holds a score, has
siblings numbered like it, or changes from an experiment's first run on. Any other change is an
edit, and stops the sweep before a run of the new code is stored among those of the old.
"""

import glob
import os
import re
import threading
from collections import Counter

from seedsweep.errors import InputError
from seedsweep.plan import CommandTask, PlannedExperiment
from seedsweep.values import fill
from seedsweep_jobs.prepare.code_files import written_by_hand
from seedsweep_jobs.prepare.workspace import Workspace

REWRITES = 3  # So many changes are a program's.


class EditWatch:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stamps = workspace.begin()
        self._changes: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()
        self._suspects: dict[str, list[str]] = {}
        """The experiments that may be writing a file."""
        self._lock = threading.Lock()

    def before_run(self, experiment: PlannedExperiment) -> None:
        with self._lock:
            self._runs.setdefault(experiment.name, 0)

    def after_run(self, experiment: PlannedExperiment, seed: int) -> None:
        """Raises InputError if the run may have used edited code."""
        with self._lock:
            for name, stamp in list(self._stamps.items()):
                if (now := self._workspace.stamp(name)) != stamp:
                    self._judge(name, now, name in self._score_files(experiment, seed))
            self._runs[experiment.name] += 1
            for name, suspects in self._suspects.items():
                if min(self._runs[each] for each in suspects) > 2 * REWRITES * self._changes[name]:
                    raise _edited(name)

    def close(self) -> None:
        with self._lock:
            for name in list(self._suspects):
                if self._changes[name] > 1:  # As often as a short sweep can show.
                    self._accept(name)
            self._workspace.end()

    def _judge(self, name: str, stamp: str, holds_score: bool) -> None:
        by_hand = written_by_hand(name)
        if holds_score or (not by_hand and self._has_new_sibling(name)):
            return self._accept(name)
        if name in self._suspects or self._workspace.differs(name):
            starting = [each for each, runs in self._runs.items() if not runs]
            if by_hand or not (starting or name in self._suspects):
                raise _edited(name)
            self._suspects.setdefault(name, starting)
            self._changes[name] += 1
        self._stamps[name] = stamp
        return self._accept(name) if self._changes[name] >= REWRITES else None

    def _accept(self, name: str) -> None:
        self._workspace.note_rewritten(name)
        del self._stamps[name]
        self._suspects.pop(name, None)

    def _has_new_sibling(self, name: str) -> bool:
        shape = re.sub(r"\d+", "[0-9]*", glob.escape(name))
        siblings = glob.iglob(shape, root_dir=self._workspace.folder)  # noqa: PTH207
        return any(
            each != name and self._stamps.get(each) != self._workspace.stamp(each)
            for each in siblings
        )

    def _score_files(self, experiment: PlannedExperiment, seed: int) -> set[str]:
        task, folder = experiment.task, self._workspace.folder
        values = {**task.params, "seed": seed} if isinstance(task, CommandTask) else {}
        files = (fill(metric.file, values) for metric in experiment.metrics if metric.file)
        return {os.path.relpath(folder / file, folder) for file in files}


def _edited(name: str) -> InputError:
    return InputError(
        f"{name} changed while the sweep ran, so its runs are not alike. Run again to train with "
        f"the new file. If the program itself writes it, add `code: ['!{name}']` to the experiment."
    )
