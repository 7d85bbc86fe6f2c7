"""Stores what a command leaves in its $(run_dir) in a pod, which takes that folder with it.

Each try has a prefix of its own, and only the run's record leads there, so the files of two tries
never mix. Files go through the runner's disk one at a time, and never through its memory.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec, PathSpec

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.records import Outcome, RunRecord
from seedsweep_core.run_files import MAX_FILES, KeptFiles, LeftOut, Reason, is_safe_name
from seedsweep_core.spec import KeepFiles
from seedsweep_core.store import Store
from seedsweep_core.user_text import printable
from seedsweep_jobs.launch.base import Launcher, Leftover
from seedsweep_jobs.runner.checkpoints import RunKey, receive_file

# More files of one type are probably a data set or a cache, and must not crowd out a checkpoint.
_CROWD = 100

Patience = Callable[[Callable[[], None]], None]
"""Takes a step, and takes it again while the store is down, but not while it is full."""


def choose(found: Sequence[Leftover], rules: KeepFiles) -> dict[Leftover, Reason | None]:
    """Why each file is left out, or None if it is kept. The most wanted come first."""
    everything = ["*"] if all(glob.startswith("!") for glob in rules.globs[:1]) else []
    # The last match wins. Under git's own rule, `!tmp/` would lose to an earlier `*.ckpt`.
    globs = PathSpec(GitIgnoreSpec.from_lines([*everything, *rules.globs]).patterns)
    types = Counter(PurePosixPath(each.name).suffix for each in found)

    def priority(file: Leftover) -> tuple[bool, int, float, str]:
        # Checkpoints differ little in size, and the latest of them is worth the most.
        crowded = types[PurePosixPath(file.name).suffix] > _CROWD
        return crowded, (file.size or 0).bit_length(), -file.modified, file.name

    def objection(file: Leftover) -> Reason | None:
        if not globs.match_file(file.name):
            return "globs"
        if not is_safe_name(file.name):
            return "name"
        if file.size is None:
            return "link" if file.kind == "link" else "unreadable"
        return "size" if file.size > room else None if places else "count"

    room, places, reasons = rules.max_size, MAX_FILES, {}
    for file in sorted(found, key=priority):
        reasons[file] = objection(file)
        if not reasons[file]:
            room, places = room - (file.size or 0), places - 1
    return reasons


class RunFiles:
    def __init__(self, store: Store, plan: Plan, launcher: Launcher) -> None:
        self._store, self._rules, self._launcher = store, plan.keep_files, launcher
        self._sweep, self._seeds = plan.name, frozenset(plan.seeds)
        self.unrecorded: dict[RunKey, KeptFiles] = {}
        """The files that wait for their run's record."""
        self._rivals: dict[str, dict[tuple[float, int], KeptFiles]] = {}

    def collect(
        self, experiment: PlannedExperiment, outcome: Outcome, run_dir: str, patiently: Patience
    ) -> KeptFiles | None:
        run = experiment.fingerprint, outcome.seed
        self.give_up(run)  # A run that failed on a shared GPU is tried once more.
        self.unrecorded.pop(run, None)
        if not (found := self._launcher.leftovers(run_dir)):
            return None
        runs = self._rules.runs
        by_score = runs == "extremes" and outcome.status == "ok"
        if by_score:
            wanted = self._is_extreme(experiment, outcome)
        else:
            wanted = runs == "all" or (runs != "none" and outcome.status != "ok")
        reasons: dict[Leftover, Reason | None]
        reasons = choose(found, self._rules) if wanted else dict.fromkeys(found, "runs")
        prefix, kept, left_out = layout.try_prefix(*run, uuid.uuid4().hex[:12]), {}, []
        full = False
        for file, reason in reasons.items():
            reason = reason or ("store" if full else self._keep(run_dir, file, prefix, patiently))
            full |= reason == "store"
            if reason:
                name = printable(self._launcher.secrets.mask(file.name))[:200].replace("\n", " ")
                left_out.append(LeftOut(name=name, size=file.size, reason=reason))
            else:
                kept[file.name] = file.size or 0
        files = KeptFiles(prefix=prefix, extreme_of=self._sweep if by_score else "")
        self.unrecorded[run] = files.with_files(kept, left_out)
        return self.unrecorded[run]

    def give_up(self, run: RunKey) -> bool:
        """Removes the files of a run that has no record yet. Returns whether it had any."""
        if not ((files := self.unrecorded.get(run)) and files.kept):
            return False
        lost = (LeftOut(name=name, size=size, reason="store") for name, size in files.kept.items())
        self.unrecorded[run] = files.with_files({}, lost)
        with suppress(StoreError):  # No record will name them, so `gc` removes them otherwise.
            self._store.delete_below(files.prefix)
        return True

    def recorded(self, experiment: PlannedExperiment, seed: int) -> None:
        """Removes the files of the runs that this one has displaced as the best or the worst.

        Whichever runner comes last sees every record, so exactly the extremes remain.
        """
        files = self.unrecorded.pop((experiment.fingerprint, seed), None)
        if files and files.kept and files.extreme_of:
            with suppress(StoreError):  # Files that stay only take room.
                rivals = self._read_rivals(experiment)
                for rival in sorted(rivals)[1:-1]:
                    if rivals[rival].extreme_of == self._sweep:
                        self._store.delete_below(rivals[rival].prefix)

    def _keep(
        self, run_dir: str, file: Leftover, prefix: str, patiently: Patience
    ) -> Reason | None:
        copy: Path | None = None
        try:
            with self._launcher.open(f"{run_dir}/{file.name}") as source:
                copy = receive_file(source, file.size or 0, self._launcher.private)
                if not copy or source.read(1):  # Its size has changed, or the disk is full.
                    return "unreadable"
            patiently(partial(self._store.upload, prefix + file.name, copy))
        except OSError:
            return "unreadable"
        except StoreError:  # The score matters more than the files.
            return "store"
        finally:
            if copy:
                copy.unlink()
        return None

    def _is_extreme(self, experiment: PlannedExperiment, outcome: Outcome) -> bool:
        def stands_out(rivals: dict[tuple[float, int], KeptFiles]) -> bool:
            return len(rivals) < 2 or not min(rivals)[0] <= score <= max(rivals)[0]

        score = outcome.metrics[experiment.metrics[0].name] or 0.0
        try:  # Most runs lie between two that are known already, and need no request.
            known = self._rivals.get(experiment.fingerprint, {})
            return stands_out(known) and stands_out(self._read_rivals(experiment))
        except StoreError:
            return True

    def _read_rivals(self, experiment: PlannedExperiment) -> dict[tuple[float, int], KeptFiles]:
        """The files of the sweep's `ok` runs that have some in the store, by score and seed."""
        fingerprint = experiment.fingerprint
        prefix, runs = layout.files_prefix(fingerprint), layout.runs_prefix(fingerprint)
        folders = {key.removeprefix(prefix).partition("/")[0] for key in self._store.keys(prefix)}
        seeds = self._seeds.intersection(map(int, filter(str.isdecimal, folders)))
        keys = [layout.seed_key(runs, seed) for seed in seeds]
        self._rivals[fingerprint] = rivals = {
            (record.metrics[experiment.metrics[0].name] or 0.0, record.seed): record.files
            for record in self._store.map(partial(RunRecord.find, self._store), keys)
            if record and record.status == "ok" and record.files
        }
        return rivals
