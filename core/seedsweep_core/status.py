"""A sweep's status. Every list and text in it is capped, so it stays small at any sweep size."""

import json
from bisect import bisect
from enum import Enum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from seedsweep_core.published import Verdict

MAX_EXPERIMENTS_IN_STATUS = 20
MAX_FAILURES = 5
MAX_FINDINGS = 3
MAX_NOTES = 3
MAX_RUNNING = 10
MAX_BAD_GPUS = 3
EXPECTATIONS_MET = "ExpectationsMet"


def _json_size(text: str) -> int:
    escaped = sum(map(text.count, "<>&\u2028\u2029"))  # by the API server, to six bytes each
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2 + 5 * escaped


def truncate(text: str, size: int) -> str:
    """Returns the longest prefix of the text that takes at most `size` bytes in JSON."""
    if _json_size(text := text[:size]) <= size:
        return text
    return text[: bisect(range(1, len(text)), size, key=lambda end: _json_size(text[:end]))]


def _keep_start(size: int) -> AfterValidator:
    return AfterValidator(lambda text: truncate(text, size))


def _keep_end(size: int) -> AfterValidator:
    return AfterValidator(lambda text: truncate(text[::-1], size)[::-1])


Name = Annotated[str, _keep_start(200)]
Sentence = Annotated[str, _keep_start(500)]
Message = Annotated[str, _keep_start(2000)]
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


class StatusModel(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        frozen=True,
    )


class Condition(StatusModel):
    type: str
    """Complete, Failed, Suspended, Waiting or ExpectationsMet."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause in one word. If there is none, the sweep's phase."""
    message: Message = ""
    """The cause, and what to do about it."""
    observed_generation: int
    """The generation of the spec that this describes."""
    last_transition_time: str
    """When `status` last changed."""


class Runs(StatusModel):
    total: int
    """The number of experiments times the number of seeds. With `until`, only the runs requested so
    far count."""
    done: int
    """Runs that finished, including those that diverged."""
    failed: int
    """Runs that have failed since the last edit or retry."""
    missing: int
    """Runs that are not trained yet, or were skipped because their experiment was stopped."""


class ExperimentStatus(StatusModel):
    name: Name
    """The experiment's name."""
    metric: Annotated[str, _keep_start(100)]
    """The experiment's first metric."""
    ok: Count
    """Runs with a finite score."""
    diverged: Count
    """Runs whose loss or score was not finite."""
    failed: Count
    """Runs that ended with an error."""
    figures: dict[str, float]
    """The mean, std, median, min, max, skewness and cvar, where they are defined."""
    histogram: list[Count] = Field(default_factory=list)
    """The number of runs in each of equal bins, from the lowest score to the highest."""


class FailedRun(StatusModel):
    experiment: Name
    """The experiment's name."""
    seed: Annotated[int, Field(json_schema_extra={"format": "int64"})]
    """The run's seed."""
    message: Sentence
    """What went wrong."""
    exit_code: Count | None = None
    """The command's exit code."""
    log_tail: Annotated[str, _keep_end(1000)] = ""
    """The end of the run's output."""


class RunningRunStatus(StatusModel):
    experiment: Annotated[str, _keep_start(100)]
    """The experiment's name."""
    seed: Annotated[int, Field(json_schema_extra={"format": "int64"})]
    """The run's seed."""
    node: Annotated[str, _keep_start(100)]
    """The node on which it runs."""
    pod: Annotated[str, _keep_start(100)]
    """The pod in which it runs."""
    since: str
    """When it began."""
    overdue: bool = False
    """Whether it has taken far longer than any finished run of its experiment."""


class BadGpu(StatusModel):
    node: Annotated[str, _keep_start(253)]
    """The node's name."""
    device: Annotated[str, _keep_start(100)] = ""
    """The GPU's UUID, if the pod could read it."""
    message: Sentence
    """What was seen there."""


class Interim(StatusModel):
    runs: Count
    """The number of runs that the interim statistics cover."""
    report: str
    """The folder in the store with the report on those runs."""


class Pause(StatusModel):
    until: str
    """When the pods are tried again."""
    lanes: list[str]
    """The pod configurations that could not start. Each matches a Job's `seedsweep.dev/lane`
    annotation."""
    cause: Annotated[str, _keep_start(1000)]
    """Why the pods could not start."""


class Status(StatusModel):
    phase: Phase = Phase.PREPARING
    """The stage that the sweep has reached."""
    observed_generation: int | None = None
    """The generation of the spec that this describes."""
    attempt: str | None = None
    """An ID that changes with each edit or retry. A new attempt trains failed runs again."""
    spec_digest: str | None = None
    """A hash of the spec without fields such as `suspend`, which the operator uses to detect
    edits."""
    conditions: list[Condition] = Field(default_factory=list)
    """Complete, Failed and Suspended work as for a Job. Waiting says why the sweep is held up, and
    ExpectationsMet gives the verdict on `expect`."""
    progress: str | None = None
    """Finished runs and total runs, as text."""
    runs: Runs | None = None
    """Runs by state."""
    fraction_done: float | None = None
    """Progress from 0 to 1. A model's unfinished runs count by their epochs."""
    seconds_left: Count | None = None
    """The estimated training time left, at the current pace. Absent until it is known."""
    time_left: str | None = None
    """`secondsLeft` as readable text."""
    training_pods: int = 0
    """Training pods that are running."""
    gpus: Count = 0
    """The GPUs that the sweep's pods hold now."""
    gpu_seconds: Annotated[int, Field(json_schema_extra={"format": "int64"})] = 0
    """GPU time so far: each pod's time from getting a node to ending, multiplied by its GPUs."""
    retries: Count = 0
    """How many times a failed command has been tried again."""
    preemptions: Count = 0
    """How many training pods were stopped or lost, including by a suspension or an edit."""
    pause: Pause | None = None
    """Present while the sweep waits to retry pods that could not start."""
    notes: list[Sentence] = Field(default_factory=list)
    """Up to three warnings, about GPUs that runs could not use or about the sweep's inputs."""
    running: list[RunningRunStatus] = Field(default_factory=list)
    """Up to ten runs that are being trained: the overdue ones, and then the oldest."""
    bad_gpus: list[BadGpu] = Field(default_factory=list)
    """Up to three places where a GPU did not start, or where runs failed that work elsewhere."""
    verdict: Verdict | None = None
    """The verdict on `expect`, once the report is written."""
    interim: Interim | None = None
    """Present while `headline`, `findings` and `experiments` cover only part of the runs."""
    headline: Sentence | None = None
    """The first experiment's mean and standard deviation."""
    findings: list[Sentence] = Field(default_factory=list)
    """The report's first three sentences."""
    experiments: list[ExperimentStatus] = Field(default_factory=list)
    """Statistics of the first 20 experiments. The report has all of them."""
    failures: list[FailedRun] = Field(default_factory=list)
    """Up to five failed runs, from as many experiments as possible."""
    report: str | None = None
    """The folder in the store with report.html, summary.json and results.csv."""

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)
