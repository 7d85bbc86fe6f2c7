"""The built-in models and data sets, and the parameters that say how a module is trained."""

from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import ConfigDict, Field

from seedsweep.documents import Part
from seedsweep.spec import Goal

Problem = Literal["forecast", "classify", "regress"]
Positive = Annotated[int, Field(ge=1)]

METRICS: dict[Problem, dict[str, Goal]] = {
    "forecast": {"mae": "min", "mse": "min"},
    "regress": {"mae": "min", "mse": "min"},
    "classify": {"accuracy": "max", "loss": "min"},
}


class Recipe(Part):
    """The defaults are those of a user's own module; catalogue.yaml has each built-in model's."""

    model_config = ConfigDict(strict=True, extra="forbid")

    epochs: Annotated[int, Field(ge=1, le=100_000)] = 10
    batch_size: Positive = 32
    drop_last: bool = False
    """Leave out an epoch's short last batch."""
    shuffle: Literal["full", "buffer"] = "full"
    """With `buffer`, shuffle once, then each epoch within 8 batches, as tf.data does."""
    lr: Annotated[float, Field(gt=0)] = 1e-3
    schedule: Literal["constant", "halving", "step", "cosine"] = "constant"
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or Adam's first beta."""
    eps: Annotated[float, Field(gt=0)] = 1e-8
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    patience: Annotated[int, Field(ge=0)] = 0
    """Stop after so many epochs without a better validation loss, and test the best weights.
    With 0, train every epoch and test the last weights."""
    validation: Literal["all", "full-batches"] = "all"
    """With `full-batches`, a random remainder is left out each epoch, as in the study."""
    lookback: Positive = 96
    horizon: Positive = 96


FORECAST_PARAMETERS = ("lookback", "horizon")


class Model(Part):
    factory: str
    revision: int
    """Raised when a change to the model's code changes its scores."""
    problem: Problem
    needs_dates: bool = False
    recipe: dict[str, Any]
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Those of the factory that a sweep may set, with their defaults."""
    by_dataset: dict[str, dict[str, Any]]
    """Other defaults, of both kinds."""


class Dataset(Part):
    file: str
    url: str
    sha256: str
    borders: tuple[int, int, int] | None = None
    """Where training, validation and test rows end, if not at 70%, 80% and 100%."""


class Catalogue(Part):
    models: dict[str, Model]
    datasets: dict[str, Dataset]


@cache
def catalogue() -> Catalogue:
    text = files("seedsweep").joinpath("catalogue.yaml").read_text()
    return Catalogue.model_validate(yaml.safe_load(text))
