"""Writes a sweep's status, then its events. A new state goes out at once, progress in turn."""

from datetime import datetime, timedelta

from seedsweep_core.status import Reason, Status
from seedsweep_operator.kube.client import Kube
from seedsweep_operator.model.job_view import timestamp
from seedsweep_operator.model.observation import Snapshot, Verdict

_BETWEEN_COUNTS = timedelta(seconds=4)
_BETWEEN_ESTIMATES = timedelta(seconds=10)
_BETWEEN_LIKE_EVENTS = timedelta(minutes=10)


def _state(status: Status) -> object:
    """All but what moves while pods train or wait."""
    conditions = [(c.status, c.reason, c.message.partition("\n")[0]) for c in status.conditions]
    return (
        conditions,
        status.observed_generation,
        status.spec_digest,
        status.attempt,
        status.interim,
    )


class Publisher:
    """For one sweep."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._written: datetime | None = None
        self._told: dict[tuple[str, str], datetime] = {}

    def publish(self, seen: Snapshot, status: Status, verdict: Verdict) -> float | None:
        """Returns the seconds after which to try again, if the status could not be written yet."""
        before = seen.sweep.status
        if status == before:
            return None
        if self._written and _state(status) == _state(before) and not status.phase.is_final:
            gap = _BETWEEN_ESTIMATES if status.runs == before.runs else _BETWEEN_COUNTS
            if (early := (self._written + gap - seen.now).total_seconds()) > 0:
                return early
        if not self._kube.write_status(seen.sweep, status):
            return 0
        self._written = seen.now
        if not seen.sweep.finished:
            self._announce(seen, status, verdict)
        return None

    def _announce(self, seen: Snapshot, status: Status, verdict: Verdict) -> None:
        """An event for each new phase and cause. A cause that comes and goes is told once."""
        before = seen.sweep.status
        reason, cause = (verdict.reason or verdict.phase).value, verdict.message.partition("\n")[0]
        known = any(
            each.reason == reason and cause.startswith(each.message.partition("\n")[0])
            for each in before.conditions
        )
        if (before.attempt, before.phase) == (status.attempt, status.phase) and (
            verdict.reason is None or known
        ):
            return
        self._told = {k: at for k, at in self._told.items() if seen.now - at < _BETWEEN_LIKE_EVENTS}
        if verdict.reason and (reason, cause) in self._told:
            return
        self._told[reason, cause] = seen.now
        self._kube.post_event(
            seen.sweep,
            reason,
            verdict.message or f"The sweep is {status.phase.value.lower()}.",
            timestamp(seen.now),
            warning=verdict.reason not in (None, Reason.ALL_RUNS_STORED, Reason.QUEUED),
        )
