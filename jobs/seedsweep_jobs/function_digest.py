"""A digest of a Python function with all that it uses, which is the same in a restarted notebook.

A pickle would not do: its bytes hold line numbers, the cell's file name, addresses in memory and
the order of sets. This follows the same objects that cloudpickle sends to a run.
"""

import dis
import hashlib
import inspect
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from seedsweep_core.errors import InputError

_PLAIN = (type(None), bool, int, float, complex, str, type(...))
_CODE_FIELDS = (
    "co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_argcount",
    "co_kwonlyargcount", "co_flags", "co_exceptiontable",
)  # fmt: skip
# Python fills these in by itself, and some only once the class has been used.
_CLASS_NOISE = {
    "__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl",
}  # fmt: skip


NOT_COPYABLE = (TypeError, ValueError, RuntimeError, NotImplementedError, pickle.PicklingError)


class SessionValue(NamedTuple):
    """An attribute of one of the user's own modules or classes, as it is in the caller."""

    owner: ModuleType | type
    name: str
    value: Any
    digest: bytes


class Digester:
    def __init__(self) -> None:
        self._pickler = cloudpickle.Pickler(io.BytesIO())
        # Holds each object too, so that no other one gets its id.
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._inside_modules = False
        self._imported: list[Any] = []
        """The user's own modules, and their functions and classes, that have been come across."""

    def session_values(self) -> list[SessionValue]:
        """The values in the user's own modules that what was digested so far can reach.

        Runs import those modules afresh, which would lose an assignment such as `config.LR = 1`.
        """
        found, self._inside_modules = {}, True
        for definition in self._imported:  # It grows meanwhile.
            for owner, name, value in _attributes_used(definition):
                with suppress(InputError, *NOT_COPYABLE):  # Such as a lock, which runs make anew.
                    digest = self.digest(value)
                    if owner and getattr(value, "__name__", "").rpartition(".")[2] != name:
                        cloudpickle.dumps(value)
                        found[owner, name] = SessionValue(owner, name, value, digest)
        return list(found.values())

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return repr(value).encode(errors="backslashreplace")
        if type(value) in (bytes, bytearray, memoryview):
            return hashlib.sha256(value).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"itself"  # For an object that contains itself.
            total = hashlib.sha256(type(value).__name__.encode())
            for part in map(self.digest, self._parts(value)):
                total.update(b"%d:%b" % (len(part), part))
            self._seen[id(value)] = value, total.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            for pair in value.items():
                yield from pair
        elif type(value) in (set, frozenset):
            yield from sorted(map(self.digest, value))
        elif isinstance(value, ModuleType | TypeVar):
            yield value.__name__
            self._imported += [value] * _is_users(value.__name__)
        elif isinstance(value, CodeType):
            yield from (getattr(value, name, None) for name in _CODE_FIELDS)
        elif isinstance(value, FunctionType | type):
            yield from self._definition(value)
        elif torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
            yield from (str(value.dtype), str(value.device), [*value.shape], value.requires_grad)
            flat = value.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            yield memoryview(flat.view(torch.uint8).numpy())
        else:
            reducer = self._pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
            for part in [reduced] if isinstance(reduced, str) else reduced:
                yield list(part) if isinstance(part, Iterator) else part
            if isinstance(reduced, str):
                yield getattr(value, "__module__", None)

    def _definition(self, value: FunctionType | type) -> Iterator[Any]:
        yield from (value.__module__, value.__qualname__)
        by_name = self._pickler.reducer_override(value) is NotImplemented
        if (by_name or self._inside_modules) and _is_users(value.__module__):
            self._imported.append(value)
        if by_name or value.__module__ == "builtins":
            return  # Runs import it, and the file that they read is one of their inputs.
        if isinstance(value, type):
            yield value.__bases__
            yield {
                key: item for key, item in sorted(vars(value).items()) if key not in _CLASS_NOISE
            }
            return
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__, vars(value))
        for name, used in _variables_used(value).items():
            try:
                yield from (name, self.digest(used))
            except NOT_COPYABLE as error:
                raise InputError(
                    f"{value.__name__} uses `{name}`, which cannot be copied to another process "
                    f"({error}). Create it inside the function."
                ) from None


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or "-packages/"
    is_installed = "-packages/" in file or file.startswith(sysconfig.get_path("stdlib"))
    return not is_installed and not module.startswith(("seedsweep", "__main__"))


def _attributes_used(definition: Any) -> Iterator[tuple[ModuleType | type | None, str, Any]]:
    """Each with its owner, or with None if it cannot be assigned to, as in a closure."""
    if isinstance(definition, FunctionType):
        home = sys.modules.get(definition.__globals__.get("__name__", ""))
        for name, value in _variables_used(definition).items():
            yield None if name in definition.__code__.co_freevars else home, name, value
        return
    yield None, "", getattr(definition, "__bases__", ())
    for name, value in list(vars(definition).items()):
        if isinstance(value, property | staticmethod | classmethod):
            yield None, name, value
        elif inspect.isfunction(value) or not (name.startswith("__") or name in _CLASS_NOISE):
            yield definition, name, value


def _variables_used(function: FunctionType) -> dict[str, Any]:
    names = sorted(set(_global_names(function.__code__)) & function.__globals__.keys())
    used = {name: function.__globals__[name] for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            used[name] = cell.cell_contents
    return used


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
