"""The sweep file's folder, and what we remember of it: which files runs wrote, and when sweeps ran.

This is kept in `.seedsweep` beside the sweep file, wherever the store is. If it is lost, more files
count as inputs. That costs new runs, but it never causes a stale run to be reused.
"""

import itertools
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.errors import StoreError
from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.store import FolderStore
from seedsweep_jobs.inputs.digests import SEEDSWEEP_FILE, FileDigests, Stamp, file_stamp
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import Input, InputsStore, Kind
from seedsweep_jobs.inputs.trace import LineReader

_HOME_DEPTH = os.path.expanduser("~/").count("/")
_HEARTBEAT_SECONDS, _HEARTBEAT_TIMEOUT_NS = 0.3, 10**9


class Output(NamedTuple):
    """A file as a run left it. It is stored as a list, so the order of the fields is fixed."""

    size_and_time: str
    original: str
    """Its digest before runs began to rewrite it, or ABSENT if they wrote it without reading it."""
    created: bool
    writer_inputs: str = ""
    """The digest of the inputs of the run that wrote it."""
    digest: str = ""
    """Set if runs also read it, so that writing the same contents by hand is not a change."""
    owner: str = ""
    """The experiment and seed that wrote it. Empty once any other has used it."""
    fingerprint: str = ""
    """The fingerprint under which the owner ran."""


def written_during(stamp: Stamp, periods: list[range]) -> bool:
    """Both of a file's times are tried, because unpacking an archive sets an older mtime."""
    mtime, ctime = stamp.mtime, stamp.ctime
    return any(mtime in period or ctime in period for period in periods)


