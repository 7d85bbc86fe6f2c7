"""Replaces some of torch's functions with ours while a module runs, without changing its code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
        # torch turns a mode off inside a function that the mode handles. Attention calls `linear`
        # and `dropout` itself, so they are replaced in their module for the length of the call.
        originals = {name: getattr(functional, name) for name in self._functionals}
        vars(functional).update(self._functionals)
        try:
            return func(*args, **(kwargs or {}))
        finally:
            vars(functional).update(originals)
