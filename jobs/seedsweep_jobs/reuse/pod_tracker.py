"""Learns which files of a snapshot the runs in a pod read, so that the next snapshot can keep them.

The runner holds the store's credentials. So it takes only names from the shim and the kernel, and
looks them up in a copy of the snapshot that users' code cannot reach.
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
from seedsweep_jobs.inputs.inotify import Inotify
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import Input, Inputs, Kind
from seedsweep_jobs.inputs.run_inputs import Declared
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.trace import SHIM, Event, events_in, tracing
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.launch.base import MAX_FILE_BYTES
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot
from seedsweep_jobs.reuse.versions import ChosenVersion, Versions
from seedsweep_jobs.runner.hooks import InputTracker

_KINDS: dict[str, Kind] = {"read": "file", "missing": "file", "list": "listing", "found": "entry"}


def choose_versions(store: Store, plan: Plan, code: UnpackedSnapshot) -> Plan:
    """Each snapshot gets versions of its own, with copies of the runs that are still true."""
    versions, experiments = Versions(store, StalenessChecker(Workspace(code.folder), store)), []
    for experiment in plan.experiments:
        if experiment.code is not None:
            versions.save(chosen := versions.choose(experiment, plan.seeds), plan.name)
            experiment = chosen.experiment
        experiments.append(experiment)
    return plan.model_copy(update={"experiments": experiments})


class PodTracker(InputTracker):
    def __init__(self, store: Store, code: UnpackedSnapshot, root: Path, python_path: str) -> None:
        """`code` is the runner's own copy, and `root` holds the one in which runs start."""
        self._code, self._root, self._python_path = code, root, python_path
        self._folder = root / code.folder.relative_to(code.root)
        self._present = StalenessChecker(Workspace(code.folder), store)
        self._versions = Versions(store, self._present)
        self._shim = root.with_name("shim") / SHIM.name
        self._shim.parent.mkdir()
        shutil.copyfile(SHIM, self._shim)
        self._notices = Inotify()
        self._notices.watch([str(root)])
        self._traces: dict[object, Path] = {}
        self._trainers: list[Path] = []
        self._read_so_far: dict[Path, int] = {}
        self._reads: dict[Path, set[tuple[Kind, str]]] = {}
        self._earlier_reads: set[tuple[Kind, str]] = set()
        self._now = cache(self._present.now)  # A snapshot never changes.
        self._in_python: set[Path] = set()
        self._unexplained: Counter[str] = Counter()
        self._sees_all, self._saw_any = True, False
        self._chosen: dict[str, ChosenVersion] = {}
        self._lock, self._numbers = threading.Lock(), itertools.count()

    def trainer_variables(self) -> Mapping[str, str]:
        trace, variables = self._follow(self._python_path)
        self._trainers.append(trace)
        return variables

    def command_starting(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str]:
        assert experiment.task.kind == "command"
        values = {**experiment.task.params, "seed": seed, "run_dir": run_dir}
        own = (v.value for v in experiment.task.env if v.name == "PYTHONPATH" and not v.value_from)
        trace, variables = self._follow(fill(next(own, self._python_path), values))
        self._traces[experiment.fingerprint, seed, repeat] = trace
        return variables

    def record_to_store(
        self, experiment: PlannedExperiment, record: RunRecord, repeat: bool
    ) -> RunRecord:
        with self._lock:
            trace = self._traces.get(key := (experiment.fingerprint, record.seed, repeat))
            if experiment.version is not None:
                self._look()
                inputs = self._inputs(experiment, record.seed, [trace] if trace else self._trainers)
                chosen = self._chosen.setdefault(experiment.fingerprint, ChosenVersion(experiment))
                self._versions.extend(chosen, Inputs(read=sorted(set(inputs))))
            if trace:  # Only now, since the store may be down and this be tried again.
                trace.unlink(missing_ok=True)
                self._earlier_reads |= self._reads.pop(trace)
                del self._traces[key], self._read_so_far[trace]
        return record

    def close(self) -> None:
        self._notices.close()

    def _follow(self, python_path: str) -> tuple[Path, dict[str, str]]:
        with self._lock:
            trace = self._root.with_name(f"trace-{next(self._numbers)}")
            os.close(os.open(trace, os.O_CREAT | os.O_EXCL, 0o666))
            self._read_so_far[trace], self._reads[trace] = 0, set()
        return trace, tracing(trace, self._folder, python_path, self._shim)

    def _look(self) -> None:
        activity = self._notices.take()
        self._sees_all &= activity.complete
        self._saw_any |= bool(activity.opens)
        self._unexplained.update(activity.opens)
        for trace in self._read_so_far:
            for event in self._events(trace):
                self._unexplained[event.path] -= event.opens
                if event.kind == "python":
                    self._in_python.add(trace)
                elif event.kind == "hidden":
                    self._sees_all = False
                elif event.kind in ("many", "table"):
                    self._reads[trace].add(("folder", event.path))
                elif event.kind in _KINDS:
                    self._reads[trace].add((_KINDS[event.kind], event.path))
        self._unexplained = +self._unexplained

    def _events(self, trace: Path) -> list[Event]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(trace, flags), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.seek(self._read_so_far[trace])
                lines = file.read(MAX_FILE_BYTES)
                self._read_so_far[trace] += lines.rfind(b"\n") + 1
                return list(events_in(lines))
        self._sees_all = False
        return []

    def _inputs(
        self, experiment: PlannedExperiment, seed: int, traces: list[Path]
    ) -> Iterator[Input]:
        present, root = self._present, str(self._code.root)
        given = Declared.of(experiment, seed, present, root)
        reads: set[tuple[Kind, str]] = {("file", path) for path in given.files}
        observed = self._sees_all and self._saw_any and self._in_python.issuperset(traces)
        if given.choice.roots:
            reads |= {("project", top) for top in given.choice.roots}
        elif not observed or (given.program and not given.is_python):
            reads.add(("folder", root))
        else:
            seen = {each for trace in traces for each in self._reads[trace]}
            made = (path for kind, path in seen if kind == "file" and not self._own(path))
            if any(is_below(path, str(self._root)) and os.path.lexists(path) for path in made):
                # A cache stands for what made it.
                seen = self._earlier_reads.union(*self._reads.values())
            seen |= {("file", path) for path in self._unexplained}
            searched = {os.path.dirname(path) for path in self._unexplained if self._own(path)}
            seen |= {("listing", path) for path in searched - {str(self._folder)}}
            reads |= {(kind, self._private(path)) for kind, path in seen}
        for kind, path in reads:
            if is_below(path, root):
                yield self._now(kind, present.workspace.name_of(path), given.choice)

    def _private(self, path: str) -> str:
        return os.path.normpath(self._code.root / os.path.relpath(path, self._root))

    def _own(self, path: str) -> bool:
        return is_below(path, str(self._root)) and os.path.exists(self._private(path))
