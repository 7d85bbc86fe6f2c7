"""The reconciler's input and output: what was seen of one sweep, and what to do about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from seedsweep.documents import Document
from seedsweep.handoff import Assignment, Figures, Prepared
from seedsweep.ledger import Tally
from seedsweep.records import RunRecord
from seedsweep_operator.job_view import JobView
from seedsweep_operator.settings import Manifest
from seedsweep_operator.status import Phase, Reason
from seedsweep_operator.sweep import SweepObject


class PinnedImage(Document):
    reference: str


@dataclass(frozen=True)
class Snapshot:
    """Jobs are read before the store, so all that a finished Job stored is in here."""

    sweep: SweepObject
    now: datetime
    jobs: Sequence[JobView] = ()
    images: Mapping[str, str] = field(default_factory=dict)
    """The references by digest that are pinned so far."""
    prepared: Prepared | None = None
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    earlier_assignments: Mapping[str, Assignment | None] = field(default_factory=dict)
    """By Job name, for Jobs that an earlier attempt started and that still run."""
    first_hosts: Mapping[str, str] = field(default_factory=dict)
    """By fingerprint, the node that trained the seed whose repeat is due."""
    failures: Sequence[RunRecord] = ()
    """A few of them."""
    figures: Figures | None = None


@dataclass(frozen=True)
class Save:
    """Store a document, unless its key is taken."""

    key: str
    document: Document


@dataclass(frozen=True)
class CreateJob:
    manifest: Manifest


@dataclass(frozen=True)
class ResizeJob:
    name: str
    parallelism: int


@dataclass(frozen=True)
class DeleteJob:
    name: str


Action = Save | CreateJob | ResizeJob | DeleteJob


@dataclass(frozen=True)
class Verdict:
    """Where a sweep stands. A reason says why it ended or, in another phase, why it waits."""

    phase: Phase
    reason: Reason | None = None
    message: str = ""
