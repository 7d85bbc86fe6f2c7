"""`helm upgrade` in the middle of a sweep, whose pod also shows what user code finds around it."""

import json

import pytest

from harness.cluster.release import HOME, sweep_file
from harness.polling import wait_for

pytestmark = pytest.mark.cluster

CRD = "crd/seedsweeps.seedsweep.dev"
MIG = "nvidia.com/mig-1g.10gb"
# Ends when the test opens the gate. Its score is the number of threads that it was allowed.
SCRIPT = """
{ env; df /dev/shm; ls /var/run/secrets /etc/seedsweep-keys; } >/dev/shm/surroundings 2>&1
echo >/dev/shm/started
until [ -e /dev/shm/gate ]; do sleep 0.2; done
echo "score: $OMP_NUM_THREADS"
"""


@pytest.mark.alone
def test_an_upgrade_brings_the_new_crd_and_leaves_a_running_sweep_alone(release, shell):
    cluster = release.cluster
    slices = json.dumps({"status": {"capacity": {MIG: "1"}}})
    [node] = cluster.kubectl("get", "nodes", "--output=name").split()
    cluster.kubectl("patch", node, "--subresource=status", "--type=merge", "--patch", slices)
    resources = {"limits": {MIG: 1, "cpu": 3}, "requests": {"cpu": "50m"}}
    template = {"spec": {"containers": [{"name": "train", "resources": resources}]}}
    experiments = [shell("gated", SCRIPT, checkDeterminism=False)]
    spec = {"seeds": {"count": 1}, "experiments": experiments, "podTemplate": template}
    cluster.apply(sweep_file("steady", **spec))
    [pod] = wait_for("a training pod", lambda: release.of_sweep("pods", "steady", "train"))

    def in_train(script):
        target = (pod["metadata"]["name"], "--container=train")
        return cluster.kubectl("exec", *target, "--", "/bin/sh", "-c", script)

    def operators():
        selector = "--selector=app.kubernetes.io/component=operator"
        return {each["metadata"]["uid"] for each in cluster.get("pods", "-n", HOME, selector)}

    wait_for("the run to start", lambda: in_train("cat /dev/shm/started"))
    surroundings = in_train("cat /dev/shm/surroundings")
    assert "MKL_NUM_THREADS=3" in surroundings
    assert "AWS_" not in surroundings
    assert surroundings.count("No such file") == 2
    [shared_memory] = (line for line in surroundings.splitlines() if line.endswith(" /dev/shm"))
    assert int(shared_memory.split()[1]) > 64 * 1024  # kB: a container's default

    # As if the earlier release had a CRD without one field, and other settings.
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/compareWithin"
    cluster.kubectl("patch", CRD, "--type=json", f'--patch=[{{"op": "remove", "path": "{field}"}}]')
    credentials, before = release.credentials("default"), operators()
    # Helm would otherwise stop at the patch above.
    release.helm("upgrade", "--force-conflicts", "--set=training.terminationGracePeriodSeconds=99")
    schema = cluster.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert "compareWithin" in schema["properties"]["spec"]["properties"]
    assert release.credentials("default") == credentials
    assert operators() - before

    in_train("echo >/dev/shm/gate")  # only the first pod has it, so no other could finish
    [row] = release.results(release.completed("steady"))
    assert (row["status"], float(row["score"])) == ("ok", 3)
