"""Records what the runs on this machine read, and keeps runs with different inputs apart.

A run is added to its experiment's version only if its inputs agree with those of the other runs.
If the user edits one of those inputs during the sweep, the experiment stops, and a run that read
the new contents is stored under a version of its own.
"""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.records import Failure, RunRecord
from seedsweep_core.values import fill
from seedsweep_jobs.inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.digests import Stamp, file_stamp
from seedsweep_jobs.inputs.evidence import Evidence
from seedsweep_jobs.inputs.monitor import Monitor, Observation
from seedsweep_jobs.inputs.project_files import module_file
from seedsweep_jobs.inputs.records import ABSENT, UNKNOWN, CombinedInputs, Input, Inputs
from seedsweep_jobs.inputs.run_inputs import collect_inputs
from seedsweep_jobs.inputs.staleness import QUICK_CHECK_SECONDS, TRUST_FACTOR, StalenessChecker
from seedsweep_jobs.inputs.trace import shim_variables
from seedsweep_jobs.reuse.versions import ChosenVersion, Versions
from seedsweep_jobs.runner.hooks import InputTracker

_OLD_CHECKPOINT = (
    "the run read {name}, which the same seed wrote before a change or before --again, so its "
    "score may come from the old run. Delete such files, and keep checkpoints in $(run_dir). "
    "If the file is still valid, add `code: ['!{name}']` to the experiment"
)


@dataclass
class _Run:
    observed: Observation
    declared: DeclaredInputs
    run_dir: Path
    journal: Path
    """A file that lists what it has read so far. A later try resumes only if none of it changed."""
    stale: set[Input]
    """The version's inputs that had already changed when this run started."""
    inputs: Inputs | None = None
    files_in_journal: int = 0
    stamps: dict[str, Stamp | None] = field(default_factory=dict)


class EarlyTraces:
    """Puts the shim into trainers that start before there is a plan, and so before a tracker."""

    def __init__(self, scratch: Path, project: Path) -> None:
        self.files: list[Path] = []
        self.started = time.time_ns()
        self._scratch, self._project = scratch, project

    def trainer_variables(self) -> Mapping[str, str]:
        self.files.append(trace := self._scratch / f"early-trace-{len(self.files)}")
        trace.touch()
        return shim_variables(trace, self._project, os.environ.get("PYTHONPATH", ""))


