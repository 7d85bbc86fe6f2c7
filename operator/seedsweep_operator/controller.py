"""One pass over one sweep: look, reconcile, act, write the status once, then tell of it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.status import Phase, Reason, Status
from seedsweep_core.store import Store
from seedsweep_operator.kube.api import ApiError
from seedsweep_operator.kube.client import Kube, RefusedError
from seedsweep_operator.metrics.sweep_gauges import Gauges
from seedsweep_operator.model.observation import (
    Action,
    CheckJob,
    CreateJob,
    Remove,
    ResizeJob,
    Save,
    Snapshot,
    Verdict,
)
from seedsweep_operator.observe.store_reader import Reader
from seedsweep_operator.reconcile.cleanup import clean_up_time
from seedsweep_operator.reconcile.reconciler import reconcile, store_unavailable, waiting
from seedsweep_operator.settings import Settings
from seedsweep_operator.status.builder import summarize
from seedsweep_operator.status.publisher import Publisher
from seedsweep_operator.work_queue import Key

# The store and the pods send no events, so a sweep is polled: less often if a pass takes long.
_WHILE_PODS_RUN = 2.0
_WHILE_PODS_START = 5.0
_WHILE_WAITING = 15.0
_REST_PER_SECOND_OF_WORK = 2


@dataclass
class _Memory:
    """Only saves requests: a pass without it comes to the same decision."""

    reader: Reader
    publisher: Publisher


class Controller:
    def __init__(
        self,
        settings: Settings,
        kube: Kube,
        gauges: Gauges,
        store_of: Callable[[str], Store],
        clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc),
    ) -> None:
        """`store_of` takes a namespace."""
        self._settings, self._kube, self._gauges = settings, kube, gauges
        self._store_of, self._clock = store_of, clock
        self._memories: dict[Key, _Memory] = {}

    def handle(self, key: Key) -> float | None:
        """Returns the seconds until the next pass, or None if only a change needs one."""
        started, now = time.monotonic(), self._clock()
        found = self._kube.look(*key, now)
        if found is None:
            self._gauges.forget(key)
            self._memories.pop(key, None)
            return None
        seen, store = Snapshot(found[0], now, found[1]), self._store_of(key[0])
        try:
            delay = self._pass(key, seen, store)
        except Exception as error:
            self._confess(key, seen, store, error)
            raise
        return delay and max(
            delay, min(_REST_PER_SECOND_OF_WORK * (time.monotonic() - started), _WHILE_WAITING)
        )

    def _pass(self, key: Key, seen: Snapshot, store: Store) -> float | None:
        memory = self._memory(key, seen, store)
        seen = memory.reader.observe(seen)
        decision = reconcile(self._settings, seen)
        verdict = decision.verdict
        try:
            for action in decision.actions:
                self._act(action, seen, store)
            if any(isinstance(each, Save) for each in decision.actions[-1:]):
                return 0  # the next step is open now, and no Job's event will say so
        except StoreError as error:
            verdict = store_unavailable(seen.sweep, str(error))
        except RefusedError as error:
            verdict = _refused(verdict, error)

        status = summarize(seen, verdict, store.url)
        delays = [memory.publisher.publish(seen, status, verdict), _next_look(seen, status)]
        try:
            figures = seen.figures or seen.interim_figures or _reported_figures(seen, status, store)
            self._gauges.show(key, status, figures)
        except StoreError:
            self._gauges.show(key, status, None)
            delays.append(_WHILE_WAITING)
        if status.phase.is_final:
            del self._memories[key]
        return min((delay for delay in delays if delay is not None), default=None)

    def _memory(self, key: Key, seen: Snapshot, store: Store) -> _Memory:
        memory = self._memories.get(key)
        if memory is None or memory.reader.attempt != seen.sweep.attempt:
            memory = self._memories[key] = _Memory(
                Reader(store, seen.sweep, partial(self._kube.sweeps, key[0])), Publisher(self._kube)
            )
        return memory

    def _act(self, action: Action, seen: Snapshot, store: Store) -> None:
        namespace = seen.sweep.namespace
        if isinstance(action, Save):
            action.document.save_if_absent(store, action.key)
        elif isinstance(action, Remove):
            with suppress(StoreError):  # credentials that may not delete hold up no sweep
                store.delete_below(action.prefix)
        elif isinstance(action, CreateJob | CheckJob):
            self._kube.create_job(action.manifest, dry_run=isinstance(action, CheckJob))
        elif isinstance(action, ResizeJob):
            self._kube.resize_job(namespace, action.name, action.parallelism)
        else:
            job = next(job for job in seen.jobs if job.name == action.name)
            self._kube.delete_job(namespace, job)
            if job.blameless and job.store_error:  # the store may have come back without its data
                self._memories[namespace, seen.sweep.name].reader.forget()

    def _confess(self, key: Key, seen: Snapshot, store: Store, error: Exception) -> None:
        """A pass that keeps failing would otherwise leave the sweep waiting without a word."""
        if isinstance(error, ApiError) and error.transient:
            return
        message = (
            "The operator cannot handle this sweep, and keeps trying. Its log has more.\n"
            f"{type(error).__name__}: {error}"
        )
        verdict = waiting(seen.sweep, Reason.OPERATOR_ERROR, message)
        status = summarize(seen, verdict, store.url)
        self._gauges.show(key, status, None)
        with suppress(ApiError):
            self._memory(key, seen, store).publisher.publish(seen, status, verdict)


def _refused(verdict: Verdict, error: RefusedError) -> Verdict:
    if error.invalid:
        message = f"Kubernetes refuses the Job; check the podTemplate. {error}"
        return Verdict(Phase.FAILED, Reason.INVALID_SWEEP, message)
    message = f"A quota or a policy forbids the sweep's next Job. Have it changed.\n{error}"
    return replace(verdict, reason=Reason.JOB_REFUSED, message=message)


def _next_look(seen: Snapshot, status: Status) -> float | None:
    unfinished = [job for job in seen.jobs if not job.finished]
    if clean_up := clean_up_time(seen.sweep, status):
        if unfinished:
            return _WHILE_WAITING
        return max((clean_up - seen.now).total_seconds(), _WHILE_PODS_RUN) if seen.jobs else None
    if status.phase is Phase.SUSPENDED:
        return _WHILE_WAITING if unfinished or seen.store_error else None
    if any(job.running_pods for job in unfinished):
        return _WHILE_PODS_RUN
    waits = any(each.reason in (Reason.POD_PENDING, Reason.QUEUED) for each in status.conditions)
    return _WHILE_WAITING if waits else _WHILE_PODS_START


def _reported_figures(seen: Snapshot, status: Status, store: Store) -> PublishedStatistics | None:
    """A finished sweep's, which are not observed again but must outlast a restart."""
    if seen.store_error or not (status.report or "").startswith(f"{store.url}/"):
        return None
    return PublishedStatistics.find(
        store, layout.figures_key(str(status.report).removeprefix(f"{store.url}/"))
    )
