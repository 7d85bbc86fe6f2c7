"""Starts a fork server through a launcher, and has it start runs. in_program/server.py is its code.

The server belongs to the launcher like any process, so whatever stops the launcher's processes
also stops the server and its runs, on this machine as in a pod.
"""

import ast
import os
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from seedsweep_jobs.launch.base import Interrupted, Launcher, Process
from seedsweep_jobs.warm.observations import Limit, Step, difference, limit_at

VARIABLE = "SEEDSWEEP_WARM"
# `ps` shows this for the server. A run writes its own arguments over it, so it has room to spare.
_ARGUMENT = "(seedsweep has imported this program's packages)"
_SLOWEST_IMPORTS, _SPARE_SECONDS = 10, 60  # The server's time limit, from that of a plain run.


class Departure(Exception):
    """A run could not go on as a warm one. That is no failure of the run."""

    def __init__(self, reason: str, position: int | None = None, had_started: bool = True) -> None:
        super().__init__(reason)
        self.position, self.had_started = position, had_started


class InputChanged(Departure):
    """Something that the server's imports read is no longer the same."""


class Server:
    def __init__(
        self,
        launcher: Launcher,
        folder: Path,
        program: Sequence[str],
        arguments: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        """`program` is the command up to the script's name. `folder` must not exist yet."""
        self._launcher, self._folder, self._program = launcher, folder, program
        folder.mkdir()
        env = {**env, VARIABLE: f"server:{folder}"}
        if "SEEDSWEEP_TRACE" in env:
            (folder / "trace").touch(exist_ok=False)
            env["SEEDSWEEP_TRACE"] = str(folder / "trace")
        room = len(os.fsencode(" ".join(arguments))) + len(_ARGUMENT)
        self._process = launcher.start([*program, _ARGUMENT.ljust(room)], env, with_stdin=True)
        self._events = self._read_events()
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[Future[None], Future[int]]] = {}
        """For each run: whether it has started, and its exit code."""
        self._retired = False
        self.steps: Sequence[Step] = ()

    def preload(self, steps: Sequence[Step], per_run: set[str]) -> Limit | None:
        """Waits for the imports. Where one is not as in the plain run, the server is of no use."""
        self.steps = steps
        fields = ("name", "by_user", "program", "place", "needs", "context")
        planned = [{field: getattr(step, field) for field in fields} for step in steps]
        seconds = _SLOWEST_IMPORTS * sum(step.seconds for step in steps) + _SPARE_SECONDS
        timer = threading.Timer(seconds, self._process.kill)
        timer.daemon = True
        timer.start()
        try:
            forwards = not self._launcher.signals_descendants
            self._send(steps=planned, per_run=sorted(per_run), forwards_signals=forwards)
            limit = self._check_imports()
        finally:
            timer.cancel()
        if limit:
            self.retire()
            self._process.kill()
            self._close()
        else:
            threading.Thread(target=self._listen, daemon=True).start()
        return limit

    def _check_imports(self) -> Limit | None:
        for position, step in enumerate(self.steps):
            event = next(self._events, None)
            if not event:
                return limit_at(self.steps, position, "did not succeed outside the script")
            if problem := difference(step, Step(**event[1])):
                return limit_at(self.steps, position, problem)
        return None if next(self._events, None) else Limit(0, "the imports could not be shared")

    def start(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        """Both this and the process's `exit_code` may raise Departure."""
        name = f"run-{uuid.uuid4().hex[:10]}"
        pipes = [self._folder / f"{name}.{stream}" for stream in ("out", "err")]
        started: Future[None] = Future()
        exit_code: Future[int] = Future()
        for pipe in pipes:
            os.mkfifo(pipe)
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        stdout, stderr = (os.fdopen(os.open(pipe, flags), "rb") for pipe in pipes)
        try:
            with self._lock:
                if self._retired:
                    raise Departure("its packages are being imported again", had_started=False)
                self._runs[name] = started, exit_code
                arguments = list(argv[len(self._program) :])
                outputs = [str(pipe) for pipe in pipes]
                self._send(name=name, arguments=arguments, variables=dict(env), outputs=outputs)
            started.result()
        except BaseException:
            stdout.close()
            stderr.close()
            raise
        finally:
            for pipe in pipes:
                pipe.unlink(missing_ok=True)

        def kill() -> None:
            with self._lock:
                self._send(kill=name)

        return Process(None, stdout, stderr, exit_code, kill, self._process.mask)

    def retire(self) -> None:
        """The server starts no more runs, and exits once those that it has started have ended."""
        with self._lock:
            self._retired = True
            if not self._runs and self._process.stdin:
                with suppress(OSError):
                    self._process.stdin.close()

    def _send(self, **order: object) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # The end of its events shows that it has gone.
            self._process.stdin.write(f"{order!a}\n".encode())
            self._process.stdin.flush()

    def _read_events(self) -> Iterator[tuple[Any, ...]]:
        with suppress(ValueError, SyntaxError):  # Something else has printed as Python started.
            yield from (ast.literal_eval(line.decode()) for line in self._process.stdout)

    def _listen(self) -> None:
        try:
            for kind, name, *details in self._events:
                self._on_event(kind, name, details)
        finally:
            self._on_exit()

    def _on_event(self, kind: str, name: str, details: list[Any]) -> None:
        started, exit_code = self._runs[name]
        if kind == "started":
            started.set_result(None)
            return
        with self._lock:
            del self._runs[name]
        if kind == "changed":
            started.set_exception(InputChanged(f"{details[0]} has changed", had_started=False))
        elif kind == "stopped":
            exit_code.set_exception(Interrupted())
        elif details[1]:
            position, reason = limit_at(self.steps, *details[1])
            exit_code.set_exception(Departure(reason, position))
        else:
            exit_code.set_result(details[0])
        if self._retired:
            self.retire()

    def _on_exit(self) -> None:
        with self._lock:
            self._retired = True
            runs, self._runs = self._runs, {}
        error: Exception = Departure("the process that had imported its packages has ended")
        try:
            self._process.kill()  # Its runs have its mark, so this ends them too.
            self._close()
        except Interrupted as stop:
            error = stop
        for started, exit_code in runs.values():
            (exit_code if started.done() else started).set_exception(error)

    def _close(self) -> None:
        self.retire()
        self._process.stdout.close()
        self._process.stderr.close()
        self._process.exit_code.result()
