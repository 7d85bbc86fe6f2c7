"""What the operator and its Jobs pass each other through the store."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from seedsweep_core.documents import Document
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
    indexes: list[list[SeedGroup]]
    heartbeats: str
    """The prefix below which each pod keeps a `Heartbeat`, as `INDEX-RANDOM.json`."""


class Heartbeat(Document):
    """What a training pod has done so far, written anew every few seconds and as it ends."""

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


class Round(Document):
    """What a sweep with `until` needs next, given the runs that were stored."""

    reach: dict[str, int]
    """By fingerprint, how many seeds each experiment needs so far. See `Plan.up_to`."""
    final: bool
    """Whether this is the last round."""
