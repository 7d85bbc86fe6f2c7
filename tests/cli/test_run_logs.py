"""A command's output on its way to the store, and the pipe through which a user reaches it."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.polling import wait_for
from harness.sweeps import plan_of, sweep_object
from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.records import RunLog, RunRecord
from seedsweep_core.store import FolderStore
from seedsweep_core.store.proxy import ProxyStore
from seedsweep_jobs.launch.base import Slot
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.runner import run_logs
from seedsweep_jobs.runner.commands.run import run_command
from seedsweep_jobs.runner.run_logs import RunLogs


def planned(script="", **fields):
    metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]
    given = {"command": ["sh", "-c", script], "metrics": metrics, **fields}
    return plan_of(sweep_object(given).spec).experiments[0]


def record_of(experiment):
    return RunRecord(seed=0, status="ok", fingerprint=experiment.fingerprint)


def stored(store, experiment):
    return RunLog.find(store, layout.seed_key(layout.logs_prefix(experiment.fingerprint), 0))


def test_a_log_has_each_try_and_only_the_last_state_of_a_progress_bar(tmp_path):
    script = r"printf '1%%\r50%%\r100%%\n\033[31mred\033[0m\r\nno end'; exit 3"
    launcher, printed = LocalLauncher(tmp_path, tmp_path / "runs", 1), []
    try:
        run_command(launcher, planned(script, retries=1), 0, Slot(1), False, printed.append)
    finally:
        launcher.close()
    lines = [line for line in "".join(printed).split("\n")[:-1] if "running" not in line]
    assert lines == ["\r100%", "red", "no end", "seedsweep: the command exited with code 3"] * 2


def test_an_unfinished_runs_log_is_stored_meanwhile_and_when_the_runner_stops(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(run_logs, "_SHORTEST_PAUSE", 0)
    store, experiment = FolderStore(tmp_path), planned()
    logs = RunLogs(store)
    with pytest.raises(KeyboardInterrupt), logs.kept():
        logs.printed(experiment, 0, "first\n")
        assert wait_for("the log", lambda: stored(store, experiment)).since(0) == "first\n"
        logs.printed(experiment, 0, "last\n")
        raise KeyboardInterrupt
    assert stored(store, experiment).since(0) == "first\nlast\n"


def test_a_store_that_refuses_a_log_costs_no_run(tmp_path):
    (tmp_path / "logs").touch()
    logs, experiment = RunLogs(FolderStore(tmp_path)), planned()
    logs.printed(experiment, 0, "text\n")
    logs.ending(experiment, record_of(experiment), repeat=False)
    assert stored(FolderStore(tmp_path), experiment) is None


@given(st.lists(st.text("abü", max_size=12), min_size=1, max_size=8), st.integers(0, 100))
def test_a_long_log_keeps_its_start_and_end_and_says_what_it_lacks(pieces, position):
    whole, experiment = "".join(pieces), planned()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_logs, "HEAD_CHARACTERS", 4)
        patch.setattr(run_logs, "TAIL_CHARACTERS", 6)
        logs = RunLogs(store := FolderStore(Path(folder)))
        for piece in pieces:
            logs.printed(experiment, 0, piece)
        logs.ending(experiment, record_of(experiment), repeat=False)
        shown = stored(store, experiment).since(position)
    lacking = len(whole) - 6 - max(position, 4)
    gap = f"\n[seedsweep: {lacking} characters are left out]\n"
    assert shown == (whole[position:4] + gap + whole[-6:] if lacking > 0 else whole[position:])


COURIER = [sys.executable, "-m", "seedsweep.courier"]


def test_the_courier_is_a_store_like_any_other(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"SEEDSWEEP_STORE": str(tmp_path / "store")}
    with subprocess.Popen(COURIER, env=environment, **pipes) as process:
        store = ProxyStore(process.stdin, process.stdout, lambda: "it has gone")
        content = bytes(range(256)) * 5000
        assert (store.url, store.get("a/b"), store.exists("a/b")) == (
            f"{tmp_path}/store",
            None,
            False,
        )
        assert [store.put_if_absent("a/b", each) for each in (content, b"late")] == [True, False]
        store.put("a/empty", b"")
        store.download("a/b", tmp_path / "copy")
        store.upload("c", tmp_path / "copy")
        store.delete("a/b")
        assert (store.keys("a/"), store.get("a/empty"), store.get("c")) == (
            ["a/empty"],
            b"",
            content,
        )
        with pytest.raises(StoreError, match="not a key inside"):
            store.get("../copy")
        process.kill()
        process.wait()
        with pytest.raises(StoreError, match="it has gone"):
            store.get("c")
        with suppress(BrokenPipeError):
            process.stdin.close()


def test_half_an_upload_is_never_stored(tmp_path):
    request = b'{"request": "put", "key": "%s", "size": 4}\n'
    given = request % b"whole" + b"four" + request % b"half" + b"fo"
    environment = os.environ | {"SEEDSWEEP_STORE": str(tmp_path)}
    subprocess.run(COURIER, input=given, env=environment, check=True, capture_output=True)
    assert [file.name for file in tmp_path.iterdir()] == ["whole"]
