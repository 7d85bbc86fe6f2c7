"""Says what each kind of input is now, and so whether the runs that read it are still true."""

import os
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.project_files import SKIPPED_FOLDERS, files_below
from seedsweep_jobs.inputs.records import Footprint, Input, Inputs, Kind, Library
from seedsweep_jobs.inputs.workspace import (
    ABSENT,
    OURS,
    THERE,
    UNKNOWN,
    FolderState,
    Workspace,
    changed_at,
    size_in,
    without_ctime,
)

# Of a folder that counts whole, so much is read. Its other files count by size and time.
_MOST_FILES_READ, _MOST_BYTES_READ = 20_000, 2**30
# What is slow to check is trusted for so many times as long, unless the kernel reports a write.
TIME_PER_CHECK, _QUICK_SECONDS = 100, 0.01
_BY_STAMP = "stamp:"
_UNLISTED = {*SKIPPED_FOLDERS, STATE_FOLDER, ".git", ".ipynb_checkpoints", ".DS_Store"}
PATH_KINDS: tuple[Kind, ...] = ("file", "entry", "listing", "matches", "folder")
# These variables say where and when a run happens, or we set them.
CIRCUMSTANCES = re.compile(
    r"SEED|(SEEDSWEEP|SLURM|PBS|LSB|SGE|SSH|XDG|TERM|TMUX)_.*|CUDA_VISIBLE_DEVICES|.*_NUM_THREADS|"
    r"PYTHONUNBUFFERED|HOME|HOSTNAME|USER|LOGNAME|PATH|(OLD)?PWD|TMPDIR|TERM|COLUMNS|LINES|DISPLAY|_"
)