class LocalTracker(InputTracker):
    def __init__(
        self, staleness: StalenessChecker, versions: Versions, chosen: Iterable[ChosenVersion]
    ) -> None:
        self.stopped: dict[str, list[str]] = {}
        """The changes that stopped each experiment, by the experiment's name."""
        self._staleness, self._versions, self._workspace = staleness, versions, staleness.workspace
        with_code = (each for each in chosen if each.experiment.code is not None)
        self._chosen = {each.experiment.fingerprint: each for each in with_code}
        self._runs: dict[tuple[str, int, bool], _Run] = {}
        self._trainers: list[Observation] = []
        self._models: dict[str, tuple[str | None, object]] = {}
        """For each model of the user's: its module's file, and the trainers' last `counts`."""
        self._checked: dict[str, tuple[float, float, set[Input]]] = {}
        """For each version: when it was last checked, how long that took, and what was stale."""
        self._numbers = itertools.count()

    @contextmanager
    def watching(self, scratch: Path) -> Iterator[None]:
        self._scratch = scratch
        if not self._chosen:
            yield
            return
        self._monitor = monitor = Monitor(self._staleness.current, self._save_progress)
        with ExitStack() as cleanup:
            if any(each.experiment.task.kind == "command" for each in self._chosen.values()):
                cleanup.enter_context(self._workspace.sweep_in_progress())
            try:
                yield
            finally:
                monitor.close()
                self._save_progress()
                for observed in list(monitor.running):
                    monitor.finish(observed, None)
                self._workspace.save()

    def trainer_variables(self) -> Mapping[str, str]:
        if all(each.experiment.task.kind == "command" for each in self._chosen.values()):
            return {}
        with self._monitor.lock:
            self._monitor.inotify.watch([str(self._workspace.folder)])
            observed, variables = self._follow(os.environ.get("PYTHONPATH", ""))
            self._trainers.append(observed)
        return variables

    def adopt(self, early: EarlyTraces) -> None:
        """Follows trainers that already run. They have not been sent any of the user's code yet."""
        with self._monitor.lock:
            self._monitor.inotify.watch([str(self._workspace.folder)])
            for trace in early.files:
                observed = self._monitor.follow(trace, (str(self._scratch),))
                # Their imports count from their real start. What a data function has written
                # since then was there before their runs.
                now, observed.started = observed.started, early.started
                self._monitor.poll()
                observed.started = now
                self._trainers.append(observed)

    def command_starting(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str] | None:
        task, workspace = experiment.task, self._workspace
        assert isinstance(task, CommandTask)
        with self._monitor.lock:
            self._monitor.poll()
            chosen = self._chosen[experiment.fingerprint]
            stale = self._stale_inputs(chosen)
            declared = DeclaredInputs.of(experiment, seed, self._staleness)
            if changes := self._staleness.changes(stale & chosen.inputs.read, declared.code):
                self._stop(experiment, changes, repeat)
            if changes or experiment.name in self.stopped:
                return None
            self._monitor.inotify.watch(declared.project_roots(workspace.folder))
            if declared.code.roots or not declared.is_python:
                known = [each for each in chosen.inputs.read if each.kind == "project"]
                current, watched = self._staleness.current, self._monitor.inotify.sees_all
                declared.project = known or declared.whole_project(current, watched)
            values = {**task.params, "seed": seed, "run_dir": run_dir}
            own = (fill(v.value, values) for v in task.env if v.name == "PYTHONPATH" and v.value)
            folder = Path(workspace.path_of(run_dir))
            journal = workspace.state.root / "unfinished" / f"{folder.parent.name}-{folder.name}"
            earlier = self._resume(journal, folder, declared)
            python_path = next(own, os.environ.get("PYTHONPATH", ""))
            observed, variables = self._follow(python_path, str(folder.parent))
            observed.files |= earlier
            observed.owner = f"{experiment.name} {seed}"
            observed.fingerprint = experiment.fingerprint
            run = _Run(observed, declared, folder, journal, stale)
            self._runs[experiment.fingerprint, seed, repeat] = run
            self._write_journal(run)
        return variables

    def model_run_started(self, experiment: PlannedExperiment) -> None:
        if experiment.fingerprint in self._chosen and experiment.fingerprint not in self._models:
            assert experiment.task.kind == "engine"
            file = module_file(self._workspace.folder, experiment.task.factory)
            self._models[experiment.fingerprint] = file, None

    def may_checkpoint(self) -> bool:
        """A checkpoint is stored only once the version records what the trainers have read."""
        with suppress(StoreError):
            return not any(map(self._add_model_inputs, list(self._models)))
        return False

    def record_to_store(
        self, experiment: PlannedExperiment, record: RunRecord, repeat: bool
    ) -> RunRecord:
        if experiment.fingerprint not in self._chosen:
            return record
        if experiment.task.kind == "engine":
            failed = record.status == "failed"
            if not failed and (changes := self._add_model_inputs(experiment.fingerprint)):
                raise InputError(
                    f"{changes[0]} while the sweep ran, so later runs would not use the same "
                    "code. The finished runs are stored. Run again to train with the new code."
                )
            return record
        with self._monitor.lock:
            key = experiment.fingerprint, record.seed, repeat
            record = self._record_of_command(self._chosen[key[0]], self._runs[key], record, repeat)
            del self._runs[key]  # Not earlier, as this is called again if the store is down.
        return record

    def _record_of_command(
        self, chosen: ChosenVersion, run: _Run, record: RunRecord, repeat: bool
    ) -> RunRecord:
        inputs = run.inputs = run.inputs or self._finish(run, chosen.inputs)
        for path in sorted(run.observed.old_checkpoints):
            output = self._workspace.last_output(path)
            exempt = run.declared.code.excludes(path) or self._workspace.is_library_cache(path)
            if output and output.owner and not exempt:  # Files that seeds share are caches.
                run.observed.files[path] = UNKNOWN  # So no later try resumes from this one.
                message = _OLD_CHECKPOINT.format(name=self._workspace.name_of(path))
                failed = {"status": "failed", "failure": Failure(message=message)}
                record = record.model_copy(update={**failed, "metrics": {}, "series": {}})
                break
        if record.status == "failed" and record.run_dir:
            self._write_journal(run)
            return record
        if record.status != "failed" and (
            changes := self._edits_without_conflict(chosen, run, inputs)
            or self._versions.add_inputs(chosen, inputs)
        ):
            self._stop(chosen.experiment, changes, repeat)
            fingerprint = self._versions.make_separate_version(chosen.experiment, inputs)
            moved = run.run_dir.parents[1] / fingerprint / run.run_dir.name
            if run_dir := record.run_dir and str(moved):
                os.renames(run.run_dir, run_dir)
            record = record.model_copy(update={"fingerprint": fingerprint, "run_dir": run_dir})
        with suppress(OSError):
            run.journal.unlink()
        return record

    def check_concurrent_runs(self) -> None:
        """Call this before a report, which includes runs that other processes stored meanwhile."""
        for chosen in self._chosen.values():
            if changes := self._versions.load_concurrent_inputs(chosen):
                self._stop(chosen.experiment, changes, repeat=False)

    def late_changes(self) -> list[str]:
        """The changes to files that came after the last run had read them."""
        self._staleness.forget()
        found: set[str] = set()
        for chosen in map(self._chosen.__getitem__, self._checked.keys() | self._models.keys()):
            files = (each for each in chosen.inputs if each.kind == "file")
            code = self._staleness.code_patterns(chosen.experiment)
            found.update(self._staleness.changes(files, code))
        return sorted(found)

    def _stop(self, experiment: PlannedExperiment, changes: list[str], repeat: bool) -> None:
        if not repeat:  # An edit that only a determinism check saw should not prevent the report.
            self.stopped.setdefault(experiment.name, changes)

    def _finish(self, run: _Run, known: CombinedInputs) -> Inputs:
        monitor, observed = self._monitor, run.observed
        monitor.poll()
        monitor.wait_for_other_shards(observed)
        self._staleness.forget()
        inputs = collect_inputs(Evidence(self._staleness, monitor, observed, run.declared, known))
        folders = (each.name for each in inputs.read if each.kind == "folder")
        monitor.inotify.watch(map(self._workspace.path_of, folders))
        monitor.finish(observed, inputs)
        observed.trace.file.unlink(missing_ok=True)
        return inputs

    def _edits_without_conflict(
        self, chosen: ChosenVersion, run: _Run, inputs: Inputs
    ) -> list[str]:
        """Finds edits that cause no conflict, as when each seed reads only its own fold."""
        new = chosen.inputs.new_in(inputs)
        if not (run.stale or (new and new.all() and chosen.inputs)):
            return []
        staleness, code = self._staleness, run.declared.code
        combined = set(chosen.inputs.plus(inputs))
        if changes := staleness.changes(run.stale & combined, code):
            return changes
        known = set(chosen.inputs)
        stamps = (file_stamp(self._workspace.path_of(each.name)) for each in combined - known)
        if any(stamp and stamp.ctime >= run.observed.started for stamp in stamps):
            return staleness.changes(known & combined, code)
        return []

    def _stale_inputs(self, chosen: ChosenVersion) -> set[Input]:
        """The version's inputs that have changed. A slow check is not repeated for every run."""
        fingerprint, now = chosen.experiment.fingerprint, time.monotonic()
        at, took, stale = self._checked.get(fingerprint, (0, 0, set()))
        written = self._monitor.last_unexplained_write > at and took < QUICK_CHECK_SECONDS
        if written or now > at + took * TRUST_FACTOR:
            self._staleness.forget()
            code = self._staleness.code_patterns(chosen.experiment)
            # In a watched project, any change from now on is during a sweep, and so is an output.
            watched = self._monitor.inotify.sees_all
            inputs = (each for each in chosen.inputs if not (watched and each.kind == "project"))
            stale = {each for each in inputs if self._staleness.changes([each], code)}
            self._checked[fingerprint] = now, time.monotonic() - now, stale
        return stale

    def _follow(self, python_path: str, *private: str) -> tuple[Observation, dict[str, str]]:
        trace = self._scratch / f"trace-{next(self._numbers)}"
        trace.touch()
        observed = self._monitor.follow(trace, (str(self._scratch), *private))
        return observed, shim_variables(trace, self._workspace.folder, python_path)

    def _add_model_inputs(self, fingerprint: str) -> list[str]:
        """A trainer imports a module once, so all that it has read counts for each of its runs."""
        chosen, (file, added) = self._chosen[fingerprint], self._models[fingerprint]
        with self._monitor.lock:
            self._monitor.poll()
            trainers = [each for each in self._trainers if file in each.files] or self._trainers
            state = [each.counts for each in trainers]
            declared = DeclaredInputs.of(chosen.experiment, 0, self._staleness)
            for each in trainers if state != added else ():
                evidence = Evidence(self._staleness, self._monitor, each, declared, chosen.inputs)
                inputs = collect_inputs(evidence)
                inputs = Inputs(read=inputs.all(), created=inputs.created)
                if changes := self._versions.add_inputs(chosen, inputs):
                    return changes
            self._models[fingerprint] = file, state
        return []

    def _resume(self, journal: Path, run_dir: Path, declared: DeclaredInputs) -> dict[str, str]:
        """The files that earlier tries read. If one has changed, their $(run_dir) is moved away."""
        try:
            read = [Input(*each) for each in json.loads(journal.read_bytes())]
        except (OSError, ValueError, TypeError):
            return {}
        self._staleness.forget()
        if not self._staleness.changes(read, declared.code):
            return {self._workspace.path_of(e.name): e.value for e in read if e.kind == "file"}
        aside = run_dir.with_name(f"{run_dir.name}-before-edit")
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(FileNotFoundError):
            run_dir.rename(aside)
        return {}

    def _write_journal(self, run: _Run) -> None:
        observed, name_of = run.observed, self._workspace.name_of
        outputs = observed.written | observed.unexplained.writes.keys() - observed.files.keys()
        files = {p: v for p, v in run.declared.files.items() if p not in outputs} | observed.files
        read = [Input("file", name_of(path), v) for path, v in files.items() if v != ABSENT]
        run.files_in_journal = len(observed.files)
        with suppress(OSError, StoreError):
            self._staleness.current.stored.put_projects(run.declared.project)
            run.journal.parent.mkdir(exist_ok=True)
            run.journal.write_text(json.dumps([*read, *run.declared.project]))

    def _save_progress(self) -> None:
        """Saves what running commands have read and rewritten, in case seedsweep is killed."""
        for run in self._runs.values():
            observed = run.observed
            if len(observed.files) != run.files_in_journal:
                self._write_journal(run)
            stamps = {p: file_stamp(p) for p in observed.written & observed.files.keys()}
            moved = {path for path, stamp in stamps.items() if stamp != run.stamps.get(path)}
            self._monitor.record_outputs(observed, moved, None)
            run.stamps = stamps
