"""A sweep's status. Every list and text in it is capped, so it stays small at any sweep size."""

import json
from bisect import bisect
from enum import Enum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from seedsweep_core.published import Verdict

MAX_EXPERIMENTS = 20
MAX_FAILURES = 5
MAX_FINDINGS = 3
MAX_NOTES = 3
EXPECTATIONS_MET = "ExpectationsMet"


def _json_size(text: str) -> int:
    escaped = sum(map(text.count, "<>&\u2028\u2029"))  # by the API server, to six bytes each
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2 + 5 * escaped


def fitting(text: str, size: int) -> str:
    """Its longest start that takes at most `size` bytes in JSON."""
    if _json_size(text := text[:size]) <= size:
        return text
    return text[: bisect(range(1, len(text)), size, key=lambda end: _json_size(text[:end]))]


def _start(size: int) -> AfterValidator:
    return AfterValidator(lambda text: fitting(text, size))


def _end(size: int) -> AfterValidator:
    return AfterValidator(lambda text: fitting(text[::-1], size)[::-1])


Name = Annotated[str, _start(200)]
Sentence = Annotated[str, _start(500)]
Message = Annotated[str, _start(2000)]
# Numbers come from the store, and the API server refuses a status with one that it cannot hold.
Count = Annotated[int, AfterValidator(lambda number: max(-(2**31), min(number, 2**31 - 1)))]


class Phase(str, Enum):
    PREPARING = "Preparing"
    TRAINING = "Training"
    ANALYZING = "Analyzing"
    SUSPENDED = "Suspended"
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
    GPU_UNUSABLE = "GpuUnusable"
    QUEUED = "Queued"
    OUT_OF_MEMORY = "OutOfMemory"
    STARTUP_TIMEOUT = "StartupTimeout"
    OPERATOR_ERROR = "OperatorError"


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
    """Complete, Failed, Suspended, Waiting or ExpectationsMet."""
    status: Literal["True", "False", "Unknown"]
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
    """Experiments times seeds; with `until`, the runs of the rounds so far."""
    done: int
    """Stored for good: ok or diverged."""
    failed: int
    """Failed in this attempt."""
    missing: int
    """Not yet trained, or left out because their experiment was stopped."""


class ExperimentStatus(Piece):
    name: Name
    """The experiment's name."""
    metric: Annotated[str, _start(100)]
    """Its headline metric."""
    ok: Count
    """Runs with a finite score."""
    diverged: Count
    """Runs whose loss or score was not finite."""
    failed: Count
    """Runs that ended with an error."""
    figures: dict[str, float]
    """Those of mean, std, median, min, max, skewness and cvar that are defined."""
    histogram: list[Count] = Field(default_factory=list)
    """Runs in equal bins from min to max."""


class FailedRun(Piece):
    experiment: Name
    """The experiment's name."""
    seed: Annotated[int, Field(json_schema_extra={"format": "int64"})]
    """The run's seed."""
    message: Sentence
    """What went wrong."""
    exit_code: Count | None = None
    """The command's exit code."""
    log_tail: Annotated[str, _end(1000)] = ""
    """The end of its output."""


class Interim(Piece):
    runs: Count
    """The runs that the figures cover."""
    report: str
    """The folder in the store with the report on those runs."""


class Pause(Piece):
    until: str
    """When the pods are tried again."""
    lanes: list[str]
    """The pod shapes that could not start, as in their Jobs' `seedsweep.dev/lane` annotation."""
    cause: Annotated[str, _start(1000)]
    """Why they could not."""


class Status(Piece):
    phase: Phase = Phase.PREPARING
    """Preparing, Training, Analyzing, Suspended, Complete or Failed."""
    observed_generation: int | None = None
    """The generation of the spec that this describes."""
    attempt: str | None = None
    """Changes with each edit or retry. Failed runs count within one attempt."""
    spec_digest: str | None = None
    """Tells an edit from a change that starts no new attempt, such as one of `suspend`."""
    conditions: list[Condition] = Field(default_factory=list)
    """Complete, Failed and Suspended, as for a Job; Waiting; and with `expect`, ExpectationsMet."""
    progress: str | None = None
    """Runs that are done, out of all."""
    runs: Runs | None = None
    """Runs by state."""
    fraction_done: float | None = None
    """From 0 to 1. Runs that have ended count in full, and running ones by their epochs."""
    seconds_left: Count | None = None
    """Of training, at the pace of the running pods. Absent while that is unknown."""
    time_left: str | None = None
    """The same, for people."""
    training_pods: int = 0
    """Training pods that are running."""
    gpu_seconds: Annotated[int, Field(json_schema_extra={"format": "int64"})] = 0
    """Each training pod's time multiplied by its GPUs, over all attempts."""
    retries: Count = 0
    """Further tries of commands that had failed, over all attempts."""
    preemptions: Count = 0
    """Training pods that were stopped or lost, also by a suspension or an edit."""
    pause: Pause | None = None
    """Present while pods that could not start have given their GPUs back."""
    notes: list[Sentence] = Field(default_factory=list)
    """Up to three things to know: a GPU that runs could not use, then notes on the inputs."""
    verdict: Verdict | None = None
    """On `expect`, once the report is there: met, violated or undecided."""
    interim: Interim | None = None
    """Present while headline, findings and experiments describe only the runs so far."""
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
