"""Finds a user's files: by walking folders, by the paths in a command, and by `code` patterns."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from seedsweep_core.errors import InputError
from seedsweep_jobs.inputs.shim.sitecustomize import SYSTEM

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

STORE_MARKER = "seedsweep-store"
SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages", "seedsweep-results"}
# A folder with one of these sets of entries is an environment, a report's folder, or a store.
_MARKERS = ({"pyvenv.cfg"}, {"conda-meta"}, {"report.html", "summary.json"}, {STORE_MARKER})


def holds_no_code(contents: set[str]) -> bool:
    """Whether a folder with these entries is an environment, a store, or our own outputs."""
    return any(marker <= contents for marker in _MARKERS)


def is_our_output(name: str, neighbours: set[str]) -> bool:
    return name in ("results.csv", "summary.json", "report.html") and "report.html" in neighbours


def is_below(path: str, root: str) -> bool:
    """Whether an absolute path is the folder `root`, or lies anywhere inside it."""
    return f"{path}/".startswith(f"{root}/")


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in SKIPPED_FOLDERS


def is_reached(path: str, root: str) -> bool:
    """Whether a walk from `root` gets to the path, since it skips hidden folders and others."""
    return is_below(path, root) and not any(map(_is_skipped, path[len(root) :].split("/")))


def _walk(root: str, may_skip_root: bool = False) -> Iterator[tuple[str, list[str], set[str]]]:
    entered = set()
    for place, folders, files in os.walk(root, followlinks=True):
        names, real = {*folders, *files}, os.path.realpath(place)
        skipped = holds_no_code(names) or _is_skipped(place.rpartition("/")[2])
        if real in entered or (skipped and (may_skip_root or place != root)):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not _is_skipped(name))
        yield place, files, names


def folders_below(root: str, may_skip_root: bool = False) -> Iterator[str]:
    """The folder and all below it, except hidden ones, environments, stores and our outputs."""
    return (place for place, _, _ in _walk(root, may_skip_root))


def files_below(root: str) -> Iterator[str]:
    """The files in `folders_below`, except seedsweep's reports."""
    for place, files, names in _walk(root):
        yield from (f"{place}/{name}" for name in files if not is_our_output(name, names))


def named_paths(folder: Path, words: Iterable[str], within: str = "") -> dict[str, str]:
    """The files and folders that a command's words name, also after `--config=` or in `sh -c`.

    Maps each absolute path to its spelling. System paths and interpreters are left out.
    """
    found: dict[str, str] = {}
    for word in words:
        for part in filter(None, [word, *re.split(r"[\s=;:,'\"<>()|&]+", word)]):
            path = os.path.normpath(folder / os.path.expanduser(part))
            if not is_below(path, within) or not (os.path.isfile(path) or os.path.isdir(path)):
                continue
            above = is_below(str(folder), path.rstrip("/")) and not part.startswith("..")
            system = f"{path}/".startswith(SYSTEM) and not is_below(path, str(folder))
            top, in_bin, _ = path.rpartition("/bin/")
            interpreter = in_bin and any(
                Path(top, m).exists() for m in ("pyvenv.cfg", "conda-meta")
            )
            if not (above or system or interpreter or path == tempfile.gettempdir()):
                found.setdefault(path, part)
    return found


def script_among(named: dict[str, str]) -> str | None:
    """The first file that a command names, unless that is by an absolute path."""
    first = next(filter(os.path.isfile, named), None)
    return first if first and named[first][0] not in "/~" else None


def module_file(folder: Path, factory: str) -> str | None:
    """The file of the top-level module in `package.module:factory`. Raises if there is none."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    top = factory.partition(":")[0].partition(".")[0]
    spec = PathFinder.find_spec(top, [str(folder)]) or find_spec(top)
    if spec is None:
        raise InputError(f"there is no module '{top}' beside the sweep file, and none installed")
    return spec.origin


def is_sweep_file(start: bytes) -> bool:
    """A sweep file is not an input as a whole, or asking for more seeds would retrain them all."""
    return bool(re.search(rb"(?m)^[\s{\"']*apiVersion\W+seedsweep\.dev/", start))


def first_bytes(path: Path | str) -> bytes:
    """The first 64 KiB of a file, or nothing if the path is not a readable file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(2**16)


def leading_text(start: bytes) -> str:
    return start.partition(b"\0")[0].decode(errors="replace")


class CodePatterns:
    """An experiment's `code` field, with which the user overrides which files count.

    Patterns are as in .gitignore. As they may lead out of the folder, they match absolute paths.
    """

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self.patterns, self._folder = tuple(patterns), folder
        self._including = [each for each in patterns if not each.startswith("!")]
        excluding = [each[1:] for each in patterns if each.startswith("!")]
        self._included = _spec(tuple(self._absolute(each, str(folder)) for each in self._including))
        self._excluded = _spec(tuple(self._absolute(each, "") for each in excluding))
        self.roots = sorted({self._root(each) for each in self._including})
        """The folders in which patterns include files. If there are any, only those files count."""

    def excludes(self, path: str) -> bool:
        return bool(self._excluded and self._excluded.match_file(path))

    def includes(self, path: str) -> bool:
        return not self.excludes(path) and (not self._included or self._included.match_file(path))

    def matches(self) -> Iterator[str]:
        return (path for root in self.roots for path in files_below(root) if self.includes(path))

    def check(self) -> None:
        for pattern in self._including:
            if not any(CodePatterns(self._folder, [pattern]).matches()):
                raise InputError(
                    f"'{pattern}' matches no file; paths start at the sweep file's folder"
                )

    def _root(self, pattern: str) -> str:
        if "/" not in pattern.rstrip("/") and not pattern.startswith("."):
            return str(self._folder)  # It matches at any depth.
        before_wildcard = re.split(r"[*?\[]", self._as_path(pattern), maxsplit=1)[0]
        path = os.path.normpath(self._folder / before_wildcard)
        return path if os.path.isdir(path) else os.path.dirname(path)

    def _as_path(self, pattern: str) -> str:
        """/data means data in the sweep file's folder, unless only the absolute path exists."""
        first = "/" + pattern.lstrip("/").partition("/")[0]
        is_absolute = os.path.lexists(first) and not os.path.lexists(f"{self._folder}{first}")
        return pattern if is_absolute else pattern.lstrip("/")

    def _absolute(self, pattern: str, anywhere_below: str) -> str:
        if "/" not in pattern.rstrip("/") and pattern.strip("./"):
            return f"{_escaped(anywhere_below)}/**/{pattern}"
        return os.path.normpath(os.path.join(_escaped(str(self._folder)), self._as_path(pattern)))


def _escaped(path: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", path)


@cache
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec | None":
    if not patterns:
        return None
    from pathspec import GitIgnoreSpec  # Most sweeps have no patterns, and start faster without it.

    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(str(error)) from None
