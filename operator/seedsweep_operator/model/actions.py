"""The reconciler's output: the state of a sweep, and the actions for the controller to take."""

from dataclasses import dataclass, field

from seedsweep_core.documents import Document
from seedsweep_core.records import RunRecord
from seedsweep_core.status import Pause, Phase, Reason
from seedsweep_core.sweep_object import Manifest


@dataclass(frozen=True)
class Save:
    """Store a document, unless its key is taken."""

    key: str
    document: Document


@dataclass(frozen=True)
class Put:
    """Store a document, in place of any that has its key."""

    key: str
    document: Document


@dataclass(frozen=True)
class FailRun:
    """Store the failure of a run whose pod could not."""

    record: RunRecord


@dataclass(frozen=True)
class SetAside:
    """Make a run missing again, if its record still comes from this pod."""

    fingerprint: str
    seed: int
    pod: str
    diverged: bool


@dataclass(frozen=True)
class DeletePrefix:
    prefix: str


@dataclass(frozen=True)
class CreateJob:
    manifest: Manifest
    dry_run: bool = False
    """Only ask whether the Job is valid. If it is not, the remaining actions are skipped."""


@dataclass(frozen=True)
class ResizeJob:
    name: str
    parallelism: int


@dataclass(frozen=True)
class DeleteJob:
    name: str


Action = Save | Put | FailRun | SetAside | DeletePrefix | CreateJob | ResizeJob | DeleteJob


@dataclass(frozen=True)
class SweepState:
    """A sweep's phase. The reason says why it ended or, if it has not, why it is waiting."""

    phase: Phase
    reason: Reason | None = None
    message: str = ""
    pause: Pause | None = None


@dataclass(frozen=True)
class Decision:
    state: SweepState
    actions: list[Action] = field(default_factory=list)
    """The controller takes these in order."""
