"""Whatever a user does to a project, an experiment never has runs of unlike inputs."""

import json
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from harness.project import Project
from seedsweep_core.history import plan_of, revisions
from seedsweep_core.ledger import read_runs
from seedsweep_core.store import FolderStore

# Each run reports the number that it found in each of its inputs, as a metric.
PYTHON = """
import glob, json, os, sys, time
import lib
seed = int(os.environ["SEED"])
read = lambda name: int(open(name).read().split()[0])
found = {"lib": lib.N, "conf": read(sys.argv[1] + ".conf")}
time.sleep(0.01)
found["far"] = read("../far.bin")
found["optional"] = read(".env") if os.path.exists(".env") else 0
found["parts"] = len(glob.glob("parts/*"))
open(f"out-{sys.argv[1]}-{seed}.json", "w").close()
json.dump(found, open(os.environ["SEEDSWEEP_RESULT"], "w"))
"""
SHELL = """
a=$(cat a.conf); sleep 0.01
echo "{\\"conf\\": $a, \\"b\\": $(cat b.conf)}" | tee out-$SEED >$SEEDSWEEP_RESULT
"""
FILES = ["lib.py", "a.conf", "b.conf", "../far.bin", ".env", "parts/x", "parts/y", "notes.txt"]

EDIT = st.tuples(st.sampled_from(FILES), st.integers(1, 3))
RUN = st.fixed_dictionaries(
    {
        "before": st.lists(EDIT, max_size=2),
        "seeds": st.integers(2, 5),
        "options": st.sampled_from([[], [], ["--shard", "0/2"], ["--shard", "1/2"]]),
        "during": st.one_of(st.none(), EDIT, EDIT, st.just("kill")),
        "after_runs": st.integers(0, 4),
    }
)


def edit(project, name, number):
    """As editors do, so that no run finds half a file."""
    project.write(".drafts/file", f"N = {number}" if name == "lib.py" else str(number))
    (project.folder / ".drafts/file").replace(project.folder / name)


def write_sweep(project, seeds):
    def metrics(*names):
        return [{"name": name, "goal": "max"} for name in names]

    python = {"command": [sys.executable, "train.py", "$(m)"], "matrix": {"m": ["a", "b"]}}
    python["metrics"] = metrics("lib", "conf", "far", "optional", "parts")
    shell = {"name": "shell", "command": ["sh", "train.sh"], "metrics": metrics("conf", "b")}
    project.sweep(python, shell, seeds=seeds)


def run(project, step):
    def stored():
        return len([*project.folder.glob(".seedsweep/runs/*/*.json")])

    def after_some_runs(action):
        while stored() < goal and not over.wait(0.002):
            pass
        action()

    goal, over = stored() + step["after_runs"], threading.Event()
    options = ["--workers", "2", *step["options"]]
    if step["during"] == "kill":
        process = project.start(*options)
        threading.Thread(target=lambda: (process.communicate(), over.set())).start()
        goal += 1
        after_some_runs(lambda: process.send_signal(signal.SIGKILL))
        over.wait()
        time.sleep(0.1)  # For its runs to be ended too.
        return
    action = (lambda: edit(project, *step["during"])) if step["during"] else (lambda: None)
    editor = threading.Thread(target=after_some_runs, args=[action])
    editor.start()
    try:
        project.call("run", *options, expect=None if step["during"] else 0)
    finally:
        over.set()
        editor.join()


@settings(max_examples=int(os.environ.get("REUSE_EXAMPLES", 8)), phases=[Phase.generate])
@given(st.lists(RUN, min_size=2, max_size=4))
def test_no_history_of_edits_kills_and_shards_pools_unlike_runs(steps):
    with tempfile.TemporaryDirectory() as top, patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"):
        project = Project(Path(top, "project"))
        project.write("train.py", PYTHON)
        project.write("train.sh", SHELL)
        project.write("parts/first", "")
        for name in FILES[:4]:
            edit(project, name, 1)
        for step in steps:
            for change in step["before"]:
                edit(project, *change)
            write_sweep(project, step["seeds"])
            run(project, step)
        project.call("run")
        rows = project.rows()
        assert " 0 to train" in project.call("plan")

        store = FolderStore(project.folder / ".seedsweep")
        for revision in revisions(store, "test"):
            for runs in read_runs(store, plan_of(store, revision), revision.attempt):
                assert len({json.dumps(record.metrics) for record in runs.records}) <= 1
        now = {".env": "0"}
        for name in FILES:
            with suppress(FileNotFoundError):
                now[name] = (project.folder / name).read_text().split()[-1]
        parts = len([*project.folder.glob("parts/*")])
        for row in rows:
            expected = {"conf": now["a.conf"], "b": now["b.conf"]}
            if row["m"]:
                expected = {"lib": now["lib.py"], "conf": now[f"{row['m']}.conf"], "parts": parts}
                expected |= {"far": now["../far.bin"], "optional": now[".env"]}
            assert {name: float(row[name]) for name in expected} == {
                name: float(value) for name, value in expected.items()
            }
