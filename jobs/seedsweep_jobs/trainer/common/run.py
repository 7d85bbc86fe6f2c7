"""The state of one seed's training between two epochs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seedsweep_core.lane_settings import LaneSettings

State = dict[str, Any]
"""NumPy arrays by name. While a run has a lane, its best weights may be tensors on the device."""
Scores = dict[str, float]


class Epoch(NamedTuple):
    """What one lane trains next."""

    seed: int
    number: int
    """Counted from 1."""
    settings: LaneSettings


@dataclass
class Run:
    seed: int
    series: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None
    diverged: bool = False
    scores: Scores = field(default_factory=dict)
    """The test scores of the weights from `tested_epoch`."""
    tested_epoch: int | None = None
    epoch_scores: dict[int, Scores] = field(default_factory=dict)
    sharpness: float | None = None
    seconds: float = 0.0
    best_state: State = field(default_factory=dict)
    state: State = field(default_factory=dict)
    """Weights and optimiser, held here only while the run has no lane."""
    # The runner sets these three, so they are not part of a checkpoint. See `messages.NewRun`.
    number: int = 0
    settings: LaneSettings | None = None
    """If this is None, the run uses the settings of the pack's recipe."""
    stop_after: int | None = None
    """Ends the run after this epoch, without changing its learning rate schedule."""

    @property
    def train_loss(self) -> list[float]:
        return self.series.get("train_loss", [])

    @property
    def val_loss(self) -> list[float]:
        return self.series.get("val_loss", [])

    @property
    def epochs(self) -> int:
        return len(self.val_loss)
