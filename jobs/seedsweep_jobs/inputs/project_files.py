"""Chooses among a user's files, for `run` and for `submit`: by walking, by name, and by `code`."""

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
# Files or folders that mark an environment, our own outputs, and a store.
_MARKS = ({"pyvenv.cfg"}, {"conda-meta"}, {"report.html", "summary.json"}, {STORE_MARKER})


def holds_no_code(contents: set[str]) -> bool:
    """Whether a folder with these entries is an environment, a store, or our own outputs."""
    return any(mark <= contents for mark in _MARKS)


def is_our_output(name: str, neighbours: set[str]) -> bool:
    return name in ("results.csv", "summary.json", "report.html") and "report.html" in neighbours


def is_below(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top}/")


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in SKIPPED_FOLDERS


def is_reached(path: str, top: str) -> bool:
    """By a walk from `top`."""
    return is_below(path, top) and not any(map(_is_skipped, path[len(top) :].split("/")))


def _walk(top: str, unless_foreign: bool = False) -> Iterator[tuple[str, list[str], set[str]]]:
    entered = set()
    for place, folders, files in os.walk(top, followlinks=True):
        names, real = {*folders, *files}, os.path.realpath(place)
        foreign = holds_no_code(names) or _is_skipped(place.rpartition("/")[2])
        if real in entered or (foreign and (unless_foreign or place != top)):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not _is_skipped(name))
        yield place, files, names


def folders_below(top: str, unless_foreign: bool = False) -> Iterator[str]:
    """Without hidden folders, environments, stores and our outputs. The top is one of them."""
    return (place for place, _, _ in _walk(top, unless_foreign))


def files_below(top: str) -> Iterator[str]:
    """Those in `folders_below`, but for our outputs."""
    for place, files, names in _walk(top):
        yield from (f"{place}/{name}" for name in files if not is_our_output(name, names))


def named_paths(folder: Path, words: Iterable[str], within: str = "") -> dict[str, str]:
    """Files and folders that words spell out, also after `--config=` or inside `sh -c`.

    Each absolute path comes with its spelling. Those of the system or an environment are left out.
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

    What only the shell can work out, as in $(dirname $0)/env.sh, is taken for one of `folders`.
    """
    text = os.path.expandvars(re.sub(r"(?m)(^|\s)#.*|[\"']", "", text))
    text = re.sub(r"(\$\([^()]*\)|`[^`]*`|\$\{[^}]*\}|\$\w+)/", "./", text)
    words = re.findall(r"(?m)(?:\bsource|(?:^|[;&|]|\bthen|\s-l?c)\s*\.)\s+([^\s;&|()]+)", text)
    words += (w for w in re.split(r"[\s=;&|()<]+", text) if w.endswith((".sh", ".py", ".env")))
    for folder in folders:
        yield from filter(os.path.isfile, named_paths(Path(folder), words, within))


def links_in(path: str) -> Iterator[str]:
    """Those among a path and the folders above it."""
    return filter(os.path.islink, map(str, [path, *Path(path).parents]))


def script_among(named: dict[str, str]) -> str | None:
    """The first file that a command names, unless that is by an absolute path."""
    first = next(filter(os.path.isfile, named), None)
    return first if first and named[first][0] not in "/~" else None


def _is_interpreter(path: str) -> bool:
    top, in_bin, _ = path.rpartition("/bin/")
    return bool(in_bin) and any(Path(top, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))


def module_file(folder: Path, factory: str) -> str | None:
    """Where a factory's top-level module begins. Raises InputError if there is none."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    top = factory.partition(":")[0].partition(".")[0]
    spec = PathFinder.find_spec(top, [str(folder)]) or find_spec(top)
    if spec is None:
        raise InputError(f"there is no module '{top}' beside the sweep file, and none installed")
    return spec.origin


def is_sweep_file(start: bytes) -> bool:
    """What a sweep file says counts field by field, so more seeds retrain nothing."""
    return bool(re.search(rb"(?m)^[\s{\"']*apiVersion\W+seedsweep\.dev/", start))


def is_copy_of_results(start: bytes) -> bool:
    """Users keep them as baselines, under any name."""
    words = re.findall(r"\w+", start[:64].decode("ascii", "ignore"))
    return tuple(words[:3]) == LEADING_COLUMNS


def first_bytes(path: Path | str) -> bytes:
    """Empty for what is no readable file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(2**16)
