"""A sweep's status. Every list and text in it is capped, so it stays small at any sweep size."""

from enum import Enum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

MAX_EXPERIMENTS = 20
MAX_FAILURES = 5
MAX_FINDINGS = 3


def _start(size: int) -> AfterValidator:
    return AfterValidator(lambda text: text.encode()[:size].decode(errors="ignore"))


def _end(size: int) -> AfterValidator:
    return AfterValidator(lambda text: text.encode()[-size:].decode(errors="ignore"))


Name = Annotated[str, _start(200)]
Sentence = Annotated[str, _start(500)]
Message = Annotated[str, _start(2000)]


class Phase(str, Enum):
    PREPARING = "Preparing"
    TRAINING = "Training"
    ANALYZING = "Analyzing"
    COMPLETE = "Complete"
    FAILED = "Failed"

    @property
    def is_final(self) -> bool:
        return self in (Phase.COMPLETE, Phase.FAILED)


class Reason(str, Enum):
    """Why a sweep ended, or why it waits."""

    ALL_RUNS_STORED = "AllRunsStored"
    INVALID_SWEEP = "InvalidSweep"
    RUNS_FAILED = "RunsFailed"
    PODS_FAILED = "PodsFailed"
    POD_PENDING = "PodPending"
    JOB_REFUSED = "JobRefused"
    STORE_UNAVAILABLE = "StoreUnavailable"


class Piece(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        frozen=True,
    )


class Condition(Piece):
    type: str
    """Complete, Failed or Waiting."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The cause in one word, or else the phase."""
    message: Message = ""
    """The cause, and what to do about it."""
    observed_generation: int
    """The generation of the spec that this describes."""
    last_transition_time: str
    """When `status` last changed."""


class Runs(Piece):
    total: int
    """Experiments times seeds."""
    done: int
    """Stored for good: ok or diverged."""
    failed: int
    """Failed in this attempt."""
    missing: int
    """Not yet trained, or left out because their experiment was stopped."""


class ExperimentStatus(Piece):
    name: Name
    """The experiment's name."""
    metric: Name
    """Its headline metric."""
    ok: int
    """Runs with a finite score."""
    diverged: int
    """Runs whose loss or score was not finite."""
    failed: int
    """Runs that ended with an error."""
    figures: dict[str, float]
    """Those of mean, std, median, min, max, skewness and cvar that are defined."""


class FailedRun(Piece):
    experiment: Name
    """The experiment's name."""
    seed: Annotated[int, Field(json_schema_extra={"format": "int64"})]
    """The run's seed."""
    message: Sentence
    """What went wrong."""
    exit_code: int | None = None
    """The command's exit code."""
    log_tail: Annotated[str, _end(1000)] = ""
    """The end of its output."""


class Status(Piece):
    phase: Phase = Phase.PREPARING
    """Preparing, Training, Analyzing, Complete or Failed."""
    observed_generation: int | None = None
    """The generation of the spec that this describes."""
    attempt: str | None = None
    """Changes with each edit or retry. Failed runs count within one attempt."""
    conditions: list[Condition] = Field(default_factory=list)
    """Complete and Failed, as for a Job, and Waiting while something holds the sweep up."""
    progress: str | None = None
    """Runs that are done, out of all."""
    runs: Runs | None = None
    """Runs by state."""
    headline: Sentence | None = None
    """The first experiment's mean and standard deviation."""
    findings: list[Sentence] = Field(default_factory=list)
    """The report's first three sentences."""
    experiments: list[ExperimentStatus] = Field(default_factory=list)
    """Figures of the first 20 experiments. The report has all."""
    failures: list[FailedRun] = Field(default_factory=list)
    """Up to five failed runs, from as many experiments as possible."""
    report: str | None = None
    """The folder in the store with report.html, summary.json and results.csv."""

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)
