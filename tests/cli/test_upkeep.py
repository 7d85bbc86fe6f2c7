"""`du`, `delete` and `gc` on the stores that real runs leave."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from harness.polling import wait_for
from harness.project import shell

AT_ONCE = [f"--{kind}=0" for kind in ("unused", "snapshots", "checkpoints", "interim")]
SCRIPT = (
    'echo $SEED >"$1/note"; ln -s "$PWD" "$1/project"; . ./settings; echo "score: $((SEED + X))"'
)


@pytest.fixture
def call(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return lambda *words, **how: project.call(*words, file=None, **how)


def files_in(store):
    return {str(each.relative_to(store)) for each in store.rglob("*") if each.is_file()}


def test_deleting_revisions_keeps_the_others_whole_and_their_numbers(project, call):
    store = project.folder / ".seedsweep"
    assert "there is no store at" in call("gc", "--store", project.folder, expect=2)
    project.sweep(shell(SCRIPT, "$(run_dir)"), seeds=2)
    for settings, options in [("X=10", ()), ("X=10 # the same", ["--keep-runs"]), ("X=20", ())]:
        project.write("settings", settings)
        project.call("run", *options)
    assert "nothing to remove" in call("gc", *AT_ONCE)
    usage = json.loads(call("du", "-o", "json"))
    assert usage["bytes"] > usage["sweeps"][0]["own_bytes"] > 0 == usage["gc_bytes"]
    assert (usage["sweeps"][0]["revisions"], usage["kinds"]["logs"]["files"]) == (3, 6)

    before = files_in(store)
    foreseen = json.loads(call("delete", "test@1", "--dry-run", "-o", "json"))["keys"]
    assert files_in(store) == before
    assert "Removed" in call("delete", "test@1")
    assert before - files_in(store) == {key for key in foreseen if not key.endswith("/project")}
    assert [line.split()[0] for line in call("history").splitlines()[1:]] == ["test@2", "test@3"]
    assert "revision 1 of test has been deleted" in call("report", "test@1", expect=2)
    # The runs that --keep-runs copied have their folders under the deleted revision's fingerprint.
    call("gc", *AT_ONCE), call("report", "test@2")
    assert [Path(row["run_dir"], "note").read_text() for row in project.rows()] == ["0\n", "1\n"]

    call("delete", "sweep.yaml@3"), call("report", "test")
    assert project.column("score") == [10, 11]
    assert "0 stored, 2 to train" in project.call("run")
    assert call("history").splitlines()[-1].startswith("test@4")
    call("gc", "--logs=0")
    assert not files_in(store / "logs")
    explanation, outcome = project.call("logs", "--seed=1").splitlines()
    assert explanation.startswith("The store has no log of this run.")
    assert outcome.endswith(f"score {project.column('score')[1]:g}")
    assert "2 stored, 0 to train" in project.call("run")

    assert "Did you mean 'test'" in call("delete", "tests", expect=2)
    call("delete", "test"), call("gc", *AT_ONCE)
    folders = ("runs", "repeats", "run-dirs", "sweeps", "versions", "inputs")
    assert not [each for folder in folders for each in (store / folder).glob("*")]
    assert (project.folder / "settings").exists()  # The links to the project were not followed.


def test_runs_that_again_set_aside_do_not_come_back(project, call):
    project.sweep(shell('echo "score: $$"', checkDeterminism=False), seeds=1)
    project.call("run"), project.call("run", "--again")
    call("delete", "test@2"), call("gc", *AT_ONCE)
    assert "0 stored, 1 to train" in project.call("run")


def test_a_run_in_progress_is_spared(project, call):
    script = 'touch "$1/begun"; until [ -e "$2" ]; do sleep 0.05; done; echo "score: 1"'
    go_on, store = project.folder.parent / "go-on", project.folder / ".seedsweep"
    project.sweep(shell(script, "$(run_dir)", str(go_on), checkDeterminism=False), seeds=1)
    run = project.start()
    try:
        wait_for("the run", lambda: list(store.glob("run-dirs/*/0/begun")))
        assert "nothing to remove" in call("gc", *AT_ONCE, "--logs=0")
        assert "live" in call("du")
        assert "test is running" in call("delete", "test", expect=2)
    finally:
        go_on.touch()
        output = run.communicate()[0]
    assert run.returncode == 0, output
    assert not list(store.glob("holds/*"))


def test_a_store_of_0_2_0_loses_only_what_is_deleted(project, call):
    shutil.copytree(Path(__file__).with_name("written-by-0.2.0") / "store", store := Path("old"))
    for each in store.rglob("*"):
        os.utime(each, (time.time() - 1e8,) * 2)
    before = files_in(store)
    assert "nothing to remove" in call("gc", "--store=old")

    plan = store / "sweeps/model/last-local-plan.json"
    whole = plan.read_bytes()
    plan.write_bytes(whole[:50])
    assert "last-local-plan.json is damaged" in call("gc", "--store=old", *AT_ONCE, expect=1)
    assert files_in(store) == before
    plan.write_bytes(whole)

    call("delete", "model@1", "--store=old")
    assert [line.split()[0] for line in call("history", "--store=old").splitlines()[1:]] == [
        "script@1"
    ]
    [planned] = json.loads(whole)["experiments"]
    gone = {key for key in before if planned["fingerprint"] in key or "/model/" in key}
    assert files_in(store) == before - gone
