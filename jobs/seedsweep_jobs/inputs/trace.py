"""Puts the shim into a run's Python processes, and reads what it writes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHIM = Path(__file__).with_name("shim") / "sitecustomize.py"


class Event(NamedTuple):
    time: int
    kind: str
    path: str
    """Absolute; or the name of a variable."""
    stamp: str = ""
    content: bytes | None = None
    """A small file's bytes, or a small folder's names, at that moment."""

    @property
    def opens(self) -> int:
        """How many opens of the file the kernel reports for it."""
        opened = self.kind in ("read", "again", "write", "create")
        return opened * (1 + (self.content is not None))


def tracing(trace: Path, project: Path, python_path: str, shim: Path = SHIM) -> dict[str, str]:
    """The variables that make every Python process write to `trace`."""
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
            yield Event(int(time), kind, os.fsdecode(bytes.fromhex(path)), stamp, content)
        except ValueError:
            continue


class Tail:
    """Reads a file that others append to, in whole lines."""

    def __init__(self, file: Path) -> None:
        self.file, self._position = file, 0

    def more(self) -> bytes:
        try:
            with self.file.open("rb") as source:
                source.seek(self._position)
                lines = source.read()
        except OSError:
            return b""
        lines = lines[: lines.rfind(b"\n") + 1]
        self._position += len(lines)
        return lines
