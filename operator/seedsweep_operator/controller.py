"""Runs one pass over a sweep: observe it, reconcile, act, and publish its status."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial

from seedsweep_core import layout, ledger
from seedsweep_core.errors import StoreError
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.status import Phase, Reason, Status
from seedsweep_core.store import Store
from seedsweep_core.store.base import StoreRefusal
from seedsweep_operator.kube.api import ApiError
from seedsweep_operator.kube.client import KubeClient, RefusedError
from seedsweep_operator.metrics.gauges import Gauges
from seedsweep_operator.metrics.usage import Usage
from seedsweep_operator.model import actions as do
from seedsweep_operator.model.actions import Action, SweepState
from seedsweep_operator.model.job_view import parse_time
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.observe.store_reader import StoreReader
from seedsweep_operator.reconcile.cleanup import cleanup_time
from seedsweep_operator.reconcile.diagnosis import waiting_for_first_gpu
from seedsweep_operator.reconcile.reconciler import reconcile, store_unavailable, waiting
from seedsweep_operator.retry_policy import outcome_of
from seedsweep_operator.settings import Settings
from seedsweep_operator.status.builder import build_status
from seedsweep_operator.status.publisher import Publisher
from seedsweep_operator.work_queue import Key

# The store and the pods send no events, so sweeps are polled at these intervals, in seconds.
_WHILE_A_POD_ASKS = 0.4
_WHILE_PODS_RUN = 2.0
_WHILE_PODS_START = 5.0
_WHILE_WAITING = 15.0
# A pod that has been idle for longer is being kept waiting on purpose.
_FRESH_REQUEST_SECONDS = 10
# After a slow pass the interval is longer, so that a large sweep leaves time for the others.
_REST_PER_SECOND_OF_WORK = 2


@dataclass
class _SweepCache:
    """Kept between passes to save requests. A pass without it reaches the same decision."""

    reader: StoreReader
    publisher: Publisher


class Controller:
    def __init__(
        self,
        settings: Settings,
        kube: KubeClient,
        gauges: Gauges,
        store_of: Callable[[str], Store],
        clock: Callable[[], datetime] = lambda: datetime.now(timezone.utc),
    ) -> None:
        """`store_of` returns the store of a namespace."""
        self._settings, self._kube, self._gauges = settings, kube, gauges
        self._store_of, self._clock = store_of, clock
        self._caches: dict[Key, _SweepCache] = {}
        self._waiting_for_gpus: dict[Key, dict[str, datetime]] = {}
        self.usage = Usage(settings.gpu_resource, store_of, kube.pods_of)

    def handle(self, key: Key) -> float | None:
        """Returns the seconds until the next pass, or None if only a change needs one."""
        started, now = time.monotonic(), self._clock()
        found = self._kube.read_sweep(*key, now)
        if found is None:
            self._gauges.forget(key)
            self._caches.pop(key, None)
            self._waiting_for_gpus.pop(key, None)
            self.usage.count(key, None, now)
            return self.usage.delay(key)
        self._waiting_for_gpus.pop(key, None)
        seen = Observation(found[0], now, found[1], _latest(self._waiting_for_gpus.copy().values()))
        if waits := waiting_for_first_gpu(seen):
            self._waiting_for_gpus[key] = waits
        store = self._store_of(key[0])
        try:
            delay = self._pass(key, seen, store)
        except Exception as error:
            self._report_error(key, seen, store, error)
            raise
        return delay and max(
            delay, min(_REST_PER_SECOND_OF_WORK * (time.monotonic() - started), _WHILE_WAITING)
        )

    def _pass(self, key: Key, seen: Observation, store: Store) -> float | None:
        cache = self._cache_for(key, seen, store)
        seen = cache.reader.observe(seen)
        self.usage.count(key, seen, seen.now)
        decision = reconcile(self._settings, seen)
        state = decision.state
        try:
            answers = [each for each in decision.actions if isinstance(each, do.Put)]
            store.map(lambda each: each.document.save(store, each.key), answers)
            for action in decision.actions:
                self._act(action, seen, store)
            corrected = any(isinstance(each, do.FailRun | do.SetAside) for each in decision.actions)
            if corrected or any(isinstance(each, do.Save) for each in decision.actions[-1:]):
                return 0  # the next stage can start now, and no Job event will trigger it
        except StoreError as error:
            state = store_unavailable(seen.sweep, str(error))
        except RefusedError as error:
            state = _refused(state, error)

        status = self.usage.counted(key, seen, build_status(seen, state, store.url))
        delays = [cache.publisher.publish(seen, status, state), _poll_delay(seen, status)]
        delays.append(self.usage.delay(key))
        try:
            statistics = (
                seen.statistics or seen.interim_statistics or _final_statistics(seen, status, store)
            )
            self._gauges.show(key, status, statistics)
        except StoreError:
            self._gauges.show(key, status, None)
            delays.append(_WHILE_WAITING)
        if status.phase.is_final:
            del self._caches[key]
        return min((delay for delay in delays if delay is not None), default=None)

    def _cache_for(self, key: Key, seen: Observation, store: Store) -> _SweepCache:
        cache = self._caches.get(key)
        if cache is None or cache.reader.attempt != seen.sweep.attempt:
            cache = self._caches[key] = _SweepCache(
                StoreReader(store, seen.sweep, partial(self._kube.sweeps, key[0])),
                Publisher(self._kube),
            )
        return cache

    def _act(self, action: Action, seen: Observation, store: Store) -> None:
        namespace = seen.sweep.namespace
        if isinstance(action, do.Save):
            action.document.save_if_absent(store, action.key)
        elif isinstance(action, do.FailRun | do.SetAside):
            _correct_run(action, seen.sweep.attempt, store)
            self._caches[namespace, seen.sweep.name].reader.note(action)
        elif isinstance(action, do.DeletePrefix):
            with suppress(StoreError):  # credentials that cannot delete must not block the sweep
                store.delete_below(action.prefix)
        elif isinstance(action, do.CreateJob):
            self._kube.create_job(action.manifest, action.dry_run)
        elif isinstance(action, do.ResizeJob):
            self._kube.resize_job(namespace, action.name, action.parallelism)
        elif isinstance(action, do.DeleteJob):
            job = next(job for job in seen.jobs if job.name == action.name)
            self._kube.delete_job(namespace, job)
            # The store may have come back without its data, so what was read from it is dropped.
            if job.store_error and outcome_of(job).is_retried_for_free:
                self._caches[namespace, seen.sweep.name].reader.forget()

    def _report_error(self, key: Key, seen: Observation, store: Store, error: Exception) -> None:
        """Shows an unexpected error in the status, where the sweep's owner can see it."""
        if isinstance(error, ApiError) and error.transient:
            return
        message = (
            "The operator hit an error on this sweep and will try again. Its log has details.\n"
            f"{type(error).__name__}: {error}"
        )
        state = waiting(seen.sweep, Reason.OPERATOR_ERROR, message)
        status = self.usage.counted(key, seen, build_status(seen, state, store.url))
        self._gauges.show(key, status, None)
        with suppress(ApiError):
            self._cache_for(key, seen, store).publisher.publish(seen, status, state)


