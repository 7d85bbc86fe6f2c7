"""Errors whose message is meant for the user, and is shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something the user gave is wrong. The message names the place, the value and the fix."""


class StoreError(Exception):
    """The store cannot be reached, refuses the request, or holds something unreadable."""


class StoreFull(StoreError):
    """The store has no room. It can still be read, and things can be deleted from it."""


class GpuError(Exception):
    """The machine's GPU cannot be used. No run is at fault, so none is recorded as failed."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values())) or '(none)'}."
