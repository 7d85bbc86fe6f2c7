"""Computes the value that an input has now, for comparison with the value that a run saw."""

import os
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.digests import Stamp, file_stamp, is_seedsweep_file
from seedsweep_jobs.inputs.project_files import SKIPPED_FOLDERS, files_below, is_below
from seedsweep_jobs.inputs.records import ABSENT, EXISTS, Input, Inputs, InputsStore, Kind
from seedsweep_jobs.inputs.workspace import Workspace, written_during

# Of a folder that counts as a whole, this much is read. The other files count by size and time.
_MAX_FILES_READ, _MAX_BYTES_READ = 20_000, 2**30
# The result of a slow check is trusted for this many times as long as the check took, unless the
# kernel reports a write.
TRUST_FACTOR, QUICK_CHECK_SECONDS = 100, 0.01
_IGNORED_NAMES = {*SKIPPED_FOLDERS, STATE_FOLDER, ".git", ".ipynb_checkpoints", ".DS_Store"}
# These say where and when a run happens, or seedsweep sets them itself.
IGNORED_VARIABLES = re.compile(
    r"SEED|(SEEDSWEEP|SLURM|PBS|LSB|SGE|SSH|XDG|TERM|TMUX)_.*|CUDA_VISIBLE_DEVICES|.*_NUM_THREADS|"
    r"PYTHONUNBUFFERED|HOME|HOSTNAME|USER|LOGNAME|PATH|(OLD)?PWD|TMPDIR|TERM|COLUMNS|LINES|DISPLAY|_"
)


class FolderState(NamedTuple):
    digest: str
    last_change_ns: int
    trusted_until: float


class CurrentInputs:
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
                return _package_version(path)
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
            stamps = stamps_below(root, lambda path: not code.excludes(path))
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
            times, stamps = self.workspace.sweep_times(), stamps_below(root, code.includes)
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
        if written_during(stamp, sweep_times) or self.workspace.is_own_log(path):
            return True
        return bool(self.workspace.output(path, stamp))


def stamps_below(root: str, wanted: Callable[[str], bool]) -> dict[str, Stamp]:
    return {
        path: stamp for path in filter(wanted, files_below(root)) if (stamp := file_stamp(path))
    }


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


def _package_version(entry: str) -> str:
    """The names and versions of the distributions that installed an entry of site-packages."""
    site, name = os.path.split(entry)
    try:
        version = _distributions(site, os.stat(site).st_mtime_ns).get(name)
        return version or f"the copy of {os.stat(entry).st_mtime_ns}"
    except OSError:
        return ABSENT


@cache
def _distributions(site: str, _mtime: int) -> dict[str, str]:
    owners = defaultdict(list)
    for info in sorted(Path(site).glob("*.dist-info")):
        with suppress(OSError):
            label = info.stem.replace("-", " ")
            if (source := info / "direct_url.json").exists():  # Git commits share a version.
                label += f" ({digest(os.fsdecode(source.read_bytes()))[:8]})"
            for entry in set(re.findall(rb"\n([^/,\n]+)", b"\n" + (info / "RECORD").read_bytes())):
                owners[os.fsdecode(entry)].append(label)
    return {entry: ", ".join(labels) for entry, labels in owners.items()}
