"""Finds a file that a plain run leaves, and that a repeat of its seed would change or trip over."""

from __future__ import annotations

import os
import posix
import stat
import sys
import time

from . import modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LOOKS = "looks for {} and later writes it"
_GUARD_LINES = 2  # As in `if not exists(folder): makedirs(folder)`.


class Leftovers:
    def __init__(self, shim: Any, private: list[str], on_reread: Callable[[str], None]) -> None:
        """No repeat sees the paths that contain one of the texts in `private`."""
        self._shim, self._private, self._on_reread = shim, private, on_reread
        self._began, self._folder = int(time.time()), os.getcwd() + "/"
        self._written: set[str] = set()
        self._read: set[str] = set()
        self._missing: dict[str, tuple[object, int] | None] = {}
        """For each path, the line of the user's that looked for it, unless a package did."""
        self._listed: dict[str, set[str]] = {}
        self._risks: dict[str, str] = {}
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.mkdir": self._on_mkdir,
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "os.rename": lambda _, path, *rest: self._on_open(path, None, os.O_WRONLY | os.O_TRUNC),
            "os.symlink": lambda _, path, *rest: self._on_open(path, None, os.O_WRONLY | os.O_EXCL),
            "sqlite3.connect": lambda path: self._on_open(path, None, os.O_RDWR),
            "tempfile.mkstemp": self._on_temporary,
            "tempfile.mkdtemp": self._on_temporary,
        }
        shim.missing_listener = self._on_missing
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._handlers:
            self._shim._guarded(self._handlers[event], *arguments)

    def _users_path(self, name: Any) -> str:
        path = os.path.abspath(os.fsdecode(name))
        return path if "/__pycache__" not in path and self._shim._is_users(path) else ""

    def _on_temporary(self, name: Any) -> None:
        self._private.append(os.path.abspath(os.fsdecode(name)))

    def _on_open(self, name: Any, _: object, flags: int) -> None:
        path = self._users_path(name)
        if not path:
            return
        if not flags & (os.O_WRONLY | os.O_RDWR):
            if path in self._written:
                self._on_reread(path)
            elif _status(path):
                self._read.add(path)
            else:
                self._on_missing(path)
        elif path not in self._written:
            self._written.add(path)
            if flags & os.O_EXCL:
                self._risks[path] = "creates {}, which must not exist yet"
            elif path in self._read:
                self._risks[path] = "reads {} and later writes it"
            elif not flags & os.O_TRUNC and not path.endswith(".lock"):
                self._risks[path] = "adds to {}"

    def _on_missing(self, path: str) -> None:
        if path not in self._written and path not in self._missing and self._users_path(path):
            *library, caller = _calls()
            if not any(_module(f) == "shutil" or "exist_ok" in f.f_locals for f in library):
                by_user = modules.owner(caller.f_globals) == "user"
                self._missing[path] = (caller.f_code, caller.f_lineno) if by_user else None

    def _on_mkdir(self, name: Any, *_: object) -> None:
        path = self._users_path(name)
        if not path or _status(path):
            return
        *library, caller = _calls()
        look = self._missing.get(path)
        if look and look[0] is caller.f_code and abs(caller.f_lineno - look[1]) <= _GUARD_LINES:
            self._missing[path] = None
        elif path not in self._missing and not any(f.f_locals.get("exist_ok") for f in library):
            self._risks[path] = "creates {}, which must not exist yet"

    def _on_list(self, name: Any) -> None:
        path = self._users_path("." if name is None else name)
        if path and path not in self._listed:
            callers = (_module(each) for each in _calls())
            if not any(each.startswith(self._shim._IMPORT_MACHINERY) for each in callers):
                self._listed[path] = _names(path)

    def first(self) -> str:
        """At the end of the run: what it does to such a file, or ''."""
        risks = dict(self._risks)
        for path, look in self._missing.items():
            status = _status(path)  # C code may have written it.
            if status and (look or not stat.S_ISDIR(status.st_mode)):
                risks[path] = _LOOKS
        for folder, names in self._listed.items():
            risks.update({f"{folder}/{name}": _LOOKS for name in _names(folder) - names})
        for path, risk in risks.items():
            status = _status(path)
            is_left = status and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
            if is_left and not self._is_fresh(path):
                return risk.format(self.name_of(path))
        return ""

    def name_of(self, path: str) -> str:
        return path[len(self._folder) :] if path.startswith(self._folder) else path

    def _is_fresh(self, path: str) -> bool:
        """Whether a repeat would use another path: it has the time of day, or a version_N."""
        if any(text in path + "/" for text in self._private):
            return True
        if any(part[:8] == "version_" and part[8:].isdigit() for part in path.split("/")):
            return True
        digits = "".join(filter(str.isdigit, path))
        return any(
            text in digits
            for second in range(self._began, int(time.time()) + 1)
            for clock in (time.localtime(second), time.gmtime(second))
            for text in (str(second), time.strftime("%d%H%M%S", clock))
        )


def _calls() -> list[Any]:
    """The frames of the standard library that led here, and last the one that called them."""
    frame: Any = sys._getframe()
    found = []
    while frame:
        if _module(frame) != "sitecustomize" and frame.f_globals is not globals():
            found.append(frame)
            if modules.owner(frame.f_globals) != "python":
                break
        frame = frame.f_back
    return found


def _module(frame: Any) -> str:
    return str(frame.f_globals.get("__name__"))


def _status(path: str) -> os.stat_result | None:
    try:
        return posix.stat(path)
    except OSError:
        return None


def _names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder)) - {"__pycache__", ".seedsweep"}
    except OSError:
        return set()
