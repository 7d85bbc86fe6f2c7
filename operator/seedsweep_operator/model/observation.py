"""The reconciler's input and output: what was seen of one sweep, and what to do about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from seedsweep_core.documents import Document
from seedsweep_core.ledger import Tally
from seedsweep_core.messages import Assignment, Heartbeat, Prepared, Round
from seedsweep_core.plan import Plan
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.records import RunRecord
from seedsweep_core.status import Pause, Phase, Reason
from seedsweep_core.sweep_object import Manifest, SweepObject
from seedsweep_operator.model.job_view import JobView, Step

Heartbeats = Mapping[tuple[str, int], Sequence[Heartbeat]]
"""By a Job's work and an index of it: those of its pods, in the order in which they ran."""


class PinnedImage(Document):
    reference: str


@dataclass(frozen=True)
class Snapshot:
    """Jobs are read before the store, so all that a finished Job stored is in here."""

    sweep: SweepObject
    now: datetime
    jobs: Sequence[JobView] = ()
    store_error: str | None = None
    """If set, nothing below could be read."""
    images: Mapping[str, str] = field(default_factory=dict)
    """The references by digest that are pinned so far."""
    prepared: Prepared | None = None
    rounds: Sequence[Round] = ()
    """With `until`, those that have been decided."""
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    assignments: Mapping[str, Assignment | None] = field(default_factory=dict)
    """By work, for the training Jobs that have not finished."""
    heartbeats: Heartbeats = field(default_factory=dict)
    first_hosts: Mapping[str, str] = field(default_factory=dict)
    """By fingerprint, the node that trained the seed whose repeat is due."""
    failures: Sequence[RunRecord] = ()
    """A few of them."""
    figures: PublishedStatistics | None = None
    milestone: int = 0
    """The latest that has interim figures."""
    interim_figures: PublishedStatistics | None = None
    dropped_checkpoints: Sequence[str] = ()
    """The prefixes of those that no sweep will resume from."""

    @property
    def plan(self) -> Plan | None:
        """With `until`, as far as the last round reaches."""
        plan = self.prepared.plan if self.prepared else None
        if plan and plan.until:
            return plan.up_to(self.rounds[-1].reach if self.rounds else {})
        return plan

    @property
    def training_jobs(self) -> list[JobView]:
        """Those that have not finished."""
        return [job for job in self.jobs if job.trains and not job.finished]

    def job_of(self, step: Step, lane: str) -> JobView | None:
        name = self.sweep.job_name(step.value, lane, 0)
        return next((job for job in self.jobs if job.name == name), None)


@dataclass(frozen=True)
class Save:
    """Store a document, unless its key is taken."""

    key: str
    document: Document


@dataclass(frozen=True)
class Remove:
    prefix: str


@dataclass(frozen=True)
class CreateJob:
    manifest: Manifest


@dataclass(frozen=True)
class CheckJob:
    """Ask whether the Job would be valid. If not, no later action is taken."""

    manifest: Manifest


@dataclass(frozen=True)
class ResizeJob:
    name: str
    parallelism: int


@dataclass(frozen=True)
class DeleteJob:
    name: str


Action = Save | Remove | CreateJob | CheckJob | ResizeJob | DeleteJob


@dataclass(frozen=True)
class Verdict:
    """Where a sweep stands. A reason says why it ended or, in another phase, why it waits."""

    phase: Phase
    reason: Reason | None = None
    message: str = ""
    pause: Pause | None = None


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    actions: list[Action] = field(default_factory=list)
    """To be taken in order."""
