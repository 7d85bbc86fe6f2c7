"""The sweep file's folder: what its files hold now, and which of them runs have made.

What is learnt about this machine's files is kept in `.seedsweep` beside the sweep file, wherever
the store is. If that is lost, more files count, which costs new runs but never reuses a wrong one.
"""

import ast
import hashlib
import itertools
import json
import os
import stat
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.errors import StoreError
from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.store import FolderStore
from seedsweep_jobs.datasets.finder import file_digest
from seedsweep_jobs.inputs.project_files import is_below, is_copy_of_results, is_sweep_file
from seedsweep_jobs.inputs.records import Library
from seedsweep_jobs.inputs.shim.sitecustomize import stamp_of
from seedsweep_jobs.inputs.trace import Tail

ABSENT, THERE, UNKNOWN = "absent", "there", "unknown"
OURS = "ours:"
"""Begins the digest of a sweep file, and of a copy of results.csv."""
_HOME_DEPTH = os.path.expanduser("~/").count("/")
_READ_WHOLE_BYTES = 2**22
_BEAT_SECONDS, _SILENCE_NANOSECONDS = 0.3, 10**9


class Made(NamedTuple):
    """A file as a run left it."""

    stamp: str
    """Empty for a folder."""
    origin: str
    """The digest that it had before runs took to rewriting it; ABSENT if they did not read it."""
    created: bool
    inputs: str = ""
    """The digest of its writer's inputs."""
    digest: str = ""
    """Where runs also read it, so that a run by hand that writes the same is no change."""
    owner: str = ""
    """The experiment and seed that made it, as long as no other has used it."""
    fingerprint: str = ""
    """That of the owner's run."""


class FolderState(NamedTuple):
    digest: str
    changed: int
    """When its files last did."""
    trusted_until: float


def content_digest(name: str, content: bytes) -> str:
    """Python sources count by their syntax tree, so that comments and layout do not."""
    if name.endswith(".py"):
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            first_line = content.partition(b"\n")[0] * content.startswith(b"#!")
            content = first_line + ast.unparse(ast.parse(content)).encode(errors="backslashreplace")
    ours = not name.endswith(".py") and (is_sweep_file(content) or is_copy_of_results(content))
    return OURS * ours + hashlib.sha256(content).hexdigest()[:24]


def changed_at(stamp: str) -> int:
    return int(stamp.rpartition(":")[2])


def size_in(stamp: str) -> int:
    return int(stamp.split(",")[1])


def without_ctime(stamp: str) -> str:
    """A change of permissions moves that too. The inode, which a copy changes, goes with it."""
    return stamp.rpartition(",")[0]


