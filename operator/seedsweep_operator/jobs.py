"""Wraps a pod in a Job that belongs to its sweep, and whose name is the same on every pass."""

from seedsweep.spec import KIND
from seedsweep_operator.job_view import ATTEMPT, LANE, WORK, Step
from seedsweep_operator.pod_template import merge
from seedsweep_operator.settings import Manifest
from seedsweep_operator.sweep import API_VERSION, STEP_LABEL, SWEEP_LABEL, SweepObject

# Eviction, preemption and node loss use up no retries.
_IGNORE_DISRUPTIONS = {
    "rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    ]
}
_QUEUE_LABELS = "kueue.x-k8s.io/"


def single_job(sweep: SweepObject, step: Step, lane: str, pod: Manifest) -> Manifest:
    """A Job of one pod. Its retries span about a minute, which outlasts a restart of the store."""
    limits = {"completions": 1, "parallelism": 1, "backoffLimit": 0 if step is Step.IMAGE else 3}
    return _job(sweep, step, {LANE: lane}, 0, pod, limits)


def indexed_job(
    sweep: SweepObject,
    step: Step,
    pod: Manifest,
    *,
    lane: str,
    work: str,
    number: int,
    indexes: int,
    parallelism: int,
) -> Manifest:
    limits = {
        "completionMode": "Indexed",
        "completions": indexes,
        "parallelism": parallelism,
        "backoffLimitPerIndex": 1,
    }
    return _job(sweep, step, {LANE: lane, WORK: work}, number, pod, limits)


def _job(
    sweep: SweepObject,
    step: Step,
    notes: dict[str, str],
    number: int,
    pod: Manifest,
    limits: Manifest,
) -> Manifest:
    labels = {SWEEP_LABEL: sweep.name, STEP_LABEL: step.value}
    sweep_labels = sweep.body["metadata"].get("labels", {})
    queue = {key: value for key, value in sweep_labels.items() if key.startswith(_QUEUE_LABELS)}
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": sweep.name, "uid": sweep.uid}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": sweep.job_name(step.value, notes[LANE], number),
            "namespace": sweep.namespace,
            "labels": queue | labels,
            "annotations": notes | {ATTEMPT: sweep.attempt},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": limits
        | {
            "podFailurePolicy": _IGNORE_DISRUPTIONS,
            "template": merge(pod, {"metadata": {"labels": labels}}),
        },
    }
