"""Everything that the commands print. Control codes in users' text never reach the terminal."""

import io
import json
import sys
from collections.abc import Sequence
from typing import Any

from seedsweep_core.user_text import printable


def say(text: str, stderr: bool = False) -> None:
    """Progress and notes go to `stderr`, so that standard output holds only results."""
    print(printable(text), file=sys.stderr if stderr else sys.stdout, flush=True)


def say_json(value: Any, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent))


def first_few(items: Sequence[str], most: int = 5) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table as plain text, with its columns aligned on the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def tolerate_any_text() -> None:
    """A name that the terminal cannot encode is no reason to fail a finished sweep."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
