"""Watches a process's imports, and divides them into steps.

A step is one import of a package or of the standard library, with all that this imports in turn.
The user's own modules are never part of one. The same code watches plain runs and the server, so
that what it finds in them can be compared.
"""

from __future__ import annotations

import _thread
import os
import sys

from . import generators, modules, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_BOOTSTRAP: Any = sys.modules["_frozen_importlib"]
# It looks for `--tpu` among the arguments, only to set up TensorFlow's own tests.
_SEARCHES_ARGUMENTS = "tensorflow.python.distribute.multi_process_lib"
OTHER_VARIABLES = ("environment", "")
"""Stands for all the variables that the script has set, since C code reads them unseen."""


def on_imports(before: Callable[[str], None], after: Callable[[str], None]) -> Callable[[], None]:
    """Calls these around each import, and returns a function that stops that.

    Python takes this lock for every module that it does not find in sys.modules, and then looks
    there again. Unlike a wrapper of the import, the lock adds no frame to tracebacks and warnings.
    """
    original = _BOOTSTRAP._ModuleLockManager

    class Lock(original):  # type: ignore[misc,valid-type]
        def __enter__(self) -> None:
            before(self._name)
            original.__enter__(self)

        def __exit__(self, *error: object) -> None:
            original.__exit__(self, *error)
            after(self._name)

    _BOOTSTRAP._ModuleLockManager = Lock
    return lambda: setattr(_BOOTSTRAP, "_ModuleLockManager", original)


def set_since(start: dict[bytes, bytes]) -> list[tuple[bytes, bytes]]:
    """Scripts often set PYTHONHASHSEED to their seed, which has no effect once Python runs."""
    now = settings.variables()
    names = {*start, *now} - {b"PYTHONHASHSEED"}
    return sorted((name, now.get(name, b"")) for name in names if start.get(name) != now.get(name))


class Arguments(list):  # type: ignore[type-arg]
    """Stands in for sys.argv, and reports when more than the program's name is read."""

    on_read: Callable[[], None]

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.on_read()
        return list.__getitem__(self, index)

    def __iter__(self) -> Any:
        self.on_read()
        return list.__iter__(self)

    def __contains__(self, word: object) -> bool:
        self.on_read()
        return list.__contains__(self, word)

    def __reduce__(self) -> Any:
        return list, (list(self),)


class Step:
    def __init__(self, name: str, depth: int) -> None:
        self.name, self.depth = name, depth
        self.known, self.before = set(sys.modules), settings.current()
        self.generators = generators.states(sys.modules)
        self.threads = _thread._count()
        self.read: set[bytes] = set()
        self.reads_all_variables = self.logs = False
        self.problem = ""

    def close(self) -> None:
        new = {name: modules.owner_of(name) for name in sys.modules.keys() - self.known}
        self.known.clear()
        self.modules = {name: sys.modules[name] for name in new if new[name] == "package"}
        self.effects = settings.changes(self.before, settings.current())
        now = generators.states(sys.modules, self.generators)
        self.drawn = {name: state for name, state in now.items() if state != self.generators[name]}
        own = sorted(name for name in new if new[name] == "user")
        if own:
            self.problem = f"imports your module {own[0]}"
        if _thread._count() > self.threads:
            self.problem = "starts a thread"

    def needs(self) -> settings.Settings:
        """The settings on which the import depends, as they were before it."""
        names = [settings.PATH, *(("variable", name) for name in self.read)]
        return {name: self.before.get(name) for name in names}

    def is_native(self) -> bool:
        files = (modules.attributes(each).get("__file__") for each in self.modules.values())
        return any(str(file).endswith(".so") for file in files)

    def summary(self) -> dict[str, Any]:
        variables = sorted(each for each in self.effects.items() if each[0][0] == "variable")
        return {
            "name": self.name,
            "digests": {name: modules.digest(name) for name in self.modules},
            "variables_set": ascii(variables),
            "drawn": self.drawn,
            "problem": self.problem,
        }


class Watcher:
    """Only the main thread's imports are steps, since others come in no fixed order."""

    def __init__(self, shim: Any) -> None:
        self.step: Step | None = None
        self.stack: list[str] = []
        self._not_found: set[str] = set()  # A program may try one of these in every batch.
        self._watched = os.getpid(), _thread.get_ident()
        self.arguments = sys.argv = Arguments(sys.argv)
        self.arguments.on_read = self.on_arguments
        shim.watch_variables(self.on_variable)
        if "logging" in sys.modules:
            self._watch_logging()
        self.stop = on_imports(self._guarded(self._before), self._guarded(self._after))

    def opened(self) -> None: ...

    def closed(self, step: Step) -> None: ...

    def loaded(self, name: str) -> None: ...

    def in_package(self) -> bool:
        return bool(self.step and self.step.name in sys.modules) and not self._in_users_module()

    def on_arguments(self) -> None:
        if self.step and self.in_package() and self.stack[-1] != _SEARCHES_ARGUMENTS:
            self.step.problem = "reads the command's arguments"

    def on_variable(self, name: Any) -> None:
        if self.step and name is None:
            self.step.reads_all_variables = True
        if self.step and isinstance(name, (str, bytes)):
            self.step.read.add(name if isinstance(name, bytes) else name.encode(errors="replace"))

    def _watch_logging(self) -> None:
        record = sys.modules["logging"].LogRecord
        original = record.__init__

        def __init__(*arguments: Any, **options: Any) -> None:
            if self.step and self.in_package():
                self.step.logs = True
            original(*arguments, **options)

        record.__init__ = __init__

    def _in_users_module(self) -> bool:
        return self.step is not None and modules.owner_of(self.step.name) == "user"

    def _guarded(self, handler: Callable[[str], None]) -> Callable[[str], None]:
        def handle(name: str) -> None:
            if (os.getpid(), _thread.get_ident()) == self._watched:
                try:
                    handler(name)
                except Exception:  # The program must not fail because of us. The steps end here.
                    self._watched, self.step = (0, 0), None

        return handle

    def _before(self, name: str) -> None:
        if not self.in_package():
            self._open(name, len(self.stack))
        self.stack.append(name)

    def _after(self, name: str) -> None:
        if self.stack[-1:] != [name]:
            return
        self.stack.pop()
        step = self.step
        if name == "logging" and step and name not in step.known:
            self._watch_logging()
        if name in generators.SHARED and step and name not in step.generators:
            step.generators.update(generators.states(sys.modules, [name]))
            self.loaded(name)
        if step and step.depth == len(self.stack):
            self.step, is_users = None, self._in_users_module()
            if not is_users and len(sys.modules) > len(step.known):
                step.close()
                self.closed(step)
            elif step.name not in sys.modules:
                self._not_found.add(step.name)
            if self.stack and self.stack[-1] not in sys.modules:  # As `a.b` waits for `a`.
                self._open(self.stack[-1], len(self.stack) - 1)

    def _open(self, name: str, depth: int) -> None:
        self.step = None if name in sys.modules or name in self._not_found else Step(name, depth)
        if self.step:
            self.opened()
