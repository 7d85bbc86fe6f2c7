"""Writes a sweep's status and events. State changes go out at once, and progress is throttled."""

from datetime import datetime, timedelta

from seedsweep_core.status import Reason, Status
from seedsweep_operator.kube.client import KubeClient
from seedsweep_operator.model.actions import SweepState
from seedsweep_operator.model.job_view import timestamp
from seedsweep_operator.model.observation import Observation

_BETWEEN_COUNTS = timedelta(seconds=4)
_BETWEEN_ESTIMATES = timedelta(seconds=10)
_BETWEEN_REPEATS = timedelta(minutes=10)


def _without_progress(status: Status) -> object:
    """The part of a status that does not change while pods merely train or wait."""
    conditions = [(c.status, c.reason, c.message.partition("\n")[0]) for c in status.conditions]
    return (
        conditions,
        status.observed_generation,
        status.spec_digest,
        status.attempt,
        status.interim,
        _warnings(status),
    )


def _warnings(status: Status) -> list[tuple[str, str]]:
    """The reason and the message of an event for each bad GPU and each overdue run."""
    overdue = (
        f"Seed {run.seed} of {run.experiment}, on node {run.node}, has taken far longer than any "
        f"finished run. See its output with `seedsweep logs`, or give the experiment a `timeout`."
        for run in status.running
        if run.overdue
    )
    bad_gpus = [("BadGpu", each.message) for each in status.bad_gpus]
    return bad_gpus + [("RunOverdue", message) for message in overdue]


class Publisher:
    """Publishes for one sweep, and remembers what it has recently written."""

    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._written: datetime | None = None
        self._posted: dict[tuple[str, str], datetime] = {}
        self._warned: set[tuple[str, str]] = set()

    def publish(self, seen: Observation, status: Status, state: SweepState) -> float | None:
        """Returns the seconds after which to try again, if the status could not be written yet."""
        before = seen.sweep.status
        if status == before:
            return None
        if (
            self._written
            and _without_progress(status) == _without_progress(before)
            and not status.phase.is_final
        ):
            gap = _BETWEEN_ESTIMATES if status.runs == before.runs else _BETWEEN_COUNTS
            if (early := (self._written + gap - seen.now).total_seconds()) > 0:
                return early
        if not self._kube.write_status(seen.sweep, status):
            return 0
        self._written = seen.now
        if not seen.sweep.finished:
            self._post_event(seen, status, state)
            for warning in _warnings(status):
                if warning not in self._warned and warning not in _warnings(before):
                    self._kube.post_event(seen.sweep, *warning, timestamp(seen.now), warning=True)
                self._warned.add(warning)
        return None

    def _post_event(self, seen: Observation, status: Status, state: SweepState) -> None:
        """Posts an event for a new phase or cause, but not again for a cause that comes back."""
        before = seen.sweep.status
        reason, cause = (state.reason or state.phase).value, state.message.partition("\n")[0]
        known = any(
            each.reason == reason and cause.startswith(each.message.partition("\n")[0])
            for each in before.conditions
        )
        if (before.attempt, before.phase) == (status.attempt, status.phase) and (
            state.reason is None or known
        ):
            return
        self._posted = {k: at for k, at in self._posted.items() if seen.now - at < _BETWEEN_REPEATS}
        if state.reason and (reason, cause) in self._posted:
            return
        self._posted[reason, cause] = seen.now
        self._kube.post_event(
            seen.sweep,
            reason,
            state.message or f"The sweep is {status.phase.value.lower()}.",
            timestamp(seen.now),
            warning=state.reason not in (None, Reason.ALL_RUNS_STORED, Reason.QUEUED),
        )
