"""Finds a user's files, by walking folders and by the paths that a command spells out."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from seedsweep_core.errors import InputError
from seedsweep_core.layout import LEADING_COLUMNS
from seedsweep_jobs.inputs.shim.sitecustomize import SYSTEM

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
            if not (above or system or path == tempfile.gettempdir() or _is_interpreter(path)):
                found.setdefault(path, part)
    return found


def scripts_in(text: str, folders: Iterable[str], within: str) -> Iterator[str]:
    """The files that a shell script sources, and the other scripts that it names.

    Where only the shell knows the folder, as in $(dirname $0)/env.sh, each of `folders` is tried.
    """
    text = os.path.expandvars(re.sub(r"(?m)(^|\s)#.*|[\"']", "", text))
    text = re.sub(r"(\$\([^()]*\)|`[^`]*`|\$\{[^}]*\}|\$\w+)/", "./", text)
    words = re.findall(r"(?m)(?:\bsource|(?:^|[;&|]|\bthen|\s-l?c)\s*\.)\s+([^\s;&|()]+)", text)
    words += (w for w in re.split(r"[\s=;&|()<]+", text) if w.endswith((".sh", ".py", ".env")))
    for folder in folders:
        yield from filter(os.path.isfile, named_paths(Path(folder), words, within))


def script_among(named: dict[str, str]) -> str | None:
    """The first file that a command names, unless that is by an absolute path."""
    first = next(filter(os.path.isfile, named), None)
    return first if first and named[first][0] not in "/~" else None


def _is_interpreter(path: str) -> bool:
    top, in_bin, _ = path.rpartition("/bin/")
    return bool(in_bin) and any(Path(top, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))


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


def is_copy_of_results(start: bytes) -> bool:
    """Users keep copies of results.csv as baselines, under any name."""
    words = re.findall(r"\w+", start[:64].decode("ascii", "ignore"))
    return tuple(words[:3]) == LEADING_COLUMNS


def first_bytes(path: Path | str) -> bytes:
    """The first 64 KiB of a file, or nothing if the path is not a readable file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(2**16)


def leading_text(start: bytes) -> str:
    return start.partition(b"\0")[0].decode(errors="replace")
