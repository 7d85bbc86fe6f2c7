"""What makes a stored run stale.

Changing an experiment's command, parameters or `env` gives it new runs (see `reuse.versions`).
Apart from that, its runs are stale as soon as anything that one of them read has changed:

- A file has other contents, is gone, or exists where a run looked for it in vain. In a Python
  source, comments and layout are not a change. Nor is a file missing from a library's cache.
- A file that the runs themselves rewrite is unchanged for as long as it is as a run left it.
- A folder that a run listed has other names in it, not counting those that runs created.
- A folder or project that counts as a whole has a changed, new or deleted file. In a project, a
  file that appeared during a sweep is taken to be an output, and does not count.
- A link leads elsewhere, an imported package has another version, a program is found in another
  place, or an environment variable has another value.

Runs are also never pooled if they saw different values of one input. A path or variable that the
experiment's `code` excludes never counts. `run_inputs` decides what a run is taken to have read.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.store import Store
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.current import CurrentInputs, stamps_below
from seedsweep_jobs.inputs.digests import Stamp, file_stamp, is_size_and_time
from seedsweep_jobs.inputs.records import ABSENT, PATH_KINDS, UNKNOWN, CombinedInputs, Input
from seedsweep_jobs.inputs.workspace import Workspace

_Change = Literal["changed", "is new", "is gone"]
# Experiments with the same patterns get the same object, and so share the answers cached under it.
_code_patterns = cache(CodePatterns)


class StalenessChecker:
    """Many experiments read the same files, so answers are cached until `forget` is called."""

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.current = workspace, CurrentInputs(workspace, store)
        self._answers: dict[tuple[Input, CodePatterns], list[str]] = {}
        self._project_stamps: dict[tuple[str, CodePatterns], dict[str, Stamp]] = {}

    def forget(self) -> None:
        self._answers.clear()
        self._project_stamps.clear()

    def code_patterns(self, experiment: PlannedExperiment) -> CodePatterns:
        return _code_patterns(self.workspace.folder, tuple(experiment.code or ()))

    def changes(self, inputs: Iterable[Input], code: CodePatterns) -> list[str]:
        """A phrase for each change, such as "file conf.yaml changed". Empty if there is none."""
        found: set[str] = set()
        for each in inputs:
            if (key := (each, code)) not in self._answers:
                self._answers[key] = (
                    [*self._changes(each, code)] if self._counts(each, code) else []
                )
            found.update(self._answers[key])
        return sorted(found)

    def conflicts(self, inputs: CombinedInputs, code: CodePatterns) -> list[str]:
        """A phrase for each input of which these runs did not all see the same value."""
        values = defaultdict(set)
        for each in inputs:
            values[each.kind, each.name].add(each.value)
        for name in inputs.created:
            values["file", name].add(ABSENT)
        found = []
        for (kind, name), seen in values.items():
            states = [Input(kind, name, value) for value in seen]
            if (len(seen) > 1 or UNKNOWN in seen) and self._counts(states[0], code):
                # Two lists of a project's files are compatible if both still hold.
                whole = kind == "project"
                found += self.changes(states, code) if whole else [_describe(states[0], "changed")]
        return sorted(found)

    def updated(self, each: Input, code: CodePatterns) -> Input:
        """The same input, with its current value if it has changed."""
        if not self.changes([each], code):
            return each
        if each.kind == "project" and (files := self.current.stored.get(each.value)):
            root = self.workspace.path_of(each.name)
            return each._replace(value=self.current.project(root, code, files.watched))
        return self.current.input(each.kind, each.name, code)

    def _counts(self, each: Input, code: CodePatterns) -> bool:
        if each.kind == "variable":
            return not code.excludes_variable(each.name)
        if each.kind not in PATH_KINDS or not code.patterns:
            return True
        slash = "/" if each.kind in ("listing", "folder") else ""
        return not code.excludes(self.workspace.path_of(each.name) + slash)

    def _changes(self, each: Input, code: CodePatterns) -> Iterator[str]:
        if each.kind == "project":
            yield from self._changes_in_project(each, code)
        elif each.kind == "file":
            if change := self._change_of_file(self.workspace.path_of(each.name), each.value):
                yield _describe(each, change)
        elif (now := self.current.input(each.kind, each.name, code).value) != each.value:
            if now == ABSENT:
                yield _describe(each, "is gone")
            elif each.kind in ("package", "program"):
                yield _describe(each, f"is now {now}")
            else:
                yield _describe(each, "is new" if each.value == ABSENT else "changed")

    def _change_of_file(self, path: str, value: str) -> _Change | None:
        workspace, stamp = self.workspace, file_stamp(path)
        if stamp is None:
            return None if value == ABSENT or workspace.is_library_cache(path) else "is gone"
        if is_size_and_time(value):
            return None if value == stamp.as_value() else "changed"
        if (output := workspace.output(path, stamp)) and output.original == value:
            return None
        if value == ABSENT:
            return "changed" if workspace.was_created(path) else "is new"
        return None if value != UNKNOWN and workspace.digests.current(path) == value else "changed"

    def _changes_in_project(self, project: Input, code: CodePatterns) -> Iterator[str]:
        workspace, current = self.workspace, self.current
        if (listed := current.stored.get(project.value)) is None:
            yield _describe(project, "changed")
            return
        times = workspace.sweep_times()
        if (key := (project.name, code)) not in self._project_stamps:
            self._project_stamps[key] = stamps_below(workspace.path_of(project.name), code.includes)
        stamps = dict(self._project_stamps[key])
        for each in listed.read:
            path = workspace.path_of(each.name)
            stamp = stamps.pop(path, None)
            if stamp and listed.watched and current.is_output(path, stamp, times):
                continue  # If the runs read this file too, it is among those that they `opened`.
            if not code.excludes(path) and (change := self._change_of_file(path, each.value)):
                yield _describe(each, change)
        new = {path: s for path, s in stamps.items() if not current.is_output(path, s, times)}
        yield from (_describe(each, "is new") for each in current.files(new))


def _describe(each: Input, change: str) -> str:
    kind, name = each.kind, each.name
    if kind == "package":
        name = os.path.basename(name).partition(".")[0]
    elif kind == "matches":
        kind, name = "listing", os.path.dirname(name) or "."
    nouns = {"listing": "the list of files in", "project": "folder", "entry": "file"}
    noun = nouns.get(kind, kind)
    if name == ".":
        noun, name = "a file in" if noun == "folder" else noun, "the sweep file's folder"
    return f"{noun} {name} {change}"
