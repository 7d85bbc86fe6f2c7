"""Puts functions of ours in place of torch's, inside a module that knows nothing of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest.mock import patch

from torch.nn import functional
from torch.overrides import TorchFunctionMode

Function = Callable[..., Any]


class Substitution(TorchFunctionMode):
    def __init__(self, substitutes: Mapping[Function, Function]) -> None:
        super().__init__()
        self._substitutes = substitutes
        self._functionals: dict[str, Any] = {
            old.__name__: new
            for old, new in substitutes.items()
            if hasattr(functional, old.__name__)
        }

    def __torch_function__(
        self,
        func: Function,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not functional.multi_head_attention_forward or not self._functionals:
            return self._substitutes.get(func, func)(*args, **(kwargs or {}))
        # A mode is off inside a function that it handles, and this one is made of the others.
        with patch.multiple(functional, **self._functionals):
            return func(*args, **(kwargs or {}))
