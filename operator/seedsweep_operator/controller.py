"""One pass over one sweep: look, reconcile, act, write the status once, then tell of it."""

import time
from datetime import datetime, timezone
from functools import cache

from seedsweep import layout
from seedsweep.errors import StoreError
from seedsweep.handoff import Figures
from seedsweep.store import Store, open_store
from seedsweep_operator.gauges import Gauges
from seedsweep_operator.kube import Kube, RefusedError
from seedsweep_operator.observe import observe
from seedsweep_operator.reconcile import reconcile
from seedsweep_operator.settings import Settings
from seedsweep_operator.snapshot import Action, CreateJob, ResizeJob, Save, Snapshot, Verdict
from seedsweep_operator.status import Phase, Reason, Status
from seedsweep_operator.summary import summarize
from seedsweep_operator.sweep import SweepObject
from seedsweep_operator.work_queue import Key

# The store sends no events, so a running sweep is polled: less often if a pass takes long.
_POLL_SECONDS = 5.0
_REST_PER_SECOND_OF_WORK = 4


class Controller:
    def __init__(self, settings: Settings, kube: Kube, gauges: Gauges) -> None:
        self._settings, self._kube, self._gauges = settings, kube, gauges
        self._open_store = cache(open_store)

    def handle(self, key: Key) -> float | None:
        """Returns the seconds until the next pass, or None if only a change needs one."""
        started = time.monotonic()
        sweep = self._kube.sweep(*key)
        if sweep is None:
            self._gauges.forget(key)
            return None
        address = self._settings.stores[sweep.namespace]
        store = self._open_store(address.url, address.endpoint)
        seen = Snapshot(sweep, datetime.now(timezone.utc), self._kube.jobs(sweep))
        phase = sweep.status.phase if sweep.status.attempt == sweep.attempt else Phase.PREPARING
        try:
            seen = observe(store, seen)
            decision = reconcile(self._settings, seen)
            verdict, phase = decision.verdict, decision.verdict.phase
            for action in decision.actions:
                self._act(action, sweep, store)
            if decision.actions and isinstance(decision.actions[-1], Save):
                return 0  # the next step is open now, and no Job's event will say so
        except StoreError as error:
            verdict = Verdict(phase, Reason.STORE_UNAVAILABLE, str(error))
        except RefusedError as error:
            verdict = Verdict(phase, Reason.JOB_REFUSED, str(error))
            if error.invalid:
                message = f"Kubernetes refuses the Job; check the podTemplate. {error}"
                verdict = Verdict(Phase.FAILED, Reason.INVALID_SWEEP, message)

        status = summarize(seen, verdict, store.url)
        if status != sweep.status:
            if not self._kube.write_status(sweep, status):
                return 0
            self._announce(seen, status, verdict)
        self._gauges.show(key, status, seen.figures or _reported_figures(store, status))
        if status.phase.is_final:
            return None
        return max(_POLL_SECONDS, _REST_PER_SECOND_OF_WORK * (time.monotonic() - started))

    def _act(self, action: Action, sweep: SweepObject, store: Store) -> None:
        if isinstance(action, Save):
            action.document.save_if_absent(store, action.key)
        elif isinstance(action, CreateJob):
            self._kube.create_job(action.manifest)
        elif isinstance(action, ResizeJob):
            self._kube.resize_job(sweep.namespace, action.name, action.parallelism)
        else:
            self._kube.delete_job(sweep.namespace, action.name)

    def _announce(self, seen: Snapshot, status: Status, verdict: Verdict) -> None:
        """An event for each new phase, and for each new kind of wait."""
        before = seen.sweep.status
        reason = (verdict.reason or verdict.phase).value
        if (before.attempt, before.phase) == (status.attempt, status.phase) and (
            verdict.reason is None or any(each.reason == reason for each in before.conditions)
        ):
            return
        self._kube.post_event(
            seen.sweep,
            reason,
            verdict.message or f"The sweep is {status.phase.value.lower()}.",
            seen.now.isoformat(timespec="seconds"),
            warning=verdict.reason not in (None, Reason.ALL_RUNS_STORED),
        )


def _reported_figures(store: Store, status: Status) -> Figures | None:
    """A finished sweep's, which are not observed again but must outlast a restart."""
    if not status.report or not status.report.startswith(f"{store.url}/"):
        return None
    return Figures.find(store, layout.figures_key(status.report.removeprefix(f"{store.url}/")))
