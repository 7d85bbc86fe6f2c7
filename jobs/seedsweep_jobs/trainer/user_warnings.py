"""Passes on the warnings that a user's code raises, since nobody sees a trainer's own output."""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

_LIBRARIES = {"seedsweep_jobs", "torch", "keras", "tensorflow", *sys.stdlib_module_names}
_MOST_WARNINGS = 5  # Their text may change with each step.


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in {*_LIBRARIES, "__main__"}


def forward_warnings(note: Callable[[str], None], show: Callable[..., None]) -> None:
    """From now on, notes each such warning once. Any other warning goes to `show`."""
    seen: set[str] = set()

    def forward(message: Warning | str, *details: Any, **options: Any) -> None:
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if threading.current_thread() is not threading.main_thread() or not any(
            map(is_users, stack)
        ):
            show(message, *details, **options)
        elif (text := " ".join(str(message).split())[:300]) not in seen and len(
            seen
        ) < _MOST_WARNINGS:
            seen.add(text)
            note(f"the module warns: {text}")

    warnings.showwarning = forward
