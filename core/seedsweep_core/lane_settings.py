"""The part of a recipe that each lane of a pack has for itself.

Runs that differ in nothing else share a pack, whichever experiments they belong to. Trainers
import this module, so it uses only the standard library.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal

Schedule = Literal["constant", "halving", "step", "cosine"]


@dataclass(frozen=True)
class LaneSettings:
    lr: float
    weight_decay: float
    epochs: int
    schedule: Schedule = "constant"
    warmup: int = 0
    patience: int = 0
    test_epochs: tuple[int, ...] = ()

    @classmethod
    def of(cls, recipe: dict[str, Any]) -> "LaneSettings":
        own = {name: recipe[name] for name in LANE_FIELDS}
        own["test_epochs"] = tuple(own["test_epochs"])
        return cls(**own)


LANE_FIELDS = frozenset(field.name for field in fields(LaneSettings))
