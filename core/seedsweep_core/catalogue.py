"""The built-in models and data sets, read from catalogue.yaml, and the training parameters.

To add a model, see `seedsweep_jobs/models/__init__.py`. To add a training parameter, add a field to
both `Recipe` and `lane_settings.TrainingRecipe`.
"""

from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import ConfigDict, Field

from seedsweep_core.documents import Part
from seedsweep_core.lane_settings import Schedule
from seedsweep_core.spec import Goal, Seed

Problem = Literal["forecast", "classify", "regress"]
Positive = Annotated[int, Field(ge=1)]

METRICS: dict[Problem, dict[str, Goal]] = {
    "forecast": {"mae": "min", "mse": "min"},
    "regress": {"mae": "min", "mse": "min"},
    "classify": {"accuracy": "max", "loss": "min"},
}


class Recipe(Part):
    """How a model is trained. A built-in model overrides these defaults in catalogue.yaml."""

    model_config = ConfigDict(strict=True, extra="forbid")

    epochs: Annotated[int, Field(ge=1, le=100_000)] = 10
    batch_size: Positive = 32
    drop_last: bool = False
    """Leave out an epoch's short last batch."""
    shuffle: Literal["full", "buffer"] = "full"
    """With `buffer`, shuffle once, then each epoch within 8 batches, as tf.data does."""
    lr: Annotated[float, Field(gt=0)] = 1e-3
    schedule: Schedule = "constant"
    warmup: Annotated[int, Field(ge=0)] = 0
    """The number of epochs at the start that use a tenth of the learning rate."""
    warmup_steps: Annotated[int, Field(ge=0)] | None = None
    """The number of steps over which the rate rises linearly from zero. If this is set, even to 0,
    it replaces `warmup`, and the `cosine` and `linear` schedules change the rate at every step."""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or Adam's first beta."""
    adam_beta2: Annotated[float, Field(ge=0, lt=1)] = 0.999
    eps: Annotated[float, Field(gt=0)] = 1e-8
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    decay_biases_and_norms: bool = True
    """If false, weight decay spares biases, norm layers and all parameters of one dimension."""
    max_grad_norm: Annotated[float, Field(gt=0)] | None = None
    """Scale a seed's gradient down to this L2 norm if it is longer, as clip_grad_norm_ does."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    patience: Annotated[int, Field(ge=0)] = 0
    """Stop after this many epochs without a better validation loss, and test the best weights.
    With 0, train every epoch and test the last weights."""
    monitor: str = "loss:min"
    """The validation figure that `patience` follows, and its goal."""
    validation: Literal["all", "full-batches"] = "all"
    """With `full-batches`, each epoch leaves out a random few samples that do not fill a batch."""
    bf16: bool = False
    """Compute matrix products and convolutions in bfloat16, as torch.autocast does."""
    lookback: Positive = 96
    horizon: Positive = 96
    shift: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Move each training image at random by up to this share of its side, and fill with black."""
    mirror: bool = False
    """Mirror half of the training images, at random."""
    test_epochs: list[Positive] = Field(default_factory=list)
    """Also record the test scores that the run would have if it ended after these epochs."""
    gradient_norms: bool = False
    """Record the mean and the variance of the gradient's norm within each epoch."""
    sharpness: bool = False
    """Record how much the validation loss rises when the tested weights are perturbed."""
    seed_varies: Literal["all", "initialisation", "order", "dropout", "augmentation"] = "all"
    """The source of randomness that changes with the seed. All others use `held_seed`."""
    held_seed: Seed = 0

    @property
    def monitored(self) -> str:
        return self.monitor.rpartition(":")[0]


FORECAST_PARAMETERS = ("lookback", "horizon")
IMAGE_PARAMETERS = ("shift", "mirror")


class Implementation(Part):
    factory: str
    revision: int
    """Increase this when a change to the code changes the scores, so that runs are redone."""


class Pretrained(Part):
    weights: str
    """The default, as `OWNER/NAME@REVISION` on the Hugging Face hub."""
    recipe: dict[str, Any]
    """What fine-tuning changes in the model's recipe."""


class Model(Implementation):
    """A built-in model. `factory` builds it in PyTorch."""

    tensorflow: Implementation | None = None
    """The same model in Keras, with the same recipe and arguments."""
    problem: Problem
    family: str | None = None
    needs_dates: bool = False
    reduction: int = 0
    """An image whose sides are no longer than this reaches the last batch norm as one pixel."""
    pretrained: Pretrained | None = None
    recipe: dict[str, Any]
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The factory's arguments that a sweep may set, with their defaults."""
    fixed: dict[str, Any] = Field(default_factory=dict)
    """The factory's arguments that a sweep cannot change."""
    by_dataset: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """For each data set, the defaults of `recipe` and `arguments` that differ on it."""


class Download(Part):
    url: str
    sha256: str | None
    """None if the publisher gives no checksum."""

    @property
    def file(self) -> str:
        return self.url.rpartition("/")[2]


class Images(Part):
    layout: Literal["cifar", "flowers", "classes", "splits"]
    size: int
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    """The mean and the deviation are given for red, green and blue, on a scale of 0 to 1."""


class Dataset(Part):
    files: list[Download]
    samples: tuple[int, int, int]
    """The published file's rows or images for training, validation and testing."""
    cut: bool = False
    """Whether those counts define a series' splits, in place of 70%, 10% and 20%."""
    images: Images | None = None

    @property
    def ends(self) -> tuple[int, int, int]:
        train, validation, test = self.samples
        return train, train + validation, train + validation + test

    @property
    def borders(self) -> tuple[int, int, int] | None:
        return self.ends if self.cut else None


class Catalogue(Part):
    models: dict[str, Model]
    datasets: dict[str, Dataset]


@cache
def catalogue() -> Catalogue:
    text = files("seedsweep_core").joinpath("catalogue.yaml").read_text()
    return Catalogue.model_validate(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
