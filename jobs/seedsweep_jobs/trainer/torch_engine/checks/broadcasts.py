"""Refuses a loss that compares every prediction with every target, because their shapes differ."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from seedsweep_core.errors import InputError

_TORCHS_WARNING = "Using a target size"
_FIX = "Give both the same shape, as with `.view_as(target)` on the output"


@contextmanager
def refusing_broadcast_warnings() -> Iterator[None]:
    """torch's loss functions only warn."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _TORCHS_WARNING)
            yield
    except UserWarning as warning:
        if not str(warning).startswith(_TORCHS_WARNING):
            raise
        sizes = str(warning).partition(". ")[0].replace("Using", "the module gives a loss function")
        raise InputError(f"{sizes}, so broadcasting makes its value wrong. {_FIX}") from None


class _CrossedSubtractions(TorchFunctionMode):
    """Notices `output - target` where one is a row of all samples and the other is a column."""

    def __init__(self, samples: int) -> None:
        super().__init__()
        self._shapes, self.seen = {(samples,), (samples, 1)}, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in ("sub", "rsub", "subtract"):
            pair = [each for each in args if isinstance(each, Tensor)]
            crossed = {tuple(each.shape) for each in pair} == self._shapes
            # A ranking loss rightly crosses outputs with outputs, and targets with targets.
            self.seen |= crossed and pair[0].requires_grad != pair[1].requires_grad
        return func(*args, **kwargs or {})


def refuse_crossed_subtraction(run: Callable[[int], object], samples: int) -> None:
    """`run` calls the loss on so many samples. Two sizes rule out a layer as wide as the batch."""
    for size in (samples, samples - 1):
        if size < 2:
            return
        # Other checks report a loss that fails.
        with suppress(Exception), _CrossedSubtractions(size) as subtractions:
            run(size)
        if not subtractions.seen:
            return
    raise InputError(
        f"`loss` subtracts tensors of the shapes [{samples}] and [{samples}, 1], which compares "
        f"every output with every target. {_FIX}. If you mean all pairs, write `[None, :]` after "
        "the flat one"
    )
