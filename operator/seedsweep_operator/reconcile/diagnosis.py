"""The messages that tell a user why a Job is waiting or has failed, and how to fix it.

A message's first line gives the cause and the fix, and does not change while the cause lasts.
Kubernetes' own text, which can change from one pass to the next, follows on later lines.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from seedsweep_core.status import Reason
from seedsweep_operator.model.job_view import (
    NORMAL_START_SECONDS,
    QUEUE_LABEL,
    JobKind,
    JobView,
    PodView,
    parse_time,
)
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.retry_policy import JobOutcome, awaits_new_pod, outcome_of, used_a_try

_NORMAL_WAIT_REASONS = (None, "ContainerCreating", "PodInitializing")
_OVERDUE = timedelta(seconds=15)
_RECENT = timedelta(minutes=5)


@dataclass(frozen=True)
class Wait:
    message: str
    reason: Reason = Reason.POD_PENDING


def explain_wait(jobs: Iterable[JobView], now: datetime) -> Wait | None:
    """Causes that the user can fix are reported before those that only take time."""
    needed = [job for job in jobs if job.kind is not JobKind.INTERIM]
    fixable = (_cannot_start, _not_admitted, _store_failed, _gpu_failed, _ran_out_of_memory)
    # While any pod trains, the others are only waiting for their turn.
    no_room = () if any(job.trains and job.placed_pods for job in needed) else (_unschedulable,)
    for check in (_stuck_terminating, *fixable, _killed, *no_room, _evicted, _not_replaced):
        for job in needed:
            if (check is _stuck_terminating or not job.deleting) and (wait := check(job, now)):
                return wait
    return None


def waiting_for_first_gpu(seen: Observation) -> dict[str, datetime]:
    """If no training pod has a node: since when one has waited, for each kind of GPU."""
    jobs = [job for job in seen.training_jobs if job.active]
    since: dict[str, datetime] = {}
    for job in [] if any(job.placed_pods for job in jobs) else jobs:
        for pod in job.pods:
            if pod.live and pod.created and _is_unschedulable(pod):
                since |= {gpu: min(since.get(gpu, pod.created), pod.created) for gpu in job.gpus}
    return since


def _is_unschedulable(pod: PodView) -> bool:
    return pod.condition("PodScheduled").get("reason") == "Unschedulable"


def explain_start_failure(pod: PodView) -> str | None:
    """Why a pod that has been given a node cannot start, if something is wrong."""
    if pod.start_error:
        return (
            "A node refuses to start a container. Check that its NVIDIA driver suits the image, "
            f"and check the mounts and workingDir in the podTemplate.\n{pod.start_error}"
        )
    waiting = pod.states("waiting")
    for container in pod.containers:
        state = waiting.get(container["name"], {})
        if (reason := state.get("reason")) in _NORMAL_WAIT_REASONS:
            continue
        if "Image" in reason or reason == "RegistryUnavailable":
            cause = (
                f"The image {container.get('image')} cannot be pulled. "
                "Push it, correct its name, or add a Secret to imagePullSecrets."
            )
        else:
            cause = (
                f"Container {container['name']} cannot start. "
                "Create the Secret or ConfigMap that it needs, or correct the podTemplate."
            )
        return f"{cause}\n{state.get('message') or reason}"
    if pod.warning:
        return (
            "A pod cannot be set up on its node. Create the Secret, ConfigMap or volume that it "
            f"needs, or correct the podTemplate.\n{pod.warning}"
        )
    return None


def out_of_memory(job: JobView, since: datetime | None = None) -> str | None:
    """A container is marked OOMKilled even if the kernel killed only one of its processes."""
    for pod in job.pods:
        for name, end in pod.states("terminated").items():
            if end.get("reason") == "OOMKilled" and not (
                since and parse_time(end["finishedAt"]) < since
            ):
                place = "the podTemplate" if job.trains else f"the chart's resources.{name}"
                return f"The container {name} ran out of memory. Raise its memory in {place}."
    return None


def explain_crash(pod: PodView) -> str | None:
    """What killed a pod, if one of its runs may be to blame."""
    if not pod.crashed:
        return None
    if pod.status.get("reason") == "Evicted":
        words = str(pod.status.get("message", "")).strip()[:300]
        return f"The node evicted the pod. Give it more memory or disk in the podTemplate. {words}"
    ends = pod.states("terminated")
    for name, end in ends.items():
        if end.get("reason") == "OOMKilled":
            return f"The container {name} ran out of memory. Raise its memory in the podTemplate."
    exits = (f"The container {name} exited with {end['exitCode']}." for name, end in ends.items())
    last_words = (end.get("message", "").strip().rpartition("\n")[2] for end in ends.values())
    return " ".join([*exits, *last_words]).strip()[:400]


def explain_failure(job: JobView) -> str:
    """Why a Job ended without its result. Running out of memory explains any other exit code."""
    if cause := out_of_memory(job):
        return f"Job {job.name}: {cause}"
    pods = [pod for pod in job.pods if not pod.disrupted]
    evictions = [pod.status["message"] for pod in pods if "message" in pod.status]
    exits = [
        f"container {name} exited with {end['exitCode']}: {end.get('message', '')[-700:]}"
        for pod in pods
        for name, end in pod.states("terminated").items()
        if end["exitCode"]
    ]
    causes = evictions[:1] or exits[:2] or ["it ended without storing its result"]
    return f"Job {job.name}: " + "; ".join(cause.strip() for cause in causes)


def _stuck_terminating(job: JobView, now: datetime) -> Wait | None:
    """Kubernetes replaces a pod only once it has ended, which a lost node never reports."""
    for pod in job.pods:
        if pod.deletion_time and pod.deletion_time + _OVERDUE < now and not pod.ended:
            return Wait(
                f"Pod {pod.name} does not stop, so it cannot be replaced. If its node is lost, "
                "delete the Node, or taint it node.kubernetes.io/out-of-service:NoExecute."
            )
    return None


def _cannot_start(job: JobView, now: datetime) -> Wait | None:
    causes = (explain_start_failure(pod) for pod in job.pods if pod.live)
    return next((Wait(cause) for cause in causes if cause), None)


def _not_admitted(job: JobView, now: datetime) -> Wait | None:
    if job.active and job.suspended and job.age(now) >= NORMAL_START_SECONDS:
        message = (
            f"Job {job.name} is waiting for admission to the queue {job.queue}. Run `kubectl get "
            f"workloads` to see why. To use another queue, set the sweep's label {QUEUE_LABEL}."
            if job.queue
            else f"Job {job.name} has been suspended. Delete it, and it will be created again."
        )
        return Wait(message, Reason.QUEUED)
    if job.active and job.warning:
        cause = "A quota" if "quota" in job.warning else "A policy"
        return Wait(
            f"{cause} forbids the pods of Job {job.name}. Ask your administrator to change it, or "
            f"request less in the sweep.\n{job.warning}",
            Reason.JOB_REFUSED,
        )
    return None


def _store_failed(job: JobView, now: datetime) -> Wait | None:
    if job.store_error is None or job.running_pods or used_a_try(job):
        return None
    return Wait(
        "The sweep's pods cannot use the store, and will try again. Check the store's server and "
        f"this namespace's credentials.\n{job.store_error}",
        Reason.STORE_UNAVAILABLE,
    )


def _gpu_failed(job: JobView, now: datetime) -> Wait | None:
    if job.gpu_error is None or used_a_try(job):
        return None
    return Wait(
        "A node's GPU does not work. The runs do not count as failed, and will be tried again. "
        f"Repair or cordon the node, or exclude it in the podTemplate.\n{job.gpu_error}",
        Reason.GPU_UNUSABLE,
    )


def _ran_out_of_memory(job: JobView, now: datetime) -> Wait | None:
    cause = out_of_memory(job, since=now - _RECENT)
    return Wait(cause, Reason.OUT_OF_MEMORY) if cause else None


def _killed(job: JobView, now: datetime) -> Wait | None:
    if outcome_of(job) is not JobOutcome.INTERRUPTED:
        return None
    return Wait(
        f"The pods of Job {job.name} were killed, so it will be created again. If nobody killed "
        "them, their node may be short of memory: raise their request in the chart's resources."
    )


def _unschedulable(job: JobView, now: datetime) -> Wait | None:
    placements = [pod.condition("PodScheduled") for pod in job.pods if pod.live]
    # While any pod has a node, the others are only waiting for their turn.
    if not placements or any(each.get("reason") != "Unschedulable" for each in placements):
        return None
    return Wait(
        f"No node has room for Job {job.name}. Wait, add a node, or request less with `gpus` or "
        f"the podTemplate.\n{placements[0].get('message')}"
    )


def _evicted(job: JobView, now: datetime) -> Wait | None:
    """These pods are retried without limit, so without a message the sweep would loop silently."""
    for pod in () if job.running_pods or used_a_try(job) else job.pods:
        if pod.status.get("reason") == "Evicted":
            cause = "evicted a pod for lack of memory or disk. Request as much as the pod uses"
        elif pod.rejected:
            cause = "rejected a pod. If that keeps happening, cordon the node or exclude it"
        else:
            continue
        return Wait(
            f"A node {cause} in the podTemplate. The pod will be tried again.\n"
            f"{pod.status.get('message') or pod.status['reason']}"
        )
    return None


def _not_replaced(job: JobView, now: datetime) -> Wait | None:
    """Only a Job under Kueue waits for this. The retry policy creates any other Job again."""
    if not (job.queue and awaits_new_pod(job, now)):
        return None
    return Wait(
        f"Pods of Job {job.name} were evicted or lost, and Kubernetes waits up to ten minutes "
        "before it replaces them. Wait, or delete the Job so that a new one joins the queue."
    )
