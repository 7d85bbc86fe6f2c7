"""The retry policy: what happens when a pod is evicted, preempted, killed or fails.

Kubernetes replaces a failed pod first, within the limits that `pod_failure_policy` sets. If the
whole Job fails, `outcome_of` says whose fault that was. A failure of the cluster or the store is
free: the Job is deleted and created again, as often as it takes. The Job's own failure uses up a
try, and `next_training_try` says how many of those training gets. The other Jobs get one.

A user's command that fails inside a healthy pod is retried by the runner, not here. A run that
kills its pod is found by `reconcile/deadly_runs.py`, and a bad GPU by `reconcile/bad_gpus.py`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto

from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.sweep_object import Manifest
from seedsweep_operator.model.job_view import OWN_CONTAINERS, JobKind, JobView, parse_time

RETRIES_PER_INDEX = 1
_DELAY_BEFORE_RECREATING = timedelta(seconds=10)
# Kubernetes waits 10 s and then 20 s to replace a pod. We step in when it waits longer than that.
_LONGEST_WAIT_FOR_A_POD = timedelta(seconds=30)
# A kill from outside can also be a node that is out of memory, so these tries must end too.
_MAX_TRAINING_TRIES = 10


class JobOutcome(Enum):
    UNFINISHED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    """The Job's own code failed, or used more memory or disk than it was allowed."""
    TRAINING_KILLED = auto()
    """Training pods were killed from outside. They hold GPUs, so the tries are limited."""
    INTERRUPTED = auto()
    """The pods were evicted, preempted or deleted, or were killed in a Job that does not train."""
    INFRASTRUCTURE_FAILED = auto()
    """The store or a node's GPU did not work, or a node rejected a pod."""

    @property
    def is_retried_for_free(self) -> bool:
        return self in (JobOutcome.INTERRUPTED, JobOutcome.INFRASTRUCTURE_FAILED)


def outcome_of(job: JobView) -> JobOutcome:
    if not job.finished:
        return JobOutcome.UNFINISHED
    if job.succeeded:
        return JobOutcome.SUCCEEDED
    failed = [pod for pod in job.pods if pod.phase == "Failed" and not pod.disrupted]
    infrastructure = job.store_error or job.gpu_error or any(pod.rejected for pod in failed)
    if not all(pod.killed for pod in failed):
        return JobOutcome.INFRASTRUCTURE_FAILED if infrastructure else JobOutcome.FAILED
    all_disrupted = bool(job.pods) and all(pod.disrupted for pod in job.pods)
    if infrastructure or all_disrupted or not job.trains:
        return JobOutcome.INTERRUPTED
    return JobOutcome.TRAINING_KILLED


def used_a_try(job: JobView) -> bool:
    """Whether the Job has finished and is kept as the record of a try, even a successful one."""
    return job.finished and not job.deleting and not outcome_of(job).is_retried_for_free


def should_recreate(job: JobView, now: datetime) -> bool:
    """Whether to delete the Job now, so that a later pass creates it again."""
    if job.finished_at:
        due = job.finished_at + _DELAY_BEFORE_RECREATING <= now
        return due and outcome_of(job).is_retried_for_free
    # A new Job starts at once, but under Kueue it would go to the back of the queue.
    return awaits_new_pod(job, now) and not job.queue


def awaits_new_pod(job: JobView, now: datetime) -> bool:
    """Whether the Job has no pod left, and Kubernetes is slow to replace an evicted one.

    That delay doubles up to ten minutes, even for failures that the Job's policy ignores. Only an
    Indexed Job keeps the evicted pod meanwhile, so a Job with no pods at all also counts.
    """
    if not (job.start_time and job.active) or job.suspended or job.warning:
        return False
    if not all(pod.ended for pod in job.pods):
        return False
    conditions = (each for pod in job.pods for each in pod.status.get("conditions", []))
    changes = [job.start_time, *filter(None, (c.get("lastTransitionTime") for c in conditions))]
    disrupted = not job.pods or any(pod.disrupted for pod in job.pods)
    return disrupted and max(map(parse_time, changes)) + _LONGEST_WAIT_FOR_A_POD <= now


def fruitless_jobs(jobs: Iterable[JobView], last_run: datetime | None) -> list[JobView]:
    """The Jobs that were created after the last run was stored, and have failed."""
    failed = (job for job in jobs if used_a_try(job) and not job.succeeded)
    return [job for job in failed if last_run is None or job.created >= last_run]


def next_training_try(earlier: Sequence[JobView], tries: int) -> int | None:
    """Which of the `tries` comes next, counted from 0, or None to give up.

    `earlier` holds the Jobs that stored none of their runs. A kill from outside uses up no try.
    """
    from_outside = (JobOutcome.TRAINING_KILLED, JobOutcome.INTERRUPTED)
    used = sum(outcome_of(job) not in from_outside for job in earlier)
    return used if used < tries and len(earlier) < _MAX_TRAINING_TRIES else None


def backoff_limit(kind: JobKind) -> int:
    """How often Kubernetes replaces the failed pod of a Job that has only one."""
    return 0 if kind is JobKind.IMAGE else 3


def pod_failure_policy(container_names: Iterable[str], indexed: bool) -> Manifest:
    """A Job's `podFailurePolicy`. Eviction, preemption and a lost node use up no retries.

    A failure of the store or the GPU ends the Job, or its index, at once. Kubernetes' delays
    between retries would grow to many minutes, so the operator creates the Job again instead.
    """
    disruption = [{"type": "DisruptionTarget", "status": "True"}]
    rules: list[Manifest] = [{"action": "Ignore", "onPodConditions": disruption}]
    codes = [GPU_EXIT_CODE, STORE_EXIT_CODE]
    for name in sorted(set(container_names).intersection(OWN_CONTAINERS)):
        exits = {"containerName": name, "operator": "In", "values": codes}
        rules.append({"action": "FailIndex" if indexed else "FailJob", "onExitCodes": exits})
    return {"rules": rules}
