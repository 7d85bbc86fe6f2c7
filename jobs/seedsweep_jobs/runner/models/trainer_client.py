"""The runner's end of the conversation with one trainer (see trainer.py)."""

import json
import threading
from contextlib import suppress
from typing import Any

from seedsweep_core.errors import GpuError
from seedsweep_core.records import Failure
from seedsweep_core.spec import Framework
from seedsweep_jobs.launch.base import THREAD_VARIABLES, Launcher
from seedsweep_jobs.launch.output import Output, describe_exit

# The working folder joins the path after the framework is in, so that no file there can shadow it.
_PROGRAM = (
    "import sys; del sys.path[0]; import seedsweep_jobs.trainer.main as t; t.main(*sys.argv[1:])"
)
# Or glibc hands each step's tensors back to the kernel, and faults them in again.
ALLOCATOR_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
_ENVIRONMENT = {
    **dict.fromkeys(THREAD_VARIABLES, "1"),
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS reads it once, before any of our code runs.
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "MKL_CBWR": "AUTO",  # Or its rounding depends on where in memory a lane begins.
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TORCHDYNAMO_DISABLE": "1",  # The engine cannot see into a compiled module.
    **ALLOCATOR_SETTINGS,
}


class TrainerFailed(Exception):
    def __init__(self, failure: Failure, lanes: int, refused: bool) -> None:
        self.failure = failure
        self.refused = refused
        """Whether the experiment is wrong in a way that no seed changes."""
        self.lanes = lanes
        """Of the pack, if it ran out of memory; else 0."""


class Trainer:
    def __init__(self, launcher: Launcher, framework: Framework, use_gpus: bool) -> None:
        self.kind = framework, use_gpus
        command = [launcher.python, "-c", _PROGRAM, framework, "gpus" if use_gpus else "cpu"]
        variables = {**_ENVIRONMENT, **launcher.trainer_variables()}
        self._process = launcher.start(command, variables, with_stdin=True)
        self.attachments = self._process.stdout
        """Where the bytes are that a message announces."""
        self._log = Output()
        self._follower = threading.Thread(
            target=self._log.follow, args=(self._process, [self._process.stderr]), daemon=True
        )
        self._follower.start()
        self._greeting: dict[str, Any] | None = None
        self.own_module: str | None = None
        """The user's Python module that the process has imported."""
        self.changed_globals = False
        """Whether a user's factory has left something behind in the process."""

    def greeting(self) -> dict[str, Any]:
        self._greeting = self._greeting or self.receive()
        return self._greeting

    def start(self, order: dict[str, Any]) -> None:
        self.greeting()
        self.send(order)

    def send(self, message: Any) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The next `receive` says why.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        line = self._process.stdout.readline()
        message: dict[str, Any] = json.loads(line) if line.endswith(b"\n") else {"error": None}
        for kind in filter(message.get, ("note", "error")):  # Both may quote the user's code.
            message[kind] = self._process.mask(message[kind])
        if "error" not in message:
            self.changed_globals |= message.get("changed_globals", False)
            return message
        code = self._process.exit_code.result()
        self._follower.join()
        self.close()
        if message.get("gpu_is_unusable"):
            raise GpuError(message["error"])
        cause = message["error"] or f"the trainer {describe_exit(code)}"
        failure = Failure(message=cause, exit_code=code, log_tail=self._log.tail)
        raise TrainerFailed(failure, message.get("lanes_out_of_memory", 0), "refused" in message)

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
