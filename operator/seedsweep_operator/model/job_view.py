"""What a Job and its pods say, in the reconciler's terms."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import Final

from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.spec import GROUP
from seedsweep_core.sweep_object import STEP_LABEL, Manifest

# The annotations from which the operator recognises its Jobs after a restart.
ATTEMPT: Final = f"{GROUP}/attempt"
LANE: Final = f"{GROUP}/lane"
WORK: Final = f"{GROUP}/work"

QUEUE_LABEL: Final = "kueue.x-k8s.io/queue-name"
OWN_CONTAINERS: Final = ("prepare", "runner", "analysis")
# Until then, a Job without pods or a pod without containers is only on its way.
PATIENCE_SECONDS = 5
# Longer than Kubernetes' first two waits for a replacement, which are 10 and 20 s.
_LONGEST_GAP = timedelta(seconds=30)


class Step(str, Enum):
    IMAGE = "image"
    PREPARE = "prepare"
    TRAIN = "train"
    REPEAT = "repeat"
    INTERIM = "interim"
    ANALYZE = "analyze"


def moment(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00"))


def timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class PodView:
    status: Manifest
    name: str = ""
    uid: str = ""
    gone_by: datetime | None = None
    """The end of its grace period, if it is being deleted."""
    warning: str = ""
    """Its latest event, if that is a warning. It is looked up only for a pod that seems stuck."""

    @property
    def phase(self) -> str:
        return str(self.status.get("phase", "Pending"))

    @property
    def deleting(self) -> bool:
        return self.gone_by is not None

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.ended and not self.deleting

    @property
    def disrupted(self) -> bool:
        """Evicted, preempted or deleted, so its end says nothing about its work."""
        return self.deleting or self.condition("DisruptionTarget").get("status") == "True"

    @property
    def turned_away(self) -> bool:
        """By its node, as when that is shutting down or its GPUs are not ready."""
        return self.status.get("reason") not in (None, "Evicted", "DeadlineExceeded")

    @property
    def killed(self) -> bool:
        """Nothing in a container can send SIGKILL to its first process."""
        ends = self.states("terminated").values()
        explained = "reason" in self.status or any(e.get("reason") == "OOMKilled" for e in ends)
        return not explained and any(end["exitCode"] == 128 + signal.SIGKILL for end in ends)

    @property
    def containers(self) -> list[Manifest]:
        kinds = ("initContainerStatuses", "containerStatuses")
        return [container for kind in kinds for container in self.status.get(kind, [])]

    def condition(self, kind: str) -> Manifest:
        return next((c for c in self.status.get("conditions", []) if c["type"] == kind), {})

    def states(self, kind: str) -> dict[str, Manifest]:
        """Of its containers that are `waiting` or `terminated`, by name."""
        return {c["name"]: c["state"][kind] for c in self.containers if kind in c.get("state", {})}

    @property
    def start_error(self) -> str | None:
        """Of a container that its runtime refused. The pod counts as running, and never ends."""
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
        return (now - moment(placed["lastTransitionTime"])).total_seconds()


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
    def step(self) -> Step:
        return Step(self.job["metadata"]["labels"][STEP_LABEL])

    @property
    def trains(self) -> bool:
        return self.step in (Step.TRAIN, Step.REPEAT)

    @property
    def attempt(self) -> str:
        return self._annotation(ATTEMPT)

    @property
    def lane(self) -> str:
        """Jobs of one lane have pods of one shape, and run one after another."""
        return self._annotation(LANE)

    @property
    def work(self) -> str:
        """The digest of a training Job's assignment."""
        return self._annotation(WORK)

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
                return moment(each["lastTransitionTime"])
        return None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def active(self) -> bool:
        return not self.finished and not self.deleting

    @property
    def store_error(self) -> str | None:
        """The last words of a pod that the store failed."""
        return self._last_words(STORE_EXIT_CODE)

    @property
    def gpu_error(self) -> str | None:
        """The last words of a pod whose node's GPU could not be used. They name the node."""
        return self._last_words(GPU_EXIT_CODE)

    def _last_words(self, exit_code: int) -> str | None:
        for pod in self.pods:
            for name, end in pod.states("terminated").items():
                if name in OWN_CONTAINERS and end["exitCode"] == exit_code:
                    return str(end.get("message", "")).strip().rpartition("\n")[2] or "no message"
        return None

    @property
    def _failed(self) -> bool:
        return self.finished and self._status.get("succeeded", 0) < self.job["spec"]["completions"]

    @property
    def _failed_pods(self) -> list[PodView]:
        return [pod for pod in self.pods if pod.phase == "Failed" and not pod.disrupted]

    @property
    def killed(self) -> bool:
        """It has failed only because its pods were killed or deleted from outside."""
        return self._failed and all(pod.killed for pod in self._failed_pods)

    @property
    def blameless(self) -> bool:
        """It has failed because of the store or a node or, holding no GPU, by being killed."""
        turned_away = any(pod.turned_away for pod in self._failed_pods)
        disrupted = bool(self.pods) and all(pod.disrupted for pod in self.pods)
        outside = self.store_error or self.gpu_error
        causes = (outside, turned_away, disrupted, self.killed and not self.trains)
        return self._failed and any(causes)

    @property
    def counts(self) -> bool:
        """It has ended and used up a try. Any other Job that has ended goes, and is made again."""
        return self.finished and not self.deleting and not self.blameless

    @property
    def parallelism(self) -> int:
        return int(self.job["spec"]["parallelism"])

    @property
    def open_indexes(self) -> int:
        failed = 0
        for span in filter(None, (self._status.get("failedIndexes") or "").split(",")):
            first, _, last = span.partition("-")
            failed += int(last or first) - int(first) + 1
        return int(self.job["spec"]["completions"] - self._status.get("succeeded", 0) - failed)

    @property
    def slots(self) -> int:
        """The most pods that it can have from now on."""
        return 0 if self.finished else min(self.parallelism, self.open_indexes)

    @property
    def running_pods(self) -> int:
        return sum(pod.live and pod.phase == "Running" and not pod.start_error for pod in self.pods)

    def age(self, now: datetime) -> float:
        return (now - moment(self.job["metadata"]["creationTimestamp"])).total_seconds()

    def backs_off(self, now: datetime) -> bool:
        """It has no pod left, and Kubernetes holds back the one that replaces a disrupted pod.

        That wait doubles up to ten minutes, also for failures that the Job's policy ignores.
        Only an Indexed Job keeps the pod that it has yet to replace.
        """
        started = self._status.get("startTime")
        if not (started and self.active) or self.suspended or self.warning:
            return False
        if not all(pod.ended for pod in self.pods):
            return False
        conditions = (each for pod in self.pods for each in pod.status.get("conditions", []))
        changes = [started, *filter(None, (each.get("lastTransitionTime") for each in conditions))]
        disrupted = not self.pods or any(pod.disrupted for pod in self.pods)
        return disrupted and max(map(moment, changes)) + _LONGEST_GAP <= now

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
