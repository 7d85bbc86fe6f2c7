"""What is known about one run, how much of it the shim could see, and which files it read.

A file counts if the run read it or looked for it, or if the command names it. What the run wrote
without reading it first does not count. A file that another run wrote is a cache, and counts as the
inputs of that run. Files that C code or other programs open are known only from the kernel.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import seedsweep_core
import seedsweep_jobs
from seedsweep_jobs.inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.digests import Stamp, file_stamp, is_seedsweep_file
from seedsweep_jobs.inputs.monitor import Monitor, Observation
from seedsweep_jobs.inputs.project_files import files_below, folders_above, is_below
from seedsweep_jobs.inputs.records import ABSENT, UNKNOWN, CombinedInputs, Input, Kind
from seedsweep_jobs.inputs.staleness import StalenessChecker, program_path
from seedsweep_jobs.inputs.workspace import Output

# seedsweep's sources are not inputs, because the engine's revision in the fingerprint covers them.
OUR_FOLDERS = tuple(f"{package.__path__[0]}/" for package in (seedsweep_core, seedsweep_jobs))
# The value of a file that was opened and then edited, if we never read its old contents. Unlike
# UNKNOWN, it lets the run be stored with the others, as later runs may show that an editor read it.
_BEFORE_EDIT = "as before an edit"


@dataclass
class Evidence:
    staleness: StalenessChecker
    monitor: Monitor
    run: Observation
    declared: DeclaredInputs
    earlier: CombinedInputs
    """What the experiment's earlier runs read."""

    def __post_init__(self) -> None:
        run, declared, self.workspace = self.run, self.declared, self.staleness.workspace
        self.root = str(self.workspace.folder)
        self.ran_python = bool(run.reported("python"))
        self.wrapped = bool(declared.program) and not (declared.is_python or self._ran_as_script())
        """Whether the command is some other program than Python, such as a shell or `uv run`."""
        only_python = self.ran_python and not self.wrapped
        self.partly_unseen = not only_python or bool(run.reported("native", "child"))
        """Whether the run may have opened files that the shim could not see."""

    def _ran_as_script(self) -> bool:
        """Whether the command's program is itself a Python script, like torchrun or ./train.py."""
        program = self.declared.program
        path = self.workspace.path_of(program) if "/" in program else program_path(program)
        return os.path.realpath(path or "") in self.run.reported("script")

    def current(self, kind: Kind, path: str) -> Input:
        return self.staleness.current.input(kind, self.workspace.name_of(path), self.declared.code)

    def is_binary(self, path: str) -> bool:
        """People edit text, so a binary file was most likely opened or written by a run."""
        return b"\0" in self.workspace.digests.first_bytes(path)

    def changed_during_run(self, stamp: Stamp | None) -> bool:
        return not stamp or stamp.ctime >= self.run.started

    @cached_property
    def output_folders(self) -> set[str]:
        folders = {*map(os.path.dirname, self.run.written), *self.run.private_folders}
        return folders.union(*map(folders_above, folders))

    def attribute_writes_by_c(self) -> None:
        """Takes new binary files and rewritten caches for the run's outputs, as of torch.save."""
        run, monitor = self.run, self.monitor
        if not (self.ran_python and self.partly_unseen):
            return
        absent = {path for path, value in run.files.items() if value == ABSENT}
        unwatched = {path for path in absent if not is_below(path, self.root)}
        # A folder that was missing at first, and then read as a table, is a cache that it made.
        for folder in run.reported("table-folder") & run.reported("missing") - run.written:
            for path in (folder, *(files_below(folder) if is_below(folder, self.root) else ())):
                monitor.on_write(run, path, created=True, by_c=True)
        for path in {*run.unexplained.writes, *unwatched} - run.written:
            new = path in absent or (path in monitor.appeared and path not in run.files)
            if (new or path in run.caches) and not run.is_private(path) and self.is_binary(path):
                monitor.on_write(run, path, created=new, by_c=True)

    def files_read(self) -> dict[str, str]:
        """The value of each file that the shim reported or the command names, by its path."""
        run, files = self.run, dict(self.run.files)
        for path, (output, stamp) in run.caches.items():
            files[path] = self._value_of_cache(path, output, stamp)
        for path, digest in self.declared.files.items():
            if not (path in run.written or self._is_unseen_output(path)):
                files.setdefault(path, UNKNOWN if self._may_have_read_edit(path) else digest)
        for path, stamp in run.unwatched_paths.items() if self.partly_unseen else ():
            if not (path in files or path in run.written or self.changed_during_run(stamp)):
                files[path] = self.workspace.digests.at(path, stamp)
        left_out = {p for p in run.written - run.rewritten_caches if files.get(p) == ABSENT}
        left_out |= self.output_folders | self._missing_far_away(files)
        return {
            path: value
            for path, value in files.items()
            if not (path in left_out or f"{path}/".startswith(OUR_FOLDERS))
            if not self.declared.holds_scores(path)
        }

    def _missing_far_away(self, files: dict[str, str]) -> set[str]:
        """A missing file counts only in the project, beside a file that was read, or if it is a
        hidden file such as .env in a folder above the project. This returns the others.
        """
        run, roots = self.run, self.declared.project_roots(self.workspace.folder)
        near = {os.path.dirname(path) for path, value in files.items() if value != ABSENT}
        return {
            path
            for path, value in run.files.items()
            if value == ABSENT
            and path not in run.rewritten_caches
            and (folder := os.path.dirname(path)) not in near
            and not any(is_below(path, root) for root in roots)
            and not ("/." in path and is_below(self.root, folder.rstrip("/")))
        }

    def inherited_from_cache(self, path: str, output: Output) -> Iterator[Input]:
        """The inputs of the cache's writer, except the files that this run used directly."""
        for each in self._inputs_of_writer(path, output):
            file = self.workspace.path_of(each.name) if each.kind == "file" else ""
            if not (file in self.run.files or file in self.run.caches or file in self.run.written):
                known = each in self.earlier.read
                yield each if known else self.staleness.updated(each, self.declared.code)

    def _value_of_cache(self, path: str, output: Output, stamp: Stamp) -> str:
        """Once the inputs of its writer have changed, a cache counts by its contents."""
        # If this run or an earlier one saw the same value as the writer, the cache is right for it.
        others = set(self._inputs_of_writer(path, output)) - self.earlier.read - self._own
        stale = self.staleness.changes(others, self.declared.code)
        return self.workspace.digests.at(path, stamp) if stale else output.original

    def _inputs_of_writer(self, path: str, output: Output) -> list[Input]:
        workspace = self.workspace
        if workspace.is_library_cache(path):
            return []
        if writer := self.monitor.writers.get(path):  # The writer is still running.
            files = (p for p in writer.files.keys() - writer.written if writer.files[p] != ABSENT)
            return [workspace.input("file", each, writer.files[each]) for each in files]
        found = workspace.writer_inputs.get(output.writer_inputs) if output.writer_inputs else None
        return found.read if found else []

    @cached_property
    def _own(self) -> set[Input]:
        return {self.workspace.input("file", *item) for item in self.run.files.items()}

    def seen_only_by_kernel(self, paths: set[str]) -> tuple[set[Input], dict[str, list[Input]]]:
        """Returns the inputs that are certain, and all of them by suffix, for `Inputs.opened`.

        A file is certain if Python handled its path, or if it is binary and nobody wrote it.
        """
        run, declared = self.run, self.declared
        handled, listed = run.reported("watched-path", "found"), run.unexplained.listed_folders
        saw_all_sources = self.ran_python and not self.wrapped
        saw_all_sources &= not run.reported("unobserved-python")
        certain: set[Input] = set()
        opened: dict[str, set[Input]] = {}
        for path in paths:
            folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
            if run.is_private(path) or declared.holds_scores(path):
                continue
            if not declared.code.includes(path) or (saw_all_sources and suffix == ".py"):
                continue
            # A trainer is observed as one long run, so no second run can rule out an editor.
            if not declared.program and not self.is_binary(path):
                continue
            if not (found := self._inputs_for_opened(path)):
                continue
            if self.ran_python and folder in listed and folder != self.root:
                found.append(self.current("listing", folder))
            opened.setdefault(suffix, set()).update(found)
            written = self.workspace.output(path) or run.unexplained.writes[path]
            if path in handled or (not written and self.is_binary(path)):
                certain.update(found)
        return certain, {suffix: sorted(found) for suffix, found in opened.items()}

    def _inputs_for_opened(self, path: str) -> list[Input]:
        """Empty for a file that turns out to be a run's output, or a file of seedsweep's."""
        run, workspace = self.run, self.workspace
        stamp, digests = file_stamp(path), workspace.digests
        changed = self.changed_during_run(stamp)
        if output := workspace.output(path):
            if changed and not self.is_binary(path):  # It is another run's log.
                return []
            value = self._value_of_cache(path, output, stamp or Stamp())
            return [workspace.input("file", path, value), *self.inherited_from_cache(path, output)]
        if not changed:
            value = digests.current(path)
        elif not self._is_unseen_output(path) and run.unexplained.first_access.get(path) == "read":
            before = digests.before(path, run.started) or _BEFORE_EDIT
            value = UNKNOWN if self._may_have_read_edit(path) else before
        elif workspace.name_of(path) in self._read_by_earlier_runs:
            value = digests.current(path)
        else:
            return []
        is_ours = is_seedsweep_file(digests.current(path))
        return [] if is_ours else [workspace.input("file", path, value)]

    @cached_property
    def _read_by_earlier_runs(self) -> set[str]:
        return {each.name for each in self.earlier if each.kind == "file"}

    def _may_have_read_edit(self, path: str) -> bool:
        """Whether a file was opened again after an edit, by a process that may be this run's."""
        reopened = self.run.unexplained.reads_after_write[path] > 0
        return reopened and (not self.ran_python or self.wrapped or self.is_binary(path))

    def _is_unseen_output(self, path: str) -> bool:
        """Whether a program without the shim wrote a file from scratch. A new one is recorded."""
        run, workspace = self.run, self.workspace
        if not run.unexplained.writes[path] or path in run.files:
            return False
        if path in self.monitor.appeared or workspace.was_created(path):
            last = workspace.last_output(path) or Output("", ABSENT, created=True)
            # "gone" matches no real size and time, so the file is never taken for a cache.
            output = Output("gone", ABSENT, True, owner=last.owner, fingerprint=last.fingerprint)
            workspace.record_outputs({path: output})
            return True
        return run.unexplained.first_access.get(path) == "written"
