"""The commands for a cluster, for a user whose rights end at their namespace."""

import csv
import json
import subprocess
import uuid

import pytest
import yaml

from harness.cluster.release import HOME, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("terminal")]

NAME = f"mine-{uuid.uuid4().hex[:6]}"
SCRIPT = """
import os, sys, time
from lib.settings import OFFSET

seed = int(sys.argv[1])
assert sorted(os.listdir()) == ["lib", "train.py"], os.listdir()
assert not [name for name in os.environ if name.startswith("AWS_")]
print(f"training seed {seed} with offset {OFFSET}")
while (seed, OFFSET) == (2, 200) and not os.path.exists(os.path.expanduser("~/go-on")):
    time.sleep(0.1)
print(f"score: {OFFSET + seed}")
"""


def scores(folder):
    assert json.loads((folder / "summary.json").read_text())["name"] == NAME
    assert "</html>" in (folder / "report.html").read_text()
    with (folder / "results.csv").open() as file:
        return [float(row["score"]) for row in csv.DictReader(file)]


def cancel_and_submit_again(user, release):
    """While seed 2 is held up. Returns the pod in which it then starts again."""

    def pod_of_last_seed():
        status = release.sweep(NAME)["status"]
        pods = [run["pod"] for run in status.get("running", ()) if run["seed"] == 2]
        return status.get("progress") == "2/3" and next(iter(pods), None)

    def listed():
        [row] = [line for line in user.seedsweep("ps").stdout.splitlines() if NAME in line]
        return row.split()

    first = wait_for("seed 2 to start", pod_of_last_seed, seconds=300)
    [node] = release.cluster.get("nodes")
    _, row = user.seedsweep("runs", NAME).stdout.splitlines()
    assert row.split()[1:4] == ["2", node["metadata"]["name"], first]
    _, owner, phase, done, _, gpus, *_ = listed()
    assert owner.startswith("system:serviceaccount:default:researcher-")
    assert (phase, done, gpus) == ("Training", "2/3", "1")

    assert user.seedsweep("cancel", NAME).stdout == f"seedsweep/{NAME} cancelled\n"
    assert "was cancelled" in user.seedsweep("watch", NAME, status=1).stderr
    wait_for("the GPU to be free", lambda: release.sweep(NAME)["status"]["gpus"] == 0)
    assert listed()[1:4] == [owner, "Cancelled", "2/3"]
    assert user.seedsweep("submit", "sweep.yaml").stdout == f"seedsweep/{NAME} configured\n"
    wait_for("seed 2 to start again", lambda: pod_of_last_seed() not in (None, False, first), 300)
    return pod_of_last_seed()


def test_submit_watch_edit_submit_again_and_fetch_both_reports(release, tmp_path):
    user, cluster = Terminal(release.cluster, tmp_path), release.cluster
    assert "Forbidden" in user.run("kubectl", "get", "pods", "-n", HOME, check=False).stderr
    metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]
    experiment = {"command": ["python", "train.py", "$(seed)"], "metrics": metrics}
    sweep = sweep_file(NAME, seeds={"count": 3}, parallelism=1, experiments=[experiment])
    files = {
        "sweep.yaml": yaml.safe_dump(sweep),
        "train.py": f"{SCRIPT}SWEEP = {NAME!r}\n",
        "lib/settings.py": "OFFSET = 100",
        ".env": "TOKEN=secret",
        ".gitignore": "private.txt\n",
        "private.txt": "secret",
    }
    (tmp_path / "lib").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert user.seedsweep("submit", "sweep.yaml").stdout == f"seedsweep/{NAME} created\n"
    watched = user.seedsweep("watch", NAME)
    assert f"{NAME}: Training" in watched.stderr
    assert "Complete, 3/3 runs (100%)" in watched.stdout
    assert "3   101.0   1.0   100.0   █     █    █   102.0" in watched.stdout, watched.stdout
    user.run("kubectl", "seedsweep", "fetch", NAME, "-n", "default")
    assert scores(tmp_path / f"seedsweep-results/{NAME}") == [100, 101, 102]
    assert user.seedsweep("submit", "sweep.yaml").stdout == f"seedsweep/{NAME} unchanged\n"

    (tmp_path / "lib/plot.py").write_text("import matplotlib")
    user.seedsweep("submit", "sweep.yaml", "--watch")
    [revision] = json.loads(user.seedsweep("fetch", NAME, "--list", "-o", "json").stdout)[1:]
    user.seedsweep("fetch", NAME, "--out", "kept")
    results = [tmp_path / name / "results.csv" for name in ("kept", f"seedsweep-results/{NAME}")]
    # A run that was trained again would have taken another time.
    assert revision["done"] == 3 and results[0].read_text() == results[1].read_text()

    (tmp_path / "lib/settings.py").write_text("OFFSET = 200")
    assert "lib/settings.py changed" in user.seedsweep("submit", "sweep.yaml").stderr
    assert "no report for its present spec" in user.seedsweep("fetch", NAME, status=2).stderr
    pod = cancel_and_submit_again(user, release)
    follow = user.command("logs", NAME, "--seed=2", "--follow")
    with subprocess.Popen(follow, env=user.environment, stdout=subprocess.PIPE, text=True) as log:
        try:
            assert "training seed 2 with offset 200\n" in iter(log.stdout.readline, "")
            cluster.kubectl("exec", pod, "-c", "train", "--", "/bin/sh", "-c", ': >"$HOME/go-on"')
            # What came first may have been the log of the start that was cancelled.
            rest = log.stdout.read().removeprefix("training seed 2 with offset 200\n")
            assert (rest, log.wait()) == ("score: 202\n", 0)
        finally:
            log.kill()
    last = user.seedsweep("watch", NAME, "-o", "json").stdout.splitlines()[-1]
    assert json.loads(last)["phase"] == "Complete"
    user.seedsweep("fetch", NAME, "--out", "second")
    assert scores(tmp_path / "second") == [200, 201, 202]

    cluster.kubectl("delete", f"seedsweep/{NAME}")
    wait_for("the pods to go", lambda: not release.of_sweep("pods", NAME))
    assert len(json.loads(user.seedsweep("fetch", NAME, "--list", "-o", "json").stdout)) == 3
    user.seedsweep("fetch", NAME, "--revision=1", "--out", "first")
    assert scores(tmp_path / "first") == [100, 101, 102]
    assert "seed 1 with offset 200" in user.seedsweep("logs", NAME, "--seed=1").stdout
    assert "offset 100" in user.seedsweep("logs", NAME, "--seed=1", "--revision=1").stdout
