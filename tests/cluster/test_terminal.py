"""submit, watch, logs and fetch, for a user whose rights end at their namespace."""

import csv
import json
import subprocess

import pytest
import yaml

from harness.cluster.release import HOME, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("terminal")]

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
    assert json.loads((folder / "summary.json").read_text())["name"] == "mine"
    assert "</html>" in (folder / "report.html").read_text()
    with (folder / "results.csv").open() as file:
        return [float(row["score"]) for row in csv.DictReader(file)]


def test_submit_watch_edit_submit_again_and_fetch_both_reports(release, tmp_path):
    user, cluster = Terminal(release.cluster, tmp_path), release.cluster
    assert "Forbidden" in user.run("kubectl", "get", "pods", "-n", HOME, check=False).stderr
    metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]
    experiment = {"command": ["python", "train.py", "$(seed)"], "metrics": metrics}
    sweep = sweep_file("mine", seeds={"count": 3}, parallelism=1, experiments=[experiment])
    files = {
        "sweep.yaml": yaml.safe_dump(sweep),
        "train.py": SCRIPT,
        "lib/settings.py": "OFFSET = 100",
        ".env": "TOKEN=secret",
        ".gitignore": "private.txt\n",
        "private.txt": "secret",
    }
    (tmp_path / "lib").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert user.seedsweep("submit", "sweep.yaml").stdout == "seedsweep/mine created\n"
    watched = user.seedsweep("watch", "mine")
    assert "mine: Training" in watched.stderr
    assert "Complete, 3/3 runs (100%)" in watched.stdout
    assert "3   101.0   1.0   100.0   █     █    █   102.0" in watched.stdout, watched.stdout
    user.run("kubectl", "seedsweep", "fetch", "mine", "-n", "default")
    assert scores(tmp_path / "seedsweep-results/mine") == [100, 101, 102]
    assert user.seedsweep("submit", "sweep.yaml").stdout == "seedsweep/mine unchanged\n"

    (tmp_path / "lib/plot.py").write_text("import matplotlib")
    user.seedsweep("submit", "sweep.yaml", "--watch")
    [revision] = json.loads(user.seedsweep("fetch", "mine", "--list", "-o", "json").stdout)[1:]
    user.seedsweep("fetch", "mine", "--out", "kept")
    results = [tmp_path / name / "results.csv" for name in ("kept", "seedsweep-results/mine")]
    # A run that was trained again would have taken another time.
    assert revision["done"] == 3 and results[0].read_text() == results[1].read_text()

    (tmp_path / "lib/settings.py").write_text("OFFSET = 200")
    assert "lib/settings.py changed" in user.seedsweep("submit", "sweep.yaml").stderr
    assert "no report for its present spec" in user.seedsweep("fetch", "mine", status=2).stderr
    follow = user.command("logs", "mine", "--seed=2", "--follow")
    with subprocess.Popen(follow, env=user.environment, stdout=subprocess.PIPE, text=True) as log:
        try:
            assert "training seed 2 with offset 200\n" in iter(log.stdout.readline, "")
            pods = release.of_sweep("pods", "mine", step="train")
            [pod] = [
                each["metadata"]["name"] for each in pods if each["status"]["phase"] == "Running"
            ]
            cluster.kubectl("exec", pod, "-c", "train", "--", "/bin/sh", "-c", ': >"$HOME/go-on"')
            assert (log.stdout.read(), log.wait()) == ("score: 202\n", 0)
        finally:
            log.kill()
    last = user.seedsweep("watch", "mine", "-o", "json").stdout.splitlines()[-1]
    assert json.loads(last)["phase"] == "Complete"
    user.seedsweep("fetch", "mine", "--out", "second")
    assert scores(tmp_path / "second") == [200, 201, 202]

    cluster.kubectl("delete", "seedsweep/mine")
    wait_for("the pods to go", lambda: not release.of_sweep("pods", "mine"))
    assert len(json.loads(user.seedsweep("fetch", "mine", "--list", "-o", "json").stdout)) == 3
    user.seedsweep("fetch", "mine", "--revision=1", "--out", "first")
    assert scores(tmp_path / "first") == [100, 101, 102]
    assert "seed 1 with offset 200" in user.seedsweep("logs", "mine", "--seed=1").stdout
    assert "offset 100" in user.seedsweep("logs", "mine", "--seed=1", "--revision=1").stdout
