"""Users' programs, unchanged, in images of their own."""

import json

import pytest
import yaml

from harness import tools
from harness.cluster import images
from harness.cluster.release import condition, mounting, restricted_namespace, sweep_file
from harness.cluster.setup import GPUS
from harness.polling import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("commands")]


def scores(release, status, experiment):
    rows = [row for row in release.results(status) if row["experiment"] == experiment]
    return [float(row["score"]) for row in rows]


def test_the_sklearn_example_in_an_image_of_its_own(release):
    example = tools.REPO / "examples/scripts/sklearn"
    built = images.build("localhost/sklearn-example:0", example, BASE=images.scientific_base())
    image = images.with_bytecode("localhost/sklearn-example:1", built, "train.py")
    images.load(release.cluster, image)
    sweep = yaml.safe_load((example / "sweep.yaml").read_text())
    sweep["spec"] |= {"seeds": {"count": 3}, "parallelism": 1}
    for experiment in sweep["spec"]["experiments"]:
        experiment["image"] = image
    release.cluster.apply(sweep)

    status = release.completed(sweep["metadata"]["name"])
    assert all(0.8 < each["figures"]["min"] <= 1 for each in status["experiments"])
    assert any(each["figures"]["std"] > 0 for each in status["experiments"])
    for pod in release.of_sweep("pods", sweep["metadata"]["name"], step="train"):
        assert "sha256:" in pod["spec"]["containers"][1]["image"]


def test_a_command_gets_its_secret_volume_and_arguments_but_no_credentials(release, shell):
    head = {"apiVersion": "v1", "metadata": {"name": "mine"}}
    release.cluster.apply(
        head | {"kind": "Secret", "stringData": {"token": "100"}},
        head | {"kind": "ConfigMap", "data": {"offset": "20"}},
    )
    awkward = "it's $$ $HOME `id` ;*"
    script = """
        set -ex
        [ "$2" = "$AWKWARD" ] && [ "${#2}" = "$3" ] || exit 10
        grep -q TOKEN= /proc/1/environ  # so the search below can find what is there
        for file in /proc/[0-9]*/environ; do ! grep -q AWS_ "$file" || exit 11; done
        [ ! -e /var/run/secrets ] || exit 12
        [ "$USER" ] && : >"$HOME/file" && : >/dev/shm/file || exit 13
        read -r offset </config/offset || :
        echo "score: $((TOKEN + offset + $1))"
    """
    env = [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "token"}}},
        {"name": "AWKWARD", "value": awkward},
    ]
    experiment = shell("reads", script, awkward, len(awkward), env=env, checkDeterminism=True)
    experiment["podTemplate"] = mounting(
        {"name": "config", "configMap": {"name": "mine"}}, "/config"
    )
    release.cluster.apply(sweep_file("reads", seeds={"list": [1, 2]}, experiments=[experiment]))

    assert scores(release, release.completed("reads"), "reads") == [121, 122]
    [repeat] = release.of_sweep("pods", "reads", step="repeat")
    assert repeat["spec"]["nodeName"] in json.dumps(repeat["spec"]["affinity"])


def test_a_failing_command_explains_itself_and_stops_while_another_completes(release, shell):
    bare = images.load(release.cluster, images.bare_shell())
    in_file = [{"name": "score", "goal": "max", "file": "$(run_dir)/out.json"}]
    write = 'echo "{\\"score\\": $1}" >"$2/out.json"'
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "leaky"}}
    release.cluster.apply(secret | {"stringData": {"token": "hunter2-hunter2"}})
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "leaky", "key": "token"}}}]
    leak = 'echo "score: 1"; echo "no such checkpoint for $TOKEN" >&2; exit 7'
    experiments = [
        shell("broken", leak, image=bare, env=env),
        shell("sound", write, "$(run_dir)", metrics=in_file, image=bare),
    ]
    sweep = sweep_file("mixed", seeds={"count": 30}, experiments=experiments, parallelism=1)
    release.cluster.apply(sweep)

    failed = release.wait("mixed", "Failed", "Complete")
    status = failed["status"]
    assert condition(failed, "Failed")["reason"] == "RunsFailed", release.explain("mixed")
    assert status["runs"]["done"] == 30
    assert 5 <= status["runs"]["failed"] < 10
    assert {(each["experiment"], each["exitCode"]) for each in status["failures"]} == {
        ("broken", 7)
    }
    assert all("no such checkpoint for ***" in each["logTail"] for each in status["failures"])
    assert scores(release, status, "sound") == list(range(30))
    assert "no such checkpoint for ***" in release.output(status, "report.html")


