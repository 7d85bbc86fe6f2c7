"""Makes a child of the server look like a Python that has just started.

The server's packages are hidden, and their effects on the process are undone. When the script
imports one, it appears, with its effects and its output. If the script gets there in another state
than the server did, the run departs from the plan: it is ended, and the runner starts it plainly.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import gc
import os
import posix
import sys
import time

from . import generators, hazards, modules, settings
from .steps import OTHER_VARIABLES, Step, on_imports, set_since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARK = b"SEEDSWEEP_LAUNCH"
_QUICK_TEARDOWN_MODULES = 200  # Python tears down fewer modules than this in a few milliseconds.
_ARGUMENTS_FIELD = 45  # In /proc/PID/stat, after the name: where arguments and variables are kept.
_run: Run | None = None


class SharedStep:
    """A step that the server has made, with all that a run needs to make it appear."""

    def __init__(
        self,
        step: Step,
        by_user: bool,
        needs: settings.Settings,
        printed: list[bytes],
        exit_handlers: list[Any],
        patches: list[tuple[dict[str, Any], str, Any, Any]],
    ) -> None:
        self.modules, self.effects, self.drawn = step.modules, step.effects, step.drawn
        self.before, self.by_user, self.needs = step.before, by_user, needs
        self.printed, self.exit_handlers, self.patches = printed, exit_handlers, patches
        self.submodules: list[tuple[dict[str, Any], str, Any]] = []
        """Those that it has made attributes of packages from earlier steps."""


class Preloaded:
    """What the server has imported."""

    arguments: list[str]
    """The list that was sys.argv, which a package may have kept."""

    def __init__(self) -> None:
        self.program = sys.argv[0]
        self.steps: list[SharedStep] = []
        self.hidden: dict[str, int] = {}
        """The position of the step that has each module."""
        self._handlers: list[Any] = []
        self._register, self._unregister = atexit.register, atexit.unregister

        def register(function: Any, /, *arguments: Any, **options: Any) -> Any:
            # The standard library is never hidden, and a package may call this long after import.
            caller = modules.owner(sys._getframe(1).f_globals)
            if caller == "python" or atexit.register is self._register:
                return self._register(function, *arguments, **options)
            self._handlers.append((function, arguments, options))
            return function

        def unregister(function: Any) -> None:
            self._handlers[:] = [each for each in self._handlers if each[0] != function]
            self._unregister(function)

        atexit.register, atexit.unregister = register, unregister

    def exit_handlers_from_now(self) -> list[Any]:
        self._handlers = []
        return self._handlers

    def add(self, step: SharedStep) -> None:
        self.hidden.update(dict.fromkeys(step.modules, len(self.steps)))
        self.steps.append(step)

    def modules(self) -> dict[str, Any]:
        return {name: each for step in self.steps for name, each in step.modules.items()}

    def hide(self, unseeded: generators.Unseeded) -> None:
        atexit.register, atexit.unregister = self._register, self._unregister
        self.unseeded, self.with_generators = unseeded, dict(sys.modules)
        for position, step in reversed(list(enumerate(self.steps))):
            step.patches = [each for each in step.patches if each[0].get(each[1]) is each[3]]
            for names, key, old, _ in step.patches:
                names[key] = old
            for name in step.modules:
                step.modules[name] = module = sys.modules.pop(name, step.modules[name])
                parent, _, key = name.rpartition(".")
                names = modules.attributes(self.with_generators.get(parent))
                if self.hidden.get(parent, position) < position and names.get(key) is module:
                    step.submodules.append((names, key, names.pop(key)))
        # Frozen together with the rest, this cycle keeps the modules alive when Python exits.
        self._cycle = self


def become_run(preloaded: Preloaded, order: dict[str, Any], file: str) -> None:
    global _run
    arguments, name = order["arguments"], order["name"]
    sys.argv = [preloaded.program, *arguments]
    preloaded.arguments[1:] = arguments
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[-1:] = arguments
    os.environ.update(order["variables"])
    os.environb[_MARK] = settings.variables().get(_MARK, b"") + f"{name}.".encode()
    _show_to_other_processes(arguments, name)
    preloaded.unseeded.reseed()
    clock = vars(sys.modules.get("logging", os))
    if "_startTime" in clock:  # It is in nanoseconds since Python 3.13.
        clock["_startTime"] = time.time_ns() if type(clock["_startTime"]) is int else time.time()
    _run = Run(preloaded, file)


def _show_to_other_processes(arguments: list[str], name: str) -> None:
    """Rewrites what `ps` shows, and puts the run's name where the server searches for it."""
    try:
        with open("/proc/self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        start, end, first, last = map(int, fields[_ARGUMENTS_FIELD : _ARGUMENTS_FIELD + 4])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            words = os.pread(memory.fileno(), end - start, start)
            program = words.split(b"\0")[:-2]
            words = b"\0".join([*program, *map(os.fsencode, arguments)]).ljust(len(words), b"\0")
            os.pwrite(memory.fileno(), words[: end - start - 1], start)
            place = os.pread(memory.fileno(), last - first, first).index(b"SEEDSWEEP_WARM=")
            os.pwrite(memory.fileno(), f"{name}.".encode(), first + place)
    except (OSError, ValueError):  # Then only the end of the sweep stops a fork that has detached.
        return


class Run:
    def __init__(self, preloaded: Preloaded, file: str) -> None:
        self.preloaded, self._file, self._pid = preloaded, file, os.getpid()
        self.files = hazards.open_files()
        self._start, self._revealed, self._lock = dict(settings.variables()), 0, _thread.RLock()
        drawn = {name for step in preloaded.steps for name in step.drawn}
        self._generators = generators.states(preloaded.with_generators, drawn)
        self._note_next_import()
        on_imports(self._on_import, lambda name: None)

    def _on_import(self, name: str) -> None:
        steps, parts = self.preloaded.steps, name.split(".")
        for count in range(1, len(parts) + 1):
            wanted = self.preloaded.hidden.get(".".join(parts[:count]), -1)
            with self._lock:
                while self._revealed <= wanted:
                    if steps[self._revealed].by_user and self._revealed < wanted:
                        self._depart("is not made by every run")
                    try:
                        self._reveal(steps[self._revealed])
                    except Exception as error:  # Only the main thread may set a signal's handler.
                        self._depart(f"could not be repeated ({error})")

    def _reveal(self, step: SharedStep) -> None:
        now = settings.current()
        if step.modules:
            self._check(step, now)
        sys.modules.update(step.modules)
        for names, key, module in step.submodules:
            names[key] = module
        for names, key, old, new in step.patches:
            if names.get(key) is not old:
                self._depart(f"changes {names.get('__name__')}.{key}, as the script does")
            names[key] = new
        effects = dict(step.effects)
        if settings.FILTERS in effects:  # They are added to those that the script has by now.
            old, after = step.before[settings.FILTERS], effects[settings.FILTERS]
            new = [each for each in after if each not in old]
            first = [each for each in new if not old or after.index(each) < len(after) - len(old)]
            kept = [each for each in now[settings.FILTERS] if each not in new]
            effects[settings.FILTERS] = [*first, *kept, *new[len(first) :]]
        settings.apply(effects)
        for function, arguments, options in step.exit_handlers:
            atexit.register(function, *arguments, **options)
        for stream, printed in zip((sys.__stdout__, sys.__stderr__), step.printed):
            if printed and stream:
                stream.flush()
                stream.buffer.write(printed)
                stream.flush()
        self._revealed += 1
        if step.by_user:
            self._note_next_import()

    def _check(self, step: SharedStep, now: settings.Settings) -> None:
        now = {**now, OTHER_VARIABLES: set_since(self._start)}
        expected = {
            name: step.before.get(name) for name in step.effects if name != settings.FILTERS
        }
        for setting, value in {**expected, **step.needs}.items():
            if now.get(setting) != value:
                self._depart(f"depends on {settings.in_words(setting)}, which the script changes")
        for name, state in generators.states(self.preloaded.with_generators, step.drawn).items():
            if state != self._generators[name]:
                self._depart(f"uses the generator of {name} after the script has")
        for name in sorted(sys.modules.keys() & step.modules.keys()):
            if sys.modules[name] is not step.modules[name]:
                self._depart(f"finds that the script has replaced the module {name}")

    def _note_next_import(self) -> None:
        """An import may have changed other packages, so a run that omits it cannot count."""
        if os.getpid() == self._pid:
            steps = list(enumerate(self.preloaded.steps))[self._revealed :]
            position = next((position for position, step in steps if step.by_user), None)
            tell_server(self._file, None if position is None else (position, ""))

    def _depart(self, reason: str) -> None:
        tell_server(self._file, (self._revealed, reason))
        os.kill(self._pid, _signal.SIGKILL)  # This process may be one of the run's workers.
        os._exit(1)


def tell_server(file: str, departure: tuple[int, str] | None) -> None:
    descriptor = posix.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    posix.write(descriptor, ascii(departure).encode() + b"\n")
    posix.close(descriptor)


def departure(file: str, exit_code: int) -> tuple[int, str] | None:
    """For the server: the step at which a run that has ended left the plan, and why."""
    try:
        with open(os.open(file, os.O_RDONLY)) as lines:
            last = eval(lines.readlines()[-1], {})
        os.unlink(file)
    except (OSError, IndexError, SyntaxError):
        return None
    if not last or (exit_code and not last[1]):  # A run that failed had no need to import more.
        return None
    return last[0], last[1] or "is not made by every run"


def before_teardown() -> None:
    """Spares Python the teardown of large packages, which can take longer than a short run.

    Threads have been joined and exit handlers have run by now, and the script's own modules are
    torn down as usual. If the run has a file open, a package may hold it, so nothing is spared.
    """
    if not _run:
        return
    names = _run.preloaded.hidden
    files = [path for each, path in hazards.open_files().items() if each not in _run.files]
    if len(names) < _QUICK_TEARDOWN_MODULES or any(map(hazards.may_be_unflushed, files)):
        gc.unfreeze()
        for step in _run.preloaded.steps:
            vars(step).clear()
        vars(_run.preloaded).clear()
    else:
        for name in names:
            sys.modules.pop(name, None)
