"""What a Job and its pods say, in the reconciler's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import Final

from seedsweep.spec import GROUP
from seedsweep_operator.settings import Manifest
from seedsweep_operator.sweep import STEP_LABEL

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_PATIENCE = timedelta(seconds=20)

# The annotations from which the operator recognises its Jobs after a restart.
ATTEMPT: Final = f"{GROUP}/attempt"
LANE: Final = f"{GROUP}/lane"
WORK: Final = f"{GROUP}/work"


class Step(str, Enum):
    IMAGE = "image"
    PREPARE = "prepare"
    TRAIN = "train"
    REPEAT = "repeat"
    ANALYZE = "analyze"


@dataclass(frozen=True)
class JobView:
    job: Manifest
    pods: Sequence[Manifest] = ()

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])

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
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.job["metadata"]

    @property
    def finished(self) -> bool:
        conditions = self._status.get("conditions") or []
        return any(
            c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions
        )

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

    def pulled_image(self) -> str | None:
        """The reference by digest of the image in which an image Job's shell has run."""
        for container in self._containers():
            ended = container["state"].get("terminated", {})
            if ended.get("exitCode") == 0 and container.get("imageID"):
                return str(container["imageID"]).rpartition("://")[2]
        return None

    def failure(self) -> str:
        """Why it ended without doing its work. Running out of memory explains all other exits."""
        ends = [(c["name"], c["state"].get("terminated")) for c in self._containers()]
        bad = [(name, end) for name, end in ends if end and end["exitCode"]]
        for name, end in bad:
            if end.get("reason") == "OOMKilled":
                return f"Job {self.name}: container {name} ran out of memory; raise its limit."
        evictions = [pod["status"]["message"] for pod in self.pods if "message" in pod["status"]]
        exits = [
            f"container {name} exited with {end['exitCode']}: {end.get('message', '')[-700:]}"
            for name, end in bad
        ]
        causes = evictions[:1] or exits[:2] or ["it ended without storing its result"]
        return f"Job {self.name}: " + "; ".join(cause.strip() for cause in causes)

    def holdup(self, now: datetime) -> str | None:
        """Why it does not start, if that is known."""
        if self.finished or self.deleting:
            return None
        for container in self._containers():
            waiting = container["state"].get("waiting")
            if waiting and waiting.get("reason") not in _ORDINARY_WAITS:
                cause = waiting.get("message") or waiting.get("reason")
                return f"Container {container['name']} of Job {self.name} cannot start: {cause}"
        placements = [
            condition
            for pod in self.pods
            if pod["status"].get("phase") in ("Pending", "Running")
            for condition in pod["status"].get("conditions", [])
            if condition["type"] == "PodScheduled"
        ]
        # While any pod has a node, the others are only waiting their turn.
        if placements and all(each.get("reason") == "Unschedulable" for each in placements):
            return f"No node has room for Job {self.name}: {placements[0].get('message')}"
        created = self.job["metadata"]["creationTimestamp"].replace("Z", "+00:00")
        if not self.pods and now - datetime.fromisoformat(created) > _PATIENCE:
            return f"Job {self.name} has no pods; `kubectl describe job {self.name}` says why."
        return None

    @property
    def _status(self) -> Manifest:
        return self.job.get("status") or {}

    def _annotation(self, name: str) -> str:
        return str(self.job["metadata"].get("annotations", {}).get(name, ""))

    def _containers(self) -> Iterator[Manifest]:
        for pod in self.pods:
            yield from pod["status"].get("containerStatuses", [])
