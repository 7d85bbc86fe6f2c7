"""Follows the runs on this machine, and lets each join only the version that it belongs to."""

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
from seedsweep_jobs.inputs.monitor import Monitor, Observed
from seedsweep_jobs.inputs.project_files import module_file
from seedsweep_jobs.inputs.records import Footprint, Input, Inputs
from seedsweep_jobs.inputs.run_inputs import Declared, Deduction
from seedsweep_jobs.inputs.staleness import TIME_PER_CHECK, StalenessChecker
from seedsweep_jobs.inputs.trace import tracing
from seedsweep_jobs.inputs.workspace import ABSENT, UNKNOWN, changed_at
from seedsweep_jobs.reuse.versions import ChosenVersion, Versions
from seedsweep_jobs.runner.hooks import InputTracker


@dataclass
class _Run:
    observed: Observed
    given: Declared
    run_dir: Path
    journal: Path
    """What it has read so far, by which a later try knows whether it may resume."""
    stale: set[Input]
    """What the version's runs read, and was no longer so at this one's start."""
    inputs: Inputs | None = None
    journalled: int = 0
    stamps: dict[str, str | None] = field(default_factory=dict)


class LocalTracker(InputTracker):
    def __init__(
        self, present: StalenessChecker, versions: Versions, chosen: Iterable[ChosenVersion]
    ) -> None:
        self.stopped: dict[str, list[str]] = {}
        """By the name of each experiment that has stopped, the changes that made it."""
        self._present, self._versions, self._workspace = present, versions, present.workspace
        self._chosen = {
            c.experiment.fingerprint: c for c in chosen if c.experiment.code is not None
        }
        self._runs: dict[tuple[str, int, bool], _Run] = {}
        self._trainers: list[Observed] = []
        self._models: dict[str, tuple[str | None, object]] = {}
        """Of own modules that have started: the first file, and the state last added."""
        self._checked: dict[str, tuple[float, float, set[Input]]] = {}
        self._numbers = itertools.count()

    @contextmanager
    def watching(self, scratch: Path) -> Iterator[None]:
        self._scratch = scratch
        if not self._chosen:
            yield
            return
        self._monitor = monitor = Monitor(self._workspace, self._keep_up)
        with ExitStack() as cleanup:
            if any(each.experiment.task.kind == "command" for each in self._chosen.values()):
                cleanup.enter_context(self._workspace.sweeping())
            try:
                yield
            finally:
                monitor.close()
                self._keep_up()
                for observed in list(monitor.running):
                    monitor.record_made(observed, observed.written, None)
                    monitor.release(observed)
                self._workspace.save()

    def trainer_variables(self) -> Mapping[str, str]:
        if all(each.experiment.task.kind == "command" for each in self._chosen.values()):
            return {}
        with self._monitor.lock:
            self._monitor.notices.watch([str(self._workspace.folder)])
            observed, variables = self._follow(os.environ.get("PYTHONPATH", ""))
            self._trainers.append(observed)
        return variables

    def command_starting(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str] | None:
        task, workspace = experiment.task, self._workspace
        assert isinstance(task, CommandTask)
        with self._monitor.lock:
            self._monitor.look()
            chosen = self._chosen[experiment.fingerprint]
            stale = self._stale(chosen)
            given = Declared.of(experiment, seed, self._present)
            if changes := self._present.changes(stale & chosen.footprint.read, given.choice):
                self._stop(experiment, changes, repeat)
            if changes or experiment.name in self.stopped:
                return None
            self._monitor.notices.watch(given.tops(workspace.folder))
            if given.choice.roots or not given.is_python:
                given.project = [each for each in chosen.footprint.read if each.kind == "project"]
                watched = self._monitor.notices.sees_all
                given.project = given.project or given.whole_project(self._present, watched)
            values = {**task.params, "seed": seed, "run_dir": run_dir}
            own = (fill(v.value, values) for v in task.env if v.name == "PYTHONPATH" and v.value)
            folder = Path(workspace.path_of(run_dir))
            journal = workspace.state.root / "unfinished" / f"{folder.parent.name}-{folder.name}"
            earlier = self._resume(journal, folder, given)
            python_path = next(own, os.environ.get("PYTHONPATH", ""))
            observed, variables = self._follow(python_path, str(folder.parent))
            observed.files |= earlier
            observed.owner = f"{experiment.name} {seed}"
            observed.fingerprint = experiment.fingerprint
            run = _Run(observed, given, folder, journal, stale)
            self._runs[experiment.fingerprint, seed, repeat] = run
            self._write_journal(run)
        return variables

    def model_run_started(self, experiment: PlannedExperiment) -> None:
        if experiment.fingerprint in self._chosen and experiment.fingerprint not in self._models:
            assert experiment.task.kind == "engine"
            file = module_file(self._workspace.folder, experiment.task.factory)
            self._models[experiment.fingerprint] = file, None

    def may_checkpoint(self) -> bool:
        """A version must know what its checkpoints came from, as it knows that of its runs."""
        with suppress(StoreError):
            return not any(map(self._add_model, list(self._models)))
        return False

    def record_to_store(
        self, experiment: PlannedExperiment, record: RunRecord, repeat: bool
    ) -> RunRecord:
        if experiment.fingerprint not in self._chosen:
            return record
        if experiment.task.kind == "engine":
            if record.status != "failed" and (changes := self._add_model(experiment.fingerprint)):
                raise InputError(
                    f"{changes[0]} while the sweep ran, and its trainers no longer have the same "
                    "code. The finished runs are stored. Run again to train with the new code."
                )
            return record
        with self._monitor.lock:
            key = experiment.fingerprint, record.seed, repeat
            record = self._file_command(self._chosen[key[0]], self._runs[key], record, repeat)
            del self._runs[key]  # Only now, since the store may be down and this be tried again.
        return record

    def _file_command(
        self, chosen: ChosenVersion, run: _Run, record: RunRecord, repeat: bool
    ) -> RunRecord:
        inputs = run.inputs = run.inputs or self._conclude(run, chosen.footprint)
        if leftovers := self._leftovers(run):
            run.observed.files[leftovers[0]] = UNKNOWN  # Nor may it resume from its $(run_dir).
            record = _refused(record, self._workspace.name_of(leftovers[0]))
        if record.status == "failed" and record.run_dir:
            self._write_journal(run)
            return record
        if record.status != "failed" and (
            changes := self._objections(chosen, run, inputs)
            or self._versions.extend(chosen, inputs)
        ):
            self._stop(chosen.experiment, changes, repeat)
            fingerprint = self._versions.set_aside(chosen.experiment, inputs)
            run_dir = record.run_dir and str(
                run.run_dir.parents[1] / fingerprint / run.run_dir.name
            )
            if run_dir:
                os.renames(run.run_dir, run_dir)
            record = record.model_copy(update={"fingerprint": fingerprint, "run_dir": run_dir})
        with suppress(OSError):
            run.journal.unlink()
        return record

    def _leftovers(self, run: _Run) -> list[str]:
        """Checkpoints of another version that it read. What other seeds use too is a cache."""
        workspace, given = self._workspace, run.given
        return [
            path
            for path in sorted(run.observed.leftovers)
            if (made := workspace.ever_made(path)) and made.owner
            if not (given.choice.removes(path) or workspace.is_library_cache(path))
        ]

    def check_concurrent_runs(self) -> None:
        """Before a report, which also has the runs that other commands stored meanwhile."""
        for chosen in self._chosen.values():
            if changes := self._versions.catch_up(chosen):
                self._stop(chosen.experiment, changes, repeat=False)

    def late_changes(self) -> list[str]:
        """Those that came too late to stop anything."""
        self._present.forget()
        found: set[str] = set()
        for chosen in map(self._chosen.__getitem__, self._checked.keys() | self._models.keys()):
            files = (each for each in chosen.footprint if each.kind == "file")
            choice = self._present.code_patterns(chosen.experiment)
            found.update(self._present.changes(files, choice))
        return sorted(found)

    def _stop(self, experiment: PlannedExperiment, changes: list[str], repeat: bool) -> None:
        if not repeat:  # A determinism check is not worth the report.
            self.stopped.setdefault(experiment.name, changes)

    def _conclude(self, run: _Run, known: Footprint) -> Inputs:
        monitor, observed = self._monitor, run.observed
        monitor.look()
        monitor.settle_recent_reads(observed)
        self._present.forget()
        inputs = Deduction(self._present, monitor, observed, run.given, known).inputs()
        folders = (each.name for each in inputs.read if each.kind == "folder")
        monitor.notices.watch(map(self._workspace.path_of, folders))
        monitor.record_made(observed, observed.written, inputs)
        monitor.release(observed)
        observed.trace.file.unlink(missing_ok=True)
        return inputs

    def _objections(self, chosen: ChosenVersion, run: _Run, inputs: Inputs) -> list[str]:
        """To a run that may agree with the version in all that both read, as with one fold each."""
        news = chosen.footprint.news(inputs)
        if not (run.stale or (news and news.all() and chosen.footprint)):
            return []
        present, choice = self._present, run.given.choice
        counting = set(Footprint([chosen.footprint.whole(), inputs]))
        if changes := present.changes(run.stale & counting, choice):
            return changes
        stamps = (self._workspace.stamp(self._workspace.path_of(e.name)) for e in counting)
        known = set(chosen.footprint)
        for each, stamp in zip(counting, stamps, strict=True):
            if each not in known and stamp and changed_at(stamp) >= run.observed.started:
                return present.changes(known & counting, choice)
        return []

    def _stale(self, chosen: ChosenVersion) -> set[Input]:
        """A large footprint is not checked for each short run, unless something was written."""
        fingerprint, now = chosen.experiment.fingerprint, time.monotonic()
        at, took, stale = self._checked.get(fingerprint, (0, 0, set()))
        written = self._monitor.last_write > at and took < 0.01
        if written or now > at + took * TIME_PER_CHECK:
            self._present.forget()
            choice = self._present.code_patterns(chosen.experiment)
            # Whatever happens to a watched project now happens during a sweep, and is an output.
            watched = "project" if self._monitor.notices.sees_all else ""
            inputs = (each for each in chosen.footprint if each.kind != watched)
            stale = {each for each in inputs if self._present.changes([each], choice)}
            self._checked[fingerprint] = now, time.monotonic() - now, stale
        return stale

    def _follow(self, python_path: str, *private: str) -> tuple[Observed, dict[str, str]]:
        trace = self._scratch / f"trace-{next(self._numbers)}"
        trace.touch()
        observed = self._monitor.follow(trace, (str(self._scratch), *private))
        return observed, tracing(trace, self._workspace.folder, python_path)

    def _add_model(self, fingerprint: str) -> list[str]:
        """A trainer imports a module once, so all that it has read counts for each of its runs."""
        chosen, (file, added) = self._chosen[fingerprint], self._models[fingerprint]
        with self._monitor.lock:
            self._monitor.look()
            trainers = [each for each in self._trainers if file in each.files] or self._trainers
            state = [each.progress for each in trainers]
            given = Declared.of(chosen.experiment, 0, self._present)
            for observed in trainers if state != added else ():
                deduction = Deduction(
                    self._present, self._monitor, observed, given, chosen.footprint
                )
                inputs = deduction.inputs()
                inputs = Inputs(read=inputs.all(), created=inputs.created)
                if changes := self._versions.extend(chosen, inputs):
                    return changes
            self._models[fingerprint] = file, state
        return []

    def _resume(self, journal: Path, run_dir: Path, given: Declared) -> dict[str, str]:
        """What earlier tries read. If any of it has changed, what they left is moved away."""
        try:
            read = [Input(*each) for each in json.loads(journal.read_bytes())]
        except (OSError, ValueError, TypeError):
            return {}
        self._present.forget()
        if not self._present.changes(read, given.choice):
            return {self._workspace.path_of(e.name): e.value for e in read if e.kind == "file"}
        aside = run_dir.with_name(f"{run_dir.name}-before-edit")
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(FileNotFoundError):
            run_dir.rename(aside)
        return {}

    def _write_journal(self, run: _Run) -> None:
        observed, name_of = run.observed, self._workspace.name_of
        outputs = observed.written | observed.unexplained.writes.keys() - observed.files.keys()
        files = {p: v for p, v in run.given.files.items() if p not in outputs} | observed.files
        read = [Input("file", name_of(path), v) for path, v in files.items() if v != ABSENT]
        run.journalled = len(observed.files)
        with suppress(OSError, StoreError):
            self._present.library.put_projects(run.given.project)
            run.journal.parent.mkdir(exist_ok=True)
            run.journal.write_text(json.dumps([*read, *run.given.project]))

    def _keep_up(self) -> None:
        """So that a kill loses neither a run's checkpoint, nor runs that share a rewritten file."""
        for run in self._runs.values():
            observed = run.observed
            if len(observed.files) != run.journalled:
                self._write_journal(run)
            stamps = {p: self._workspace.stamp(p) for p in observed.written & observed.files.keys()}
            moved = {path for path, stamp in stamps.items() if stamp != run.stamps.get(path)}
            self._monitor.record_made(observed, moved, None)
            run.stamps = stamps


def _refused(record: RunRecord, name: str) -> RunRecord:
    message = (
        f"the run read {name}, which this seed left behind before a change or --again, so its "
        "score may be the old run's. Delete such files, and keep checkpoints in $(run_dir). If "
        f"the file is still right, add `code: ['!{name}']` to the experiment"
    )
    failure = Failure(message=message)
    return record.model_copy(
        update={"status": "failed", "failure": failure, "metrics": {}, "series": {}}
    )
