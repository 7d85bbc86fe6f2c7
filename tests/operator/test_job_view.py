"""When a Job is held up, when its failure is its own, and how many pods it can still have."""

from dataclasses import replace
from datetime import timedelta

import pytest

from harness.sweeps import NOW
from seedsweep_core.sweep_object import STEP_LABEL
from seedsweep_operator.model.job_view import JobView, PodView, timestamp
from seedsweep_operator.reconcile.diagnosis import holdup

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
        (view(replace(placed("Running"), gone_by=NOW - HOUR)), "PodPending", "does not stop"),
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
def test_a_holdup_is_named(job, reason, cause):
    found = holdup([job], NOW)
    assert found.reason == reason
    assert cause in found.message


@pytest.mark.parametrize(
    "pods",
    [
        [],
        [waiting("ContainerCreating"), NO_ROOM],
        [placed("Running"), NO_ROOM],
        [replace(placed("Running"), gone_by=NOW + HOUR)],
        [placed("Running"), ended(75, "runner"), ended(137, reason="OOMKilled")],
    ],
)
def test_starting_queueing_behind_its_own_pods_and_past_trouble_are_no_holdup(pods):
    assert holdup([view(*pods)], NOW + HOUR) is None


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
    assert view(*pods, conditions=FAILED).counts == counts


def test_failed_indexes_need_no_more_pods():
    assert view(succeeded=2, failedIndexes="1,3-5").slots == 3
