"""Says why a module cannot be stacked in terms of its own code.

torch's errors under vmap name flags that a user cannot set.
"""

import re
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

from seedsweep_jobs.trainer.common.loop import OutOfMemory, first_line
from seedsweep_jobs.trainer.torch_engine.devices import memory_for
from seedsweep_jobs.trainer.torch_engine.steps.substitution import CannotStack

_VMAP_ERRORS = {
    r"randomness": "it draws random numbers in a way that is not supported for several seeds",
    r"\.item\(\)|data-dependent control flow": "it reads a tensor's value, as in `.item()` or `if`",
    r"dynamic shape": "the shape of a tensor depends on the data, as in `x[mask]`",
    r"(?i)batching rule.*?aten::(\w+)": r"PyTorch cannot run `\1` for several seeds at once",
    r"vmap: inplace|match the broadcast": "it writes in place into a tensor that is not a buffer",
    r"data pointer of Tensor|access storage": "it reads a tensor's memory, as in `.numpy()`",
    r"autograd\.Function": "it has an autograd.Function that is not written for torch.func",
    r"backward\(\) called inside": "it calls `backward` itself, where `torch.autograd.grad` stacks",
    r"vmap|functorch|torch\.func\b": "it does something that PyTorch cannot do for several seeds",
}
_NOT_THE_USERS = re.compile(r"/(torch|seedsweep_jobs)/|/contextlib\.py$|^<")


def failure_of(check: Callable[[], None], width: int) -> str | None:
    """Runs a check on a pack of this width, and says why it failed, if it did."""
    try:
        with memory_for(width), warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            check()
    except OutOfMemory:  # The choice of a stepper must not depend on what memory is free.
        raise
    except Exception as error:  # The module ran in the ordinary way, so only this method fails.
        return _reason_for(error)
    return None


def _reason_for(error: Exception) -> str:
    """The end of a sentence about the module, with the line of the user's code if one is known."""
    found = (re.search(pattern, str(error)) for pattern in _VMAP_ERRORS)
    known = (each.expand(_VMAP_ERRORS[each.re.pattern]) for each in found if each)
    reason = next(known, f"it fails with: {first_line(error)}")
    reason = str(error) if isinstance(error, CannotStack) else reason
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _NOT_THE_USERS.search(frame.filename):
            return f"{reason} ({Path(frame.filename).name}, line {frame.lineno}: `{frame.line}`)"
    return reason
