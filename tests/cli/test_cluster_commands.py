"""watch, logs and fetch in the states that a real cluster (tests/cluster) passes through rarely."""

import json
import os
import sys

import pytest

from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_cli.commands import watch
from seedsweep_cli.main import main
from seedsweep_cli.terminal.status import histogram, progress_line
from seedsweep_core.ledger import save_run
from seedsweep_core.messages import Prepared
from seedsweep_core.records import RunRecord
from seedsweep_core.status import Runs, Status
from seedsweep_core.store import FolderStore

# Each watch prints the next of the files `events-*`, and ends as the API server's do.
KUBECTL = f"""#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >>calls
case "$*" in
    *exec*) SEEDSWEEP_STORE=$PWD/store exec {sys.executable} -m seedsweep.courier ;;
    *--watch*) for file in events-*; do mv "$file" shown && cat shown; exit; done ;;
    *) cat sweep.json ;;
esac
"""
SWEEP = sweep_object(*(MODEL | {"name": f"net lr={rate}"} for rate in (1, 2)))


def body(**status):
    return SWEEP.body | {"status": {"attempt": SWEEP.attempt, **status}}


def event(kind="MODIFIED", **status):
    return json.dumps({"type": kind, "object": body(**status)}) + "\n"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    (tmp_path / "sweep.json").write_text(json.dumps(body(phase="Training")))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(watch, "_RETRY_PAUSES", (0, 0))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_watch_outlasts_its_connections_and_shows_users_text_as_text(cluster, capsys):
    wait = {"type": "Waiting", "status": "True", "reason": "PodPending", "message": "No GPU."}
    wait |= {"observedGeneration": 1, "lastTransitionTime": ""}
    failure = {"experiment": "[red]a\x1b[2J", "seed": 7, "message": "it broke", "logTail": "\a!"}
    (cluster / "events-1").write_text(event(phase="Training", conditions=[wait]) + '{"type": "MO')
    (cluster / "events-2").write_text(event(phase="Failed", failures=[failure]))
    assert main(["watch", "seedsweep/study", "--context", "far", "-n", "lab"]) == 1
    out, err = capsys.readouterr()
    assert "study: Training. No GPU." in err
    assert "[red]a, seed 7 failed: it broke" in out
    assert not {"\x1b", "\a"} & {*out, *err}
    calls = (cluster / "calls").read_text().splitlines()
    assert [call.startswith("--namespace=lab --context=far ") for call in calls] == [True] * 3


def test_watch_ends_when_the_sweep_is_deleted_or_the_cluster_stays_away(cluster, capsys):
    (cluster / "events-1").write_text(event("DELETED"))
    assert main(["watch", "study"]) == 1
    assert "was deleted" in capsys.readouterr().err
    assert main(["watch", "study"]) == 2
    assert "cannot watch study" in capsys.readouterr().err


def test_an_earlier_edits_end_does_not_pass_for_this_ones(cluster, capsys):
    stale = body(phase="Complete", report=f"{cluster}/store/old/", attempt="earlier")
    (cluster / "sweep.json").write_text(json.dumps(stale))
    assert main(["fetch", "study"]) == 2
    (cluster / "events-1").write_text(event(phase="Failed"))
    assert main(["watch", "study", "-o", "json"]) == 1
    phases = [json.loads(line)["phase"] for line in capsys.readouterr().out.splitlines()]
    assert phases == ["Preparing", "Failed"]


def test_the_progress_line_agrees_with_its_count_and_leaves_out_what_rounds_to_nothing():
    runs = Runs(total=100, done=29, failed=0, missing=71)
    small = {"seconds_left": 0, "time_left": "0s", "gpu_seconds": 5}
    status = Status(phase="Training", runs=runs, fraction_done=0.29, **small)
    assert progress_line(status) == "Training, 29/100 runs (29%)"


def test_one_run_in_a_thousand_shows_in_the_histogram():
    assert histogram([1000, 500, 0, 1]) == "█▄ ▁"


