"""The trainer's entry point, and its end of the conversation that `messages` describes."""

import gc
import io
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, TypeVar, cast

import numpy as np

from seedsweep_core.errors import GpuError, InputError
from seedsweep_jobs.trainer import messages
from seedsweep_jobs.trainer.common import checkpoint
from seedsweep_jobs.trainer.common.data import indices_of_test
from seedsweep_jobs.trainer.common.host import start_driver
from seedsweep_jobs.trainer.common.loop import Loop, OutOfMemory
from seedsweep_jobs.trainer.common.run import Run
from seedsweep_jobs.trainer.common.streams import Array
from seedsweep_jobs.trainer.common.task import Backend, TrainingTask
from seedsweep_jobs.trainer.user_warnings import forward_warnings, is_users

_ENGINES = {"pytorch": "torch_engine", "tensorflow": "keras_engine"}
# Checkpoints are sent this often, so that a stop need not wait for an epoch to end. If they are
# slow to write, they are sent more seldom, so that they take about 1% of the time.
_MIN_CHECKPOINT_SECONDS = 3.0
_TRAINING_PER_CHECKPOINT_SECOND = 100
Expected = TypeVar("Expected", bound=messages.Message)


class Channel:
    def __init__(self) -> None:
        # The pipes get new descriptors, so that a user's `print` or `input` does not reach them.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, message: messages.Message, attachment: bytes | memoryview = b"") -> None:
        self._output.writelines([messages.encode(message), attachment])
        self._output.flush()

    def receive(self, expected: type[Expected]) -> Expected:
        line = self._input.readline()
        if not line:
            os._exit(0)  # Shutting the framework down would take longer than a small sweep.
        message = messages.decode(line)
        assert isinstance(message, expected)
        return message


def main(framework: str, devices: str) -> None:
    """`devices` is `gpus` if the runner may ask for one, and otherwise `cpu`."""
    gc.disable()  # Garbage collection would take a fifth of the time of importing torch.
    channel = Channel()
    try:
        _serve(_load_framework(channel, framework, use_gpus=devices == "gpus"), channel)
    except GpuError as error:
        channel.send(messages.Failed(str(error), "gpu"))
    except InputError as error:
        channel.send(messages.Failed(str(error), "input"))
    except Exception as error:
        traceback.print_exception(type(error), error, _from_users_code(error.__traceback__))
        if isinstance(error, OutOfMemory):
            channel.send(messages.Failed(str(error), "memory", error.width))
        else:
            channel.send(messages.Failed(f"{type(error).__name__}: {error}"[:1000], "other"))
    os._exit(1)  # After an error the device may be unusable, so the runner starts a new trainer.


def _load_framework(channel: Channel, framework: str, use_gpus: bool) -> Backend:
    driver = start_driver() if use_gpus else None
    backend = cast(Backend, import_module(f"seedsweep_jobs.trainer.{_ENGINES[framework]}.backend"))
    sys.path.insert(0, str(Path.cwd()))
    gpus, cuda_build = backend.count_gpus() if driver else 0, backend.built_for_cuda()
    if driver and cuda_build and not gpus and (error := driver.result()):
        raise GpuError(f"NVIDIA's driver does not start: {error}")
    channel.send(messages.Ready(gpus, cuda_build))
    gc.freeze()  # Later collections then skip the framework's objects.
    gc.enable()
    return backend


def _serve(backend: Backend, channel: Channel) -> None:
    """A repeated request, as in each round of `until`, keeps its loop and skips the probes."""
    previous, loop, show = None, None, warnings.showwarning
    while True:
        if (request := channel.receive(messages.TrainingRequest)) != previous or not loop:
            if loop:
                loop = None
                gc.collect()  # Steppers have reference cycles, and hold much memory.
            warnings.showwarning = show
            if not request.built_in:
                forward_warnings(lambda text: channel.send(messages.Note(text)), show)
            backend.seed_imports()
            task = TrainingTask.load(request)
            previous, loop = request, backend.open_loop(task)
            indices = indices_of_test(task.arrays, task.recipe.lookback, task.recipe.horizon)
            del task
        Session(loop, channel, indices).train(request)
        channel.send(messages.Finished(loop.changes_globals))


