"""When a Job counts as held up, and how many pods it can still have."""

from datetime import timedelta

import pytest

from harness.sweeps import NOW
from seedsweep_operator.job_view import JobView


def view(*pod_statuses, **status):
    metadata = {"name": "job-0", "creationTimestamp": "2026-01-01T00:00:00Z"}
    job = {"metadata": metadata, "spec": {"completions": 9, "parallelism": 4}, "status": status}
    return JobView(job, [{"status": each} for each in pod_statuses])


def placed(phase="Pending", **condition):
    return {"phase": phase, "conditions": [{"type": "PodScheduled", **condition}]}


def waiting(reason):
    return placed() | {
        "containerStatuses": [{"name": "train", "state": {"waiting": {"reason": reason}}}]
    }


NO_ROOM = placed(reason="Unschedulable", message="Insufficient nvidia.com/gpu")


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        ([NO_ROOM], "Insufficient nvidia.com/gpu"),
        ([placed("Succeeded"), NO_ROOM], "Insufficient nvidia.com/gpu"),
        ([waiting("ImagePullBackOff")], "ImagePullBackOff"),
        ([], "has no pods"),
    ],
)
def test_a_holdup_is_named(pods, cause):
    assert cause in view(*pods).holdup(NOW + timedelta(minutes=1))


@pytest.mark.parametrize(
    "pods", [[], [waiting("ContainerCreating"), NO_ROOM], [placed("Running"), NO_ROOM]]
)
def test_starting_and_queueing_behind_its_own_pods_is_no_holdup(pods):
    assert view(*pods).holdup(NOW) is None


def test_failed_indexes_need_no_more_pods():
    assert view(succeeded=2, failedIndexes="1,3-5").slots == 3
