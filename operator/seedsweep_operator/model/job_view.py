"""Read-only views of a Job and its pods. `retry_policy` decides what a failure means."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Final

from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.spec import GROUP
from seedsweep_core.sweep_object import STEP_LABEL, Manifest

# The annotations from which the operator recognises its Jobs after a restart or an upgrade.
ATTEMPT: Final = f"{GROUP}/attempt"
SERIES: Final = f"{GROUP}/lane"
ASSIGNMENT_ID: Final = f"{GROUP}/work"

QUEUE_LABEL: Final = "kueue.x-k8s.io/queue-name"
OWN_CONTAINERS: Final = ("prepare", "runner", "analysis")
# For this long, it is normal for a Job to have no pods, or for a pod to have no containers.
NORMAL_START_SECONDS = 5


class JobKind(str, Enum):
    """The values of the `step` label. REPEAT trains a seed again, to check determinism."""

    IMAGE = "image"
    PREPARE = "prepare"
    TRAIN = "train"
    REPEAT = "repeat"
    INTERIM = "interim"
    ANALYZE = "analyze"


def parse_time(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00"))


def timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class PodView:
    status: Manifest
    name: str = ""
    uid: str = ""
    deletion_time: datetime | None = None
    """The end of its grace period, if it is being deleted."""
    warning: str = ""
    """Its latest event, if that is a warning. It is looked up only for a pod that seems stuck."""
    created: datetime | None = None
    spec: Manifest = field(default_factory=dict)

    @property
    def node(self) -> str:
        """Empty until the pod has been given one."""
        return str(self.spec.get("nodeName", ""))

    @property
    def phase(self) -> str:
        return str(self.status.get("phase", "Pending"))

    @property
    def deleting(self) -> bool:
        return self.deletion_time is not None

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.ended and not self.deleting

    @property
    def disrupted(self) -> bool:
        """Whether it was evicted, preempted or deleted, which says nothing about its own code."""
        return self.deleting or self.condition("DisruptionTarget").get("status") == "True"

    @property
    def rejected(self) -> bool:
        """Whether its node refused it, as happens during a shutdown or before GPUs are ready."""
        return self.status.get("reason") not in (None, "Evicted", "DeadlineExceeded")

    @property
    def killed(self) -> bool:
        """Whether it got SIGKILL from outside: a container cannot send that to its own PID 1."""
        ends = self.states("terminated").values()
        explained = "reason" in self.status or any(e.get("reason") == "OOMKilled" for e in ends)
        return not explained and any(end["exitCode"] == 128 + signal.SIGKILL for end in ends)

    @property
    def crashed(self) -> bool:
        """Whether it died of something that its own runs may have done."""
        if self.phase != "Failed" or self.status.get("reason") == "Evicted":
            return self.phase == "Failed"
        if self.disrupted or self.rejected or self.killed:
            return False
        ends = self.states("terminated")
        codes = {end["exitCode"] for name, end in ends.items() if name in OWN_CONTAINERS}
        lost = any("Unknown" in end.get("reason", "") for end in ends.values())  # in a reboot
        return not lost and codes.isdisjoint((STORE_EXIT_CODE, GPU_EXIT_CODE))

    @property
    def containers(self) -> list[Manifest]:
        kinds = ("initContainerStatuses", "containerStatuses")
        return [container for kind in kinds for container in self.status.get(kind, [])]

    def condition(self, kind: str) -> Manifest:
        return next((c for c in self.status.get("conditions", []) if c["type"] == kind), {})

    def states(self, kind: str) -> dict[str, Manifest]:
        """The details of its containers in the state `waiting` or `terminated`, by name."""
        return {c["name"]: c["state"][kind] for c in self.containers if kind in c.get("state", {})}

    @property
    def start_error(self) -> str | None:
        """The error of a container that could not start. Its pod stays Running for ever."""
        for name, end in self.states("terminated").items():
            if end.get("reason") in ("StartError", "ContainerCannotRun") and self.live:
                return f"{name}: {end.get('message', '')[-700:]}"
        return None

    def seconds_starting(self, now: datetime) -> float:
        """How long it has had a node without all its containers having started."""
        placed = self.condition("PodScheduled")
        starting = self.phase == "Pending" or self.start_error
        if not starting or self.deleting or placed.get("status") != "True":
            return 0
        return (now - parse_time(placed["lastTransitionTime"])).total_seconds()


@dataclass(frozen=True)
class JobView:
    job: Manifest
    pods: Sequence[PodView] = ()
    warning: str = ""
    """Its latest event, if that is a warning. It is looked up only while it has no live pod."""

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.job["metadata"]["uid"])

    @property
    def number(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def kind(self) -> JobKind:
        return JobKind(self.job["metadata"]["labels"][STEP_LABEL])

    @property
    def trains(self) -> bool:
        return self.kind in (JobKind.TRAIN, JobKind.REPEAT)

    @property
    def attempt(self) -> str:
        return self._annotation(ATTEMPT)

    @property
    def series(self) -> str:
        """Identifies Jobs that run one after another for the same purpose.

        It is the pod shape's digest for a training Job, and the output's key for an analysis.
        """
        return self._annotation(SERIES)

    @property
    def assignment_id(self) -> str:
        """The digest of a training Job's assignment."""
        return self._annotation(ASSIGNMENT_ID)

    @property
    def queue(self) -> str | None:
        """Kueue's queue. Kueue owns the parallelism and the `suspend` of a Job that has one."""
        name: str | None = self.job["metadata"]["labels"].get(QUEUE_LABEL)
        return name

    @property
    def suspended(self) -> bool:
        return bool(self.job["spec"].get("suspend"))

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.job["metadata"]

    @property
    def finished_at(self) -> datetime | None:
        for each in self._status.get("conditions") or []:
            if each["type"] in ("Complete", "Failed") and each["status"] == "True":
                return parse_time(each["lastTransitionTime"])
        return None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def active(self) -> bool:
        return not self.finished and not self.deleting

    @property
    def store_error(self) -> str | None:
        """The last line of output of a pod that exited because it could not use the store."""
        return self._exit_message(STORE_EXIT_CODE)

    @property
    def gpu_error(self) -> str | None:
        """The last line of output of a pod that could not use its GPU. It names the node."""
        return self._exit_message(GPU_EXIT_CODE)

    def _exit_message(self, exit_code: int) -> str | None:
        for pod in self.pods:
            for name, end in pod.states("terminated").items():
                if name in OWN_CONTAINERS and end["exitCode"] == exit_code:
                    return str(end.get("message", "")).strip().rpartition("\n")[2] or "no message"
        return None

    @property
    def succeeded(self) -> bool:
        return bool(self._status.get("succeeded", 0) >= self.job["spec"]["completions"])

    @property
    def start_time(self) -> str | None:
        return self._status.get("startTime")

    @property
    def parallelism(self) -> int:
        return int(self.job["spec"]["parallelism"])

    @property
    def open_indexes(self) -> int:
        failed = 0
        for span in filter(None, (self._status.get("failedIndexes") or "").split(",")):
            first, _, last = span.partition("-")
            failed += int(last or first) - int(first) + 1
        # The Job's status lags behind its pods by a second or two.
        succeeded = sum(pod.phase == "Succeeded" and not pod.deleting for pod in self.pods)
        succeeded = max(succeeded, self._status.get("succeeded", 0))
        return max(int(self.job["spec"]["completions"] - succeeded - failed), 0)

    @property
    def max_pods(self) -> int:
        """The most pods that it can have from now on."""
        return 0 if self.finished else min(self.parallelism, self.open_indexes)

    @property
    def running_pods(self) -> int:
        return sum(pod.live and pod.phase == "Running" and not pod.start_error for pod in self.pods)

    @property
    def placed_pods(self) -> int:
        return sum(pod.live and bool(pod.node) for pod in self.pods)

    @property
    def gpus(self) -> set[str]:
        """The names of the extended resources that its pods ask for."""
        containers = self.job["spec"]["template"]["spec"]["containers"]
        limits = (each.get("resources", {}).get("limits", {}) for each in containers)
        return {
            name for each in limits for name, n in each.items() if "/" in name and str(n) != "0"
        }

    @property
    def created(self) -> datetime:
        return parse_time(self.job["metadata"]["creationTimestamp"])

    def age(self, now: datetime) -> float:
        return (now - self.created).total_seconds()

    def pulled_image(self) -> str | None:
        """The reference by digest of the image in which an image Job's shell has run."""
        for container in (each for pod in self.pods for each in pod.containers):
            ended = container["state"].get("terminated", {})
            if ended.get("exitCode") == 0 and container.get("imageID"):
                return str(container["imageID"]).rpartition("://")[2]
        return None

    @property
    def _status(self) -> Manifest:
        return self.job.get("status") or {}

    def _annotation(self, name: str) -> str:
        return str(self.job["metadata"].get("annotations", {}).get(name, ""))
