"""Computes the digests of a user's files, and reads each file only once until it changes."""

import ast
import hashlib
import json
import os
import re
import stat
import warnings
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from seedsweep_core.errors import StoreError
from seedsweep_core.layout import LEADING_COLUMNS
from seedsweep_core.store import Store
from seedsweep_jobs.datasets.finder import file_digest
from seedsweep_jobs.inputs.project_files import first_bytes, is_sweep_file
from seedsweep_jobs.inputs.records import ABSENT, UNKNOWN
from seedsweep_jobs.inputs.shim.sitecustomize import stamp_of

# These mark two special sorts of value in the store. Only this module looks for them.
SEEDSWEEP_FILE, _SIZE_AND_TIME = "ours:", "stamp:"
LARGE_FILE_BYTES = 2**22


class Stamp(str):
    """A file's times, size and inode, which change whenever it does. Empty for a folder."""

    __slots__ = ()

    @property
    def mtime(self) -> int:
        return int(self.partition(",")[0])

    @property
    def ctime(self) -> int:
        return int(self.rpartition(":")[2])

    @property
    def size(self) -> int:
        return int(self.split(",")[1])

    @property
    def size_and_time(self) -> str:
        """The part that survives a change of permissions, or a copy that keeps the mtime."""
        return self.rpartition(",")[0]

    def as_value(self) -> str:
        """What is stored in place of a digest, when there is too much data to read."""
        return _SIZE_AND_TIME + self.size_and_time


def file_stamp(path: str) -> Stamp | None:
    """None if nothing is there, and empty for anything but a regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return Stamp(stamp_of(status) if stat.S_ISREG(status.st_mode) else "")


def is_size_and_time(value: str) -> bool:
    return value.startswith(_SIZE_AND_TIME)


def is_seedsweep_file(value: str) -> bool:
    """Whether this is the digest of a sweep file, or of a copy of results.csv."""
    return value.startswith(SEEDSWEEP_FILE)


def _content_digest(path: str, content: bytes) -> str:
    """A Python source is hashed by its syntax tree, so that comments and layout do not count."""
    mark, first_words = "", re.findall(r"\w+", content[:64].decode("ascii", "ignore"))
    if path.endswith(".py"):
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shebang = content.partition(b"\n")[0] if content.startswith(b"#!") else b""
            content = shebang + ast.unparse(ast.parse(content)).encode(errors="backslashreplace")
    elif is_sweep_file(content) or tuple(first_words[:3]) == LEADING_COLUMNS:
        mark = SEEDSWEEP_FILE  # Users keep copies of results.csv as baselines, under any name.
    return mark + hashlib.sha256(content).hexdigest()[:24]


class FileDigests:
    def __init__(self, state: Store) -> None:
        self.own_opens: Counter[str] = Counter()
        """How often we opened each file. The kernel reports these too, and no run made them."""
        self.unsaved = False
        self._state = state
        self._replaced: dict[tuple[str, str], str] = {}

    def current(self, path: str) -> str:
        stamp = file_stamp(path)
        if not stamp:
            return ABSENT if stamp is None else "folder"
        if (known := self._lookup(path, stamp)) is not None:
            return known
        self.own_opens[path] += 1
        try:
            if stamp.size > LARGE_FILE_BYTES:
                found = file_digest(Path(path))[:24]
            else:
                found = _content_digest(path, Path(path).read_bytes())
        except OSError:
            return "unreadable"
        return self._remember(path, stamp, found) if file_stamp(path) == stamp else UNKNOWN

    def at(self, path: str, stamp: Stamp, content: bytes | None = None) -> str:
        """The digest of a file when it had this stamp. `content` is a copy from that moment."""
        if (known := self._lookup(path, stamp)) is not None:
            return known
        if content is not None:
            found = _content_digest(path, content)
            was_being_written = len(content) != stamp.size
            return found if was_being_written else self._remember(path, stamp, found)
        return self.current(path) if file_stamp(path) == stamp else UNKNOWN

    def before(self, path: str, time_ns: int) -> str | None:
        """The digest that we last computed of a file, if the file then dated from before a time."""
        known = self._latest.get(path)
        return known[1] if known and Stamp(known[0]).ctime < time_ns else None

    def first_bytes(self, path: str) -> bytes:
        self.own_opens[path] += 1
        return first_bytes(path)

    def save(self) -> None:
        self.unsaved = False
        with suppress(StoreError):  # The folder may be read-only.
            self._state.put("digests.json", json.dumps(self._latest).encode())

    def _lookup(self, path: str, stamp: Stamp) -> str | None:
        known = self._latest.get(path)
        return known[1] if known and known[0] == stamp else self._replaced.get((path, stamp))

    def _remember(self, path: str, stamp: Stamp, digest: str) -> str:
        if known := self._latest.get(path):
            self._replaced[path, known[0]] = known[1]
        self._latest[path], self.unsaved = (stamp, digest), True
        return digest

    @cached_property
    def _latest(self) -> dict[str, tuple[str, str]]:
        """The stamp and the digest of each file, by its path."""
        with suppress(StoreError, ValueError):
            return dict(json.loads(self._state.get("digests.json") or "{}"))
        return {}
