"""A bundled store on a small disk fills up, says so, and works again once room is made."""

import json
import uuid

import pytest

from harness.cluster.collector import collecting
from harness.cluster.release import HOME, condition, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for

# The other tests that use this namespace's store are in that group.
pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("decisions")]

SPACE = "neighbours"
CHATTY = 'head -c 780000 /dev/urandom | base64; sleep 0.5; echo "score: $1"'


@pytest.fixture
def small_store(cluster):
    def set_volume(volume):
        patch = [{"op": "replace", "path": "/spec/template/spec/volumes/0", "value": volume}]
        options = ("--type=json", "--field-manager=helm", "--patch", json.dumps(patch))
        cluster.kubectl("patch", *server, *options)
        cluster.kubectl("rollout", "status", *server, "--timeout=4m")

    server = ("-n", HOME, f"deployment/store-{SPACE}")
    volume = cluster.get(*server)["spec"]["template"]["spec"]["volumes"][0]
    try:
        set_volume({"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}})
        yield
    finally:
        cluster.kubectl("delete", "seedsweep/chatty", "-n", SPACE, "--ignore-not-found")
        set_volume(volume)


def test_a_full_store_is_named_and_recovers(release, small_store, shell, tmp_path):
    cluster, user = release.cluster, Terminal(release.cluster, tmp_path, SPACE)
    experiment = shell("job", CHATTY, uuid.uuid4().hex, checkDeterminism=False)

    def apply(**seeds):
        spec = {"seeds": seeds, "gpus": 0, "parallelism": 1, "experiments": [experiment]}
        cluster.apply(
            sweep_file("chatty", **spec) | {"metadata": {"name": "chatty", "namespace": SPACE}}
        )

    def sweep_once(kind, text=""):
        def found():
            sweep = cluster.read(
                f"/apis/seedsweep.dev/v1alpha1/namespaces/{SPACE}/seedsweeps/chatty"
            )
            state = condition(sweep, kind)
            is_current = state.get("observedGeneration") == sweep["metadata"]["generation"]
            return is_current and state["status"] == "True" and text in state["message"] and sweep

        return wait_for(f"chatty to be {kind}", found, seconds=400, every=1)

    def gauges():
        samples = (each for each in release.gauges(None) if each.labels == {"namespace": SPACE})
        return {each.name.removeprefix("seedsweep_store_"): each.value for each in samples}

    def usage():
        return json.loads(user.seedsweep("du", "-o", "json").stdout)

    apply(count=200)
    full = sweep_once("Waiting", f"s3://seedsweep-{SPACE} is full")
    assert condition(full, "Waiting")["reason"] == "StoreUnavailable"
    seen = wait_for("the gauges", lambda: (now := gauges()).get("full") and now, every=3)
    assert 0.9 * seen["capacity_bytes"] < seen["used_bytes"] < 60 * 2**20
    before = usage()
    assert before["volume"]["full"] and before["kinds"]["logs"]["bytes"] > 20 * 2**20
    assert "still uses chatty" in user.seedsweep("delete", "chatty", status=2).stderr

    apply(count=(seeds := before["kinds"]["runs"]["files"] + 8))
    with collecting(cluster, SPACE, pause=15):
        user.seedsweep("gc", "--logs=0")
        status = sweep_once("Complete")["status"]
    assert status["runs"] == {"total": seeds, "done": seeds, "failed": 0, "missing": 0}

    # Any of those seeds may have ended while the store was full, so only a new one must have a log.
    wait_for("room", lambda: (now := usage()["volume"])["used"] < 0.8 * now["capacity"], every=3)
    apply(list=[1000])
    sweep_once("Complete")
    assert "score: 1000" in user.seedsweep("logs", "chatty", "--seed=1000").stdout

    assert "seedsweep/chatty deleted" in user.seedsweep("delete", "chatty").stderr
    after = usage()
    assert not (after["volume"]["full"] or after["sweeps"] or {"runs", "logs"} & {*after["kinds"]})
