"""Imports a program's packages once, and forks a child for each run.

The server is the user's own command, held up while Python starts. A child lets Python go on, so
the script runs with the usual `__main__`, options, tracebacks and exit code. Orders come on
standard input and events go to standard output; ../client.py is the other side.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import gc
import os
import select
import sys
import time

from . import child, generators, hazards, modules, settings, stand_ins
from .steps import OTHER_VARIABLES, Step, Watcher, set_since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEARCH_EVERY_SECONDS = 1  # Searching for detached processes is slow, so it is rare.
_READ_EVENTS = (b"read", b"missing", b"found", b"list", b"watched-path", b"unwatched-path")


def begin(folder: str, shim: Any) -> None:
    """Returns only in a child."""
    try:
        Server(folder, shim).serve()
    except BaseException:  # Python would go on to run the script, here in the server.
        os._exit(1)


class Importer(Watcher):
    """Repeats the steps of a plain run, each with the settings that the script had made by then."""

    def __init__(self, folder: str, shim: Any) -> None:
        self.preloaded = child.Preloaded()
        self._start, self._closed = dict(settings.variables()), []  # type: ignore[var-annotated]
        self._outputs = [os.open(f"{folder}/{n}", os.O_RDWR | os.O_CREAT) for n in (1, 2)]
        for number, output in enumerate(self._outputs, 1):
            os.dup2(output, number)
        self.hazards = hazards.Hazards(folder)
        super().__init__(shim)

    def closed(self, step: Step) -> None:
        self._closed.append(step)

    def run(self, planned: dict[str, Any]) -> dict[str, Any]:
        settings.apply(planned["context"])
        sys.argv[0], self._closed[:] = planned["program"], []
        step, variables = Step(planned["name"], 0), set_since(self._start)
        handlers = self.preloaded.exit_handlers_from_now()
        patches = modules.Patches() if planned["by_user"] else None
        file, line, module = planned["place"]
        statement = compile("\n" * (line - 1) + f"__import__({step.name!r})", file, "exec")
        failed = False
        try:
            exec(statement, {"__name__": module})
        except Exception:  # The script may catch it too. If not, the modules will differ.
            failed = True
        except BaseException:
            step.problem = "exits"
        for each in self._closed:
            step.read |= each.read
            step.logs |= each.logs
            step.generators = {**each.generators, **step.generators}
            step.problem = step.problem or each.problem
        step.close()
        step.problem = step.problem or stand_ins.problem(failed) or self.hazards.first()
        needs = step.needs()
        if OTHER_VARIABLES in planned["needs"]:
            needs[OTHER_VARIABLES] = variables
        if step.logs:  # The message is printed as it was here, so logging must be set up alike.
            names = [*step.before, *((settings.LOGGER, name) for name in settings.loggers())]
            needs.update({n: step.before.get(n) for n in names if n[0] in settings.LOGGING_KINDS})
        patched = patches.found() if patches else []
        shared = child.SharedStep(
            step, planned["by_user"], needs, self._printed(), handlers, patched
        )
        self.preloaded.add(shared)
        return step.summary()

    def _printed(self) -> list[bytes]:
        sys.stdout.flush()
        sys.stderr.flush()
        printed = [os.pread(each, os.fstat(each).st_size, 0) for each in self._outputs]
        for each in self._outputs:
            os.ftruncate(each, 0)
            os.lseek(each, 0, os.SEEK_SET)
        return printed

    def finish(self, shim: Any) -> None:
        self.stop()
        stand_ins.take_out()
        shim.watch_variables(None)
        self.hazards.watching = False
        self.preloaded.arguments = self.arguments
        for each in self._outputs:
            os.close(each)


class Server:
    def __init__(self, folder: str, shim: Any) -> None:
        self._folder, self._shim = folder, shim
        self._orders, self._events = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        self._unread = b""
        self._running: dict[int, str] = {}
        """The name of each run, by its process id."""
        self._ended: list[str] = []
        self._next_search = 0.0
        self._stopping = False

    def serve(self) -> None:
        while b"\n" not in self._unread:
            self._read()
        plan = self._next_order()
        preloaded = self._preload(plan["steps"], plan["per_run"])
        self._wake, waker = os.pipe()
        os.set_blocking(waker, False)
        _signal.set_wakeup_fd(waker)
        handlers = {
            number: _signal.signal(number, lambda *_: None)
            for number in (_signal.SIGCHLD, _signal.SIGTERM)
        }
        order = self._next_run(plan["forwards_signals"])
        file = f"{self._folder}/{order['name']}"
        child.tell_server(file, (0, "could not be handed to a run"))  # Until the run says more.
        _signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for descriptor in (self._orders, self._events, self._wake, waker):
            os.close(descriptor)
        if self._shim.trace:  # What the server has read counts for every run.
            self._shim.trace = order["variables"]["SEEDSWEEP_TRACE"]
            descriptor = os.open(self._shim.trace, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, self._trace)
            os.close(descriptor)
        child.become_run(preloaded, order, file)

    def _preload(self, steps: list[dict[str, Any]], per_run: list[str]) -> child.Preloaded:
        atexit.register(child.before_teardown)  # The first to be registered runs last.
        unseeded, initial = generators.Unseeded(), settings.current()
        importer = Importer(self._folder, self._shim)
        stand_ins.put_in(per_run)
        for planned in steps:
            summary = importer.run(planned)
            self._send("imported", summary)
            if summary["problem"]:
                os._exit(0)
        importer.finish(self._shim)
        unseeded.stop_watching()
        self._note_inputs(importer.hazards.read, importer.preloaded)
        settings.apply(settings.changes(settings.current(), initial))
        importer.preloaded.hide(unseeded)
        gc.collect()
        gc.freeze()  # Otherwise each child's first collection would copy all of the memory.
        self._send("ready")
        return importer.preloaded

    def _note_inputs(self, read: dict[str, object], preloaded: child.Preloaded) -> None:
        self._trace = b""
        if self._shim.trace:
            with open(os.open(self._shim.trace, os.O_RDONLY), "rb") as trace:
                self._trace = trace.read()
        events = (line.split() for line in self._trace.splitlines())
        paths = [os.fsdecode(bytes.fromhex(e[2].decode())) for e in events if e[1] in _READ_EVENTS]
        for module in preloaded.modules().values():
            paths.append(modules.attributes(module).get("__file__") or "")
        paths = [path for path in paths if not path.startswith(self._folder)]
        paths += [folder for folder in sys.path if folder.endswith("-packages")]
        self._inputs = {**{path: hazards.stamp(path) for path in paths}, **read}

    def _next_run(self, forwards_signals: bool) -> dict[str, Any]:
        """Serves until it has forked, and returns in the child."""
        while self._running or not self._stopping:
            ready = select.select([self._orders, self._wake], [], [])[0]
            if self._wake in ready and _signal.SIGTERM in os.read(self._wake, 4096):
                self._stopping = True
                for pid in self._running if forwards_signals else ():
                    _signal_group(pid, _signal.SIGTERM)
            self._reap()
            if self._orders in ready:
                self._read()
            while b"\n" in self._unread:
                order = self._next_order()
                if "kill" in order:
                    self._kill([order["kill"]])
                elif not self._stopping and self._fork(order) == 0:
                    return order
        os._exit(0)

    def _fork(self, order: dict[str, Any]) -> int | None:
        for path, before in self._inputs.items():
            if hazards.stamp(path) != before:
                self._send("changed", order["name"], path)
                return None
        outputs = [os.open(path, os.O_WRONLY) for path in order["outputs"]]
        began, begun = os.pipe()
        pid = hazards.fork()
        if pid == 0:
            os.setsid()
            for number, output in enumerate(outputs, 1):
                os.dup2(output, number)
        os.close(begun)
        if pid:
            os.read(began, 1)  # Until the child has a process group, it could not be killed.
            self._running[pid] = order["name"]
            self._send("started", order["name"], pid)
        for descriptor in (*outputs, began):
            os.close(descriptor)
        return pid

    def _reap(self) -> None:
        for pid, name in list(self._running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                _signal_group(pid, _signal.SIGKILL)
                del self._running[pid]
                self._ended.append(name)
                killed = os.WIFSIGNALED(status)
                code = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                event = "stopped" if self._stopping else "ended"
                self._send(event, name, code, child.departure(f"{self._folder}/{name}", code))
        if self._ended and time.monotonic() >= self._next_search:
            self._kill(self._ended)
            self._ended, self._next_search = [], time.monotonic() + _SEARCH_EVERY_SECONDS

    def _kill(self, names: list[str]) -> None:
        """A run's name is in the environment of all that it has started, however they detach."""
        for pid, name in self._running.items():
            if name in names:
                _signal_group(pid, _signal.SIGKILL)
        for process in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{process}/environ", "rb") as file:
                    environment = file.read()
                if any(f"{name}.".encode() in environment for name in names):
                    os.kill(int(process), _signal.SIGKILL)
            except OSError:
                continue

    def _read(self) -> None:
        text = os.read(self._orders, 2**20)
        if not text:  # The runner has gone, or needs us no more.
            self._kill([*self._running.values(), *self._ended])
            os._exit(0)
        self._unread += text

    def _next_order(self) -> dict[str, Any]:
        line, _, self._unread = self._unread.partition(b"\n")
        return eval(line, {})  # type: ignore[no-any-return]

    def _send(self, *event: object) -> None:
        line = ascii(event).encode() + b"\n"
        while line:
            line = line[os.write(self._events, line) :]


def _signal_group(group: int, number: int) -> None:
    try:
        os.killpg(group, number)
    except OSError:
        return
