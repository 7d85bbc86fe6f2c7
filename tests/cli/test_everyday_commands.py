"""ps, runs, cancel and retry in the states that a real cluster (tests/cluster) reaches rarely."""

import json
import os
import sys
from datetime import datetime, timedelta, timezone

import pytest

from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_cli.main import main
from seedsweep_core.messages import Heartbeat, Outcomes, Prepared, RunningRun
from seedsweep_core.status import MAX_RUNNING
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_object import OWNER_ANNOTATION, RETRY_ANNOTATION
from seedsweep_operator.model.job_view import timestamp

KUBECTL = f"""#!/bin/sh
cd "$(dirname "$0")"
case "$*" in
    *exec*) SEEDSWEEP_STORE=$PWD/store exec {sys.executable} -m seedsweep.courier ;;
    *"get pods"*) echo '{{"metadata": {{"name": "study-0-alive"}}}}' ;;
    *--watch*) cat events ;;
    *patch*) for last; do :; done; echo "${{last#--patch=}}" >patch; cat sweep.json ;;
    *) cat sweep.json ;;
esac
"""
SWEEP = sweep_object(MODEL | {"name": "net"})
BAD_GPU = {"node": "n2", "device": "GPU-7", "message": "Runs fail there."}


def ago(**time):
    return datetime.now(timezone.utc) - timedelta(**time)


def running(seed, overdue=False):
    place = {"experiment": "net", "node": "n1", "pod": "study-0-alive"}
    return place | {"seed": seed, "since": timestamp(ago(hours=seed)), "overdue": overdue}


def runs(failed=0):
    return {"total": 10, "done": 3, "failed": failed, "missing": 7 - failed}


def body(suspend=False, **status):
    head = {"creationTimestamp": timestamp(ago(days=2))}
    head["annotations"] = {OWNER_ANNOTATION: "ada\n\x1b[2J@lab"}
    return {
        "metadata": SWEEP.body["metadata"] | head,
        "spec": SWEEP.body["spec"] | {"suspend": suspend},
        "status": {"attempt": SWEEP.attempt, "phase": "Training", **status},
    }


@pytest.fixture
def seedsweep(tmp_path, monkeypatch, capsys):
    """Runs a command on a cluster that holds this sweep, and returns all that it printed."""
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COLUMNS", "200")

    def run(command, sweep, status=0):
        (tmp_path / "sweep.json").write_text(json.dumps(sweep) if sweep else "")
        assert main(command.split()) == status
        return "".join(capsys.readouterr())

    return run


def test_ps_has_one_line_for_a_sweep_with_all_that_needs_attention(seedsweep):
    troubled = {"runs": runs(failed=2), "running": [running(1, True)], "badGpus": [BAD_GPU]}
    sweep = body(gpus=4, gpuSeconds=5400, timeLeft="3m2s", **troubled)
    head, row = (" ".join(line.split()) for line in seedsweep("ps", sweep).splitlines())
    assert head == "NAME OWNER PHASE DONE LEFT GPUS GPU-HOURS AGE NOTES"
    assert row == "study ada @lab Training 3/10 3m2s 4 1.50 2d0h 2 failed, 1 overdue, bad GPU on n2"
    assert seedsweep("ps -A", sweep).splitlines()[1].split()[:2] == ["lab", "study"]
    assert "give -n or -A" in seedsweep("ps", None)
    assert json.loads(seedsweep("ps -o json", None)) == []
    assert "10+ overdue" in seedsweep("ps", body(running=[running(1, True)] * MAX_RUNNING))
    del sweep["status"]
    assert "Preparing" in seedsweep("ps", sweep)