class StalenessChecker:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace, self.library = workspace, Library(store)
        self._answers: dict[tuple[Input, tuple[str, ...]], list[str]] = {}
        self._walks: dict[tuple[str, tuple[str, ...]], dict[str, str]] = {}
        self._projects: dict[tuple[str, tuple[str, ...], bool], str] = {}
        workspace.refresh()

    def forget(self) -> None:
        """Answers are kept until this is called, since many experiments read the same files."""
        self._answers.clear()
        self._walks.clear()

    def code_patterns(self, experiment: "PlannedExperiment") -> CodePatterns:
        return _choice(self.workspace.folder, tuple(experiment.code or ()))

    def counts(self, each: Input, choice: CodePatterns) -> bool:
        if each.kind == "variable":
            return f"!${each.name}" not in choice.patterns
        if each.kind not in PATH_KINDS or not choice.patterns:
            return True
        is_folder = each.kind in ("listing", "folder")
        return not choice.removes(self.workspace.path_of(each.name) + "/" * is_folder)

    def changes(self, inputs: Iterable[Input], choice: CodePatterns) -> list[str]:
        """In words; none if all are as they were."""
        found: set[str] = set()
        for each in inputs:
            if (key := (each, choice.patterns)) not in self._answers:
                counts = self.counts(each, choice)
                self._answers[key] = list(self._changes(each, choice)) if counts else []
            found.update(self._answers[key])
        return sorted(found)

    def disagreements(self, footprint: Footprint, choice: CodePatterns) -> list[str]:
        """What its runs did not all find the same."""
        values = defaultdict(set)
        for each in footprint:
            values[each.kind, each.name].add(each.value)
        for name in footprint.created:
            values["file", name].add(ABSENT)
        found = []
        for (kind, name), seen in values.items():
            versions = [Input(kind, name, value) for value in seen]
            if (len(seen) > 1 or UNKNOWN in seen) and self.counts(versions[0], choice):
                unknown = [_describe(versions[0], "changed")]
                found += self.changes(versions, choice) if kind == "project" else unknown
        return sorted(found)

    def now(self, kind: Kind, name: str, choice: CodePatterns) -> Input:
        path = self.workspace.path_of(name)
        if kind == "file":
            value = self.workspace.digest(path)
        elif kind == "entry":
            value = THERE if os.path.lexists(path) else ABSENT
            with suppress(OSError):
                value = f"link to {os.readlink(path)}"
        elif kind == "matches":
            value, (folder, pattern) = ABSENT, os.path.split(path)
            with suppress(OSError):
                value = self.listing(folder, os.listdir(folder), pattern)
        elif kind == "listing":
            value = ABSENT
            with suppress(OSError):
                value = self.listing(path, os.listdir(path))
        elif kind == "folder":
            value = self.folder(path, choice).digest
        elif kind == "project":
            value = self.project(path, choice, watched=False)
        elif kind == "package":
            value = _version(path)
        elif kind == "program":
            value = program_path(name) or ABSENT
        elif name.endswith("*"):
            names = (n for n in os.environ if n.startswith(name[:-1]) and n != name[:-1])
            found = {n: os.environ[n] for n in names if not CIRCUMSTANCES.fullmatch(n)}
            value = digest(found) if found else ABSENT
        else:
            value = digest([name, os.environ[name]]) if name in os.environ else ABSENT
        return Input(kind, name, value)

    def renewed(self, each: Input, choice: CodePatterns) -> Input:
        if not self.changes([each], choice):
            return each
        if each.kind == "project" and (then := self.library.get(each.value)):
            value = self.project(self.workspace.path_of(each.name), choice, then.watched)
            return each._replace(value=value)
        return self.now(each.kind, each.name, choice)

    def listing(self, path: str, names: Iterable[str], pattern: str = "*") -> str:
        """What runs have put there is left out. The pattern ** stands for the folders."""
        if pattern == "**":
            names = (name for name in names if os.path.isdir(f"{path}/{name}"))
        elif pattern != "*":
            names = (name for name in names if fnmatchcase(name, pattern))
        created = self.workspace.was_created
        return digest(sorted(n for n in names if n not in _UNLISTED and not created(f"{path}/{n}")))

    def folder(self, top: str, choice: CodePatterns) -> FolderState:
        """Looking through a million files takes a while, so it is not done for every short run."""
        folders, started = self.workspace.folders, time.monotonic()
        known = folders.get(key := (top, choice.patterns))
        if not known or started > known.trusted_until:
            stamps = self._stamps(top, choice, chosen=False)
            stamps = {p: s for p, s in stamps.items() if not self.workspace.output(p, s)}
            took = time.monotonic() - started
            changed = max(map(changed_at, stamps.values()), default=0)
            found = digest(self._files(stamps))
            until = time.monotonic() + took * TIME_PER_CHECK * (took > _QUICK_SECONDS)
            known = folders[key] = FolderState(found, changed, until)
        return known

    def project(self, top: str, choice: CodePatterns, watched: bool) -> str:
        """It is looked at once, since all that happens later happens during a sweep."""
        if (key := (top, choice.patterns, watched)) not in self._projects:
            times = self.workspace.sweep_times()
            stamps = self._stamps(top, choice, chosen=True)
            settled = {p: s for p, s in stamps.items() if not self._is_output(p, s, times)}
            files = Inputs(read=self._files(settled), watched=watched)
            self._projects[key] = self.library.hold(files)
        return self._projects[key]

    def _stamps(self, top: str, choice: CodePatterns, chosen: bool) -> dict[str, str]:
        wanted = choice.counts if chosen else lambda path: not choice.removes(path)
        stamps = ((path, self.workspace.stamp(path)) for path in filter(wanted, files_below(top)))
        return {path: stamp for path, stamp in stamps if stamp}

    def _files(self, stamps: dict[str, str]) -> list[Input]:
        files, room = [], _MOST_BYTES_READ
        for place, path in enumerate(sorted(stamps, key=lambda path: (path.count("/"), path))):
            size = size_in(stamps[path])
            if size <= room and place < _MOST_FILES_READ:
                value, room = self.workspace.digest_at(path, stamps[path]), room - size
            else:
                value = _BY_STAMP + without_ctime(stamps[path])
            if not value.startswith(OURS):
                files.append(Input("file", self.workspace.name_of(path), value))
        return files

    def _is_output(self, path: str, stamp: str, times: list[range]) -> bool:
        during = self.workspace.is_from_a_sweep(stamp, times)
        return during or self._is_our_log(path) or bool(self.workspace.output(path, stamp))

    def _is_our_log(self, path: str) -> bool:
        found = self.workspace.ever_made(path)
        return bool(found and found.origin == OURS)

    def _changes(self, each: Input, choice: CodePatterns) -> Iterator[str]:
        if each.kind == "project":
            yield from self._changes_in_project(each, choice)
        elif each.kind == "file":
            if how := self._change_of_file(self.workspace.path_of(each.name), each.value):
                yield _describe(each, how)
        elif (value := self.now(each.kind, each.name, choice).value) != each.value:
            shown = each.kind in ("package", "program") and value != ABSENT
            yield _describe(each, f"is now {value}" if shown else _how(each.value, value))

    def _change_of_file(self, path: str, value: str) -> str:
        stamp = self.workspace.stamp(path)
        if stamp is None:
            return "" if value == ABSENT or self.workspace.is_library_cache(path) else "is gone"
        if value.startswith(_BY_STAMP):
            return "" if value == _BY_STAMP + without_ctime(stamp) else "changed"
        if (made := self.workspace.output(path, stamp)) and made.origin == value:
            return ""
        if value == ABSENT:
            return "changed" if self.workspace.was_created(path) else "is new"
        return "" if value != UNKNOWN and self.workspace.digest(path) == value else "changed"

    def _changes_in_project(self, project: Input, choice: CodePatterns) -> Iterator[str]:
        """A change during a sweep is a run's output. If runs opened the file, `opened` has it."""
        workspace, then = self.workspace, self.library.get(project.value)
        if then is None:
            yield _describe(project, "changed")
            return
        times = workspace.sweep_times()
        if (key := (project.name, choice.patterns)) not in self._walks:
            self._walks[key] = self._stamps(workspace.path_of(project.name), choice, chosen=True)
        stamps = dict(self._walks[key])
        for each in then.read:
            path = workspace.path_of(each.name)
            stamp = stamps.pop(path, None)
            if stamp and then.watched and self._is_output(path, stamp, times):
                continue
            if not choice.removes(path) and (how := self._change_of_file(path, each.value)):
                yield _describe(each, how)
        new = {p: s for p, s in stamps.items() if not self._is_output(p, s, times)}
        yield from (_describe(each, "is new") for each in self._files(new))