@pytest.mark.alone
def test_a_volume_of_the_charts_template_limits_reuse_to_one_sweep(release, shell):
    def score_with(value, name):
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "value"}}
        release.cluster.apply(head | {"data": {"value": value}})
        experiment = shell("job", 'read -r x </data/value; echo "score: $x"')
        release.cluster.apply(sweep_file(name, seeds={"count": 1}, experiments=[experiment]))
        return scores(release, release.completed(name), "job")

    template = mounting({"name": "data", "configMap": {"name": "value"}}, "/data")
    release.helm("upgrade", f"--set-json=training.podTemplate={json.dumps(template)}")
    try:
        assert [score_with("1", "monday"), score_with("900", "tuesday")] == [[1], [900]]
    finally:
        release.helm("upgrade")


@pytest.mark.alone
def test_two_gpus_hold_two_pods_and_an_evicted_pod_costs_no_run(release, shell):
    """Each run waits at a gate on a volume, so the pods overlap as far as the GPUs let them."""
    cluster = release.cluster
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "gate"}}
    cluster.apply(head | {"spec": claim})
    script = ': >"$2/began"; until [ -e /gate/open ]; do sleep 0.2; done; echo "score: $1"'
    experiment = shell("gated", script, "$(run_dir)", runDir="/gate/runs")
    template = mounting({"name": "gate", "persistentVolumeClaim": {"claimName": "gate"}}, "/gate")
    spec = {"experiments": [experiment], "parallelism": 4, "podTemplate": template}
    cluster.apply(sweep_file("gated", seeds={"count": 4}, **spec))
    counts = []

    def running():
        pods = release.of_sweep("pods", "gated", step="train")
        found = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]
        counts.append(len(found))
        return found

    def in_train(pod, script):
        return cluster.kubectl("exec", pod, "-c", "train", "--", "/bin/sh", "-c", script)

    evicted, other = wait_for("both GPUs in use", lambda: len(pods := running()) >= GPUS and pods)
    wait_for("two runs", lambda: len(in_train(other, "find /gate/runs -name began").split()) == 2)
    pods = release.of_sweep("pods", "gated", step="train")
    assert json.dumps([pod["status"] for pod in pods]).count("Insufficient nvidia.com/gpu") == 2

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}}
    path = f"/api/v1/namespaces/default/pods/{evicted}/eviction"
    cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))
    wait_for("the evicted pod to go", lambda: evicted not in running())
    in_train(other, ": >/gate/open")
    wait_for(
        "training to end", lambda: not running() and release.of_sweep("jobs", "gated", "analyze")
    )

    assert scores(release, release.completed("gated"), "gated") == [0, 1, 2, 3]
    assert max(counts) == GPUS
    assert not any("failed" in job["status"] for job in release.of_sweep("jobs", "gated", "train"))
    cluster.kubectl("delete", "pvc/gate", "--wait=false")


@pytest.mark.alone
def test_root_is_granted_where_allowed_and_a_time_limit_ends_a_run(release, shell):
    script = '[ "$1" = 0 ] || while :; do :; done; : >/only-root-can && echo "score: 1"'
    experiment = shell(
        "root", script, timeout=2, image=images.load(release.cluster, images.bare_shell())
    )
    template = {"spec": {"securityContext": {"runAsUser": 0}}}
    sweep = sweep_file("root", seeds={"count": 2}, experiments=[experiment], podTemplate=template)
    release.cluster.apply(restricted_namespace("default", level="baseline"), sweep)
    try:
        status = release.wait("root", "Failed", "Complete")["status"]
    finally:
        release.cluster.apply(restricted_namespace("default"))
    assert status["runs"] == {"total": 2, "done": 1, "failed": 1, "missing": 0}, status
    [failure] = status["failures"]
    assert failure["seed"] == 1
    assert "time" in failure["message"]
