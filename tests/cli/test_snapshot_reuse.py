"""A new snapshot keeps the runs that read nothing of what changed. The Jobs' code runs here."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from harness.project import SCORE
from seedsweep_cli.cluster.bundle import gather
from seedsweep_core.ledger import missing_runs, read_runs, read_tallies
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_file import load_sweep
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.prepare.planner import OnCluster, make_plan
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot
from seedsweep_jobs.reuse.pod_tracker import PodTracker, choose_versions
from seedsweep_jobs.runner.run_logs import RunLogs
from seedsweep_jobs.runner.runner import Runner

SCRIPT = """
import ctypes, os, sys, lib
open(sys.argv[1] + ".yaml").read(), os.path.exists("local.yaml")
ctypes.CDLL(None).fopen(b"data/table.bin", b"r")
print("score:", lib.x, "loss: 7")
"""


@pytest.fixture
def submit(project, tmp_path):
    """Gives the names of the experiments that had to be trained."""
    store = FolderStore(tmp_path / "store")

    def submit(**edits):
        for name, text in edits.items():
            project.write(name, text)
        sweep = load_sweep(project.folder / "sweep.yaml")
        bundle = gather(sweep.spec, project.folder)
        bundle.snapshot.upload(store, bundle.paths, bundle.arrays)
        own, shared = (
            UnpackedSnapshot(
                store, bundle.snapshot.digest, Path(tempfile.mkdtemp(dir=tmp_path), "code")
            )
            for _ in range(2)
        )
        plan = choose_versions(store, make_plan(sweep, store, OnCluster("uid", code=own)), own)
        packs = missing_runs(plan, read_tallies(store, plan, "a"))
        witness = PodTracker(store, own, shared.root, "")
        with closing(LocalLauncher(shared.folder, tmp_path / "runs", workers=2)) as launcher:
            Runner(store, plan, "a", launcher, RunLogs(store), witness).run(packs)
        witness.close()
        for runs in read_runs(store, plan, "a"):
            assert [each.status for each in runs.records] == ["ok"] * len(plan.seeds)
        trained = {pack.fingerprint for pack in packs}
        return {each.name for each in plan.experiments if each.fingerprint in trained}

    return submit


def test_only_the_experiments_that_read_an_edited_file_train_again(project, submit):
    def sweep(*metrics):
        a = {"name": "a", "command": [sys.executable, "train.py", "a"], "metrics": list(metrics)}
        b = a | {"name": "b", "command": [sys.executable, "train.py", "b"]}
        shell = a | {"name": "shell", "command": ["sh", "-c", "echo score: 1 loss: 1"]}
        project.sweep(a, b, shell, a | {"name": "narrow", "code": ["lib.py"]}, seeds=2)

    sweep(SCORE)
    files = {"train.py": SCRIPT, "lib.py": "x = 1", "plot.py": "", "a.yaml": "", "b.yaml": ""}
    assert submit(**files, **{"data/table.bin": "1"}) == {"a", "b", "shell", "narrow"}
    assert submit(**{"lib.py": "x = 1  # One.", "README.md": "Hello"}) == set()
    assert submit(**{"plot.py": "x = 1", "todo.txt": "More"}) == {"shell"}
    assert submit(**{"b.yaml": "2"}) == {"b", "shell"}
    assert submit(**{"data/table.bin": "2"}) == {"a", "b", "shell"}
    assert submit(**{"local.yaml": ""}) == {"a", "b", "shell"}
    assert submit(**{"lib.py": "x = 2"}) == {"a", "b", "shell", "narrow"}
    sweep(SCORE, {"name": "loss", "goal": "min", "label": "loss"})
    assert submit(**{"lib.py": "x = 1"}) == set()