def test_fetch_marks_an_interim_report_and_writes_all_of_it_or_nothing(cluster, capsys):
    store = FolderStore(cluster / "store")
    interim = {"runs": 4, "report": f"{store.url}/interim/"}
    (cluster / "sweep.json").write_text(json.dumps(body(phase="Training", interim=interim)))
    for name in ("results.csv", "summary.json"):
        store.put(f"interim/{name}", b"text")
    assert main(["fetch", "study", "--out", "out"]) == 1
    assert not (cluster / "out").exists()
    store.put("interim/report.html", b"text")
    assert main(["fetch", "study", "--out", "out", "-o", "json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["interim"]
    assert "interim report, on 4 runs" in err
    assert [file.read_text() for file in (cluster / "out").iterdir()] == ["text"] * 3


def test_watch_names_requirements_for_a_missing_package(cluster, capsys):
    tail = "ModuleNotFoundError: No module named 'sklearn'"
    failure = {"experiment": "a", "seed": 0, "message": "it broke", "logTail": tail}
    (cluster / "sweep.json").write_text(json.dumps(body(phase="Failed", failures=[failure])))
    assert main(["watch", "study"]) == 1
    advice = capsys.readouterr().err
    assert "requirements.txt" in advice and "retry" not in advice


def test_logs_says_that_it_shows_a_local_sweep_of_the_same_name(cluster, capsys):
    options = ["--name=study", "-n1", "--metric=score:max"]
    assert main(["run", *options, "--", "echo", "score: {seed}"]) == 0
    assert main(["logs", "study", "--seed=7"]) == 2
    assert "study on this machine. For a cluster's, add --cluster" in capsys.readouterr().err


def test_logs_gives_a_models_epochs_and_names_what_is_unclear(cluster, capsys):
    store, plan = FolderStore(cluster / "store"), plan_of(SWEEP.spec)
    Prepared(plan=plan).save(store, SWEEP.plan_key)
    fingerprint, series = plan.experiments[1].fingerprint, {"train_loss": [0.5, None]}
    record = RunRecord(seed=3, status="diverged", series=series, fingerprint=fingerprint)
    save_run(store, record, SWEEP.attempt)

    def logs(*options):
        return main(["logs", "study", *options]), "".join(capsys.readouterr())

    status, text = logs("--seed=3", "-e", "lr=2")
    assert status == 0
    assert text.startswith("epoch 1: train_loss 0.5\nepoch 2: train_loss not finite\n")
    assert "seed 3 diverged" in text
    assert logs("--seed=3", "-e", "lr=1") == (0, "net lr=1, seed 3 has no result so far\n")
    assert logs("--seed=3") == (2, "error: --experiment: choose one of 'net lr=1', 'net lr=2'\n")
    assert "has no seed 10" in logs("--seed=10")[1]
    assert "has no revision 1" in logs("--seed=3", "--revision=1")[1]


@pytest.mark.parametrize(
    "command", [["watch"], ["fetch"], ["fetch", "--list"], ["logs", "--seed=0"]]
)
def test_a_sweep_that_never_was_is_named(cluster, capsys, command):
    (cluster / "sweep.json").write_text("")
    assert main([*command, "nothing"]) == 2
    assert "there is no sweep 'nothing'" in capsys.readouterr().err


def test_fetch_brings_the_predictions_that_the_summary_names(cluster, capsys):
    store = FolderStore(cluster / "store")
    status = body(phase="Complete", report=f"{store.url}/r")
    (cluster / "sweep.json").write_text(json.dumps(status))
    for key in ("r/results.csv", "r/report.html", "predictions/f/0.npz"):
        store.put(key, b"PK\0")
    for file, status in (("predictions/net-f/seed-0.npz", 0), ("predictions/../seed-0.npz", 1)):
        summary = {"predictions": [{"files": {file: "predictions/f/0.npz"}}]}
        store.put("r/summary.json", json.dumps(summary).encode())
        assert bool(main(["fetch", "study", "--out", "out"])) == status, capsys.readouterr()
    assert [*cluster.rglob("seed-*")] == [cluster / "out/predictions/net-f/seed-0.npz"]
