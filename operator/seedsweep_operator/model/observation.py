"""The reconciler's input: what the cluster and the store say about one sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from seedsweep_core.documents import Document
from seedsweep_core.ledger import Tally
from seedsweep_core.messages import Assignment, Heartbeat, Prepared, Round
from seedsweep_core.plan import Plan
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.records import RunRecord
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.model.job_view import JobKind, JobView

Heartbeats = Mapping[tuple[str, int], Sequence[Heartbeat]]
"""For each assignment ID and index, the heartbeats of its pods, in the order in which they ran."""


class PinnedImage(Document):
    reference: str


@dataclass(frozen=True)
class Observation:
    """Jobs are read before the store, so this includes all that a finished Job has stored."""

    sweep: SweepObject
    now: datetime
    jobs: Sequence[JobView] = ()
    store_error: str | None = None
    """If this is set, the store could not be read, and the fields below are empty."""
    images: Mapping[str, str] = field(default_factory=dict)
    """For each image that is resolved so far, its reference by digest."""
    prepared: Prepared | None = None
    rounds: Sequence[Round] = ()
    """With `until`, the rounds that have been decided so far."""
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    assignments: Mapping[str, Assignment | None] = field(default_factory=dict)
    """The assignment of each unfinished training Job, by its ID."""
    heartbeats: Heartbeats = field(default_factory=dict)
    first_nodes: Mapping[str, str] = field(default_factory=dict)
    """By fingerprint, the node that first trained the seed that a determinism check repeats."""
    failures: Sequence[RunRecord] = ()
    """A few failed runs, to show in the status."""
    statistics: PublishedStatistics | None = None
    milestone: int = 0
    """The number of the latest interim report."""
    interim_statistics: PublishedStatistics | None = None
    unused_checkpoints: Sequence[str] = ()
    """The prefixes of checkpoints that no sweep will resume from."""

    @property
    def plan(self) -> Plan | None:
        """The plan. With `until`, it has only the seeds that the latest round asks for."""
        plan = self.prepared.plan if self.prepared else None
        if plan and plan.until:
            return plan.up_to(self.rounds[-1].reach if self.rounds else {})
        return plan

    @property
    def training_jobs(self) -> list[JobView]:
        """The training Jobs that have not finished."""
        return [job for job in self.jobs if job.trains and not job.finished]

    def find_job(self, kind: JobKind, series: str) -> JobView | None:
        name = self.sweep.job_name(kind.value, series, 0)
        return next((job for job in self.jobs if job.name == name), None)
