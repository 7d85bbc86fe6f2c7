"""What the operator and its Jobs pass each other through the store."""

from datetime import datetime
from importlib.resources import files
from typing import Any, Literal

from pydantic import Field

from seedsweep.documents import Document, Part
from seedsweep.errors import StoreError
from seedsweep.ledger import Pack
from seedsweep.plan import Plan
from seedsweep.spec import Goal
from seedsweep.store import Store

# A Job's program ends with this when the store is down, which uses none of the Job's retries.
STORE_EXIT_CODE = 75
# Likewise when the node's GPU cannot be used.
GPU_EXIT_CODE = 69
HISTOGRAM_BINS = 12
MAX_OTHER_METRICS = 100

Verdict = Literal["met", "undecided", "violated"]
VERDICT_EXIT_CODES: dict[Verdict, int] = {"met": 0, "violated": 3, "undecided": 4}
EXPECTATIONS_FILE = "expectations.md"


class PrepareRequest(Document):
    sweep: dict[str, Any]
    """The object's apiVersion, kind, metadata and spec, unchecked."""
    uid: str
    """Goes into the fingerprint of user code that reads volumes or Secrets."""
    images: dict[str, str] = Field(default_factory=dict)
    """Each `image` as the spec spells it, and the reference by digest that it resolved to."""
    pod_template: dict[str, Any] = Field(default_factory=dict)
    """The chart's, which every training pod gets."""


class Prepared(Document):
    """Holds the plan, or else what is wrong with the sweep."""

    plan: Plan | None = None
    error: str | None = None


def load_plan(store: Store, key: str) -> Plan:
    """The plan that prepare stored at its output key."""
    prepared = Prepared.load(store, key)
    if prepared.plan is None:
        raise StoreError(f"{store.url}/{key} holds no plan: {prepared.error}")
    return prepared.plan


class Assignment(Document):
    """The work of one Indexed Job."""

    plan_key: str
    """The key of prepare's output; see `load_plan`."""
    attempt: str
    indexes: list[list[Pack]]
    heartbeats: str | None = None
    """The prefix below which each pod keeps a `Heartbeat`, as `INDEX-RANDOM.json`."""


class Heartbeat(Document):
    """What a training pod has done so far, written anew every few seconds and as it ends."""

    at: datetime
    seconds: float
    """Since the runner started."""
    gpus: int
    stored: int
    """Runs that this pod has stored, failed ones included."""
    begun: float
    """How far its unfinished runs are, in runs: two that are half-way make 1."""
    retries: int
    """Further tries of commands that had failed."""
    state: Literal["running", "finished", "stopped"]
    """`stopped` is from outside: an eviction, a node's shutdown, or its Job's deletion."""
    node: str = ""
    idle_gpu: str | None = None
    """Why the pod's runs cannot use the GPU that it holds."""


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


class ExperimentFigures(Part):
    name: str
    metric: str
    goal: Goal
    n: int
    """Finite scores."""
    diverged: int
    failed: int
    missing: int = 0
    values: dict[str, float | None]
    """The one-experiment fields of summary.json: mean, std, median, min, max, cvar and so on."""
    percentiles: dict[str, float | None] = Field(default_factory=dict)
    """p05, p25, p75 and p95."""
    histogram: list[int] = Field(default_factory=list)
    """Finite scores in equal bins from `min` to `max`."""


class Round(Document):
    """What a sweep with `until` needs next, given the runs that were stored."""

    reach: dict[str, int]
    """See `Plan.up_to`."""
    final: bool
    """It needs nothing more."""


class Judgement(Part):
    verdict: Verdict
    """The worst of any expectation."""
    message: str


class Figures(Document):
    """What the analysis Job leaves for status and gauges."""

    experiments: list[ExperimentFigures]
    """Each with its headline metric."""
    other_metrics: list[ExperimentFigures] = Field(default_factory=list)
    """The further metrics of the first experiments, up to MAX_OTHER_METRICS in all."""
    findings: list[str] = Field(default_factory=list)
    """The report's opening sentences."""
    interim: bool = False
    """Made while runs were still training."""
    expectations: Judgement | None = None


class Revision(Document):
    """Leads to an attempt's report and logs once the sweep has been edited or deleted."""

    at: datetime
    attempt: str
    plan_key: str
    report: str = ""
    """The key prefix of the three outputs, on a cluster."""
    done: int
    total: int
    snapshot: str | None = None
    commit: str | None = None
    dirty: bool = False
    """Whether files that git tracks differed from the commit."""


def driver_command(exchange: str) -> list[str]:
    """The command of a pod's `train` container, escaped for the kubelet's `$$` rewriting."""
    script = files("seedsweep").joinpath("driver.sh").read_text()
    return ["/bin/sh", "-c", script.replace("$", "$$"), "seedsweep-driver", exchange]