def test_runs_lists_more_than_the_status_holds_and_none_of_a_dead_pod(seedsweep, tmp_path):
    store, plan = FolderStore(tmp_path / "store"), plan_of(SWEEP.spec)
    Prepared(plan=plan).save(store, SWEEP.plan_key)
    fingerprint = plan.experiments[0].fingerprint
    counts = dict.fromkeys(["seconds", "gpus", "stored", "begun", "retries"], 0)
    for pod in ("study-0-alive", "study-0-killed"):
        begun = [RunningRun(fingerprint=fingerprint, seed=n, since=ago(hours=n)) for n in range(25)]
        beat = Heartbeat(at=ago(), state="running", node="n1", pod=pod, running=begun, **counts)
        if pod == "study-0-killed":  # Its finished runs still say what is normal.
            beat.outcomes[fingerprint] = Outcomes(ok=3, longest=2.5 * 3600)
        beat.save(store, f"{SWEEP.heartbeats_prefix}abc/0-{pod}.json")
    store.put(f"{SWEEP.heartbeats_prefix}abc/1-damaged.json", b"{")
    listed = [running(24 - n, True) for n in range(MAX_RUNNING)]
    rows = [line.split() for line in seedsweep("runs study", body(running=listed)).splitlines()]
    assert rows[1] == ["net", "24", "n1", "study-0-alive", "1d0h", "overdue"]
    assert [int(row[1]) for row in rows[1:]] == [*range(24, -1, -1)]
    assert [int(row[1]) for row in rows if "overdue" in row] == [*range(24, 12, -1)]
    assert len(json.loads(seedsweep("runs study -o json", body(phase="Failed")))) == 25
    assert "No run is being trained" in seedsweep("runs study", body())


def test_watch_names_overdue_runs_and_bad_gpus_once_each(seedsweep, tmp_path):
    troubled = {"running": [running(5, True), running(1)], "badGpus": [BAD_GPU]}
    states = [body(gpuSeconds=n, **troubled) for n in range(3)] + [body(phase="Failed", **troubled)]
    events = (json.dumps({"type": "MODIFIED", "object": each}) + "\n" for each in states)
    (tmp_path / "events").write_text("".join(events))
    text = seedsweep("watch study", body(), status=1)
    assert text.count("study: Bad GPU on node n2 (GPU-7): Runs fail there.") == 1
    assert text.count("study: net, seed 5 is overdue") == 1
    assert "net, seed 5 is overdue: it has run on n1 for 5h0m." in text
    assert "seed 1" not in text


@pytest.mark.parametrize(
    ("command", "state", "result", "spec"),
    [
        ("cancel", {"phase": "Complete", "report": "r"}, "unchanged", None),
        ("cancel", {"phase": "Failed"}, "cancelled", {"suspend": True}),
        ("retry", {"phase": "Complete", "badGpus": [BAD_GPU]}, "unchanged", None),
        ("retry", {"runs": runs()}, "unchanged", None),
        ("retry", {"phase": "Failed", "attempt": "before-an-edit"}, "unchanged", None),
        ("retry", {"runs": runs(failed=1)}, "retried", {}),
        ("retry", {"pause": {"until": "", "lanes": [], "cause": ""}}, "retried", {}),
        ("retry", {"suspend": True, "runs": runs()}, "resumed", {"suspend": False}),
        ("retry", {"suspend": True, "runs": runs(failed=1)}, "retried", {"suspend": False}),
    ],
)
def test_a_sweep_is_changed_only_if_that_helps(seedsweep, tmp_path, command, state, result, spec):
    assert f"seedsweep/study {result}\n" in seedsweep(f"{command} study", body(**state))
    patch = json.loads((tmp_path / "patch").read_text()) if (tmp_path / "patch").exists() else {}
    assert patch.get("spec") == spec
    assert (RETRY_ANNOTATION in str(patch)) == (result == "retried")


@pytest.mark.parametrize("command", ["runs", "cancel", "retry"])
def test_a_sweep_that_never_was_is_named(seedsweep, command):
    assert "there is no sweep 'nothing'" in seedsweep(f"{command} nothing", None, status=2)


@pytest.mark.parametrize(
    ("cancelled", "pods", "status"), [(True, 0, 0), (True, 1, 2), (False, 0, 2)]
)
def test_delete_takes_a_cancelled_sweep_once_its_pods_have_stopped(
    seedsweep, tmp_path, cancelled, pods, status
):
    Prepared(plan=plan_of(SWEEP.spec)).save(
        store := FolderStore(tmp_path / "store"), SWEEP.plan_key
    )
    sweep = body(suspend=True, phase="Suspended", trainingPods=pods)
    sweep["metadata"]["annotations"] |= {"seedsweep.dev/cancelled": "now"} if cancelled else {}
    output = seedsweep("delete study -n lab", sweep, status)
    assert ("still uses study" in output) == store.exists(SWEEP.plan_key) == bool(status)
