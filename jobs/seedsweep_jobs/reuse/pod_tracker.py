"""Records which files of a snapshot are read in a pod, so that later snapshots can reuse runs.

The runner holds the store's credentials, and does not trust the user's code. So it takes only file
names from the shim and the kernel, and hashes those files in a private copy of the snapshot.
"""

import itertools
import os
import shutil
import stat
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_core.values import fill
from seedsweep_jobs.inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.inotify import Inotify
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import Input, Inputs, Kind
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.trace import SHIM, Event, EventKind, events_in, shim_variables
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.launch.base import MAX_FILE_BYTES, Launcher
from seedsweep_jobs.packages.installation import install
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot
from seedsweep_jobs.reuse.versions import ChosenVersion, Versions
from seedsweep_jobs.runner.hooks import InputTracker

_INPUT_KINDS: dict[EventKind, Kind] = {
    "read": "file",
    "missing": "file",
    "list": "listing",
    "found": "entry",
    "large-folder": "folder",
    "table-folder": "folder",
}


def choose_versions(store: Store, plan: Plan, code: UnpackedSnapshot) -> Plan:
    """Gives each experiment its version for this snapshot, with the runs that are not stale."""
    versions, experiments = Versions(store, StalenessChecker(Workspace(code.folder), store)), []
    for experiment in plan.experiments:
        if experiment.code is not None:
            versions.save(chosen := versions.choose(experiment, plan.seeds), plan.name)
            experiment = chosen.experiment
        experiments.append(experiment)
    return plan.model_copy(update={"experiments": experiments})


