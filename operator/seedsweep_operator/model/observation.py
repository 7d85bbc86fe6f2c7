"""The reconciler's input: what the cluster and the store say about one sweep."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import chain

from seedsweep_core.documents import Document
from seedsweep_core.ledger import Tally
from seedsweep_core.messages import Assignment, Prepared, Round
from seedsweep_core.overdue import Overdue
from seedsweep_core.plan import Plan
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.records import RunRecord
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.model.actions import SetAside
from seedsweep_operator.model.job_view import JobKind, JobView
from seedsweep_operator.model.worker import RunKey, Worker


class PinnedImage(Document):
    reference: str


@dataclass(frozen=True)
class Observation:
    """Jobs are read before the store, so this includes all that a finished Job has stored."""

    sweep: SweepObject
    now: datetime
    jobs: Sequence[JobView] = ()
    others_waiting: Mapping[str, datetime] = field(default_factory=dict)
    """For each kind of GPU, the latest time at which another sweep began to wait for its first."""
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
    workers: Sequence[Worker] = ()
    """Every training pod that the sweep has had, in the order in which they last reported."""
    set_aside: Collection[SetAside] = ()
    """What is known to have been done. A restarted operator does it again, to no effect."""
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

    @cached_property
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

    @property
    def current_workers(self) -> list[Worker]:
        return [each for each in self.workers if each.beat.attempt == self.sweep.attempt]

    def fixed_runs(self, job: JobView) -> list[RunKey]:
        """The runs of a Job of determinism checks, or of a training Job that 0.2.0 created."""
        assignment = self.assignments.get(job.assignment_id)
        groups = chain.from_iterable(assignment.indexes if assignment else ())
        return [(group.fingerprint, seed) for group in groups for seed in group.seeds]

    @cached_property
    def held_runs(self) -> set[RunKey]:
        jobs = (job for job in self.training_jobs if job.kind is JobKind.TRAIN)
        return set(chain(*map(self.fixed_runs, jobs), *(each.held for each in self.workers)))

    @cached_property
    def overdue(self) -> Overdue:
        return Overdue((each.beat for each in self.workers), self.now)

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {seed: n for n, seed in enumerate(self.plan.seeds if self.plan else ())}

    def is_wanted(self, run: RunKey) -> bool:
        """Whether the plan has this run."""
        plan, position = self.plan, self._positions.get(run[1])
        if plan is None or position is None or run[0] not in self.tallies:
            return False
        return plan.reach is None or position < plan.reach[run[0]]

    def is_missing(self, run: RunKey) -> bool:
        tally = self.tallies.get(run[0], Tally())
        return self.is_wanted(run) and run[1] not in tally.done and run[1] not in tally.failed

    def find_job(self, kind: JobKind, series: str) -> JobView | None:
        name = self.sweep.job_name(kind.value, series, 0)
        return next((job for job in self.jobs if job.name == name), None)
