"""A recipe as a trainer sees it. Trainers import this, so it uses only the standard library.

A pack is a group of runs that train together, and a lane is one run's place in it. Runs can share a
pack if they differ only in seed and `LaneSettings`, whichever experiments they belong to.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

Schedule = Literal["constant", "halving", "step", "cosine", "linear"]
Settings = TypeVar("Settings", bound="LaneSettings")


@dataclass(frozen=True)
class LaneSettings:
    lr: float
    weight_decay: float
    epochs: int
    schedule: Schedule = "constant"
    warmup: int = 0
    patience: int = 0
    test_epochs: tuple[int, ...] = ()
    warmup_steps: int | None = None

    @classmethod
    def of(cls: type[Settings], recipe: dict[str, Any]) -> Settings:
        own = {field.name: recipe[field.name] for field in fields(cls)}
        own["test_epochs"] = tuple(own["test_epochs"])
        return cls(**own)


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe(LaneSettings):
    """The same fields as `catalogue.Recipe`, which documents and validates them with pydantic."""

    batch_size: int
    drop_last: bool
    shuffle: str
    optimizer: str
    momentum: float
    eps: float
    validation: str
    bf16: bool
    lookback: int
    horizon: int
    shift: float
    mirror: bool
    gradient_norms: bool
    sharpness: bool
    seed_varies: str
    held_seed: int
    adam_beta2: float
    decay_biases_and_norms: bool
    max_grad_norm: float | None
    label_smoothing: float
    monitor: str

    @property
    def monitored(self) -> str:
        """The name of the validation figure that early stopping follows."""
        return self.monitor.rpartition(":")[0]


LANE_FIELDS = frozenset(field.name for field in fields(LaneSettings))