def _correct_run(action: do.FailRun | do.SetAside, attempt: str, store: Store) -> None:
    if isinstance(action, do.FailRun):
        ledger.save_run(store, action.record, attempt)
        return
    name = action.fingerprint
    prefix = layout.runs_prefix(name) if action.diverged else layout.failures_prefix(name, attempt)
    with suppress(StoreRefusal):  # with credentials that cannot delete, the run stays as it is
        ledger.set_aside(store, layout.seed_key(prefix, action.seed), action.pod)


def _latest(waits: Iterable[Mapping[str, datetime]]) -> dict[str, datetime]:
    return dict(sorted((each for wait in waits for each in wait.items()), key=lambda e: e[1]))


def _refused(state: SweepState, error: RefusedError) -> SweepState:
    if error.invalid:
        message = f"Kubernetes refuses the Job; check the podTemplate. {error}"
        return SweepState(Phase.FAILED, Reason.INVALID_SWEEP, message)
    message = f"A quota or a policy forbids the next Job. Ask your administrator.\n{error}"
    return replace(state, reason=Reason.JOB_REFUSED, message=message)


def _poll_delay(seen: Observation, status: Status) -> float | None:
    unfinished = [job for job in seen.jobs if not job.finished]
    if cleanup := cleanup_time(seen.sweep, status):
        if unfinished:
            return _WHILE_WAITING
        return max((cleanup - seen.now).total_seconds(), _WHILE_PODS_RUN) if seen.jobs else None
    if status.phase is Phase.SUSPENDED:
        return _WHILE_WAITING if unfinished or seen.store_error else None
    if _pod_asks(seen):
        return _WHILE_A_POD_ASKS
    if any(job.running_pods for job in unfinished):
        return _WHILE_PODS_RUN
    waits = any(each.reason in (Reason.POD_PENDING, Reason.QUEUED) for each in status.conditions)
    return _WHILE_WAITING if waits else _WHILE_PODS_START


def _pod_asks(seen: Observation) -> bool:
    """Whether a GPU is idle until the next pass: its pod has no run, or is about to say so."""
    serving = [each for each in seen.workers if each.serves and each.beat.idle]
    if any((seen.now - w.beat.at).total_seconds() < _FRESH_REQUEST_SECONDS for w in serving):
        return True
    known = {each.beat.pod for each in seen.workers}
    jobs = (job for job in seen.training_jobs if not seen.fixed_runs(job) and seen.tallies)
    new = (p for job in jobs for p in job.pods if p.phase == "Running" and p.name not in known)
    starts = (end.get("startedAt") for pod in new for end in pod.states("running").values())
    ages = ((seen.now - parse_time(each)).total_seconds() for each in filter(None, starts))
    return any(age < _FRESH_REQUEST_SECONDS for age in ages)


def _final_statistics(
    seen: Observation, status: Status, store: Store
) -> PublishedStatistics | None:
    """Reads a finished sweep's statistics again, so that its gauges survive a restart."""
    report, root = status.report or "", f"{store.url}/"
    if seen.store_error or not report.startswith(root):
        return None
    return PublishedStatistics.find(store, layout.figures_key(report.removeprefix(root)))
