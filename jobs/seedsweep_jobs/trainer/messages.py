"""The messages between a runner and a trainer, each of which is sent as one line of JSON.

The trainer begins with `Ready`, and the runner sends a `TrainingRequest`. Before every epoch the
trainer then sends `Progress`, which the runner answers with `NewRuns`. When no run is left, the
trainer sends `Finished` and waits for another request. It exits when its input ends.

Both processes import this module, so it uses only the standard library.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe


@dataclass
class TrainingRequest:
    """What all runs of one pack have in common. `plan.EngineTask` describes the first fields."""

    factory: str
    arguments: dict[str, Any]
    recipe: TrainingRecipe
    data_file: str
    weights_file: str | None
    """Pretrained weights, which are passed to the factory as its `weights` argument."""
    built_in: bool
    """Whether the factory is one of the catalogue's."""
    device: str
    """`cpu` or `cuda:N`."""
    max_lanes: int | None = None
    keep_weights: bool = False
    keep_predictions: bool = False
    metrics: list[str] = field(default_factory=list)
    """The metrics that the sweep names, which a user's module must report."""
    engine_parameters: list[str] = field(default_factory=list)


@dataclass
class NewRun:
    number: int
    """Identifies the run in later messages, since runs of two experiments can share a seed."""
    seed: int
    settings: LaneSettings
    stop_after: int | None
    checkpoint_file: str | None


@dataclass
class NewRuns:
    runs: list[NewRun]


@dataclass
class Ready:
    gpus: int
    cuda_build: bool


@dataclass
class Progress:
    free_lanes: int
    epochs: list[tuple[int, int]]
    """The number of each unfinished run, with the count of epochs that it has trained."""


@dataclass
class Note:
    text: str


@dataclass
class RunFile:
    """Announces a file, whose `size` bytes follow the message.

    Predictions are an .npz with a row for each test sample. It has `indices`, `logits` or
    `predictions` or else the entries of the dict that `predict` returns, and `targets` if known.
    """

    kind: Literal["checkpoint", "weights", "predictions"]
    number: int
    size: int


@dataclass
class RunEnded:
    number: int
    outcome: dict[str, Any]
    """The fields of `records.Outcome`, which the runner validates."""


@dataclass
class Finished:
    changed_globals: bool
    """Whether the user's factory changed global state that a later experiment could see."""


@dataclass
class Failed:
    """The trainer's last message before it exits."""

    text: str
    cause: Literal["gpu", "input", "memory", "other"]
    lanes: int = 0
    """If the cause is memory, the width of the pack that did not fit."""


Message = (
    TrainingRequest | NewRuns | Ready | Progress | Note | RunFile | RunEnded | Finished | Failed
)
_TYPES: dict[str, type[Message]] = {each.__name__: each for each in get_args(Message)}


def encode(message: Message) -> bytes:
    return json.dumps([type(message).__name__, message], default=vars).encode() + b"\n"


def decode(line: bytes) -> Message:
    name, fields = json.loads(line)
    if (kind := _TYPES[name]) is TrainingRequest:
        fields["recipe"] = TrainingRecipe.of(fields["recipe"])
    elif kind is NewRuns:
        runs = (run | {"settings": LaneSettings.of(run["settings"])} for run in fields["runs"])
        fields["runs"] = [NewRun(**run) for run in runs]
    return kind(**fields)
