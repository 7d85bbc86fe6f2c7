"""Release 0.2.0, built from its commit, is upgraded with a sweep running, one paused and one done.

It replaces the release and takes minutes, so pytest runs this file only when it is named.
"""

import json
import os
import sys
import uuid
from collections import Counter

import pytest

from harness import tools
from harness.cluster import images
from harness.cluster.release import (
    CHART,
    HOME,
    VALUES,
    Release,
    mounting,
    restricted_namespace,
    sweep_file,
)
from harness.cluster.terminal import Terminal
from harness.polling import wait_for
from harness.project import series_text
from harness.sweeps import SETTINGS
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.pod_template import merge

pytestmark = [pytest.mark.cluster, pytest.mark.alone, pytest.mark.timeout(1200)]

COMMIT, TAG = "f13584d", "0.2.0-test"
OLD_STORE = "localhost/seaweedfs:4.18"
# Each run notes its start and its end on a volume, where no store can hide a second training.
SCRIPT = """
echo "start $1 $2" >>/shared/log
until [ "$2" -lt 3 ] || [ -e /shared/gate ]; do sleep 0.2; done
echo "end $1 $2" >>/shared/log
echo "score: $(($2 * 10))"
"""
VOLUME = mounting({"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}, "/shared")


@pytest.fixture(scope="module")
def source(cluster, tmp_path_factory):
    """The old release's files. The cluster gets its images."""
    folder = tmp_path_factory.mktemp("old")
    tools.run("git", "-C", tools.REPO, "archive", f"--output={folder}/old.tar", COMMIT)
    tools.run("tar", "--extract", "--file=old.tar", cwd=folder)
    packages = ["seedsweep", "seedsweep_jobs", "seedsweep_analysis", "seedsweep_operator"]
    control, torch = (f"localhost/seedsweep-{name}:{TAG}" for name in ("control", "torch"))
    images.product(control, "control", packages, folder, BASE=images.scientific_base())
    # Today's image without seedsweep, so that torch need not be installed again.
    emptied = f"FROM {images.TORCH}\nRUN pip uninstall --yes seedsweep && rm -r /opt/source"
    base = images.build_from("localhost/torch-base:test", emptied)
    lock = "images/locks/torch-cpu.txt"
    images.product(torch, "torch", packages[:2], folder, BASE=base, PACKAGES=lock)
    weed = tools.conda_bin("seaweedfs-4.18", "seaweedfs=4.18") / "weed"
    images.build_from(OLD_STORE, f"FROM {images.base()}\nCOPY weed /usr/bin/", {"weed": weed})
    for tag in (control, torch, OLD_STORE):
        images.load(cluster, tag)
    return folder


@pytest.fixture
def old(release, source):
    """0.2.0, for a new namespace whose store no later release has touched."""
    cluster, namespace = release.cluster, f"old-{uuid.uuid4().hex[:6]}"
    values = VALUES | {"namespaces": [namespace], "images": {"tag": TAG}}
    values["store"] = {"bundled": {"image": OLD_STORE}}
    cluster.apply(restricted_namespace(namespace))
    release.uninstall()
    try:
        cluster.kubectl("delete", "crd/seedsweeps.seedsweep.dev")
        chart = ("seedsweep", source / "charts/seedsweep", "-n", HOME)
        cluster.helm("install", *chart, "--values=-", "--wait", input=json.dumps(values))
        yield Release(cluster, namespace)
    finally:
        release.helm("upgrade", "--install")
        cluster.kubectl("delete", f"namespace/{namespace}", "--wait=false")
        cluster.kubectl("delete", "-n", HOME, f"pvc/store-{namespace}", "--wait=false")


def shared_volume(old):
    """Returns a function that runs a script beside the volume."""
    head = {"apiVersion": "v1", "metadata": {"name": "shared", "namespace": old.namespace}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    idle = ["/bin/sh", "-c", ": >>/shared/log; trap exit TERM; sleep infinity & wait"]
    reader = pods.pod(SETTINGS, pods.container("train", images.CONTROL, idle, {}))
    old.cluster.apply(
        head | {"kind": "PersistentVolumeClaim", "spec": claim},
        head | {"kind": "Pod"} | merge(reader, VOLUME),
    )
    target = ("-n", old.namespace, "pod/shared")
    old.cluster.kubectl("wait", "--for=condition=Ready", "--timeout=2m", *target)
    return lambda script: old.cluster.kubectl("exec", *target, "--", "/bin/sh", "-c", script)


def test_an_upgrade_from_0_2_0_during_a_sweep_loses_nothing(old, source, tmp_path):
    cluster, user = old.cluster, Terminal(old.cluster, tmp_path, old.namespace)
    beside_volume = shared_volume(old)
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.sh").write_text(SCRIPT)

    def old_seedsweep(*arguments):
        folders = [str(source / each) for each in ("core", "jobs", "analysis", "operator", "cli")]
        environment = user.environment | {"PYTHONPATH": os.pathsep.join(folders)}
        command = (sys.executable, "-m", "seedsweep_cli", *arguments, "-n", old.namespace)
        return tools.run(*command, cwd=tmp_path, env=environment)

    def submit(name, count, experiment, **spec):
        sweep = sweep_file(name, seeds={"count": count}, experiments=[experiment], **spec)
        (project / "sweep.yaml").write_text(json.dumps(sweep))
        old_seedsweep("submit", project / "sweep.yaml")

    def script(name):
        metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\d+)"}]
        return {"command": ["/bin/sh", "train.sh", name, "$(seed)"], "metrics": metrics}

    def patch(name, **spec):
        change = ("--type=merge", "--patch", json.dumps({"spec": spec}))
        cluster.kubectl("patch", "-n", old.namespace, f"seedsweep/{name}", *change)

    def noted(event, name):
        lines = (line.split() for line in beside_volume("cat /shared/log").splitlines())
        return Counter(int(seed) for *head, seed in lines if head == [event, name])

    def running(name):
        found = old.of_sweep("pods", name, "train")
        return {pod["metadata"]["uid"] for pod in found if pod["status"]["phase"] == "Running"}

    (tmp_path / "load.csv").write_text(series_text())
    old.upload("datasets/load.csv", tmp_path / "load.csv")
    params = {"horizon": 12, "lookback": 24, "epochs": 2}
    model = {"model": "nlinear", "dataset": "load.csv", "params": params}
    submit("done", 3, model | {"checkDeterminism": False}, gpus=0)
    submit("paused", 5, script("paused"), gpus=0, parallelism=1, podTemplate=VOLUME)
    submit("steady", 12, script("steady"), parallelism=2, podTemplate=VOLUME)

    # 0.2.0 gives each pod two seeds of these, so each sweep stops with a pod half way through.
    wait_for("the paused sweep's gate", lambda: 3 in noted("start", "paused"), 300, 2)
    wait_for("its first runs", lambda: old.sweep("paused")["status"]["runs"]["done"] == 3)
    patch("paused", suspend=True)
    wait_for("its pod to go", lambda: not old.of_sweep("pods", "paused", "train"))
    wait_for("two runs at the gate", lambda: {3, 4} <= noted("start", "steady").keys(), 300, 2)
    done = old.completed("done")
    old_seedsweep("fetch", "done", "--out=before")
    records, pods_before = old.stored("runs/"), running("steady")
    credentials = old.credentials(old.namespace)
    assert (len(records), len(pods_before)) == (9, 2)

    new = ("--set=images.tag=test", f"--set=store.bundled.image={images.SEAWEEDFS}")
    cluster.helm(
        "upgrade", "seedsweep", CHART, "-n", HOME, "--reset-then-reuse-values", *new, "--wait"
    )
    wait_for("the new operator to see all", lambda: all(map(old.gauges, ("done", "steady"))))
    assert old.credentials(old.namespace) == credentials
    assert running("steady") == pods_before
    kept = ("phase", "attempt", "report", "runs", "experiments")
    assert [old.sweep("done")["status"][name] for name in kept] == [done[name] for name in kept]

    beside_volume(": >/shared/gate")
    patch("paused", suspend=False)
    for name, count in (("steady", 12), ("paused", 5)):
        rows = old.results(old.completed(name))
        assert [float(row["score"]) for row in rows] == [10 * seed for seed in range(count)]
        assert noted("end", name) == Counter(range(count))
    assert noted("start", "steady") == Counter(range(12))
    assert noted("start", "paused") == Counter([*range(5), 3])  # The pause stopped seed 3.
    assert "score: 10\n" in user.seedsweep("logs", "steady", "--seed=1").stdout

    user.seedsweep("fetch", "done", "--out=after")
    old_seedsweep("fetch", "done", "--out=old-client")
    for file in ("report.html", "summary.json", "results.csv"):
        copies = {(tmp_path / out / file).read_text() for out in ("before", "after", "old-client")}
        assert len(copies) == 1

    # An edit makes a new plan, which must find the old release's runs of a built-in model.
    patch("done", seeds={"count": 4})
    assert old.completed("done")["progress"] == "4/4"
    after = old.stored("runs/")
    assert records.items() <= after.items() and len(after) == 4 + 5 + 12
