"""Reads the heartbeats of a sweep's pods, and what the operator has stored beside them."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from seedsweep_core.documents import D
from seedsweep_core.messages import Grant, Heartbeat, grant_key
from seedsweep_core.store import Store
from seedsweep_operator.model.job_view import JobView
from seedsweep_operator.model.worker import Crash, Worker, crash_key

_KEY = re.compile(r"([0-9a-f]+)/[0-9]{1,6}-([\w-]+)\.json")
_LARGEST = 1e9


class WorkerReader:
    """What can no longer change is not read again."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix
        self._last_beats: dict[str, Heartbeat | None] = {}
        self._crashes: dict[str, Crash | None] = {}

    def read(self, jobs: Sequence[JobView]) -> list[Worker]:
        """In the order in which they last wrote."""
        keys = set(self._store.keys(self._prefix))
        job_of = {job.assignment_id: job for job in jobs}
        pod_of = {pod.name: pod for job in jobs for pod in job.pods}

        def read_one(key: str) -> Worker | None:
            if not (name := _KEY.fullmatch(key, len(self._prefix))):
                return None
            job, pod = job_of.get(name[1]), pod_of.get(name[2])
            exists = bool(job and not job.finished and not (pod and pod.ended))
            beat = self._last_beats.get(key)
            if key not in self._last_beats or (exists and not (beat and beat.state != "running")):
                beat = self._heartbeat(key, name[2])
                self._last_beats.pop(key, None)
                if not exists or (beat and beat.state != "running"):
                    self._last_beats[key] = beat
            if crash_key(key) in keys and key not in self._crashes:
                self._crashes[key] = self._find(Crash, crash_key(key))
            # Read after the heartbeat, so that no grant is missed that the pod has yet to see.
            grant = self._find(Grant, grant_key(key)) if exists and pod else None
            return Worker(key, beat, job, pod, grant, self._crashes.get(key)) if beat else None

        workers = filter(None, self._store.map(read_one, sorted(keys)))
        return sorted(workers, key=lambda each: each.beat.at.timestamp())

    def _heartbeat(self, key: str, pod: str) -> Heartbeat | None:
        beat = self._find(Heartbeat, key)
        if beat is None or beat.pod not in ("", pod) or not 1970 < beat.at.year < 9999:
            return None
        numbers = (beat.seconds, beat.gpus, beat.stored, beat.begun, beat.retries, beat.granted)
        counts = (count for each in beat.outcomes.values() for count in (each.ok, each.bad))
        return beat if all(0 <= number <= _LARGEST for number in (*numbers, *counts)) else None

    def _find(self, kind: type[D], key: str) -> D | None:
        """An invalid document is ignored. At worst, a run is then trained twice."""
        try:
            return kind.model_validate_json(self._store.get(key) or b"")
        except ValidationError:
            return None