def _from_users_code(trace: TracebackType | None) -> TracebackType | None:
    """Drops the frames before the user's own code, unless the traceback never reaches it."""
    step = trace
    while step and not is_users(step.tb_frame):
        step = step.tb_next
    return step or trace


class Session:
    """Trains the runs of one request, and reports on them to the runner."""

    def __init__(self, loop: Loop, channel: Channel, test_indices: Array) -> None:
        self._loop, self._channel, self._test_indices = loop, channel, test_indices
        self._next_checkpoint = time.monotonic() + _MIN_CHECKPOINT_SECONDS

    def train(self, request: messages.TrainingRequest) -> None:
        for run in self._loop.train(self._ask_for_runs):
            if not run.diverged and not run.stop_after:
                if request.keep_weights:
                    self._send_file("weights", self._loop.tested_weights, run)
                if request.keep_predictions:
                    self._send_file("predictions", self._predictions, run)
            outcome = {
                "seed": run.seed,
                "status": "diverged" if run.diverged else "ok",
                "metrics": run.scores,
                "series": run.series,
                "epoch_metrics": run.epoch_scores,
                "sharpness": run.sharpness,
                "seconds": run.seconds,
                "best_epoch": run.best_epoch,
            }
            self._channel.send(messages.RunEnded(run.number, outcome | self._loop.description))

    def _ask_for_runs(self, free_lanes: int) -> list[Run]:
        if time.monotonic() >= self._next_checkpoint:
            self._send_checkpoints()
        while self._loop.notes:
            self._note(self._loop.notes.pop(0))
        epochs = [(run.number, run.epochs) for run in self._loop.running.values()]
        self._channel.send(messages.Progress(free_lanes, epochs))
        return [self._start(each) for each in self._channel.receive(messages.NewRuns).runs]

    def _start(self, new: messages.NewRun) -> Run:
        run = Run(new.seed)
        if new.checkpoint_file:
            try:
                with Path(new.checkpoint_file).open("rb") as content:
                    run = checkpoint.read(content, new.seed, self._loop.description)
                self._note("runs go on from their checkpoints")
            except checkpoint.Unusable as why:
                self._note(f"a run starts again, because its checkpoint {why}")
        return replace(run, number=new.number, settings=new.settings, stop_after=new.stop_after)

    def _note(self, text: str) -> None:
        self._channel.send(messages.Note(text))

    def _predictions(self, run: Run) -> bytes:
        arrays: dict[str, Any] = self._loop.test_predictions(run) | {"indices": self._test_indices}
        np.savez(content := io.BytesIO(), **arrays)
        return content.getvalue()

    def _send_file(
        self, kind: Literal["weights", "predictions"], make: Callable[[Run], bytes], run: Run
    ) -> None:
        try:
            content = make(run)
        except Exception as error:  # The run is done, and its score must not be lost.
            self._note(f"the {kind} cannot be kept: {error}"[:300])
        else:
            self._channel.send(messages.RunFile(kind, run.number, len(content)), content)

    def _send_checkpoints(self) -> None:
        started = time.monotonic()
        for run in self._loop.checkpoints():
            if run.stop_after:
                continue
            content = io.BytesIO()
            checkpoint.write(content, run, self._loop.description)
            message = messages.RunFile("checkpoint", run.number, content.tell())
            self._channel.send(message, content.getbuffer())
        pause = _TRAINING_PER_CHECKPOINT_SECOND * (time.monotonic() - started)
        self._next_checkpoint = time.monotonic() + max(pause, _MIN_CHECKPOINT_SECONDS)
