"""One sweep through a node's shutdown, an invalid edit, suspension and clean-up."""

import json
import uuid

import pytest

from harness.cluster.release import condition, sweep_file
from harness.polling import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("life")]


def test_a_sweeps_life(release, shell):
    cluster = release.cluster
    script = '[ "$1" = 0 ] || until [ -e "$HOME/open" ]; do sleep 0.2; done; echo "score: $1"'
    experiments = [shell("life", script, uuid.uuid4().hex)]

    def apply(**spec):
        spec = {"seeds": {"count": 2}, "experiments": experiments, "parallelism": 1} | spec
        cluster.apply(sweep_file("life", **spec))

    def pods():
        return release.of_sweep("pods", "life", step="train")

    def running():
        return next(
            (p["metadata"]["name"] for p in pods() if p["status"]["phase"] == "Running"), None
        )

    def in_train(pod, script):
        return cluster.kubectl("exec", pod, "-c", "train", "--", "/bin/sh", "-c", script)

    def status_with(**wanted):
        def reached():
            status = release.sweep("life").get("status", {})
            return wanted.items() <= status.items() and status

        return wait_for(f"a status with {wanted}", reached)

    apply()
    assert status_with(progress="1/2", trainingPods=1)["fractionDone"] == 0.5

    def gated():
        runs = release.sweep("life")["status"].get("running", [])
        return next((run["pod"] for run in runs if run["seed"] == 1), None)

    # As a kubelet does when its node shuts down: it marks the pod, then signals it.
    pod = wait_for("the second run's pod", gated)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    patch = json.dumps({"status": {"conditions": [mark]}})
    cluster.kubectl("patch", f"pod/{pod}", "--subresource=status", "--patch", patch)
    in_train(pod, "kill 1")
    successor = wait_for("another pod", lambda: (name := running()) != pod and name)
    [job] = release.of_sweep("jobs", "life", step="train")
    assert "failed" not in job["status"]
    wait_for("it to begin the run", lambda: gated() == successor)

    misspelt = {"spec": {"nodeSelecter": {"a": "b"}}}
    apply(podTemplate=misspelt)
    assert condition(release.wait("life", "Failed"), "Failed")["reason"] == "InvalidSweep"
    apply()
    status = status_with(phase="Training", trainingPods=1)
    assert running() == successor

    apply(suspend=True)
    assert release.wait("life", "Suspended")["status"]["progress"] == "1/2"
    wait_for("the pods to go", lambda: not pods())
    apply()
    in_train(wait_for("a pod for the missing run", running), ': >"$HOME/open"')
    complete = release.completed("life")
    assert [float(row["score"]) for row in release.results(complete)] == [0, 1]
    assert complete["attempt"] == status["attempt"]
    assert complete["preemptions"] >= 1
    assert complete["gpuSeconds"] > 0

    apply(suspend=True, keepJobsSeconds=0)
    wait_for("the Jobs to go", lambda: not release.of_sweep("jobs,pods", "life"))
    assert release.completed("life")["report"] == complete["report"]
