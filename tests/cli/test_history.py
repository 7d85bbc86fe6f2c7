"""`history`, `report`, `compare` and `logs` on this machine, also with a store of 0.2.0."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.project import series_text, shell


def scoring(name, score):
    return shell(f'echo "score: $(({score}))"; echo $SEED >"$1/note"', "$(run_dir)", name=name)


def summary(project):
    return json.loads((project.out / "summary.json").read_text())


def test_each_change_of_the_results_is_a_revision_with_its_commit(project, monkeypatch):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
        done = subprocess.run(command, cwd=project.folder, check=True, capture_output=True)
        return done.stdout.decode()

    assert "has no results of any sweep" in project.call(
        "history", "--store", project.folder, file=None, expect=2
    )
    project.sweep(scoring("a", "$SEED"), scoring("same", "1"))
    git("init"), git("add", "."), git("commit", "-m", "First")
    project.call("run"), project.call("run")
    assert git("status", "--porcelain") == "?? out/\n"
    project.sweep(scoring("a", "$SEED + 10"), scoring("same", "1"))
    project.call("run")
    commit = git("rev-parse", "HEAD")[:10]
    assert f"at commit {commit} (dirty). Before it came revision 1" in summary(project)["notes"][-1]

    monkeypatch.chdir(project.folder)
    _, first, second = project.call("history", file=None).splitlines()
    assert first.split()[::3][:2] == ["test@1", commit] and "6/6   a: mean score 1;" in first
    assert f"{commit} (dirty)" in second and "a: mean score 11;" in second
    project.call("report", "test@1", file=None)
    assert project.column("score") == [0, 1, 2, 1, 1, 1]
    assert list(project.rows()[0])[-1] == "run_dir"
    assert Path(project.rows()[2]["run_dir"], "note").read_text() == "2\n"
    assert "choose from 1 to 2" in project.call("report", "test@3", file=None, expect=2)
    assert "Did you mean 'test'" in project.call("report", "tests", file=None, expect=2)

    project.call("compare", "test@1", "sweep.yaml@2", file=None)
    means = {each["name"]: each["mean"] for each in summary(project)["experiments"]}
    assert means == {"test@1 a": 1, "test@1 same": 1, "test@2 a": 11}
    assert "the same revision" in project.call("compare", "test", "test@2", file=None, expect=2)

    assert "score: 12\n" in project.call("logs", "test", "--seed", "2", "-e", "a", file=None)
    assert "score: 2\n" in project.call("logs", "--seed", "2", "-e", "a", "--revision", "1")


def test_revisions_that_score_alike_are_not_said_to_ignore_a_setting(project):
    for score in ("$SEED", "$SEED + 0"):
        project.sweep(scoring("a", score), seeds=12)
        project.call("run")
    output = project.call(
        "compare", "test@1", "test@2", "--store", project.folder / ".seedsweep", file=None
    )
    assert "test@2 a has the same score as test@1 a" in output and "Setting ignored" not in output


def test_a_sweep_that_is_stopped_halfway_can_be_compared(project):
    stop = "[ $SEED != 2 ] || { kill -9 $PPID; exit; }; echo score: $SEED$1"
    project.sweep(shell(stop, "$(n)", matrix={"n": [1, 2]}), seeds=4)
    project.run("--workers", "1", expect=-9)
    assert " 4/8 " in project.call("history")
    project.call("report")
    assert project.column("score") == [1, 11, None, None, 2, 12, None, None]


@pytest.fixture
def old(project):
    shutil.copytree(
        Path(__file__).with_name("written-by-0.2.0"), project.folder, dirs_exist_ok=True
    )
    (project.folder / "store").rename(project.folder / ".seedsweep")
    project.write("load.csv", series_text())
    return project


def test_a_store_of_the_last_release_opens_whole(old):
    lines = old.call("history", "--store", old.folder / ".seedsweep", file=None).splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["model@1", "script@1"]
    assert "4/6   plain: mean acc 0.505, 1 failed" in lines[2]
    old.call("report", file="script.yaml")
    assert old.column("status", str) == ["ok", "ok", "failed"] * 2
    assert "2 stored, 0 to train" in old.call("run", file="model.yaml")
    assert len(old.call("history", file="model.yaml").splitlines()) == 2


def test_keep_runs_adopts_its_scripts_runs_unless_they_may_be_misread(old, monkeypatch):
    monkeypatch.setenv("MENDED", "1")
    output = old.call("plan", file="script.yaml")
    assert "`run --keep-runs` adopts them" in output and "misread: seedsweep 0.2.0 may" in output
    output = old.call("run", "--keep-runs", file="script.yaml")
    assert (
        "2 stored, 4 to train" in output and "misread: seedsweep 0.2.0 may have misread" in output
    )
    assert old.column("acc")[:3] == [0.5, 0.51, 0.52] and old.column("rate")[3:] == [7.5e-05] * 3
    assert " 0 to train" in old.call("plan", file="script.yaml")
    old.call("report", file="script.yaml@1")
    assert old.column("rate")[3:] == [7.5, 7.5, None]