@cache
def _name_outside(path: str, folder: Path) -> str:
    related = path and os.path.commonpath([path, folder]) != "/"
    return os.path.relpath(path, folder) if related else path


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.state = FolderStore(self.folder / STATE_FOLDER)
        self.library = Library(self.state)
        """Has the inputs of the runs that made files."""
        self.being_made: dict[str, Made] = {}
        """By runs that have not ended."""
        self.folders: dict[tuple[str, tuple[str, ...]], FolderState] = {}
        """Of those that count whole, by their path and `code`."""
        self.own_opens: Counter[str] = Counter()
        """Which the kernel reports like any other."""
        self._made: dict[str, Made] = {}
        self._made_log = Tail(self.state.root / "made.jsonl")
        self._earlier: dict[tuple[str, str], str] = {}
        self._learnt = False

    def is_library_cache(self, path: str) -> bool:
        """What is there is found by its name, and fetched or made again when it is missing."""
        homes = filter(None, map(os.environ.get, ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")))
        there = "/.cache/" in path or any(is_below(path, home.rstrip("/")) for home in homes)
        there |= path.startswith(os.path.expanduser("~/.")) and path.count("/") > _HOME_DEPTH
        return there and not is_below(path, str(self.folder))

    def name_of(self, path: str) -> str:
        """From the sweep file's folder, so that a project can be moved."""
        if path.startswith(inside := f"{self.folder}/"):
            return path.removeprefix(inside)
        if is_below(str(self.folder), path):
            return _name_outside(path, self.folder)
        folder, _, name = path.rpartition("/")
        return f"{_name_outside(folder, self.folder)}/{name}"

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def stamp(self, path: str) -> str | None:
        """Changes whenever a file does. Empty for what is there but is no plain file."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return stamp_of(status) if stat.S_ISREG(status.st_mode) else ""

    def digest(self, path: str) -> str:
        """A file is read once for as long as its stamp stays the same."""
        stamp = self.stamp(path)
        if not stamp:
            return ABSENT if stamp is None else "folder"
        if (known := self._known(path, stamp)) is not None:
            return known
        self.own_opens[path] += 1
        try:
            if size_in(stamp) > _READ_WHOLE_BYTES:
                found = file_digest(Path(path))[:24]
            else:
                found = content_digest(path, Path(path).read_bytes())
        except OSError:
            return "unreadable"
        return self._learn(path, stamp, found) if self.stamp(path) == stamp else UNKNOWN

    def digest_at(self, path: str, stamp: str, content: bytes | None = None) -> str:
        """Of a file as it was when it had this stamp."""
        if (known := self._known(path, stamp)) is not None:
            return known
        if content is not None:
            found = content_digest(path, content)
            whole = len(content) == size_in(stamp)  # Or it was being written.
            return self._learn(path, stamp, found) if whole else found
        return self.digest(path) if self.stamp(path) == stamp else UNKNOWN

    def last_digest(self, path: str, before: int) -> str:
        """Of a file as it was until the time `before`, if we read it then."""
        stamp, digest = self._digests.get(path, ("0", UNKNOWN))
        return digest if changed_at(stamp) < before else UNKNOWN

    def _known(self, path: str, stamp: str) -> str | None:
        known = self._digests.get(path)
        return known[1] if known and known[0] == stamp else self._earlier.get((path, stamp))

    def _learn(self, path: str, stamp: str, digest: str) -> str:
        if known := self._digests.get(path):
            self._earlier[path, known[0]] = known[1]
        self._digests[path], self._learnt = (stamp, digest), True
        return digest

    @cached_property
    def _digests(self) -> dict[str, tuple[str, str]]:
        with suppress(StoreError, ValueError):
            return dict(json.loads(self.state.get("digests.json") or "{}"))
        return {}

    def save(self) -> None:
        if self._learnt:
            self._learnt = False
            with suppress(StoreError):  # The folder may be read-only.
                self.make_state_folder()
                self.state.put("digests.json", json.dumps(self._digests).encode())

    def make_state_folder(self) -> None:
        with suppress(StoreError):
            if not self.state.exists(".gitignore"):
                self.state.put(".gitignore", b"*\n")

    def output(self, path: str, stamp: str | None = None) -> Made | None:
        """If a run made the file, and nobody has changed it since; by default, until now."""
        found = self.ever_made(path)
        if not found or path in self.being_made:
            return found
        if (stamp := self.stamp(path) if stamp is None else stamp) is None:
            return None
        same = without_ctime(stamp) == found.stamp
        same = same or bool(stamp and found.digest and self.digest_at(path, stamp) == found.digest)
        return found if same else None

    def touched(self, path: str) -> None:
        """Somebody other than a run has written a file."""
        for key in [key for key in self.folders if is_below(path, key[0])]:
            del self.folders[key]

    def ever_made(self, path: str) -> Made | None:
        """Whatever has become of it since."""
        return self.being_made.get(path) or self._made.get(path)

    def was_created(self, path: str) -> bool:
        found = self.ever_made(path)
        return bool(found and found.created)

    def note_made(self, files: Mapping[str, Made]) -> None:
        if not files:
            return
        self._made |= files
        line = json.dumps({self.name_of(path): made for path, made in files.items()})
        with suppress(OSError):
            self.make_state_folder()
            with self._made_log.file.open("ab", buffering=0) as log:
                log.write(f"\n{line}\n".encode())

    def share(self, path: str) -> None:
        """A second experiment or seed has used a file, which is thus no run's checkpoint."""
        if path in self.being_made:
            self.being_made[path] = self.being_made[path]._replace(owner="")
        if path in self._made and self._made[path].owner:
            self.note_made({path: self._made[path]._replace(owner="")})

    def ignore_own_logs(self, remember: bool) -> None:
        """As in `seedsweep run > log.txt`, or `| tee log.txt`."""
        processes = ["self"]
        if any(os.path.realpath(f"/proc/self/fd/{n}").count("pipe:") for n in (1, 2)):
            for process in filter(str.isdecimal, os.listdir("/proc")):
                with suppress(OSError):
                    processes += [process] * (os.getpgid(int(process)) == os.getpgrp())
        logs = {}
        for process, number in itertools.product(processes, (1, 2, 3)):
            link = f"/proc/{process}/fd/{number}"
            with suppress(OSError):
                writable, path = os.lstat(link).st_mode & 0o200, os.readlink(link)
                if writable and (stamp := self.stamp(path)) and not self.ever_made(path):
                    logs[path] = Made(without_ctime(stamp), OURS, created=True)
        self._made |= logs
        self.note_made(logs if remember else {})

    def refresh(self) -> None:
        """Learn what runs have made, those of other commands too."""
        for line in filter(None, self._made_log.more().splitlines()):
            with suppress(ValueError, TypeError):  # A kill may have cut a line short.
                self._made |= {self.path_of(k): Made(*v) for k, v in json.loads(line).items()}

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Records when commands run, by the file system's clock, in a way that outlasts a kill."""
        mark, over = self.state.root / "sweeping" / uuid.uuid4().hex, threading.Event()

        def beat() -> None:
            while not over.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    os.utime(mark)

        with suppress(OSError):
            self.make_state_folder()
            mark.parent.mkdir(exist_ok=True)
            time.sleep(0.005)  # Files' times may be this coarse.
            mark.touch()
            mark = mark.rename(mark.with_name(f"{mark.stat().st_mtime_ns}.{mark.name}"))
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            with suppress(OSError):
                os.utime(mark)
                mark.rename(f"{mark}.ended")

    def is_from_a_sweep(self, stamp: str, times: list[range]) -> bool:
        """Whether a file was written while commands ran. Archives give files an older mtime."""
        modified, changed = int(stamp.partition(",")[0]), changed_at(stamp)
        return any(modified in each or changed in each for each in times)

    def is_shared(self) -> bool:
        """Whether another command, such as a shard, is or has just been running commands here."""
        now = time.time_ns()
        return sum(each.stop + _SILENCE_NANOSECONDS > now for each in self.sweep_times()) > 1

    def sweep_times(self) -> list[range]:
        """In nanoseconds."""
        times = []
        for mark in self.state.root.glob("sweeping/*.*"):
            with suppress(OSError, ValueError), mark.open("rb") as file:  # NFS then asks anew.
                end = os.fstat(file.fileno()).st_mtime_ns + 1
                end += _SILENCE_NANOSECONDS * (mark.suffix != ".ended")
                times.append(range(int(mark.name.partition(".")[0]), end))
        return times
