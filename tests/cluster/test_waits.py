"""A sweep says why it waits, and goes on by itself once that is mended.

The sweeps all wait at once, which also shows that none holds up another.
"""

import pytest

from harness.cluster import images
from harness.cluster.release import condition, mounting, sweep_file
from harness.polling import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("commands")]

RATIONED = {"scopeName": "PriorityClass", "operator": "In", "values": ["rationed"]}
QUOTA = [
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "rationed"},
        "value": 0,
    },
    {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "ration"},
        "spec": {"hard": {"pods": 0}, "scopeSelector": {"matchExpressions": [RATIONED]}},
    },
]


def train(**fields):
    return {"spec": {"containers": [{"name": "train", **fields}]}}


def told(release, name, reason, *words):
    """Waits for the condition and the Event."""

    def says(message):
        return all(word in message for word in words)

    def holds():
        conditions = release.sweep(name).get("status", {}).get("conditions", [])
        return any(c["reason"] == reason and says(c["message"]) for c in conditions)

    def posted():
        about = f"--field-selector=involvedObject.name={name},reason={reason}"
        return [e for e in release.cluster.get("events", about) if says(e["message"])]

    try:
        wait_for(f"{name} to say {reason}", holds, seconds=240, every=1)
    except TimeoutError as error:
        raise AssertionError(release.explain(name)) from error
    assert wait_for("its event", posted, every=1)[0]["type"] == "Warning"


@pytest.mark.alone
def test_each_cause_is_told_and_clears_when_mended(release, shell):
    cluster = release.cluster
    token = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "late", "key": "token"}}}]
    hog = "x=x; while :; do x=$x$x; done"
    scratch = {"name": "late", "secret": {"secretName": "late"}}
    causes = {
        "no-gpu": {"gpus": 3},
        "no-image": {"image": "localhost/late:1", "podTemplate": train(imagePullPolicy="Never")},
        "no-volume": {"podTemplate": mounting(scratch, "/late")},
        "no-secret": {"env": token, "gpus": 2},
        "quota": {"podTemplate": {"spec": {"priorityClassName": "rationed"}}},
        "memory": {
            "command": ["/bin/sh", "-c", hog, "$(seed)"],
            "podTemplate": train(resources={"limits": {"memory": "32Mi"}}),
        },
        "no-start": {"podTemplate": train(workingDir="/bin/sh/below")},
        "misspelt": {"podTemplate": {"spec": {"nodeSelecter": {"a": "b"}}}},
        "too-large": {"matrix": {name: list(range(10)) for name in "abcdefghij"}},
    }

    def sweep(name, **spec):
        experiment = shell(name, f"echo score: $1 # {name}", gpus=0) | causes[name]
        return sweep_file(name, seeds={"count": 1}, experiments=[experiment], **spec)

    cluster.apply(*QUOTA)
    cluster.apply(
        *(sweep(name) for name in causes if name != "no-secret"),
        sweep("no-secret", startupSeconds=8),
    )
    told(release, "no-image", "PodPending", "localhost/late:1 cannot be pulled", "Push it")
    late = images.build_from("localhost/late:1", f"FROM {images.busybox()}")
    images.load(cluster, late)
    told(release, "quota", "JobRefused", "A quota forbids", "exceeded quota: ration")
    cluster.kubectl("delete", "resourcequota/ration")
    told(release, "no-volume", "PodPending", "Create the Secret", 'secret "late" not found')
    told(release, "no-secret", "StartupTimeout", "GPUs back", 'secret "late" not found')
    wait_for("the GPUs to be free", lambda: not release.of_sweep("pods", "no-secret", "train"))
    head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "late"}}
    cluster.apply(head | {"stringData": {"token": "1"}})
    told(release, "no-gpu", "PodPending", "No node has room", "Insufficient nvidia.com/gpu")
    told(release, "no-start", "PodPending", "refuses to start a container", "not a directory")
    told(release, "misspelt", "InvalidSweep", "check the podTemplate", "nodeSelecter")
    told(release, "too-large", "InvalidSweep", "10,000,000,000 combinations", "split the sweep")
    # Where the kernel kills one process the run fails, and where it kills all, the pod.
    failed = condition(release.wait("memory", "Failed"), "Failed")
    told(release, "memory", failed["reason"], "container train ran out of memory", "Raise")

    for name in ("no-image", "quota", "no-volume", "no-secret"):
        assert condition({"status": release.completed(name)}, "Waiting")["status"] == "False"
    cluster.kubectl("delete", "secret/late")


@pytest.mark.parametrize(
    ("experiment", "complaint"),
    [
        ({"name": "empty"}, "model: Required value"),
        ({"model": "a", "matrix": {"lr": []}}, "at least 1 items"),
        (
            {
                "command": ["a"],
                "metrics": [{"name": "a", "goal": "min", "pattern": "(.)", "file": "b"}],
            },
            "give one source",
        ),
        ({"model": "a"}, "at most 1,000,000 runs"),
    ],
)
def test_kubectl_refuses_a_wrong_experiment_or_too_many_runs(cluster, experiment, complaint):
    sweep = sweep_file("wrong", seeds={"count": 100_000}, experiments=[experiment] * 11)
    assert complaint in cluster.apply(sweep, check=False).stderr
