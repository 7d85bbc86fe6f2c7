"""Wraps a pod in a Job. The name is the same on every pass, so no Job is created twice."""

from seedsweep_core.spec import KIND
from seedsweep_core.sweep_object import API_VERSION, STEP_LABEL, SWEEP_LABEL, Manifest, SweepObject
from seedsweep_operator.manifests.pod_template import containers, merge
from seedsweep_operator.model.job_view import ASSIGNMENT_ID, ATTEMPT, QUEUE_LABEL, SERIES, JobKind
from seedsweep_operator.retry_policy import RETRIES_PER_INDEX, backoff_limit, pod_failure_policy
from seedsweep_operator.settings import Settings

_KUEUE = "kueue.x-k8s.io/"


def queue_labels(settings: Settings, sweep: SweepObject) -> dict[str, str]:
    own = {key: value for key, value in sweep.labels.items() if key.startswith(_KUEUE)}
    return settings.job_labels | own


def single_job(
    settings: Settings, sweep: SweepObject, kind: JobKind, series: str, pod: Manifest
) -> Manifest:
    limits = {"completions": 1, "parallelism": 1, "backoffLimit": backoff_limit(kind)}
    return _job(settings, sweep, kind, {SERIES: series}, 0, pod, limits)


def indexed_job(
    settings: Settings,
    sweep: SweepObject,
    kind: JobKind,
    pod: Manifest,
    *,
    series: str,
    assignment_id: str,
    number: int,
    indexes: int,
    parallelism: int,
) -> Manifest:
    limits = {
        "completionMode": "Indexed",
        "completions": indexes,
        "parallelism": parallelism,
        "backoffLimitPerIndex": RETRIES_PER_INDEX,
    }
    annotations = {SERIES: series, ASSIGNMENT_ID: assignment_id}
    # Lets Kueue start the Job on part of its quota. It refuses a minimum that is the whole Job.
    if QUEUE_LABEL in queue_labels(settings, sweep) and min(parallelism, indexes) > 1:
        annotations[f"{_KUEUE}job-min-parallelism"] = "1"
    return _job(settings, sweep, kind, annotations, number, pod, limits)


def _job(
    settings: Settings,
    sweep: SweepObject,
    kind: JobKind,
    annotations: dict[str, str],
    number: int,
    pod: Manifest,
    limits: Manifest,
) -> Manifest:
    labels = {SWEEP_LABEL: sweep.name, STEP_LABEL: kind.value}
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": sweep.name, "uid": sweep.uid}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": sweep.job_name(kind.value, annotations[SERIES], number),
            "namespace": sweep.namespace,
            "labels": queue_labels(settings, sweep) | labels,
            "annotations": annotations | {ATTEMPT: sweep.attempt},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": limits
        | {
            "podFailurePolicy": pod_failure_policy(containers(pod), "completionMode" in limits),
            "template": merge(pod, {"metadata": {"labels": labels}}),
        },
    }
