"""Prints text that may hold users' words, so that none of them acts on the terminal."""

import io
import json
import sys
from collections.abc import Sequence
from typing import Any

from seedsweep_core.user_text import printable


def say(text: str, aside: bool = False) -> None:
    """An aside goes to standard error, which leaves standard output to results."""
    print(printable(text), file=sys.stderr if aside else sys.stdout, flush=True)


def say_json(value: Any, indent: int | None = 2) -> None:
    say(json.dumps(value, indent=indent))


def first_few(items: Sequence[str], most: int = 5) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def tolerate_any_text() -> None:
    """A name that the terminal cannot encode is no reason to fail a finished sweep."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
