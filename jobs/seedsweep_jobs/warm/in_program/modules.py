"""Tells whose a module is, and sums up its values so that two processes can compare them."""

from __future__ import annotations

import _imp
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STDLIB = os.path.dirname(os.__file__) + "/"
_SIMPLE = {bool, int, float, complex, str, bytes, type(None)}
_COLLECTIONS = {list, tuple, set, frozenset}
_FUNCTION, _BUILTIN, _MODULE = type(lambda: None), type(len), type(sys)
_OURS = __name__.rpartition(".")[0]
_MAX_ITEMS = 100  # Of a larger collection, only the length is compared.
_ADDRESSES = range(2**44, 2**48)  # What id() gives on a 64-bit machine.
# These keep values that differ in every process and affect no run: keys of private tables, a
# session's id for downloads, a loop's last item, the date in a template, or a process id by
# which they notice a fork.
_WITH_HARMLESS_IDS = {
    "datasets", "fsspec", "huggingface_hub", "joblib", "keras", "numpy", "opentelemetry",
    "pydantic", "scipy", "sympy", "tensorflow", "torch", "transformers",
}  # fmt: skip


def attributes(thing: object) -> dict[str, Any]:
    """An object's own attributes, read without running its code, which might import more."""
    try:
        found = object.__getattribute__(thing, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def owner(names: dict[str, Any]) -> str:
    """Whose the module with these globals is: "package", "user", or "python" for all others."""
    if str(names.get("__package__")).startswith(("seedsweep_jobs", "seedsweep_core")):
        return "package"
    path = names.get("__file__") or next(iter(names.get("__path__") or ()), "")
    if not isinstance(path, str) or not path:
        return "user" if names.get("__name__") == "__main__" else "python"
    if "/site-packages/" in path or "/dist-packages/" in path:
        return "package"
    return "python" if path.startswith((_STDLIB, os.path.dirname(__file__))) else "user"


def owner_of(name: str) -> str:
    module = sys.modules.get(name)
    if module is sys.modules["__main__"]:  # multiprocessing gives it a second name.
        return "python"
    found = owner(attributes(module))
    top = name.partition(".")[0]
    return owner_of(top) if found == "python" and top != name else found


def digest(name: str) -> str:
    """Differs between two processes if the module kept a time, a process id, a setting or such."""
    names = dict(attributes(sys.modules.get(name)))
    if name.partition(".")[0] in _WITH_HARMLESS_IDS:
        keys = [key for key, value in names.items() if _is_users_function(value)]
    else:
        keys = [key for key in names if str(key)[:2] != "__"]
    values = sorted(f"{key}={_describe(names[key], name, 2)}" for key in keys)
    return _imp.source_hash(0, ascii([names.get("__file__"), values]).encode()).hex()


class Patches:
    """Finds the variables of loaded modules that an import assigns to, as a plugin does."""

    def __init__(self) -> None:
        names = (name for name in list(sys.modules) if name != "sys")
        names = (name for name in names if name.partition(".")[0] not in _WITH_HARMLESS_IDS)
        found = {id(each): each for each in (attributes(sys.modules[name]) for name in names)}
        self._before = [(each, each.copy()) for each in found.values()]

    def found(self) -> list[tuple[dict[str, Any], str, Any, Any]]:
        """Of the standard library only functions count, since its other variables are caches."""
        return [
            (names, key, old, names[key])
            for names, before in self._before
            for key, old in before.items()
            if names.get(key, old) is not old and (callable(old) or owner(names) == "package")
        ]


def _is_users_function(value: Any) -> bool:
    if type(value) is not _FUNCTION or "-packages/" in value.__code__.co_filename:
        return False
    return owner(value.__globals__) == "user"


def _describe(value: Any, module: str, depth: int) -> str:
    """Leaves out order and addresses, which differ between any two processes."""
    kind = type(value)
    if kind is int:
        return "address" if value in _ADDRESSES else hex(value)
    if kind in _SIMPLE:
        return repr(value).partition(" at 0x")[0]
    if kind is _BUILTIN or (kind is _FUNCTION and str(value.__module__).startswith(_OURS)):
        return str(value.__name__)  # The server wraps some functions while it imports.
    if kind is _FUNCTION:
        code, defaults = value.__code__, value.__defaults__
        own = depth and defaults and value.__module__ == module
        return f"{code.co_name}:{code.co_firstlineno}{_describe(defaults, '', 1) if own else ''}"
    if issubclass(kind, type):
        names = type.__dict__["__dict__"].__get__(value)
        items = names.items() if names.get("__module__") == module else ()
    elif kind in _COLLECTIONS or kind is dict:
        if not depth or len(value) > _MAX_ITEMS:
            return str(len(value))
        values = value.values() if kind is dict else value
        return str(sorted(_describe(each, "", depth - 1) for each in list(values)))
    else:
        items = () if issubclass(kind, _MODULE) or not depth else attributes(value).items()
    simple = (f"{key}={_describe(each, '', 0)}" for key, each in items if _is_compared(key, each))
    return f"{kind.__name__}{sorted(simple)}"


def _is_compared(key: object, value: object) -> bool:
    return type(value) in _SIMPLE and key != "__doc__"  # SciPy writes docstrings from sets.
