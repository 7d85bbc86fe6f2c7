"""Puts the shim into a run's Python processes, and reads what it writes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, cast

from seedsweep_jobs.inputs.digests import Stamp

SHIM = Path(__file__).with_name("shim") / "sitecustomize.py"

EventKind = Literal[
    "python",  # A Python process has started. The path is its interpreter.
    "script",  # Python was started to run this file.
    "read",
    "reread",  # The process has read this file before, and it is unchanged.
    "write",
    "create",
    "missing",  # The program looked for a path that does not exist.
    "found",  # The user's own code checked for a path that exists.
    "link",  # The program asked where a link leads.
    "list",
    "glob",  # A folder was listed in a search for this pattern. A plain listing gives folder/*.
    "large-folder",  # So many files of this folder were read that it counts as a whole.
    "table-folder",  # Arrow or Polars reads this folder as one table.
    "watched-path",  # C code may open this path, where the kernel would report that.
    "unwatched-path",  # C code may open this file, where the kernel would not report it.
    "package",  # A file was opened in this entry of site-packages.
    "variable",  # The user's own code read this variable.
    "library-variable",  # A library read this variable.
    "all-variables",  # The program copied or searched all of os.environ.
    "native",  # C code was loaded, and the shim cannot see what that opens.
    "child",  # Another program was started.
    "unobserved-python",  # A Python was started in a way that will not load the shim.
]


class Event(NamedTuple):
    time: int
    kind: EventKind
    path: str
    """An absolute path, or the name of a variable."""
    stamp: Stamp
    content: bytes | None
    """A small file's bytes, or a small folder's names, at that moment."""

    @property
    def opens(self) -> int:
        """How many opens of the file the kernel reports for this event. A copy takes one more."""
        if self.kind not in ("read", "reread", "write", "create"):
            return 0
        return 1 if self.content is None else 2


def shim_variables(
    trace: Path, project: Path, python_path: str, shim: Path = SHIM
) -> dict[str, str]:
    """The environment that makes every Python process load the shim and write to `trace`."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(shim.parent), python_path])),
        "SEEDSWEEP_TRACE": str(trace),
        "SEEDSWEEP_PROJECT": str(project),
    }


def events_in(lines: bytes) -> Iterator[Event]:
    """A line that a kill has cut short is skipped."""
    for line in lines.split(b"\n")[:-1]:
        try:
            time, kind, path, stamp, copy = line.decode().split(" ")
            content = None if copy == "-" else bytes.fromhex(copy)
            path = os.fsdecode(bytes.fromhex(path))
            yield Event(int(time), cast(EventKind, kind), path, Stamp(stamp), content)
        except ValueError:
            continue


class LineReader:
    """Reads a file that others append to, in whole lines."""

    def __init__(self, file: Path) -> None:
        self.file, self._position = file, 0

    def new_lines(self) -> bytes:
        try:
            with self.file.open("rb") as source:
                source.seek(self._position)
                lines = source.read()
        except OSError:
            return b""
        lines = lines[: lines.rfind(b"\n") + 1]
        self._position += len(lines)
        return lines
