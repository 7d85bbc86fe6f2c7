"""Why a Job waits or has failed, and what mends it.

A message's first line has the cause and the fix, and stays the same while the cause does.
Kubernetes' own words, which change from one look to the next, follow on further lines.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain

from seedsweep_core.status import Reason
from seedsweep_operator.model.job_view import (
    PATIENCE_SECONDS,
    QUEUE_LABEL,
    JobView,
    PodView,
    Step,
    moment,
)

_ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing")
_OVERDUE = timedelta(seconds=15)
_RECENT = timedelta(minutes=5)


@dataclass(frozen=True)
class Holdup:
    reason: Reason
    message: str


def holdup(jobs: Iterable[JobView], now: datetime) -> Holdup | None:
    """What the user can mend comes before what only takes time."""
    needed = [job for job in jobs if job.step is not Step.INTERIM]
    mendable = (
        _cannot_start,
        _refused,
        _failed_by_store,
        _failed_by_gpu,
        _short_of_memory,
        _killed,
    )
    checks = (*mendable, _no_room, _expelled, _backs_off)
    found = chain(
        (_does_not_stop(job, now) for job in needed),
        (check(job, now) for check in checks for job in needed if not job.deleting),
    )
    return next(filter(None, found), None)


def start_fault(pod: PodView) -> str | None:
    """What keeps a pod that has a node from starting."""
    if pod.start_error:
        return (
            "A node refuses to start a container. Check that its NVIDIA driver suits the image, "
            f"and the podTemplate's mounts and workingDir.\n{pod.start_error}"
        )
    waiting = pod.states("waiting")
    for container in pod.containers:
        state = waiting.get(container["name"], {})
        if (reason := state.get("reason")) in _ORDINARY_WAITS:
            continue
        if "Image" in reason or reason == "RegistryUnavailable":
            cause = (
                f"The image {container.get('image')} cannot be pulled. "
                "Push it, correct its name, or add a Secret to imagePullSecrets."
            )
        else:
            cause = (
                f"Container {container['name']} cannot start. "
                "Create the Secret or ConfigMap that it lacks, or correct the podTemplate."
            )
        return f"{cause}\n{state.get('message') or reason}"
    if pod.warning:
        return (
            "A pod cannot be set up on its node. Create the Secret, ConfigMap or volume that it "
            f"lacks, or correct the podTemplate.\n{pod.warning}"
        )
    return None


def out_of_memory(job: JobView, since: datetime | None = None) -> str | None:
    """A container has this reason even if the kernel killed only one of its processes."""
    for pod in job.pods:
        for name, end in pod.states("terminated").items():
            if end.get("reason") == "OOMKilled" and not (
                since and moment(end["finishedAt"]) < since
            ):
                place = "the podTemplate" if job.trains else f"the chart's resources.{name}"
                return f"The container {name} ran out of memory. Raise its memory in {place}."
    return None


def failure(job: JobView) -> str:
    """Why it ended without doing its work. Running out of memory explains all other exits."""
    if cause := out_of_memory(job):
        return f"Job {job.name}: {cause}"
    guilty = [pod for pod in job.pods if not pod.disrupted]
    evictions = [pod.status["message"] for pod in guilty if "message" in pod.status]
    exits = [
        f"container {name} exited with {end['exitCode']}: {end.get('message', '')[-700:]}"
        for pod in guilty
        for name, end in pod.states("terminated").items()
        if end["exitCode"]
    ]
    causes = evictions[:1] or exits[:2] or ["it ended without storing its result"]
    return f"Job {job.name}: " + "; ".join(cause.strip() for cause in causes)


def _does_not_stop(job: JobView, now: datetime) -> Holdup | None:
    """Kubernetes replaces a pod only once it has ended, which a lost node never reports."""
    for pod in job.pods:
        if pod.gone_by and pod.gone_by + _OVERDUE < now and not pod.ended:
            return Holdup(
                Reason.POD_PENDING,
                f"Pod {pod.name} does not stop, so nothing takes its place. If its node is lost, "
                "delete the Node, or taint it node.kubernetes.io/out-of-service:NoExecute.",
            )
    return None


def _cannot_start(job: JobView, now: datetime) -> Holdup | None:
    faults = (start_fault(pod) for pod in job.pods if pod.live)
    fault = next(filter(None, faults), None)
    return Holdup(Reason.POD_PENDING, fault) if fault else None


def _refused(job: JobView, now: datetime) -> Holdup | None:
    if job.active and job.suspended and job.age(now) >= PATIENCE_SECONDS:
        return Holdup(
            Reason.QUEUED,
            f"Job {job.name} waits to be admitted to the queue {job.queue}. `kubectl get "
            f"workloads` says why; the sweep's label {QUEUE_LABEL} chooses the queue."
            if job.queue
            else f"Job {job.name} has been suspended. Delete it, and it is made again.",
        )
    if job.active and job.warning:
        cause = "A quota" if "quota" in job.warning else "A policy"
        return Holdup(
            Reason.JOB_REFUSED,
            f"{cause} forbids the pods of Job {job.name}. Have it changed, or ask for less in "
            f"the sweep.\n{job.warning}",
        )
    return None


def _failed_by_store(job: JobView, now: datetime) -> Holdup | None:
    if job.store_error is None or job.running_pods or job.counts:
        return None
    return Holdup(
        Reason.STORE_UNAVAILABLE,
        "The sweep's pods cannot use the store. Check the server, and this namespace's "
        f"credentials. They will try again.\n{job.store_error}",
    )


def _failed_by_gpu(job: JobView, now: datetime) -> Holdup | None:
    if job.gpu_error is None or job.counts:
        return None
    return Holdup(
        Reason.GPU_UNUSABLE,
        "A node's GPU cannot be used, which counts against no seed. Repair or cordon the node, or "
        f"keep off it in the podTemplate. The runs will be tried again.\n{job.gpu_error}",
    )


def _short_of_memory(job: JobView, now: datetime) -> Holdup | None:
    cause = out_of_memory(job, since=now - _RECENT)
    return Holdup(Reason.OUT_OF_MEMORY, cause) if cause else None


def _killed(job: JobView, now: datetime) -> Holdup | None:
    if not (job.killed and job.blameless):
        return None
    return Holdup(
        Reason.POD_PENDING,
        f"The pods of Job {job.name} were killed, and it will be made again. If nobody did that, "
        "their node may be short of memory: raise their request in the chart's resources.",
    )


def _expelled(job: JobView, now: datetime) -> Holdup | None:
    """These pods use up no try, so the sweep could otherwise go round in circles without a word."""
    for pod in () if job.running_pods or job.counts else job.pods:
        if pod.status.get("reason") == "Evicted":
            cause = "evicted a pod for lack of memory or disk. Request as much as it uses"
        elif pod.turned_away:
            cause = "turned a pod away. If that goes on, cordon the node or keep off it"
        else:
            continue
        return Holdup(
            Reason.POD_PENDING,
            f"A node {cause} in the podTemplate. It will be tried again.\n"
            f"{pod.status.get('message') or pod.status['reason']}",
        )
    return None


def _no_room(job: JobView, now: datetime) -> Holdup | None:
    placements = [pod.condition("PodScheduled") for pod in job.pods if pod.live]
    # While any pod has a node, the others are only waiting their turn.
    if not placements or any(each.get("reason") != "Unschedulable" for each in placements):
        return None
    return Holdup(
        Reason.POD_PENDING,
        f"No node has room for Job {job.name}. Wait, add a node, or ask for less with `gpus` or "
        f"the podTemplate.\n{placements[0].get('message')}",
    )


def _backs_off(job: JobView, now: datetime) -> Holdup | None:
    """A Job without a queue is made again instead."""
    if not (job.queue and job.backs_off(now)):
        return None
    return Holdup(
        Reason.POD_PENDING,
        f"Pods of Job {job.name} were evicted or lost, and Kubernetes waits up to ten minutes "
        "before it replaces them. Wait, or delete the Job: it is made again, and queues anew.",
    )
