"""Finds out whether an import that loops over the environment takes a value that is per run.

In the server, such a variable gives a stand-in in place of its text. An import that only passes
over it is safe. One that uses it, or keeps it at any depth, is not.
"""

from __future__ import annotations

import _weakref
import gc
import os
import sys

from . import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_USES = (
    "str", "repr", "format", "int", "float", "index", "bool", "len", "iter", "contains", "getitem",
    "hash", "add", "radd", "mod", "mul", "lt", "le", "gt", "ge", "reduce_ex",
)  # fmt: skip
_used: set[str] = set()
_given: list[Any] = []


class _StandIn:
    """It is no `str`, because C code could read one unnoticed."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text

    def _use(self, *_: object) -> Any:
        _used.add(self._name)
        raise TypeError(f"{self._name} differs between runs")

    __getattr__ = _use
    __class__ = property(_use)  # isinstance() asks for this.

    def __eq__(self, other: object) -> bool:
        return other is not None and self._use()

    def __fspath__(self) -> str:
        """A program that the import starts would inherit the variable in any case."""
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__") != "subprocess":
            frame = frame.f_back
        return self._text if frame else self._use()


for _use in _USES:
    setattr(_StandIn, f"__{_use}__", _StandIn._use)


class _Value(bytes):
    """os.environ keeps its values as bytes, and decodes one at each read."""

    name: str

    def decode(self, *how: Any, **options: Any) -> Any:
        stand_in = _StandIn(self.name, bytes.decode(self, *how, **options))
        _given.append(_weakref.ref(stand_in))
        return stand_in


def put_in(names: list[str]) -> None:
    variables = settings.variables()
    for key in variables.keys() & map(os.fsencode, names):
        variables[key] = value = _Value(variables[key])
        value.name = os.fsdecode(key)


def take_out() -> None:
    variables = settings.variables()
    variables.update({key: bytes(value) for key, value in variables.items()})


def problem(failed: bool) -> str:
    """What the latest import did with them. If it failed, C code may have refused one."""
    if any(each() is not None for each in _given):
        gc.collect()
    names = _used | {each()._name for each in _given if each() is not None}
    refused, _given[:] = failed and bool(_given), []
    if names or refused:
        name = "SEED" if "SEED" in names or not names else min(names)
        return f"copies {name} from the environment, and it differs between runs"
    return ""
