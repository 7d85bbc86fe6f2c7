"""Which Jobs and pods to remove. Training that an edit has made obsolete is left to `training`."""

from datetime import datetime, timedelta

from seedsweep_core.status import Pause, Phase, Status
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.manifests.jobs import queue_labels
from seedsweep_operator.model.actions import Action, DeleteJob, ResizeJob
from seedsweep_operator.model.job_view import QUEUE_LABEL, JobKind, JobView, parse_time, timestamp
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.reconcile.diagnosis import explain_start_failure
from seedsweep_operator.retry_policy import should_recreate
from seedsweep_operator.settings import Settings

_MAX_PAUSED_SERIES = 20
# Enough to count the tries of a series. Older Jobs would only slow down each pass.
_FINISHED_JOBS_KEPT = 12


def cleanup_time(sweep: SweepObject, status: Status) -> datetime | None:
    """When to delete the sweep's Jobs, or None if the sweep has not ended."""
    ended = status.condition(status.phase.value) if status.phase.is_final else None
    if ended is None:
        return None
    keep = timedelta(seconds=sweep.option("keep_jobs_seconds"))
    return parse_time(ended.last_transition_time) + keep


def jobs_to_delete(settings: Settings, seen: Observation, phase: Phase) -> list[JobView]:
    sweep = seen.sweep
    queue = queue_labels(settings, sweep).get(QUEUE_LABEL)
    cleanup = cleanup_time(sweep, sweep.status) if sweep.finished else None
    expired = cleanup is not None and cleanup <= seen.now

    def unwanted(job: JobView) -> bool:
        outdated = expired or job.attempt != sweep.attempt
        if should_recreate(job, seen.now):
            return True
        if job.finished:
            later = (j for j in seen.jobs if j.series == job.series and j.number > job.number)
            return outdated or sum(each.finished for each in later) >= _FINISHED_JOBS_KEPT
        if sweep.option("suspend") or (job.suspended and queue and job.queue != queue):
            return True
        if job.trains:  # an invalid edit ends the sweep without a report, and must not stop it
            return sweep.finished and sweep.status.report is not None
        if job.kind is JobKind.INTERIM and phase is not Phase.TRAINING:
            return True
        return outdated or (phase.is_final and job.kind is JobKind.IMAGE)

    return [job for job in seen.jobs if not job.deleting and unwanted(job)]


def drop_unplaced_pods(job: JobView) -> list[Action]:
    """Removes the Job's pods that have no node. Under Kueue it can only be removed as a whole."""
    unplaced = [pod for pod in job.pods if pod.live and not pod.node]
    if not job.placed_pods:
        busy = any(pod.node and not pod.ended for pod in job.pods)
        return [DeleteJob(job.name)] if job.open_indexes and not busy else []
    # When a Job shrinks, Kubernetes first removes the pods that have not started.
    shrinks = unplaced and job.placed_pods < job.parallelism and not job.queue
    return [ResizeJob(job.name, job.placed_pods)] if shrinks else []


def stop_stuck_pods(seen: Observation) -> tuple[Pause | None, list[Action]]:
    """Frees the GPUs of training pods that have failed to start for `startupSeconds`.

    Their series of Jobs then gets no new pods for twice that time. A pod that is only slow, such
    as one that pulls a large image, is left alone.
    """
    sweep = seen.sweep
    deadline = sweep.option("startup_seconds")
    pause = sweep.status.pause if sweep.status.attempt == sweep.attempt else None
    if pause and parse_time(pause.until) <= seen.now:
        pause = None
    actions: list[Action] = []
    for job in seen.training_jobs:
        late = (pod for pod in job.pods if pod.seconds_starting(seen.now) > deadline)
        cause = next(filter(None, map(explain_start_failure, late)), None)
        if cause is None or job.deleting:
            continue
        if not job.running_pods:
            actions.append(DeleteJob(job.name))
        elif job.running_pods < job.parallelism and not job.queue:
            actions.append(ResizeJob(job.name, job.running_pods))
        else:
            continue
        series = dict.fromkeys([job.series, *(pause.lanes if pause else ())])
        until = timestamp(seen.now + timedelta(seconds=2 * deadline))
        pause = Pause(until=until, lanes=list(series)[:_MAX_PAUSED_SERIES], cause=cause)
    return pause, actions
