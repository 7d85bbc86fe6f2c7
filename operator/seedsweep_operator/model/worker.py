"""A training pod, as the store and the cluster together describe it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from seedsweep_core.documents import Document
from seedsweep_core.messages import Grant, Heartbeat
from seedsweep_operator.model.job_view import JobView, PodView

RunKey = tuple[str, int]
"""A fingerprint and a seed."""


class Crash(Document):
    """Why a pod died while it trained. It is stored because the pod may soon be deleted."""

    cause: str


def crash_key(heartbeat_key: str) -> str:
    return heartbeat_key.removesuffix(".json") + ".crash"


@dataclass(frozen=True)
class Worker:
    key: str
    """Of its heartbeat."""
    beat: Heartbeat
    job: JobView | None
    pod: PodView | None
    grant: Grant | None = None
    """It is read only while the pod exists."""
    crash: Crash | None = None

    @property
    def gone(self) -> bool:
        """A pod that is being deleted may still be training, so it is not gone yet."""
        if self.job is None or self.job.finished:
            return True
        # The pods of 0.2.0, which can outlast an upgrade, do not give their names.
        return bool(self.beat.pod) and (self.pod is None or self.pod.ended)

    @property
    def serves(self) -> bool:
        """Whether it can be given more runs."""
        live = self.pod and self.pod.live and self.job and self.job.active
        return bool(live) and self.beat.state == "running" and not (self.grant and self.grant.leave)

    @property
    def has_read_grant(self) -> bool:
        return self.grant is None or self.grant.number <= self.beat.granted

    @property
    def made_way_at(self) -> datetime | None:
        return self.grant.at if self.grant and self.grant.make_way else self.beat.made_way_at

    @cached_property
    def waiting(self) -> set[RunKey]:
        """The runs that it has been given, and has not yet said that it has begun."""
        unread = self.grant.groups if self.grant and not self.has_read_grant else []
        groups = () if self.gone else (*self.beat.waiting, *unread)
        return {(group.fingerprint, seed) for group in groups for seed in group.seeds}

    @cached_property
    def held(self) -> set[RunKey]:
        """The runs that no other pod may be given."""
        return set() if self.gone else self.waiting | {run.key for run in self.beat.running}
