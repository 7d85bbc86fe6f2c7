"""Starts one trainer process, and exchanges `trainer.messages` with it."""

import threading
from contextlib import suppress

from seedsweep_core.errors import GpuError
from seedsweep_core.records import Failure
from seedsweep_core.spec import Framework
from seedsweep_jobs.launch.base import THREAD_VARIABLES, Launcher
from seedsweep_jobs.launch.output import Output, describe_exit
from seedsweep_jobs.trainer import messages

# The working folder is added to sys.path only later, so that no file there shadows the framework.
_PROGRAM = (
    "import sys; del sys.path[0]; import seedsweep_jobs.trainer.main as t; t.main(*sys.argv[1:])"
)
# Without these, glibc returns each step's memory to the kernel and has to fault it in again.
ALLOCATOR_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
_ENVIRONMENT = {
    **dict.fromkeys(THREAD_VARIABLES, "1"),
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS reads it once, before any of our code runs.
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "MKL_CBWR": "AUTO",  # Otherwise MKL's rounding depends on where in memory a lane begins.
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TORCHDYNAMO_DISABLE": "1",  # The engine cannot see into a compiled module.
    **ALLOCATOR_SETTINGS,
}


class TrainerFailed(Exception):
    def __init__(self, failure: Failure, lanes: int, bad_input: bool) -> None:
        self.failure = failure
        self.bad_input = bad_input
        """Whether the experiment itself is wrong, so that every seed would fail."""
        self.lanes = lanes
        """The width of the pack if it ran out of memory, and otherwise 0."""


class Trainer:
    def __init__(self, launcher: Launcher, framework: Framework, use_gpus: bool) -> None:
        self.kind = framework, use_gpus
        command = [launcher.python, "-c", _PROGRAM, framework, "gpus" if use_gpus else "cpu"]
        variables = {**_ENVIRONMENT, **launcher.trainer_variables()}
        self._process = launcher.start(command, variables, with_stdin=True)
        self.attachments = self._process.stdout
        """The stream from which to read the file that a `RunFile` message announces."""
        self._log = Output()
        self._follower = threading.Thread(
            target=self._log.follow, args=(self._process, [self._process.stderr]), daemon=True
        )
        self._follower.start()
        self._ready: messages.Ready | None = None
        self.own_module: str | None = None
        """The user's Python module that the process has imported."""
        self.changed_globals = False
        """Whether a user's factory has changed global state in the process."""

    def wait_until_ready(self) -> messages.Ready:
        ready = self._ready or self.receive()
        assert isinstance(ready, messages.Ready)
        self._ready = ready
        return ready

    def send(self, message: messages.TrainingRequest | messages.NewRuns) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The next `receive` says why.
            self._process.stdin.write(messages.encode(message))
            self._process.stdin.flush()

    def receive(self) -> messages.Message:
        """Raises TrainerFailed or GpuError if the trainer reports an error or has exited."""
        line = self._process.stdout.readline()
        message = messages.decode(line) if line.endswith(b"\n") else messages.Failed("", "other")
        if isinstance(message, messages.Note | messages.Failed):  # These may quote a secret.
            message.text = self._process.mask(message.text)
        if isinstance(message, messages.Finished):
            self.changed_globals |= message.changed_globals
        if not isinstance(message, messages.Failed):
            return message
        code = self._process.exit_code.result()
        self._follower.join()
        self.close()
        if message.cause == "gpu":
            raise GpuError(message.text)
        text = message.text or f"the trainer {describe_exit(code)}"
        failure = Failure(message=text, exit_code=code, log_tail=self._log.tail)
        raise TrainerFailed(failure, message.lanes, bad_input=message.cause == "input")

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