@cache
def _choice(folder: Path, patterns: tuple[str, ...]) -> CodePatterns:
    return CodePatterns(folder, patterns)


def _how(was: str, now: str) -> str:
    return "is new" if was == ABSENT else "is gone" if now == ABSENT else "changed"


def _describe(each: Input, how: str) -> str:
    if each.kind == "package":
        return f"package {each.name.rpartition('/')[2].partition('.')[0]} {how}"
    if each.kind == "matches":
        each = Input("listing", os.path.dirname(each.name) or ".", each.value)
    nouns = {"listing": "the list of files in", "project": "folder", "entry": "file"}
    name = "the sweep file's folder" if each.name == "." else each.name
    return f"{nouns.get(each.kind, each.kind)} {name} {how}".replace("folder the", "a file in the")


def program_path(name: str) -> str | None:
    """As a launcher finds it. Two environments' Pythons are links to one, and still differ."""
    found = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    return found and os.path.join(os.path.realpath(os.path.dirname(found)), name)


def _version(entry: str) -> str:
    """Of the distributions that installed this entry of site-packages."""
    site, name = os.path.split(entry)
    try:
        return _distributions(site, os.stat(site).st_mtime_ns).get(name) or (
            f"the copy of {os.stat(entry).st_mtime_ns}"
        )
    except OSError:
        return ABSENT


@cache
def _distributions(site: str, _modified: int) -> dict[str, str]:
    owners = defaultdict(list)
    for info in sorted(Path(site).glob("*.dist-info")):
        with suppress(OSError):
            label = info.stem.replace("-", " ")
            if (source := info / "direct_url.json").exists():  # A commit has no version of its own.
                label += f" ({digest(os.fsdecode(source.read_bytes()))[:8]})"
            for top in set(re.findall(rb"\n([^/,\n]+)", b"\n" + (info / "RECORD").read_bytes())):
                owners[os.fsdecode(top)].append(label)
    return {top: ", ".join(labels) for top, labels in owners.items()}
