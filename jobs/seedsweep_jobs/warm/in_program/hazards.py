"""Finds what an import has left in the server that its children would share or lose."""

from __future__ import annotations

import os
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HARMLESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")
_HARMLESS_THREADS = ("jemalloc_bg_thd",)  # It only frees memory, and jemalloc allows for forks.
_WRITING = os.O_WRONLY | os.O_RDWR


def open_files() -> dict[str, str]:
    found = {}
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            found[descriptor] = posix.readlink(f"/proc/self/fd/{descriptor}")
        except OSError:  # The one through which the folder was listed.
            continue
    return found


def may_be_unflushed(path: str) -> bool:
    return path.startswith("/") and not path.startswith(("/dev/", "/proc/", "/sys/"))


def stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = posix.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Hazards:
    def __init__(self, folder: str) -> None:
        self._not_files = ("/proc/", "/sys/", "/dev/", folder + "/")
        self.read: dict[str, object] = {}
        """The stamp of each file that the imports have read or looked for."""
        self.watching = True
        self._written: dict[str, object] = {}
        self._files, self._shared = open_files(), _shared_memory()
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.watching and event in ("open", "os.mkdir") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if "/__pycache__" not in path and not path.startswith(self._not_files):
                written = event == "os.mkdir" or arguments[2] & _WRITING
                if not (event == "os.mkdir" and stamp(path)):
                    (self._written if written else self.read).setdefault(path, stamp(path))

    def first(self) -> str:
        """Says what the latest import has done, or is empty if children would not notice it."""
        files = [path for each, path in open_files().items() if each not in self._files]
        if any(path.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for path in files):
            return "starts CUDA"
        for path in files:
            if path not in _HARMLESS_FILES:
                return f"keeps {path} open"
        for path, before in self._written.items():
            if stamp(path) not in (None, before):
                return f"writes {path}"
        if _has_children():
            return "starts a process"
        if _shared_memory() - self._shared:
            return "creates shared memory"
        return "starts a thread" if _threads() and _threads_after_fork() else ""


def _shared_memory() -> set[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return {line for line in maps if " rw-s " in line}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _threads() -> bool:
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/comm") as name:
                if int(thread) != os.getpid() and name.read().strip() not in _HARMLESS_THREADS:
                    return True
        except OSError:
            continue
    return False


def _threads_after_fork() -> bool:
    """A library that allows for forks, as OpenBLAS does, ends its threads before one."""
    child = fork()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    return _threads()


def fork() -> int:
    """Python 3.12 warns of any thread at a fork, also of those that we know to be harmless."""
    filters = (sys.modules.get("warnings") or sys.modules["_warnings"]).filters
    filters.insert(0, ("ignore", None, DeprecationWarning, None, 0))
    try:
        return os.fork()
    finally:
        del filters[0]
