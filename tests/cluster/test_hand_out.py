"""A shared cluster's troubles: uneven work, a queue, a bad GPU, and seeds that kill or hang.

Each test that needs GPUs advertises a kind of its own, so that all can run side by side.
"""

import json
import uuid

import pytest

from harness.cluster.release import condition, sweep_file
from harness.cluster.state import NODE_NAME
from harness.polling import wait_for

pytestmark = pytest.mark.cluster


def limited(**limits):
    train = {"name": "train", "resources": {"limits": limits}}
    return {"spec": {"containers": [train]}}


@pytest.fixture
def start(release, shell):
    """Applies a sweep whose runs no store has yet, on two GPUs of the given kind or on none."""
    names = []

    def apply(name, *experiments, gpus=None, **spec):
        if gpus:
            resource = f"nvidia.com/mig-{gpus}"
            patch = json.dumps({"status": {"capacity": {resource: "2"}}})
            options = ("--subresource=status", "--type=merge", "--patch", patch)
            release.cluster.kubectl("patch", f"node/{NODE_NAME}", *options)
        spec |= {"podTemplate": limited(**{resource: 1})} if gpus else {"gpus": 0}
        salted = [each | {"env": {"SALT": uuid.uuid4().hex}} for each in experiments]
        release.cluster.apply(sweep_file(name, experiments=salted, **spec))
        names.append(name)

    yield apply
    release.cluster.kubectl("delete", "seedsweeps", *names, "--wait=false")


def status_of(release, name):
    return release.sweep(name).get("status", {})


def event(release, name, reason):
    about = f"--field-selector=involvedObject.name={name},reason={reason}"
    return wait_for(f"the event {reason}", lambda: release.cluster.get("events", about))[-1]


@pytest.mark.xdist_group("hand-out")
def test_uneven_work_keeps_both_gpus_busy(release, shell, start):
    script = 'read a b </proc/uptime; sleep "$2"; read b c </proc/uptime; echo "from $a to $b"'
    metrics = [{"name": n, "goal": "min", "pattern": rf"{n} (\S+)"} for n in ("from", "to")]
    experiment = shell("job", script, "$(length)", matrix={"length": [3, 25]}, metrics=metrics)
    start("uneven", experiment, gpus="1g.5gb", seeds={"count": 5}, parallelism=2)

    rows = release.results(release.completed("uneven"))
    runs = sorted((float(row["from"]), float(row["to"])) for row in rows)
    first, last = runs[1][0], sorted(end for _, end in runs)[-2]
    busy = sum(max(min(end, last) - max(begin, first), 0) for begin, end in runs)
    print(f"busy: {busy / 2 / (last - first):.1%}")
    assert len(runs) == 10
    assert busy >= 0.9 * 2 * (last - first)


@pytest.mark.xdist_group("hand-out")
def test_a_small_sweep_passes_a_large_one(release, shell, start):
    large = shell("job", 'sleep 5; echo "score: $1"')
    start("large", large, gpus="2g.10gb", seeds={"count": 500})
    wait_for("both GPUs", lambda: len(status_of(release, "large").get("running", [])) == 2, 240)
    start("small", shell("job", 'echo "score: $1"'), gpus="2g.10gb", seeds={"count": 2})

    assert release.completed("small")["runs"]["done"] == 2
    status = status_of(release, "large")
    assert (status["phase"], status["preemptions"]) == ("Training", 0)
    wait_for("its GPU to return", lambda: status_of(release, "large")["trainingPods"] == 2)


@pytest.mark.xdist_group("hand-out")
def test_a_broken_gpu_is_named_and_fails_no_seed(release, shell, start):
    """The first pod of a Job stands for the healthy GPU."""
    script = """
        [ "$JOB_COMPLETION_INDEX" = 0 ] || { echo "CUDA error: uncorrectable ECC error"; exit 1; }
        sleep 2; echo "score: $1"
    """
    start("broken", shell("job", script), gpus="3g.20gb", seeds={"count": 20}, parallelism=2)

    status = release.completed("broken")
    assert [row["status"] for row in release.results(status)] == ["ok"] * 20
    assert {each["node"] for each in status["badGpus"]} == {NODE_NAME}
    assert f"On node {NODE_NAME}" in event(release, "broken", "BadGpu")["message"]


@pytest.mark.xdist_group("deadly")
def test_a_seed_that_kills_or_evicts_its_pod_is_one_failed_run(release, shell, start):
    fill = "head -c {}000000 /dev/zero >{}; sleep 600"
    # Under cgroup v1 the kernel kills one process, so this makes it the container's first.
    memory = "echo 1000 >/proc/1/oom_score_adj; " + fill.format(200, "/dev/shm/batch")
    causes = {
        "memory": (memory, {"memory": "128Mi"}),
        "disk": (fill.format(60, '"$2/checkpoint"'), {"ephemeral-storage": "30Mi"}),
    }
    experiments = [
        shell(name, f'if [ $1 = 1 ]; then {script}; fi; echo "score: $1"', "$(run_dir)")
        | {"podTemplate": limited(**limits)}
        for name, (script, limits) in causes.items()
    ]
    start("deadly", *experiments, seeds={"count": 4}, parallelism=2)

    sweep = release.wait("deadly", "Failed", "Complete", seconds=400)
    status = sweep["status"]
    assert status["runs"] == {"total": 8, "done": 6, "failed": 2, "missing": 0}, status
    assert (condition(sweep, "Failed")["reason"], status["preemptions"]) == ("RunsFailed", 0)
    messages = {(each["experiment"], each["seed"]): each["message"] for each in status["failures"]}
    assert "ran out of memory" in messages["memory", 1]
    assert "evicted" in messages["disk", 1] and "exceeds" in messages["disk", 1]


@pytest.mark.xdist_group("deadly")
def test_a_hung_run_is_named_and_holds_up_no_other(release, shell, start):
    script = '[ $1 != 1 ] || sleep 99999; echo "score: $1"'
    start("hung", shell("job", script), seeds={"count": 24}, parallelism=2)

    def named():
        status = status_of(release, "hung")
        overdue = [run["overdue"] for run in status.get("running", [])]
        return overdue == [True] and status["runs"]["done"] == 23 and status

    status = wait_for("one overdue run, and all others done", named, seconds=240, every=1)
    assert [(run["seed"], run["node"]) for run in status["running"]] == [(1, NODE_NAME)]
    assert "timeLeft" not in status
    assert "Seed 1 of job" in event(release, "hung", "RunOverdue")["message"]
