"""The process that trains models. It sees no store: a runner feeds it over a pipe.

Messages are lines of JSON. The trainer greets, then for each order asks for runs before every
epoch, reports each run as it ends, and closes with `finished`. It exits when its input ends.
A run goes by the number that the runner gave it. A `checkpoint` or `weights` message is followed
by as many raw bytes as it says.
"""

import gc
import io
import json
import os
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import Any, cast

from seedsweep_core.errors import GpuError, InputError
from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common import checkpoint, weights_file
from seedsweep_jobs.trainer.common.cuda_driver import start_driver
from seedsweep_jobs.trainer.common.loop import Loop, OutOfMemory
from seedsweep_jobs.trainer.common.run import Run, RunOptions
from seedsweep_jobs.trainer.common.task import Backend, TrainingTask

_BACKENDS = {
    "pytorch": "seedsweep_jobs.trainer.torch_engine",
    "tensorflow": "seedsweep_jobs.trainer.keras_engine",
}
_NOT_USERS = {"seedsweep_jobs", "torch", "keras", "tensorflow", *sys.stdlib_module_names}
# The runner always has a recent checkpoint at hand, so a stop need not wait for an epoch to end.
_LEAST_CHECKPOINT_PAUSE = 3.0
_TRAINING_PER_CHECKPOINT_SECOND = 100


class Channel:
    def __init__(self) -> None:
        # Whatever a user's module prints or reads must stay out of the conversation.
        self._orders, self._answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, attachment: bytes | memoryview = b"", /, **message: Any) -> None:
        self._answers.writelines([json.dumps(message).encode(), b"\n", attachment])
        self._answers.flush()

    def receive(self) -> Any:
        line = self._orders.readline()
        if not line:
            os._exit(0)  # Tearing a framework down would take longer than a small sweep.
        return json.loads(line)


def main(framework: str, devices: str) -> None:
    """`devices` is `gpus` if the runner may ask for one, and otherwise `cpu`."""
    gc.disable()  # Collections would take a fifth of importing torch, and a third of TensorFlow.
    channel = Channel()
    try:
        _serve(_greet(channel, framework, use_gpus=devices == "gpus"), channel)
    except GpuError as error:
        channel.send(error=str(error), gpu_is_unusable=True)
    except InputError as error:
        channel.send(error=str(error), refused=True)
    except Exception as error:
        traceback.print_exception(type(error), error, _from_users_code(error.__traceback__))
        if isinstance(error, OutOfMemory):
            channel.send(error=str(error), lanes_out_of_memory=error.width)
        else:
            channel.send(error=f"{type(error).__name__}: {error}"[:1000])
    os._exit(1)  # The device may be in any state.


def _greet(channel: Channel, framework: str, use_gpus: bool) -> Backend:
    driver = start_driver() if use_gpus else None
    backend = cast(Backend, import_module(f"{_BACKENDS[framework]}.backend"))
    sys.path.insert(0, str(Path.cwd()))
    gpus, cuda_build = backend.count_gpus() if driver else 0, backend.built_for_cuda()
    if driver and cuda_build and not gpus and (error := driver.result()):
        raise GpuError(f"NVIDIA's driver does not start: {error}")
    channel.send(gpus=gpus, cuda_build=cuda_build)
    gc.freeze()  # Later ones need not walk the framework either.
    gc.enable()
    return backend


def _serve(backend: Backend, channel: Channel) -> None:
    """The same order again, as in each round of `until`, finds its loop probed and recorded."""
    order, loop = None, None
    while True:
        if (message := channel.receive()) != order or not loop:
            if loop:
                loop = None
                gc.collect()  # Steppers refer to themselves, and hold much memory.
            backend.seed_imports()
            order, loop = message, backend.open_loop(TrainingTask.of(message))
        Session(loop, channel).train(message["keep_weights"])
        channel.send(finished=True, changed_globals=loop.changes_globals)


def _from_users_code(trace: TracebackType | None) -> TracebackType | None:
    """Without the frames that only lead there. All of them, if it never gets there."""
    step = trace
    while step and step.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_USERS:
        step = step.tb_next
    return step or trace


class Session:
    """The conversation about one order."""

    def __init__(self, loop: Loop, channel: Channel) -> None:
        self._loop, self._channel = loop, channel
        self._next_checkpoint = time.monotonic() + _LEAST_CHECKPOINT_PAUSE

    def train(self, keep_weights: bool) -> None:
        for run in self._loop.train(self._more):
            if keep_weights and not run.diverged and not run.request.stop_after:
                self._send_weights(run)
            outcome = _outcome(run) | self._loop.description
            self._channel.send(outcome=outcome, run=run.request.number)

    def _more(self, room: int) -> list[Run]:
        if time.monotonic() >= self._next_checkpoint:
            self._send_checkpoints()
        while self._loop.notes:
            self._channel.send(note=self._loop.notes.pop(0))
        epochs = [(run.request.number, run.epochs) for run in self._loop.running.values()]
        self._channel.send(room=room, epochs=epochs)
        return [self._arrival(each) for each in self._channel.receive()]

    def _arrival(self, asked: dict[str, Any]) -> Run:
        run = self._resume(asked["seed"], asked["checkpoint"])
        run.request = RunOptions(
            asked["run"], LaneSettings.of(asked["settings"]), asked["stop_after"]
        )
        return run

    def _send_weights(self, run: Run) -> None:
        try:
            content = weights_file.encode(self._loop.tested_weights(run))
        except Exception as error:  # The run is done, and its score must not be lost.
            self._channel.send(note=f"the weights cannot be kept: {error}"[:300])
        else:
            self._channel.send(content, weights=run.request.number, size=len(content))

    def _send_checkpoints(self) -> None:
        started = time.monotonic()
        for run in self._loop.checkpoints():
            if run.request.stop_after:
                continue
            content, number = io.BytesIO(), run.request.number
            checkpoint.write(content, run, self._loop.description)
            self._channel.send(content.getbuffer(), checkpoint=number, size=content.tell())
        pause = _TRAINING_PER_CHECKPOINT_SECOND * (time.monotonic() - started)
        self._next_checkpoint = time.monotonic() + max(pause, _LEAST_CHECKPOINT_PAUSE)

    def _resume(self, seed: int, file: str | None) -> Run:
        if file is None:
            return Run(seed)
        try:
            with Path(file).open("rb") as content:
                run = checkpoint.read(content, seed, self._loop.description)
        except checkpoint.Unusable as why:
            self._channel.send(note=f"a checkpoint is not used, since {why}; its run starts again")
            return Run(seed)
        self._channel.send(note="runs go on from their checkpoints")
        return run


def _outcome(run: Run) -> dict[str, Any]:
    return {
        "seed": run.seed,
        "status": "diverged" if run.diverged else "ok",
        "metrics": run.scores,
        "series": run.series,
        "epoch_metrics": run.epoch_scores,
        "sharpness": run.sharpness,
        "seconds": run.seconds,
        "best_epoch": run.best_epoch,
    }