class PodTracker(InputTracker):
    def __init__(self, store: Store, code: UnpackedSnapshot, root: Path, python_path: str) -> None:
        """`code` is the runner's private copy of the snapshot, and `root` holds the runs' copy."""
        self._code, self._root, self._python_path = code, root, python_path
        self._folder = root / code.folder.relative_to(code.root)
        self._staleness = StalenessChecker(Workspace(code.folder), store)
        self._versions = Versions(store, self._staleness)
        self._shim = root.with_name("shim") / SHIM.name
        self._shim.parent.mkdir()
        shutil.copyfile(SHIM, self._shim)
        self._inotify = Inotify()
        self._inotify.watch([str(root)])
        self._traces: dict[object, Path] = {}
        self._trainers: list[Path] = []
        self._offsets: dict[Path, int] = {}
        self._reads: dict[Path, set[tuple[Kind, str]]] = {}
        self._earlier_reads: set[tuple[Kind, str]] = set()
        self._current = cache(self._staleness.current.input)  # A snapshot never changes.
        self._in_python: set[Path] = set()
        self._unexplained: Counter[str] = Counter()
        self._sees_all, self._saw_any = True, False
        self._chosen: dict[str, ChosenVersion] = {}
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._store, self._programs, self._path, self._trainers_get_packages = store, "", "", False

    def install_packages(self, plan: Plan, launcher: Launcher) -> None:
        """For a pod of the default image: adds the snapshot's wheels."""
        if environment := self._code.environment:
            self._programs = str(install(self._store, environment, launcher, self._folder))
            [self._path] = launcher.variables(["PATH"])
            self._trainers_get_packages = any(
                each.task.kind == "engine"
                and FingerprintInputs.from_stored(each.ingredients).packages
                for each in plan.experiments
            )

    def trainer_variables(self) -> Mapping[str, str]:
        trace, variables = self._follow(self._python_path)
        self._trainers.append(trace)
        return variables | (self._packages(self._path) if self._trainers_get_packages else {})

    def command_starting(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str]:
        assert experiment.task.kind == "command"
        values = {**experiment.task.params, "seed": seed, "run_dir": run_dir}
        own = {v.name: fill(v.value, values) for v in experiment.task.env if not v.value_from}
        trace, variables = self._follow(own.get("PYTHONPATH", self._python_path))
        self._traces[experiment.fingerprint, seed, repeat] = trace
        return variables | self._packages(own.get("PATH", self._path))

    def record_to_store(
        self, experiment: PlannedExperiment, record: RunRecord, repeat: bool
    ) -> RunRecord:
        with self._lock:
            trace = self._traces.get(key := (experiment.fingerprint, record.seed, repeat))
            if experiment.version is not None:
                self._poll()
                inputs = self._inputs(experiment, record.seed, [trace] if trace else self._trainers)
                chosen = self._chosen.setdefault(experiment.fingerprint, ChosenVersion(experiment))
                self._versions.add_inputs(chosen, Inputs(read=sorted(set(inputs))))
            if trace:  # Not earlier, as this is called again if the store is down.
                trace.unlink(missing_ok=True)
                self._earlier_reads |= self._reads.pop(trace)
                del self._traces[key], self._offsets[trace]
        return record

    def close(self) -> None:
        self._inotify.close()

    def _packages(self, path: str) -> dict[str, str]:
        return {"PATH": f"{self._programs}:{path}"} if self._programs else {}

    def _follow(self, python_path: str) -> tuple[Path, dict[str, str]]:
        with self._lock:
            trace = self._root.with_name(f"trace-{next(self._numbers)}")
            os.close(os.open(trace, os.O_CREAT | os.O_EXCL, 0o666))
            self._offsets[trace], self._reads[trace] = 0, set()
        return trace, shim_variables(trace, self._folder, python_path, self._shim)

    def _poll(self) -> None:
        activity = self._inotify.take()
        self._sees_all &= activity.complete
        self._saw_any |= bool(activity.opens)
        self._unexplained.update(activity.opens)
        for trace in self._offsets:
            for event in self._events(trace):
                self._unexplained[event.path] -= event.opens
                if event.kind == "python":
                    self._in_python.add(trace)
                elif event.kind == "unobserved-python":
                    self._sees_all = False
                elif event.kind in _INPUT_KINDS:
                    self._reads[trace].add((_INPUT_KINDS[event.kind], event.path))
        self._unexplained = +self._unexplained

    def _events(self, trace: Path) -> list[Event]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(trace, flags), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.seek(self._offsets[trace])
                lines = file.read(MAX_FILE_BYTES)
                self._offsets[trace] += lines.rfind(b"\n") + 1
                return list(events_in(lines))
        self._sees_all = False
        return []

    def _inputs(
        self, experiment: PlannedExperiment, seed: int, traces: list[Path]
    ) -> Iterator[Input]:
        staleness, root = self._staleness, str(self._code.root)
        declared = DeclaredInputs.of(experiment, seed, staleness, root)
        reads: set[tuple[Kind, str]] = {("file", path) for path in declared.files}
        observed = self._sees_all and self._saw_any and self._in_python.issuperset(traces)
        if declared.code.roots:
            reads |= {("project", top) for top in declared.code.roots}
        elif not observed or (declared.program and not declared.is_python):
            reads.add(("folder", root))
        else:
            seen = {each for trace in traces for each in self._reads[trace]}
            outputs = (p for kind, p in seen if kind == "file" and not self._is_in_snapshot(p))
            if any(is_below(path, str(self._root)) and os.path.lexists(path) for path in outputs):
                # It read a cache, which any earlier run may have made from any of its inputs.
                seen = self._earlier_reads.union(*self._reads.values())
            seen |= {("file", path) for path in self._unexplained}
            searched = {*map(os.path.dirname, filter(self._is_in_snapshot, self._unexplained))}
            seen |= {("listing", path) for path in searched - {str(self._folder)}}
            reads |= {(kind, self._in_private_copy(path)) for kind, path in seen}
        for kind, path in reads:
            if is_below(path, root):
                yield self._current(kind, staleness.workspace.name_of(path), declared.code)

    def _in_private_copy(self, path: str) -> str:
        return os.path.normpath(self._code.root / os.path.relpath(path, self._root))

    def _is_in_snapshot(self, path: str) -> bool:
        return is_below(path, str(self._root)) and os.path.exists(self._in_private_copy(path))
