"""Which Jobs have to go, apart from training that an edit has made obsolete."""

from datetime import datetime, timedelta

from seedsweep_core.status import Phase, Status
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.manifests.jobs import queue_labels
from seedsweep_operator.model.job_view import QUEUE_LABEL, JobView, Step, moment
from seedsweep_operator.model.observation import Snapshot
from seedsweep_operator.settings import Settings

_BEFORE_ANOTHER_TRY = timedelta(seconds=10)


def clean_up_time(sweep: SweepObject, status: Status) -> datetime | None:
    """When the Jobs of a sweep that has ended are deleted."""
    ended = status.condition(status.phase.value) if status.phase.is_final else None
    if ended is None:
        return None
    return moment(ended.last_transition_time) + timedelta(seconds=sweep.option("keep_jobs_seconds"))


def unwanted_jobs(settings: Settings, seen: Snapshot, phase: Phase) -> list[JobView]:
    sweep = seen.sweep
    queue = queue_labels(settings, sweep).get(QUEUE_LABEL)
    clean_up = clean_up_time(sweep, sweep.status) if sweep.finished else None
    expired = clean_up is not None and clean_up <= seen.now

    def unwanted(job: JobView) -> bool:
        if job.finished_at:
            try_again = job.blameless and job.finished_at + _BEFORE_ANOTHER_TRY <= seen.now
            return expired or try_again or job.attempt != sweep.attempt
        if sweep.option("suspend") or (job.suspended and queue and job.queue != queue):
            return True
        # A new Job starts at once, but with Kueue it would go to the back of the queue.
        if job.backs_off(seen.now) and not job.queue:
            return True
        if job.trains:  # it outlives an edit that is invalid, which ends the sweep with no report
            return expired and sweep.status.report is not None
        if job.step is Step.INTERIM and phase is not Phase.TRAINING:
            return True
        return (
            expired or job.attempt != sweep.attempt or (phase.is_final and job.step is Step.IMAGE)
        )

    return [job for job in seen.jobs if not job.deleting and unwanted(job)]
