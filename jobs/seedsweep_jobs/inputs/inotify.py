"""Asks Linux which files in some folders are opened. It does not say which process opened them."""

import ctypes
import os
import struct
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from seedsweep_jobs.inputs.project_files import folders_below
from seedsweep_jobs.inputs.shim.sitecustomize import source_of

_CLOSE_WRITE, _CLOSE_NOWRITE, _OPEN, _MOVED_TO, _CREATE = 0x8, 0x10, 0x20, 0x80, 0x100
_OVERFLOW, _IS_FOLDER = 0x4000, 0x40000000
_HEADER = struct.Struct("iIII")
_MAX_FOLDERS = 50_000
_DRAIN_EVERY_SECONDS = 0.02  # The kernel keeps at most 16,384 events.


@dataclass
class Activity:
    """What happened to files over some period, by their paths."""

    opens: Counter[str] = field(default_factory=Counter)
    writes: Counter[str] = field(default_factory=Counter)
    first_access: dict[str, Literal["read", "written"]] = field(default_factory=dict)
    moves: Counter[str] = field(default_factory=Counter)
    """The writes that were renames, and so came without an open."""
    reads_after_write: Counter[str] = field(default_factory=Counter)
    created: set[str] = field(default_factory=set)
    listed_folders: set[str] = field(default_factory=set)
    complete: bool = True
    """False if the kernel has no inotify, cannot watch every folder, or dropped events."""


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        start = getattr(self._libc, "inotify_init1", lambda _: -1)
        self._descriptor: int = start(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._roots: set[str] = set()
        self.links: dict[str, str] = {}
        """Where each link in the watched folders leads. Events name only the real path."""
        self._activity, self.sees_all = Activity(), self._descriptor >= 0
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._drain_until_closed, daemon=True)
        self._thread.start()

    def watch(self, roots: Iterable[str]) -> None:
        """Watches these folders and all below them, including those that are created later."""
        with self._lock:
            for root in set(roots) - self._roots:
                self._roots.add(root)
                for folder in takewhile(lambda _: self.sees_all, folders_below(root)):
                    self._find_links(folder)
                    self.watch_folder(folder)
                    self.watch_folder(f"{folder}/__pycache__")

    def _find_links(self, folder: str) -> None:
        with suppress(OSError), os.scandir(folder) as entries:
            for link in filter(os.DirEntry.is_symlink, entries):
                self.links[link.path] = target = os.path.realpath(link.path)
                if os.path.isfile(target):
                    self.watch_folder(os.path.dirname(target))

    def watch_folder(self, folder: str) -> None:
        mask = _OPEN | _CLOSE_WRITE | _CLOSE_NOWRITE | _MOVED_TO | _CREATE
        with self._lock:
            if self.sees_all:
                number = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
                if number >= 0:
                    self._folders.setdefault(number, folder)
                refused = number < 0 and os.access(folder, os.R_OK)
                self.sees_all = not refused and len(self._folders) < _MAX_FOLDERS

    def take(self) -> Activity:
        """Returns the activity since the last call."""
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
                        self._activity.listed_folders.add(self._folders[number])

    def _note(self, path: str, mask: int) -> None:
        activity = self._activity
        if "/__pycache__/" in path:  # Python opens this in place of the source.
            if not (path.endswith(".pyc") and mask & (_OPEN | _CLOSE_NOWRITE)):
                return
            path = source_of(path)
        if mask & _IS_FOLDER:
            if mask & _CREATE and path.endswith("/__pycache__"):
                self.watch_folder(path)
            elif mask & (_CREATE | _MOVED_TO):
                for folder in folders_below(path, may_skip_root=True):
                    self.watch_folder(folder)
        elif mask & _OPEN:
            activity.opens[path] += 1
            activity.reads_after_write[path] += bool(activity.writes[path])
        elif mask & _CLOSE_NOWRITE:
            activity.first_access.setdefault(path, "read")
        else:
            # A file that is replaced while it is open was being read.
            was_open = mask & _MOVED_TO and activity.opens[path]
            activity.first_access.setdefault(path, "read" if was_open else "written")
            activity.reads_after_write[path] -= bool(activity.writes[path] and mask & _CLOSE_WRITE)
            activity.writes[path] += not mask & _CREATE
            activity.moves[path] += bool(mask & _MOVED_TO)
            if mask & _CREATE:
                activity.created.add(path)
