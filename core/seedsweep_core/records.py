"""What is stored about one finished run."""

from typing import Literal

from pydantic import Field

from seedsweep_core.documents import Document, Part
from seedsweep_core.run_files import KeptFiles

Status = Literal["ok", "diverged", "failed"]


class Failure(Part):
    message: str
    exit_code: int | None = None
    log_tail: str = ""


class Outcome(Part):
    """A trainer's answer for one seed."""

    seed: int
    status: Status
    metrics: dict[str, float | None] = Field(default_factory=dict)
    """None where a score is not finite."""
    series: dict[str, list[float | None]] = Field(default_factory=dict)
    """A value per epoch from epoch 1: a command's metrics, or `train_NAME` and `val_NAME` for the
    loss and a module's other figures, and on request `gradient_norm_mean` and
    `gradient_norm_variance`."""
    epoch_metrics: dict[int, dict[str, float | None]] = Field(default_factory=dict)
    """The test scores at the recipe's `test_epochs`. A run that diverged lacks the later ones."""
    sharpness: float | None = None
    seconds: float = 0.0
    """The run's share of its worker's time."""
    best_epoch: int | None = None
    """The epoch that early stopping chose."""
    parameters: int | None = None
    """The model's count of trainable parameters."""
    own_loss: bool = False
    """Whether a module trained on its own `loss`, whose figures are then the metrics."""
    lacks_predict: bool = False
    """Whether such a module has no `predict`, and so can give no predictions."""
    device: str = ""
    """The model of the GPU or CPU, where it is known."""
    environment: dict[str, str | int | bool | None] = Field(default_factory=dict)
    """All else that can change a bit of the result: versions, threads, stepper, pack width."""
    retries: int = 0
    """A command's tries before this one."""
    warm: bool = False
    """Whether a command's run was forked from a process that had imported its packages."""
    plain_because: str = ""
    """Why it was not."""
    run_dir: str = ""
    """A command's $(run_dir), if it left anything there that outlasts the run."""
    result: str = ""
    """What it wrote to $SEEDSWEEP_RESULT, if that is short, for metrics that are added later."""
    failure: Failure | None = None

    @property
    def validation_loss(self) -> float | None:
        """Of the weights that were tested. Only a model's `ok` run has one."""
        losses = self.series.get("val_loss") if self.status == "ok" else None
        return losses[(self.best_epoch or len(losses)) - 1] if losses else None


class RunRecord(Outcome, Document):
    fingerprint: str
    host: str = ""
    pod: str = ""
    finished_at: str = ""
    """In UTC, as ISO 8601."""
    files: KeptFiles | None = None
    """What a command left in its $(run_dir) in a pod. A trainer has no say in this."""


class RunLog(Document):
    """What a command has printed so far: all of it, or else its start and its end.

    A line that a progress bar drew begins with a carriage return.
    """

    writer: str
    """Changes when the run starts afresh in another pod."""
    head: str
    tail: str
    length: int
    """Of all that was printed, in characters."""

    def since(self, position: int) -> str:
        """What a reader has yet to see who has come this far."""
        tail_start = self.length - len(self.tail)
        left_out = tail_start - max(position, len(self.head))
        gap = f"\n[seedsweep: {left_out:,} characters are left out]\n" if left_out > 0 else ""
        text = self.head[position:] + gap + self.tail[max(position - tail_start, 0) :]
        return text.replace("\r", "")
