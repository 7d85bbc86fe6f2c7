"""Wraps a pod in a Job that belongs to its sweep, and whose name is the same on every pass."""

from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.spec import KIND
from seedsweep_core.sweep_object import API_VERSION, STEP_LABEL, SWEEP_LABEL, Manifest, SweepObject
from seedsweep_operator.manifests.pod_template import containers, merge
from seedsweep_operator.model.job_view import ATTEMPT, LANE, OWN_CONTAINERS, QUEUE_LABEL, WORK, Step
from seedsweep_operator.settings import Settings

_KUEUE = "kueue.x-k8s.io/"


def queue_labels(settings: Settings, sweep: SweepObject) -> dict[str, str]:
    own = {key: value for key, value in sweep.labels.items() if key.startswith(_KUEUE)}
    return settings.job_labels | own


def single_job(
    settings: Settings, sweep: SweepObject, step: Step, lane: str, pod: Manifest
) -> Manifest:
    limits = {"completions": 1, "parallelism": 1, "backoffLimit": 0 if step is Step.IMAGE else 3}
    return _job(settings, sweep, step, {LANE: lane}, 0, pod, limits)


def indexed_job(
    settings: Settings,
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
    notes = {LANE: lane, WORK: work}
    # Lets Kueue start the Job on part of its quota. It refuses a minimum that is the whole Job.
    if QUEUE_LABEL in queue_labels(settings, sweep) and min(parallelism, indexes) > 1:
        notes[f"{_KUEUE}job-min-parallelism"] = "1"
    return _job(settings, sweep, step, notes, number, pod, limits)


def _failure_policy(pod: Manifest, indexed: bool) -> Manifest:
    """Eviction, preemption and node loss use up no retries.

    A pod that the store or its GPU fails gets none from Kubernetes, whose waits grow to many
    minutes. The operator makes its Job again.
    """
    disruption = [{"type": "DisruptionTarget", "status": "True"}]
    rules: list[Manifest] = [{"action": "Ignore", "onPodConditions": disruption}]
    for name in sorted(containers(pod).keys() & OWN_CONTAINERS):
        exits = {
            "containerName": name,
            "operator": "In",
            "values": [GPU_EXIT_CODE, STORE_EXIT_CODE],
        }
        rules.append({"action": "FailIndex" if indexed else "FailJob", "onExitCodes": exits})
    return {"rules": rules}


def _job(
    settings: Settings,
    sweep: SweepObject,
    step: Step,
    notes: dict[str, str],
    number: int,
    pod: Manifest,
    limits: Manifest,
) -> Manifest:
    labels = {SWEEP_LABEL: sweep.name, STEP_LABEL: step.value}
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": sweep.name, "uid": sweep.uid}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": sweep.job_name(step.value, notes[LANE], number),
            "namespace": sweep.namespace,
            "labels": queue_labels(settings, sweep) | labels,
            "annotations": notes | {ATTEMPT: sweep.attempt},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": limits
        | {
            "podFailurePolicy": _failure_policy(pod, indexed="completionMode" in limits),
            "template": merge(pod, {"metadata": {"labels": labels}}),
        },
    }
