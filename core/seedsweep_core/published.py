"""What the analysis Job leaves in the store, for the operator to show in status and gauges."""

from typing import Literal

from pydantic import Field

from seedsweep_core.documents import Document, Part
from seedsweep_core.spec import Goal

HISTOGRAM_BINS = 12
MAX_OTHER_METRICS = 100
EXPECTATIONS_FILE = "expectations.md"

Verdict = Literal["met", "undecided", "violated"]


class ExperimentStatistics(Part):
    name: str
    metric: str
    goal: Goal
    n: int
    """The number of runs with a finite score."""
    diverged: int
    failed: int
    missing: int = 0
    values: dict[str, float | None]
    """The one-experiment fields of summary.json: mean, std, median, min, max, cvar and so on."""
    percentiles: dict[str, float | None] = Field(default_factory=dict)
    """p05, p25, p75 and p95."""
    histogram: list[int] = Field(default_factory=list)
    """The number of finite scores in each of the equal bins from `min` to `max`."""


class Judgement(Part):
    verdict: Verdict
    """The worst verdict of any expectation."""
    message: str


class PublishedStatistics(Document):
    experiments: list[ExperimentStatistics]
    """The statistics of each experiment's headline metric."""
    other_metrics: list[ExperimentStatistics] = Field(default_factory=list)
    """The further metrics of the first experiments, up to MAX_OTHER_METRICS in all."""
    findings: list[str] = Field(default_factory=list)
    """The report's opening sentences."""
    interim: bool = False
    """Whether runs were still training when this was computed."""
    expectations: Judgement | None = None
