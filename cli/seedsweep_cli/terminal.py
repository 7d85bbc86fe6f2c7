"""Prints text that may hold users' words, so that none of them acts on the terminal."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, aside: bool = False) -> None:
    """An aside goes to standard error, which leaves standard output to results."""
    print(_CONTROL.sub("\ufffd", text), file=sys.stderr if aside else sys.stdout, flush=True)
