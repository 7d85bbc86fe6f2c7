"""The start-up deadline: training pods that cannot start give their GPUs back for a while."""

from datetime import timedelta

from seedsweep_core.status import Pause
from seedsweep_operator.model.job_view import moment, timestamp
from seedsweep_operator.model.observation import Action, DeleteJob, ResizeJob, Snapshot
from seedsweep_operator.reconcile.diagnosis import start_fault

_MAX_LANES = 20


def release_gpus(seen: Snapshot) -> tuple[Pause | None, list[Action]]:
    """A pod that only takes long, as one with a large image does, is left alone."""
    sweep = seen.sweep
    deadline = sweep.option("startup_seconds")
    pause = sweep.status.pause if sweep.status.attempt == sweep.attempt else None
    if pause and moment(pause.until) <= seen.now:
        pause = None
    actions: list[Action] = []
    for job in seen.training_jobs:
        late = (pod for pod in job.pods if pod.seconds_starting(seen.now) > deadline)
        fault = next(filter(None, map(start_fault, late)), None)
        if fault is None or job.deleting:
            continue
        if not job.running_pods:
            actions.append(DeleteJob(job.name))
        elif job.running_pods < job.parallelism and not job.queue:
            # The Job controller removes the pods that have not started.
            actions.append(ResizeJob(job.name, job.running_pods))
        else:
            continue
        lanes = dict.fromkeys([job.lane, *(pause.lanes if pause else ())])
        until = timestamp(seen.now + timedelta(seconds=2 * deadline))
        pause = Pause(until=until, lanes=list(lanes)[:_MAX_LANES], cause=fault)
    return pause, actions
