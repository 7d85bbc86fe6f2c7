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
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.inputs.digests import (
    SEEDSWEEP_FILE,
    Stamp,
    file_stamp,
    is_seedsweep_file,
    is_size_and_time,
)
from seedsweep_jobs.inputs.project_files import SKIPPED_FOLDERS, CodePatterns, files_below, is_below
from seedsweep_jobs.inputs.records import (
    ABSENT,
    EXISTS,
    PATH_KINDS,
    UNKNOWN,
    CombinedInputs,
    Input,
    Inputs,
    InputsStore,
    Kind,
)
from seedsweep_jobs.inputs.workspace import Workspace, written_during

_Change = Literal["changed", "is new", "is gone"]
# Experiments with the same patterns get the same object, and so share the answers cached under it.
_code_patterns = cache(CodePatterns)
# Of a folder that counts as a whole, this much is read. The other files count by size and time.
_MAX_FILES_READ, _MAX_BYTES_READ = 20_000, 2**30
# The result of a slow check is trusted for this many times as long as the check took, unless the
# kernel reports a write.
TRUST_FACTOR, QUICK_CHECK_SECONDS = 100, 0.01
_NO_VERSION = "the copy of "  # Begins the stored value of a package that no installer lists.
_IGNORED_NAMES = {*SKIPPED_FOLDERS, STATE_FOLDER, ".git", ".ipynb_checkpoints", ".DS_Store"}
# These say where and when a run happens, or seedsweep sets them itself.
IGNORED_VARIABLES = re.compile(
    r"SEED|(SEEDSWEEP|SLURM|PBS|LSB|SGE|SSH|XDG|TERM|TMUX)_.*|CUDA_VISIBLE_DEVICES|.*_NUM_THREADS|"
    r"PYTHONUNBUFFERED|HOME|HOSTNAME|USER|LOGNAME|PATH|(OLD)?PWD|TMPDIR|TERM|COLUMNS|LINES|DISPLAY|_"
)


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
                changes = self._changes(each, code) if self._counts(each, code) else ()
                self._answers[key] = [*changes]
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
            return f"!${each.name}" not in code.patterns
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
            elif each.kind in ("package", "program") and not now.startswith(_NO_VERSION):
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
            self._project_stamps[key] = _stamps_below(
                workspace.path_of(project.name), code.includes
            )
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


class FolderState(NamedTuple):
    digest: str
    last_change_ns: int
    trusted_until: float


class CurrentInputs:
    """Computes the value that an input has now, for comparison with the value that a run saw."""

    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.stored = workspace, InputsStore(store)
        self._folders: dict[tuple[str, CodePatterns], FolderState] = {}
        self._projects: dict[tuple[str, CodePatterns, bool], str] = {}
        workspace.refresh()

    def input(self, kind: Kind, name: str, code: CodePatterns) -> Input:
        return Input(kind, name, self._value(kind, name, code))

    def _value(self, kind: Kind, name: str, code: CodePatterns) -> str:
        path = self.workspace.path_of(name)
        match kind:
            case "file":
                return self.workspace.digests.current(path)
            case "entry":
                with suppress(OSError):
                    return f"link to {os.readlink(path)}"
                return EXISTS if os.path.lexists(path) else ABSENT
            case "listing" | "matches":
                folder, pattern = os.path.split(path) if kind == "matches" else (path, "*")
                with suppress(OSError):
                    return self.listing(folder, os.listdir(folder), pattern)
                return ABSENT
            case "folder":
                return self.folder(path, code).digest
            case "project":
                return self.project(path, code, watched=False)
            case "package":
                return installed_package(path)[0]
            case "program":
                return program_path(name) or ABSENT
            case "variable":
                return _variable_digest(name)

    def listing(self, folder: str, names: Iterable[str], pattern: str = "*") -> str:
        """The digest of the names that fit and that no run created. `**` fits only subfolders."""
        if pattern == "**":
            names = (name for name in names if os.path.isdir(f"{folder}/{name}"))
        elif pattern != "*":
            names = (name for name in names if fnmatchcase(name, pattern))
        names = (name for name in names if name not in _IGNORED_NAMES)
        return digest(sorted(n for n in names if not self.workspace.was_created(f"{folder}/{n}")))

    def folder(self, root: str, code: CodePatterns) -> FolderState:
        """The result is cached, since a million files cannot be checked for every short run."""
        known, started = self._folders.get((root, code)), time.monotonic()
        if not known or started > known.trusted_until:
            stamps = _stamps_below(root, lambda path: not code.excludes(path))
            stamps = {p: s for p, s in stamps.items() if not self.workspace.output(p, s)}
            took = time.monotonic() - started
            last_change = max((stamp.ctime for stamp in stamps.values()), default=0)
            value = digest(self.files(stamps))
            until = time.monotonic() + (took * TRUST_FACTOR if took > QUICK_CHECK_SECONDS else 0)
            known = self._folders[root, code] = FolderState(value, last_change, until)
        return known

    def forget_folders_above(self, path: str) -> None:
        for key in [key for key in self._folders if is_below(path, key[0])]:
            del self._folders[key]

    def project(self, root: str, code: CodePatterns, watched: bool) -> str:
        """A project is listed only once, since whatever appears later appears during a sweep."""
        if (key := (root, code, watched)) not in self._projects:
            times, stamps = self.workspace.sweep_times(), _stamps_below(root, code.includes)
            stamps = {p: s for p, s in stamps.items() if not self.is_output(p, s, times)}
            files = Inputs(read=self.files(stamps), watched=watched)
            self._projects[key] = self.stored.keep_in_memory(files)
        return self._projects[key]

    def files(self, stamps: dict[str, Stamp]) -> list[Input]:
        """An input for each file but seedsweep's own. Those nearest the top are read first."""
        files, bytes_left = [], _MAX_BYTES_READ
        for index, path in enumerate(sorted(stamps, key=lambda path: (path.count("/"), path))):
            size = stamps[path].size
            if size <= bytes_left and index < _MAX_FILES_READ:
                value, bytes_left = self.workspace.digests.at(path, stamps[path]), bytes_left - size
            else:
                value = stamps[path].as_value()
            if not is_seedsweep_file(value):
                files.append(self.workspace.input("file", path, value))
        return files

    def is_output(self, path: str, stamp: Stamp, sweep_times: list[range]) -> bool:
        """In a project that counts as a whole, any file written during a sweep is an output."""
        last = self.workspace.last_output(path)
        is_own_log = last and last.original == SEEDSWEEP_FILE
        return bool(
            written_during(stamp, sweep_times) or is_own_log or self.workspace.output(path, stamp)
        )