@cache
def _name_outside(path: str, folder: Path) -> str:
    related = path and os.path.commonpath([path, folder]) != "/"
    return os.path.relpath(path, folder) if related else path


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.state = FolderStore(self.folder / STATE_FOLDER)
        self.digests = FileDigests(self.state)
        self.writer_inputs = InputsStore(self.state)
        self.being_written: dict[str, Output] = {}
        """The outputs of runs that have not ended."""
        self._outputs: dict[str, Output] = {}
        self._output_log = LineReader(self.state.root / "made.jsonl")

    def name_of(self, path: str) -> str:
        """Inputs are named relative to the sweep file's folder, so that a project can be moved."""
        if path.startswith(inside := f"{self.folder}/"):
            return path.removeprefix(inside)
        if is_below(str(self.folder), path):
            return _name_outside(path, self.folder)
        folder, _, name = path.rpartition("/")
        return f"{_name_outside(folder, self.folder)}/{name}"

    def path_of(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def input(self, kind: Kind, path: str, value: str) -> Input:
        return Input(kind, self.name_of(path), value)

    def is_library_cache(self, path: str) -> bool:
        """Whether a file is in a place such as ~/.cache, where a library restores what is lost."""
        homes = filter(None, map(os.environ.get, ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")))
        cached = "/.cache/" in path or any(is_below(path, home.rstrip("/")) for home in homes)
        cached |= path.startswith(os.path.expanduser("~/.")) and path.count("/") > _HOME_DEPTH
        return cached and not is_below(path, str(self.folder))

    def save(self) -> None:
        if self.digests.unsaved:
            self.make_state_folder()
            self.digests.save()

    def make_state_folder(self) -> None:
        with suppress(StoreError):  # The folder may be read-only.
            if not self.state.exists(".gitignore"):
                self.state.put(".gitignore", b"*\n")

    def output(self, path: str, stamp: Stamp | None = None) -> Output | None:
        """The record of a file that is as a run left it: now, or when it had the given stamp."""
        found = self.last_output(path)
        if not found or path in self.being_written:
            return found
        if (stamp := file_stamp(path) if stamp is None else stamp) is None:
            return None
        same = stamp.size_and_time == found.size_and_time
        same = same or bool(stamp and found.digest and self.digests.at(path, stamp) == found.digest)
        return found if same else None

    def last_output(self, path: str) -> Output | None:
        """The record of a file that a run once wrote, even if it was changed or deleted since."""
        return self.being_written.get(path) or self._outputs.get(path)

    def was_created(self, path: str) -> bool:
        """Whether the file or folder did not exist until a run wrote it."""
        found = self.last_output(path)
        return bool(found and found.created)

    def record_outputs(self, outputs: Mapping[str, Output]) -> None:
        if not outputs:
            return
        self._outputs |= outputs
        line = json.dumps({self.name_of(path): output for path, output in outputs.items()})
        with suppress(OSError):
            self.make_state_folder()
            with self._output_log.file.open("ab", buffering=0) as log:
                log.write(f"\n{line}\n".encode())

    def clear_owner(self, path: str) -> None:
        """Records that a second experiment or seed used a file, so it is no seed's checkpoint."""
        if path in self.being_written:
            self.being_written[path] = self.being_written[path]._replace(owner="")
        if path in self._outputs and self._outputs[path].owner:
            self.record_outputs({path: self._outputs[path]._replace(owner="")})

    def ignore_own_logs(self, remember: bool) -> None:
        """Treats log.txt as an output in `seedsweep run > log.txt` and in `... | tee log.txt`."""
        processes = ["self"]
        if any("pipe:" in os.path.realpath(f"/proc/self/fd/{n}") for n in (1, 2)):
            for process in filter(str.isdecimal, os.listdir("/proc")):
                with suppress(OSError):
                    if os.getpgid(int(process)) == os.getpgrp():
                        processes.append(process)
        logs = {}
        for process, number in itertools.product(processes, (1, 2, 3)):
            link = f"/proc/{process}/fd/{number}"
            with suppress(OSError):
                writable, path = os.lstat(link).st_mode & 0o200, os.readlink(link)
                if writable and (stamp := file_stamp(path)) and not self.last_output(path):
                    logs[path] = Output(stamp.size_and_time, SEEDSWEEP_FILE, created=True)
        self._outputs |= logs
        self.record_outputs(logs if remember else {})

    def refresh(self) -> None:
        """Loads the outputs that were recorded since the last call, also by other processes."""
        for line in filter(None, self._output_log.new_lines().splitlines()):
            with suppress(ValueError, TypeError):  # A kill may have cut a line short.
                self._outputs |= {self.path_of(k): Output(*v) for k, v in json.loads(line).items()}

    @contextmanager
    def sweep_in_progress(self) -> Iterator[None]:
        """Records a period in which a sweep runs, in a way that survives a kill.

        A marker file has the start in its name and the end as its mtime, which a heartbeat keeps
        current. Both come from the file system's clock, like the times of the user's files.
        """
        marker, ended = self.state.root / "sweeping" / uuid.uuid4().hex, threading.Event()

        def heartbeat() -> None:
            while not ended.wait(_HEARTBEAT_SECONDS):
                with suppress(OSError):
                    os.utime(marker)

        with suppress(OSError):
            self.make_state_folder()
            marker.parent.mkdir(exist_ok=True)
            time.sleep(0.005)  # The times of files may be this coarse.
            marker.touch()
            marker = marker.rename(marker.with_name(f"{marker.stat().st_mtime_ns}.{marker.name}"))
        threading.Thread(target=heartbeat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(OSError):
                os.utime(marker)
                marker.rename(f"{marker}.ended")

    def sweep_times(self) -> list[range]:
        """The periods in which sweeps have run in this folder, in nanoseconds."""
        periods = []
        for marker in self.state.root.glob("sweeping/*.*"):
            # Opening the file makes NFS fetch its current mtime.
            with suppress(OSError, ValueError), marker.open("rb") as file:
                end = os.fstat(file.fileno()).st_mtime_ns + 1
                end += 0 if marker.suffix == ".ended" else _HEARTBEAT_TIMEOUT_NS
                periods.append(range(int(marker.name.partition(".")[0]), end))
        return periods

    def has_other_sweep(self) -> bool:
        """Whether another sweep or shard is running in this folder, or was a moment ago."""
        now = time.time_ns()
        return sum(each.stop + _HEARTBEAT_TIMEOUT_NS > now for each in self.sweep_times()) > 1
