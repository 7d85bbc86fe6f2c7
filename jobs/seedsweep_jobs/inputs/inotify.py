"""The kernel's notices (inotify) of files that are opened in some folders, by whichever process."""

import ctypes
import os
import struct
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from seedsweep_jobs.inputs.project_files import folders_below
from seedsweep_jobs.inputs.shim.sitecustomize import source_of

_CLOSE_WRITE, _CLOSE_NOWRITE, _OPEN, _MOVED_TO, _CREATE = 0x8, 0x10, 0x20, 0x80, 0x100
_OVERFLOW, _IS_FOLDER = 0x4000, 0x40000000
_HEADER = struct.Struct("iIII")
_MOST_FOLDERS = 50_000
_DRAIN_EVERY_SECONDS = 0.02  # The kernel keeps 16,384 notices.


@dataclass
class Activity:
    opens: Counter[str] = field(default_factory=Counter)
    writes: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)
    """Of each file, whether it was first `read` or `written`."""
    moves: Counter[str] = field(default_factory=Counter)
    """The writes that opened nothing."""
    reread: Counter[str] = field(default_factory=Counter)
    """Opens after a write, but for those of further writes."""
    created: set[str] = field(default_factory=set)
    searched: set[str] = field(default_factory=set)
    """Folders that were opened."""
    complete: bool = True


class Inotify:
    """Where the kernel gives none, or too many, the activity is not `complete`."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        start = getattr(self._libc, "inotify_init1", lambda _: -1)
        self._descriptor: int = start(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._tops: set[str] = set()
        self.links: dict[str, str] = {}
        """Where those in the watched folders lead. The kernel never names the link it followed."""
        self._activity, self.sees_all = Activity(), self._descriptor >= 0
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._drain_until_closed, daemon=True)
        self._thread.start()

    def watch(self, tops: Iterable[str]) -> None:
        """These folders, with all that are or will be below them."""
        with self._lock:
            for top in set(tops) - self._tops:
                self._tops.add(top)
                for folder in takewhile(lambda _: self.sees_all, folders_below(top)):
                    self._find_links(folder)
                    self.watch_one(folder)
                    self.watch_one(f"{folder}/__pycache__")

    def _find_links(self, folder: str) -> None:
        with suppress(OSError), os.scandir(folder) as entries:
            for link in filter(os.DirEntry.is_symlink, entries):
                self.links[link.path] = target = os.path.realpath(link.path)
                if os.path.isfile(target):
                    self.watch_one(os.path.dirname(target))

    def watch_one(self, folder: str) -> None:
        mask = _OPEN | _CLOSE_WRITE | _CLOSE_NOWRITE | _MOVED_TO | _CREATE
        with self._lock:
            if self.sees_all:
                number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
                if number >= 0:
                    self._folders.setdefault(number, folder)
                refused = number < 0 and os.access(folder, os.R_OK)
                self.sees_all = not refused and len(self._folders) < _MOST_FOLDERS

    def take(self) -> Activity:
        """All since the last call."""
        with self._lock:
            self._drain()
            taken, self._activity = self._activity, Activity()
        taken.complete &= self.sees_all
        return taken

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if self._descriptor >= 0:
            # The kernel takes some 10 ms to retire the watches.
            threading.Thread(target=os.close, args=[self._descriptor], daemon=True).start()

    def _drain_until_closed(self) -> None:
        while not self._closed.wait(_DRAIN_EVERY_SECONDS):
            self._drain()

    def _drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while self._descriptor >= 0:
                block, start = os.read(self._descriptor, 2**20), 0
                while start < len(block):
                    number, mask, _, size = _HEADER.unpack_from(block, start)
                    start += _HEADER.size + size
                    name = os.fsdecode(block[start - size : start].rstrip(b"\0"))
                    if mask & _OVERFLOW:
                        self._activity.complete = False
                    elif name and number in self._folders:
                        self._note(f"{self._folders[number]}/{name}", mask)
                    elif number in self._folders and mask & _OPEN:
                        self._activity.searched.add(self._folders[number])

    def _note(self, path: str, mask: int) -> None:
        activity = self._activity
        if "/__pycache__/" in path:  # Python opens this in place of the source.
            if not (path.endswith(".pyc") and mask & (_OPEN | _CLOSE_NOWRITE)):
                return
            path = source_of(path)
        if mask & _IS_FOLDER:
            if mask & _CREATE and path.endswith("/__pycache__"):
                self.watch_one(path)
            elif mask & (_CREATE | _MOVED_TO):
                for folder in folders_below(path, unless_foreign=True):
                    self.watch_one(folder)
        elif mask & _OPEN:
            activity.opens[path] += 1
            activity.reread[path] += bool(activity.writes[path])
        elif mask & _CLOSE_NOWRITE:
            activity.first.setdefault(path, "read")
        else:
            activity.first.setdefault(path, "written")
            activity.reread[path] -= bool(activity.writes[path] and mask & _CLOSE_WRITE)
            activity.writes[path] += not mask & _CREATE
            activity.moves[path] += bool(mask & _MOVED_TO)
            if mask & _CREATE:
                activity.created.add(path)
