"""What the operator and its Jobs pass each other through the store."""

from datetime import datetime
from typing import Any, Literal

from pydantic import AwareDatetime, Field, FiniteFloat, NonNegativeInt

from seedsweep_core.documents import Document, Part
from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store


class PrepareRequest(Document):
    sweep: dict[str, Any]
    """The object's apiVersion, kind, metadata and spec, unchecked."""
    uid: str
    """Goes into the fingerprint of user code that reads volumes or Secrets."""
    images: dict[str, str] = Field(default_factory=dict)
    """Each `image` as the spec spells it, and the reference by digest that it resolved to."""
    pod_template: dict[str, Any] = Field(default_factory=dict)
    """The chart's pod template, which every training pod gets."""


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
    indexes: list[list[SeedGroup]] = Field(default_factory=list)
    """The runs of each index. If it is empty, the pods ask the operator for runs."""
    heartbeats: str
    """The prefix below which each pod keeps a `Heartbeat`, as `INDEX-POD.json`."""
    avoided: list[str] = Field(default_factory=list)
    """The nodes that the pods were asked to keep away from."""


class PodRun(Part):
    fingerprint: str
    seed: int

    @property
    def key(self) -> tuple[str, int]:
        return self.fingerprint, self.seed


class RunningRun(PodRun):
    since: AwareDatetime


class BadRun(PodRun):
    diverged: bool
    """Otherwise it failed."""


class Outcomes(Part):
    """How one pod's runs of one experiment ended."""

    ok: NonNegativeInt = 0
    bad: NonNegativeInt = 0
    longest: FiniteFloat = 0
    """The seconds from the start to the end of the slowest `ok` run."""


class Heartbeat(Document):
    """What a training pod has done and what it needs, written anew when that changes."""

    at: datetime
    seconds: float
    """The time since the runner started."""
    gpus: int
    stored: int
    """Runs that this pod has stored, failed ones included."""
    begun: float
    """How far its unfinished runs are, in runs: two that are half-way make 1."""
    retries: int
    """How many times a failed command has been tried again."""
    state: Literal["running", "finished", "stopped"]
    """`stopped` means stopped from outside: by an eviction, a shutdown or the Job's deletion."""
    node: str = ""
    idle_gpu: str | None = None
    """Why the pod's runs cannot use the GPU that it holds."""
    pod: str = ""
    device: str = ""
    """The UUIDs of its GPUs, if it could read them."""
    gpu_error: str | None = None
    """Why its GPU could not be started."""
    attempt: str = ""
    avoided: list[str] = Field(default_factory=list)
    """As in its assignment."""
    stored_at: AwareDatetime | None = None
    outcomes: dict[str, Outcomes] = Field(default_factory=dict)
    """By fingerprint. A run is counted here before it leaves `running`."""
    bad: list[BadRun] = Field(default_factory=list)
    """Its latest runs that failed or diverged, in order."""
    streak: NonNegativeInt = 0
    """How many runs have ended since its last `ok` one."""
    running: list[RunningRun] = Field(default_factory=list)
    waiting: list[SeedGroup] = Field(default_factory=list)
    """The runs that it was given and has not begun."""
    granted: int = 0
    """The number of the last `Grant` that it has read."""
    wanted: int = 0
    """How many more runs it would like to be given."""
    idle: bool = False
    """Whether it could start a run now, but has none."""
    made_way_at: AwareDatetime | None = None
    """The time of the `Grant` that told it to leave its GPUs to another sweep."""


class Grant(Document):
    """The operator's latest answer to a pod. It sends the next once the pod has read this one."""

    number: int
    at: AwareDatetime
    groups: list[SeedGroup] = Field(default_factory=list)
    recall: bool = False
    """Give back the runs that have not begun."""
    leave: bool = False
    """Give them back, finish the others, and end."""
    make_way: bool = False
    """It leaves for the sake of another sweep."""
    proven: list[str] = Field(default_factory=list)
    """Of the experiments in `groups`, those that have a finished run and so are never given up."""
    outlook: dict[str, int] = Field(default_factory=dict)
    """By fingerprint, how many more runs the pod can expect. That decides on warm starts."""


def grant_key(heartbeat_key: str) -> str:
    return heartbeat_key.removesuffix(".json") + ".grant"


class Round(Document):
    """What a sweep with `until` needs next, given the runs that were stored."""

    reach: dict[str, int]
    """By fingerprint, how many seeds each experiment needs so far. See `Plan.up_to`."""
    final: bool
    """Whether this is the last round."""