def _stamps_below(root: str, wanted: Callable[[str], bool]) -> dict[str, Stamp]:
    return {p: stamp for p in filter(wanted, files_below(root)) if (stamp := file_stamp(p))}


def program_path(name: str) -> str | None:
    """A link to the program is not resolved, as the Pythons of two environments link to one."""
    found = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    return found and os.path.join(os.path.realpath(os.path.dirname(found)), name)


def _variable_digest(name: str) -> str:
    if (prefix := name.removesuffix("*")) == name:
        return digest([name, os.environ[name]]) if name in os.environ else ABSENT
    names = (each for each in os.environ if each.startswith(prefix) and each != prefix)
    found = {each: os.environ[each] for each in names if not IGNORED_VARIABLES.fullmatch(each)}
    return digest(found) if found else ABSENT


def installed_package(entry: str) -> tuple[str, int]:
    """The version of an entry of site-packages, and the time in nanoseconds since which it holds.

    The version names the distributions that installed it, or is its mtime if none did.
    """
    site, name = os.path.split(entry)
    try:
        folder = os.stat(site)
    except OSError:
        return ABSENT, 0
    if owners := _distributions(site, folder.st_mtime_ns).get(name):
        return ", ".join(label for label, _ in owners), max(since for _, since in owners)
    try:
        status = os.stat(entry)
    except OSError:
        return ABSENT, folder.st_ctime_ns
    since = status.st_ctime_ns
    with suppress(OSError):  # The first import changes a folder, by making this one in it.
        if os.stat(f"{entry}/__pycache__").st_ctime_ns >= since:
            files = (each for each in os.scandir(entry) if each.is_file())
            since = max((each.stat().st_ctime_ns for each in files), default=0)
    return f"{_NO_VERSION}{status.st_mtime_ns}", since


@cache
def _distributions(site: str, _mtime: int) -> dict[str, list[tuple[str, int]]]:
    owners = defaultdict(list)
    for info in sorted(Path(site).glob("*.dist-info")):
        with suppress(OSError):
            label, since = info.stem.replace("-", " "), info.stat().st_ctime_ns
            if (source := info / "direct_url.json").exists():  # Git commits share a version.
                label += f" ({digest(os.fsdecode(source.read_bytes()))[:8]})"
            for entry in set(re.findall(rb"\n([^/,\n]+)", b"\n" + (info / "RECORD").read_bytes())):
                owners[os.fsdecode(entry)].append((label, since))
    return dict(owners)
