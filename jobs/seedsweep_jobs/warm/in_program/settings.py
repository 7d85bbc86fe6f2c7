"""Reads and changes the settings of a whole process, which both a script and an import may touch.

A setting is named by its kind and a key, as in ("variable", b"HOME"). One that is absent is None.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Settings = dict[tuple[str, Any], Any]

PATH, FILTERS = ("sys.path", ""), ("warning filters", "")
LOGGER = "level of the logger"
LOGGING_KINDS = ("logging", LOGGER)
LITERAL_KINDS = ("variable", PATH[0], FILTERS[0])
"""The kinds whose values can be sent to another process."""
_SYS = ("stdout", "stderr", "excepthook", "displayhook", "dont_write_bytecode")
_SIGNALS = [number for number in range(1, 32) if _signal.getsignal(number) is not None]
_WARNING = 30  # The root logger's level until something sets it.


def variables() -> dict[bytes, bytes]:
    """Reading os.environ itself would make the shim count each variable as an input of the run."""
    return os.environ._data  # type: ignore[attr-defined,no-any-return]


def current() -> Settings:
    found: Settings = {("variable", name): value for name, value in variables().items()}
    found.update({("handler of signal", number): _signal.getsignal(number) for number in _SIGNALS})
    found.update({("sys", name): getattr(sys, name) for name in _SYS})
    found[PATH] = [str(folder) for folder in sys.path]
    found[FILTERS] = [
        (action, _pattern(text), kind.__module__, kind.__name__, _pattern(module), line)
        for action, text, kind, module, line in _filters()
    ]
    found["recursion limit", ""] = sys.getrecursionlimit()
    found["working folder", ""] = os.readlink("/proc/self/cwd")
    root = getattr(sys.modules.get("logging"), "root", None)
    found["logging", "handlers"] = root.handlers[:] if root else []
    found["logging", "level"] = root.level if root else _WARNING
    found["logging", "threshold"] = root.manager.disable if root else 0
    for name, logger in loggers().items():
        if getattr(logger, "level", 0):
            found[LOGGER, name] = logger.level
    return found


def loggers() -> dict[str, Any]:
    root = getattr(sys.modules.get("logging"), "root", None)
    return root.manager.loggerDict.copy() if root else {}


def changes(before: Settings, after: Settings) -> Settings:
    return {
        name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)
    }


def in_words(name: tuple[str, Any]) -> str:
    kind, key = name
    if kind == "variable":
        return f"the variable {os.fsdecode(key)}"
    return kind if name == PATH else f"sys.{key}" if kind == "sys" else f"the {kind} {key}".strip()


def apply(settings: Settings) -> None:
    for (kind, key), value in settings.items():
        if kind == "variable" and value is None:
            if key in variables():
                del os.environb[key]
        elif kind == "variable":
            os.environb[key] = value
        elif kind == "handler of signal":
            _signal.signal(key, value)
        elif kind == "sys":
            setattr(sys, key, value)
        elif kind == PATH[0]:
            sys.path[:] = value
        elif kind == FILTERS[0]:
            _set_filters(value)
        elif kind == "recursion limit":
            sys.setrecursionlimit(value)
        elif kind == "working folder":
            os.chdir(value)
        elif kind == LOGGER:
            sys.modules["logging"].getLogger(key).setLevel(value or 0)
        elif key == "threshold":
            sys.modules["logging"].disable(value)
        elif key == "handlers":
            sys.modules["logging"].root.handlers[:] = value
        else:
            sys.modules["logging"].root.setLevel(value)


def _filters() -> list[Any]:
    return (sys.modules.get("warnings") or sys.modules["_warnings"]).filters  # type: ignore[no-any-return]


def _pattern(matcher: Any) -> Any:
    """Python's own filters hold plain text, and all others a compiled pattern."""
    return (matcher.pattern, matcher.flags) if hasattr(matcher, "flags") else matcher


def _set_filters(filters: list[Any]) -> None:
    def matcher(pattern: Any) -> Any:
        return __import__("re").compile(*pattern) if type(pattern) is tuple else pattern

    categories, kinds = {}, [Warning]
    for kind in kinds:
        categories[kind.__module__, kind.__name__] = kind
        kinds += kind.__subclasses__()
    _filters()[:] = [
        (action, matcher(text), categories[home, name], matcher(module), line)
        for action, text, home, name, module, line in filters
        if (home, name) in categories
    ]
    getattr(sys.modules["_warnings"], "_filters_mutated", int)()
