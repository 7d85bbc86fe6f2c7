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


def job_manifest(
    settings: Settings,
    sweep: SweepObject,
    kind: JobKind,
    series: str,
    pod: Manifest,
    *,
    assignment_id: str = "",
    number: int = 0,
    indexes: int = 1,
    parallelism: int = 1,
) -> Manifest:
    """A Job with an assignment is an Indexed Job that trains. Any other Job has a single pod."""
    labels = {SWEEP_LABEL: sweep.name, STEP_LABEL: kind.value}
    annotations = {SERIES: series, ATTEMPT: sweep.attempt}
    spec = {
        "completions": indexes,
        "parallelism": parallelism,
        "podFailurePolicy": pod_failure_policy(containers(pod), indexed=bool(assignment_id)),
        "template": merge(pod, {"metadata": {"labels": labels}}),
    }
    if assignment_id:
        annotations[ASSIGNMENT_ID] = assignment_id
        spec |= {"completionMode": "Indexed", "backoffLimitPerIndex": RETRIES_PER_INDEX}
    else:
        spec["backoffLimit"] = backoff_limit(kind)
    # Lets Kueue start the Job on part of its quota. It refuses a minimum that is the whole Job.
    if QUEUE_LABEL in queue_labels(settings, sweep) and min(parallelism, indexes) > 1:
        annotations[f"{_KUEUE}job-min-parallelism"] = "1"
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": sweep.name, "uid": sweep.uid}
    metadata = {
        "name": sweep.job_name(kind.value, series, number),
        "namespace": sweep.namespace,
        "labels": queue_labels(settings, sweep) | labels,
        "annotations": annotations,
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
