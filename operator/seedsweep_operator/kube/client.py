"""The operator's requests to the cluster: reading sweeps and Jobs, and changing them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus

from seedsweep_core.spec import KIND
from seedsweep_core.status import Status
from seedsweep_core.sweep_object import API_VERSION, PLURAL, SWEEP_LABEL, Manifest, SweepObject
from seedsweep_operator.kube.api import Api, ApiError
from seedsweep_operator.model.job_view import NORMAL_START_SECONDS, JobView, PodView, parse_time

_PODS_EXPLAINED = 3
_GONE_OR_CHANGED = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class RefusedError(Exception):
    """The API server refused a Job, either as `invalid` or because of a quota or a policy."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(str(error))
        policy = error.status == HTTPStatus.FORBIDDEN or "denied" in str(error)
        self.invalid = not policy


class KubeClient:
    def __init__(self, api: Api) -> None:
        self._api = api

    def serves_sweeps(self, namespace: str) -> bool:
        try:
            self._api.call("GET", namespace, PLURAL, limit="1")
        except ApiError:
            return False
        return True

    def sweeps(self, namespace: str) -> Iterator[SweepObject]:
        return map(SweepObject, self._api.list(namespace, PLURAL))

    def read_sweep(
        self, namespace: str, name: str, now: datetime
    ) -> tuple[SweepObject, list[JobView]] | None:
        """Reads a sweep and its Jobs from the server, because a watch can miss a brand-new Job.

        The order matters. Jobs come first, so that none belongs to a later edit than the sweep.
        Pods come last, so that a Job that has ended comes with the pods that explain why.
        """
        selector = f"{SWEEP_LABEL}={name}"
        jobs = list(self._api.list(namespace, "jobs", labelSelector=selector))
        body = self._api.call("GET", namespace, f"{PLURAL}/{name}", ignore=(HTTPStatus.NOT_FOUND,))
        if body is None or "deletionTimestamp" in body["metadata"]:
            return None
        sweep = SweepObject(body)
        jobs = [job for job in jobs if _owner(job) == sweep.uid]
        pods = defaultdict(list)
        for pod in self._api.list(namespace, "pods", labelSelector=selector) if jobs else ():
            pods[_owner(pod)].append(_pod_view(pod))
        views = (JobView(job, pods[job["metadata"]["uid"]]) for job in jobs)
        return sweep, [self._with_warnings(namespace, view, now) for view in views]

    def pods_of(self, namespace: str, name: str) -> list[PodView]:
        """Includes the pods that have outlived their Job or their sweep."""
        pods = self._api.list(namespace, "pods", labelSelector=f"{SWEEP_LABEL}={name}")
        return [_pod_view(pod) for pod in pods]

    def _with_warnings(self, namespace: str, job: JobView, now: datetime) -> JobView:
        """Adds warning events, which alone say why a pod was not created or cannot mount."""
        if not job.active or job.suspended or job.age(now) < NORMAL_START_SECONDS:
            return job
        if not any(pod.live for pod in job.pods):
            return replace(job, warning=self._warning(namespace, job.uid))
        slow = [pod for pod in job.pods if pod.seconds_starting(now) > NORMAL_START_SECONDS]
        warnings = {pod.uid: self._warning(namespace, pod.uid) for pod in slow[:_PODS_EXPLAINED]}
        return replace(job, pods=[replace(p, warning=warnings.get(p.uid, "")) for p in job.pods])

    def _warning(self, namespace: str, uid: str) -> str:
        events = self._api.list(namespace, "events", fieldSelector=f"involvedObject.uid={uid}")
        # The scheduler's events lack this timestamp, and no longer apply once a pod has a node.
        dated = [
            each
            for each in events
            if each.get("lastTimestamp") and "Schedul" not in each.get("reason", "")
        ]
        latest = max(
            dated, key=lambda each: (each["lastTimestamp"], each.get("type", "")), default={}
        )
        return str(latest.get("message", "")) if latest.get("type") == "Warning" else ""

    def create_job(self, manifest: Manifest, dry_run: bool = False) -> None:
        namespace = manifest["metadata"]["namespace"]
        # Strict, or a misspelt field of a podTemplate would be dropped.
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        try:
            self._api.call("POST", namespace, "jobs", manifest, (HTTPStatus.CONFLICT,), **query)
        except ApiError as error:
            if error.status not in (400, 403, 413, 422):
                raise
            if (refusal := RefusedError(error)).invalid or not dry_run:
                raise refusal from error

    def resize_job(self, namespace: str, name: str, parallelism: int) -> None:
        change = {"spec": {"parallelism": parallelism}}
        self._api.call("PATCH", namespace, f"jobs/{name}", change, ignore=(HTTPStatus.NOT_FOUND,))

    def delete_job(self, namespace: str, job: JobView) -> None:
        """With foreground deletion, the Job stays listed until its pods have gone."""
        options = {"propagationPolicy": "Foreground", "preconditions": {"uid": job.uid}}
        self._api.call("DELETE", namespace, f"jobs/{job.name}", options, ignore=_GONE_OR_CHANGED)

    def write_status(self, sweep: SweepObject, status: Status) -> bool:
        """Returns False, and writes nothing, if the sweep has changed since it was read."""
        body = sweep.body | {"status": status.model_dump(mode="json", exclude_none=True)}
        path = f"{PLURAL}/{sweep.name}/status"
        return (
            self._api.call("PUT", sweep.namespace, path, body, ignore=_GONE_OR_CHANGED) is not None
        )

    def post_event(
        self, sweep: SweepObject, reason: str, message: str, time: str, *, warning: bool
    ) -> None:
        subject = {"apiVersion": API_VERSION, "kind": KIND, "name": sweep.name, "uid": sweep.uid}
        event = {
            "metadata": {"generateName": f"{sweep.name}-"},
            "involvedObject": subject | {"namespace": sweep.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "firstTimestamp": time,
            "lastTimestamp": time,
            "source": {"component": "seedsweep-operator"},
        }
        self._api.call("POST", sweep.namespace, "events", event)


def _pod_view(pod: Manifest) -> PodView:
    head = pod["metadata"]
    deletion_time = parse_time(head["deletionTimestamp"]) if "deletionTimestamp" in head else None
    created = parse_time(head["creationTimestamp"])
    return PodView(
        pod["status"], head["name"], head["uid"], deletion_time, "", created, pod["spec"]
    )


def _owner(child: Manifest) -> str | None:
    return next((each["uid"] for each in child["metadata"].get("ownerReferences", [])), None)
