"""Writes down the imports of a plain run, and what its script did before and between them."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import generators, modules, settings
from .leftovers import Leftovers
from .steps import OTHER_VARIABLES, Step, Watcher, set_since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_IN_FUNCTION = 1  # CO_OPTIMIZED
_IMPORT_INSTRUCTIONS = (
    "IMPORT_", "LOAD_CONST", "LOAD_SMALL_INT", "STORE_NAME", "STORE_FAST", "STORE_GLOBAL",
    "STORE_DEREF", "POP_TOP", "SWAP", "ROT_TWO", "NOP", "CACHE", "EXTENDED_ARG",
)  # fmt: skip


def begin(file: str, shim: Any) -> None:
    """The runner has put into `file` which variables and folders are the run's own."""
    try:
        with open(file, "rb") as source:
            per_run, private = eval(source.read(), {})
        os.rename(file, file + ".log")  # So only the first Python of a command is observed.
        Observer(file + ".log", {*map(os.fsencode, per_run)}, private, shim)
    except Exception:  # Without a log, the runs stay plain.
        return


class Observer(Watcher):
    def __init__(self, file: str, per_run: set[bytes], private: list[str], shim: Any) -> None:
        self._file, self._per_run = file, per_run
        self._start, self._settings = dict(settings.variables()), settings.current()
        self._generators = generators.states(sys.modules)
        """Their states as imports have left them. Any other state is the script's doing."""
        self._knows_run = False
        """Whether the script has read something that differs between runs."""
        self._has_package = self._may_have_configured = self._has_set_up_logging = False
        self._place: tuple[int, int] | None = None
        self._write({"arguments": sys.argv}, os.O_TRUNC)
        super().__init__(shim)
        self._leftovers = Leftovers(shim, private, self._on_reread)
        atexit.register(shim._guarded, self._at_exit, os.getpid())  # The first runs last.

    def _at_exit(self, pid: int) -> None:
        if os.getpid() == pid:
            self._write({"leftover": self._leftovers.first()})

    def _on_reread(self, path: str) -> None:
        if self.step and self.in_package():
            self.step.problem = f"reads {self._leftovers.name_of(path)}, which each run writes"

    def on_arguments(self) -> None:
        super().on_arguments()
        self._learns_run()

    def on_variable(self, name: Any) -> None:
        super().on_variable(name)
        if name is None or (
            isinstance(name, str) and name.encode(errors="replace") in self._per_run
        ):
            self._learns_run()

    def _learns_run(self) -> None:
        if not (self._knows_run or self.in_package()):
            self._knows_run = _callers()[0] is not None

    def loaded(self, name: str) -> None:
        self._generators.update(generators.states(sys.modules, [name]))

    def opened(self) -> None:
        self._set_before = set_since(self._start)
        self._began = time.perf_counter()

    def closed(self, step: Step) -> None:
        seconds = time.perf_counter() - self._began
        frame, directly = _callers()
        # An extension module imports what it needs before it is in sys.modules itself.
        waiting = self.stack[-1] if self.stack and self.stack[-1] not in sys.modules else ""
        directly &= not waiting or waiting.startswith(step.name + ".")
        by_user = directly and bool(step.modules)
        if frame:
            self._note_place(frame)
            self._has_package |= bool(step.modules)
        needs = step.needs()
        if step.reads_all_variables or (by_user and step.is_native()):
            needs[OTHER_VARIABLES] = self._set_before
        if by_user and self._may_have_configured:
            step.problem = "comes after the script has begun to use other packages"
        for variable in sorted(step.read & self._per_run):
            step.problem = f"reads {variable.decode()}, which differs between runs"
        for name, state in step.drawn.items():
            if step.generators[name] != self._generators.get(name):
                step.problem = f"uses the generator of {name} after the script has"
            else:
                self._generators[name] = state
        by_script = settings.changes(self._settings, step.before)
        self._settings = settings.current()
        self._has_set_up_logging |= any(kind in settings.LOGGING_KINDS for kind, _ in by_script)
        if step.logs and self._has_set_up_logging:
            step.problem = "logs a message after the script has set up logging"
        self._write(
            {
                **step.summary(),
                "seconds": seconds,
                "by_user": by_user,
                "program": sys.argv[0],
                "place": _importing_line(),
                "needs": needs,
                "context": {k: v for k, v in by_script.items() if k[0] in settings.LITERAL_KINDS},
            }
        )

    def _note_place(self, frame: FrameType) -> None:
        """Code between two imports may configure the first package, differently in each run."""
        last, self._place = self._place, (id(frame.f_code), frame.f_lasti)
        if self._has_package and (self._knows_run or frame.f_code.co_flags & _IN_FUNCTION):
            in_order = last and last[0] == self._place[0] and last[1] <= frame.f_lasti
            between = frame.f_code.co_code[last[1] : frame.f_lasti : 2] if last else b""
            self._may_have_configured |= not (in_order and _are_imports(between))

    def _write(self, entry: dict[str, Any], mode: int = os.O_APPEND) -> None:
        with open(os.open(self._file, os.O_WRONLY | mode), "w") as log:
            log.write(ascii(entry) + "\n")


def _callers() -> tuple[FrameType | None, bool]:
    """The innermost frame of the user's code, and whether no package's code has run since."""
    frame: FrameType | None = sys._getframe()
    directly = True
    while frame:
        is_shim = frame.f_globals.get("__name__") == "sitecustomize"
        owner = "python" if is_shim else modules.owner(frame.f_globals)
        if owner == "user":
            return frame, directly
        directly &= owner != "package"
        frame = frame.f_back
    return None, False


def _importing_line() -> tuple[str, int, str]:
    """Its file, number and module, to which a warning with `stacklevel=2` refers."""
    frame, hidden = sys._getframe(), (os.path.dirname(__file__), "<frozen importlib")
    while frame.f_back and frame.f_code.co_filename.startswith(hidden):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno or 1, str(frame.f_globals.get("__name__"))


def _are_imports(instructions: bytes) -> bool:
    names = __import__("opcode").opname
    return all(names[each].startswith(_IMPORT_INSTRUCTIONS) for each in instructions)
