"""The operator's requests to the Kubernetes API, in plain dictionaries."""

import json
from collections import defaultdict
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from kubernetes import client
from kubernetes.client.exceptions import ApiException

from seedsweep.spec import GROUP, KIND, VERSION
from seedsweep_operator.job_view import JobView
from seedsweep_operator.settings import Manifest
from seedsweep_operator.status import Status
from seedsweep_operator.sweep import API_VERSION, PLURAL, SWEEP_LABEL, SweepObject

_TIMEOUT_SECONDS = 30


class RefusedError(Exception):
    """The API server will not take a Job, because it is `invalid` or because of a policy."""

    def __init__(self, error: ApiException) -> None:
        super().__init__(json.loads(error.body or "{}").get("message", error.reason))
        self.invalid = error.status != HTTPStatus.FORBIDDEN


def _call(request: Callable[..., Any], *arguments: Any, unless: int = 0, **options: Any) -> Any:
    """The response's JSON, or None if its status is `unless`."""
    try:
        response = request(
            *arguments, _preload_content=False, _request_timeout=_TIMEOUT_SECONDS, **options
        )
    except ApiException as error:
        if error.status == unless:
            return None
        raise
    return json.loads(response.data)


def _owner(child: Manifest) -> str | None:
    return next((each["uid"] for each in child["metadata"].get("ownerReferences", [])), None)


def _sweeps(namespace: str) -> tuple[str, ...]:
    return GROUP, VERSION, namespace, PLURAL


def _jobs(namespace: str) -> tuple[str, ...]:
    return "batch", "v1", namespace, "jobs"


class Kube:
    def __init__(self) -> None:
        connection = client.ApiClient()
        # Also for Jobs: the client's own Job class drops the fields that it does not know.
        self._objects = client.CustomObjectsApi(connection)
        self._core = client.CoreV1Api(connection)

    def serves_sweeps(self, namespace: str) -> bool:
        try:
            _call(self._objects.list_namespaced_custom_object, *_sweeps(namespace), limit=1)
        except ApiException:
            return False
        return True

    def sweep(self, namespace: str, name: str) -> SweepObject | None:
        get = self._objects.get_namespaced_custom_object
        body = _call(get, *_sweeps(namespace), name, unless=HTTPStatus.NOT_FOUND)
        return SweepObject(body) if body and "deletionTimestamp" not in body["metadata"] else None

    def jobs(self, sweep: SweepObject) -> list[JobView]:
        """Read afresh, not from a watch, which could lag behind the Job that was just made."""
        labelled: Manifest = {"label_selector": f"{SWEEP_LABEL}={sweep.name}"}
        jobs = _call(
            self._objects.list_namespaced_custom_object, *_jobs(sweep.namespace), **labelled
        )
        pods = defaultdict(list)
        for pod in _call(self._core.list_namespaced_pod, sweep.namespace, **labelled)["items"]:
            pods[_owner(pod)].append({"status": pod["status"]})
        owned = [job for job in jobs["items"] if _owner(job) == sweep.uid]
        return [JobView(job, pods[job["metadata"]["uid"]]) for job in owned]

    def create_job(self, manifest: Manifest) -> None:
        try:
            _call(
                self._objects.create_namespaced_custom_object,
                *_jobs(manifest["metadata"]["namespace"]),
                manifest,
                field_validation="Strict",  # or a misspelt field of a podTemplate would be dropped
                unless=HTTPStatus.CONFLICT,
            )
        except ApiException as error:
            if error.status in (400, 403, 422):
                raise RefusedError(error) from error
            raise

    def resize_job(self, namespace: str, name: str, parallelism: int) -> None:
        patch = self._objects.patch_namespaced_custom_object
        change = {"spec": {"parallelism": parallelism}}
        _call(patch, *_jobs(namespace), name, change, unless=HTTPStatus.NOT_FOUND)

    def delete_job(self, namespace: str, name: str) -> None:
        """In the foreground: the Job is listed, and counts, until its pods have gone."""
        delete = self._objects.delete_namespaced_custom_object
        _call(
            delete,
            *_jobs(namespace),
            name,
            propagation_policy="Foreground",
            unless=HTTPStatus.NOT_FOUND,
        )

    def write_status(self, sweep: SweepObject, status: Status) -> bool:
        """False if the sweep has changed since it was read."""
        body = sweep.body | {"status": status.model_dump(mode="json", exclude_none=True)}
        replace = self._objects.replace_namespaced_custom_object_status
        written = _call(
            replace, *_sweeps(sweep.namespace), sweep.name, body, unless=HTTPStatus.CONFLICT
        )
        return written is not None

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
        _call(self._core.create_namespaced_event, sweep.namespace, event)
