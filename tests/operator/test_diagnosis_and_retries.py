"""When a Job is held up, when its failure is its own, and how many pods it can still have."""

from dataclasses import replace
from datetime import timedelta

import pytest

from harness.sweeps import NOW
from seedsweep_core.sweep_object import STEP_LABEL
from seedsweep_operator.model.job_view import JobView, PodView, timestamp
from seedsweep_operator.reconcile.diagnosis import explain_wait
from seedsweep_operator.retry_policy import JobOutcome, outcome_of, used_a_try

HOUR = timedelta(hours=1)
FAILED = [{"type": "Failed", "status": "True", "lastTransitionTime": timestamp(NOW)}]


def view(*pods, **status):
    metadata = {"name": "job-0", "labels": {STEP_LABEL: "train"}}
    job = {"metadata": metadata, "spec": {"completions": 9, "parallelism": 4}, "status": status}
    return JobView(job, pods)


def placed(phase="Pending", **condition):
    return PodView({"phase": phase, "conditions": [{"type": "PodScheduled", **condition}]})


def with_container(phase, name="train", kind="containerStatuses", **state):
    return PodView(placed(phase).status | {kind: [{"name": name, "image": "a:1", "state": state}]})


def waiting(reason, **options):
    return with_container("Pending", waiting={"reason": reason}, **options)


def ended(code, name="train", reason="Error"):
    end = {"exitCode": code, "reason": reason, "finishedAt": timestamp(NOW), "message": "a\nlast"}
    return with_container("Failed", name, terminated=end)


NO_ROOM = placed(reason="Unschedulable", message="Insufficient nvidia.com/gpu")
EVICTED = PodView(
    {"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}
)


@pytest.mark.parametrize(
    ("job", "reason", "cause"),
    [
        (view(replace(placed("Running"), deletion_time=NOW - HOUR)), "PodPending", "does not stop"),
        (view(NO_ROOM), "PodPending", "Insufficient nvidia.com/gpu"),
        (view(placed("Succeeded"), NO_ROOM), "PodPending", "Insufficient nvidia.com/gpu"),
        (view(waiting("ImagePullBackOff")), "PodPending", "image a:1 cannot be pulled"),
        (view(waiting("ErrImagePull", kind="initContainerStatuses")), "PodPending", "image a:1"),
        (view(waiting("CreateContainerConfigError")), "PodPending", "Create the Secret"),
        (view(replace(placed(), warning="no such secret")), "PodPending", "no such secret"),
        (replace(view(), warning="exceeded quota: gpus"), "JobRefused", "A quota forbids"),
        (
            view(ended(143, "runner"), ended(137, reason="OOMKilled")),
            "OutOfMemory",
            "train ran out",
        ),
        (view(ended(75, "runner"), conditions=FAILED), "StoreUnavailable", "\nlast"),
    ],
)
def test_the_reason_for_a_wait_is_named(job, reason, cause):
    found = explain_wait([job], NOW)
    assert found.reason == reason
    assert cause in found.message


@pytest.mark.parametrize(
    "pods",
    [
        [],
        [waiting("ContainerCreating"), NO_ROOM],
        [placed("Running"), NO_ROOM],
        [replace(placed("Running"), deletion_time=NOW + HOUR)],
        [placed("Running"), ended(75, "runner"), ended(137, reason="OOMKilled")],
    ],
)
def test_starting_queueing_behind_its_own_pods_and_past_trouble_are_not_reported(pods):
    assert explain_wait([view(*pods)], NOW + HOUR) is None


@pytest.mark.parametrize(
    ("pods", "counts"),
    [
        ([ended(1)], True),
        ([], True),
        ([ended(75, "train")], True),
        ([EVICTED, ended(137, reason="OOMKilled")], True),
        ([PodView({"phase": "Failed", "reason": "Evicted", "message": "disk use"})], True),
        ([ended(75, "runner")], False),
        ([ended(137, "runner")], True),
        ([EVICTED], False),
        ([PodView({"phase": "Failed", "reason": "NodeShutdown"})], False),
        ([PodView({"phase": "Failed", "reason": "UnexpectedAdmissionError"})], False),
    ],
)
def test_only_a_jobs_own_failure_uses_up_a_try(pods, counts):
    assert used_a_try(view(*pods, conditions=FAILED)) == counts


def test_failed_indexes_need_no_more_pods():
    assert view(succeeded=2, failedIndexes="1,3-5").max_pods == 3


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        (view(ended(1)), JobOutcome.UNFINISHED),
        (view(conditions=[FAILED[0] | {"type": "Complete"}], succeeded=9), JobOutcome.SUCCEEDED),
        (view(ended(1), EVICTED, conditions=FAILED), JobOutcome.FAILED),
        (view(ended(137), conditions=FAILED), JobOutcome.TRAINING_KILLED),
        (view(EVICTED, conditions=FAILED), JobOutcome.INTERRUPTED),
        (view(ended(75, "runner"), conditions=FAILED), JobOutcome.INFRASTRUCTURE_FAILED),
    ],
)
def test_each_outcome_is_recognised(job, outcome):
    assert outcome_of(job) is outcome
