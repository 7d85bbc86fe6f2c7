"""How long a sweep's pods have held GPUs: from being placed on a node until they end.

An account is a sum and the instant up to which it is complete. Only later time is ever added, so
showing it the same pods again, from any operator, counts no second twice.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, Field

from seedsweep_core.documents import Document
from seedsweep_operator.model.job_view import PodView, parse_time


@dataclass(frozen=True)
class Hold:
    gpus: int
    start: datetime
    end: datetime | None
    """None while the pod may still be running."""

    def lasts(self, now: datetime) -> bool:
        return self.end is None or self.end > now


def hold_of(pod: PodView, gpus: int) -> Hold | None:
    placed = pod.condition("PodScheduled")
    if not gpus or placed.get("status") != "True":
        return None
    start = parse_time(placed["lastTransitionTime"])
    if not pod.ended:  # a pod on a lost node never ends, but its grace period does
        return Hold(gpus, start, pod.deletion_time)
    ends = [end.get("finishedAt") for end in pod.states("terminated").values()]
    # A pod that ended before its containers ran, or with its node, has only its conditions' times.
    changes = [each.get("lastTransitionTime") for each in pod.status["conditions"]]
    times = ends if ends and all(ends) else [*ends, *changes]
    return Hold(gpus, start, max(map(parse_time, filter(None, times))))


class Account(Document):
    """The GPU time of one sweep object."""

    seconds: dict[str, Annotated[float, Field(ge=0, le=1e12)]] = Field(default_factory=dict)
    """By owner, since a sweep can change hands."""
    until: AwareDatetime | None = None

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def advanced(self, holds: Iterable[Hold], owner: str, now: datetime) -> "Account":
        added = 0.0
        for hold in holds:
            span = min(hold.end or now, now) - max(hold.start, self.until or hold.start)
            added += hold.gpus * max(span.total_seconds(), 0)
        if not added:
            return self
        return Account(
            seconds=self.seconds | {owner: self.seconds.get(owner, 0) + added}, until=now
        )
