"""The process that trains on the engine. It sees no store: a runner feeds it over a pipe.

Messages are lines of JSON. The trainer greets, then for each order asks for seeds before every
epoch, reports each run as it ends, and closes with `finished`. It exits when its input ends.
"""

import gc
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from seedsweep.errors import suggest
from seedsweep_jobs.engine import devices
from seedsweep_jobs.engine.loop import Pack, Run
from seedsweep_jobs.engine.problems import problem_for
from seedsweep_jobs.engine.work import Work


class Channel:
    def __init__(self) -> None:
        # Whatever a user's module prints or reads must stay out of the conversation.
        self._orders, self._answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._answers, flush=True)

    def receive(self) -> Any:
        line = self._orders.readline()
        if not line:
            os._exit(0)  # Tearing torch down would take longer than a small sweep.
        return json.loads(line)


def main() -> None:
    channel = Channel()
    sys.path.insert(0, str(Path.cwd()))
    channel.send(gpus=torch.cuda.device_count(), cuda_build=torch.version.cuda is not None)
    gc.freeze()  # Collections need not walk torch itself.
    while True:
        order = channel.receive()
        try:
            _train(order, channel)
        except Exception as error:
            traceback.print_exc()
            channel.send(error=f"{type(error).__name__}: {error}"[:1000])
            os._exit(1)  # The device may be in any state.
        channel.send(finished=True)
        gc.collect()  # Steppers refer to themselves, and hold much memory.


def _train(order: dict[str, Any], channel: Channel) -> None:
    device = devices.use_device(order["device"])
    recipe: Any = SimpleNamespace(**order["recipe"])
    with np.load(order["data"]) as file:
        problem = problem_for(dict(file), recipe.lookback, recipe.horizon, device)
    factory = bind_factory(resolve_name(order["factory"]), order["arguments"], problem.shapes)
    pack = Pack(Work(factory, problem, recipe), order["stop_after"])
    selection = pack.selection
    common = {
        "parameters": selection.traits.parameters,
        "device": devices.device_model(device),
        "environment": {
            **devices.versions(device),
            "stepper": selection.name,
            "pack_width": selection.width,
            "not_stacked_because": selection.reason,
            "deterministic_kernels": selection.deterministic,
        },
    }
    if selection.reason:
        how = "one after another" if selection.width == 1 else f"{selection.width} at a time"
        channel.send(note=f"seeds train {how}, not stacked: {selection.reason}")
    if not selection.deterministic:
        channel.send(note="an operation has no deterministic kernel, so a seed may not repeat")

    def more_seeds(room: int) -> list[int]:
        begun = sum(run.epochs for run in pack.running.values()) / recipe.epochs
        channel.send(room=room, begun=begun)
        seeds: list[int] = channel.receive()
        return seeds

    for run in pack.train(more_seeds):
        channel.send(outcome=_outcome(run) | common)


def bind_factory(
    factory: Callable[..., Any], arguments: dict[str, Any], shapes: dict[str, Any]
) -> Callable[[], Any]:
    """A factory gets the sweep's parameters, and those of the data's shapes that it names."""
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in arguments.keys() - accepted.keys():
            raise TypeError(f"the factory has no parameter '{name}'. {suggest(name, accepted)}")
    wanted = {name: shape for name, shape in shapes.items() if name in accepted}
    return partial(factory, **(wanted | arguments))


def _outcome(run: Run) -> dict[str, Any]:
    return {
        "seed": run.seed,
        "status": "diverged" if run.diverged else "ok",
        "metrics": run.scores,
        "series": {"train_loss": run.train_loss, "val_loss": run.val_loss},
        "seconds": run.seconds,
        "best_epoch": run.best_epoch,
    }
