"""`fetch --files` and `--open`, through the courier's program. tests/cluster has the whole way."""

import json
import os
import sys
import tracemalloc
import webbrowser

import pytest

from harness.project import shell
from harness.sweeps import plan_of, sweep_object
from seedsweep_cli.main import main
from seedsweep_core.ledger import save_run
from seedsweep_core.messages import Prepared
from seedsweep_core.records import RunRecord
from seedsweep_core.run_files import KeptFiles, LeftOut
from seedsweep_core.store import FolderStore

KUBECTL = f"""#!/bin/sh
cd "$(dirname "$0")"
case "$*" in
    *exec*) SEEDSWEEP_STORE=$PWD/store exec {sys.executable} -m seedsweep.courier ;;
    *) cat sweep.json ;;
esac
"""
SWEEP = sweep_object(shell(":", name="../net"))


class Cluster:
    def __init__(self, folder, capsys):
        self.folder, self.store, self._capsys = folder, FolderStore(folder / "store"), capsys
        plan = plan_of(SWEEP.spec)
        Prepared(plan=plan).save(self.store, SWEEP.plan_key)
        self.fingerprint = plan.experiments[0].fingerprint
        self.out = folder / f"out/files/net-{self.fingerprint[:8]}"
        self.status(phase="Training")

    def status(self, **status):
        body = SWEEP.body | {"status": {"attempt": SWEEP.attempt, **status}}
        (self.folder / "sweep.json").write_text(json.dumps(body))

    def add(self, seed, contents, status="ok", **fields):
        prefix = f"files/{self.fingerprint}/{seed}/{status}/"
        for name, content in contents.items():
            self.store.put(prefix + name, content)
        kept = {name: len(content) for name, content in contents.items()}
        files = KeptFiles(**{"prefix": prefix, "kept": kept} | fields)
        record = RunRecord(seed=seed, status=status, fingerprint=self.fingerprint, files=files)
        save_run(self.store, record, SWEEP.attempt)
        return prefix

    def fetch(self, *options, expect=0):
        status = main(["fetch", "study", "--out", "out", *options])
        printed = self._capsys.readouterr()
        assert status == expect, printed
        return printed

    def fetched(self):
        files = (each for each in self.out.glob("*/**/*") if each.is_file())
        return {str(each.relative_to(self.out)): each.read_bytes() for each in files}


@pytest.fixture
def cluster(tmp_path, monkeypatch, capsys):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return Cluster(tmp_path, capsys)


def test_files_come_before_there_is_a_report_and_what_is_missing_is_named(cluster):
    large = [LeftOut(name="large", size=2**30, reason="size")]
    cluster.add(0, {"a/model": b"0", "empty": b""}, left_out=large)
    cluster.add(1, {"model": b"1"}, left_out=large)
    cluster.store.delete_below(cluster.add(2, {"model": b"2"}, extreme_of="study"))
    out, err = cluster.fetch("--files")
    assert cluster.fetched() == {"seed-0/a/model": b"0", "seed-0/empty": b"", "seed-1/model": b"1"}
    assert out == f"Files: {cluster.out.parent} (3 files of 2 runs, 2 B)\n"
    assert "../net, seeds 0, 1: not kept: large: over `keepFiles.maxSize`" in err
    assert "seed 2: removed from the store by a better or worse run, or by `gc`: model" in err
    assert "no run has ended for seeds 3, 4" in err
    assert "has no seed 10" in cluster.fetch("--files", "--seed=10", expect=2).err
    assert "add --files" in cluster.fetch("--seed=0", expect=2).err


def test_a_later_try_does_not_mix_with_the_files_of_an_earlier_one(cluster):
    cluster.add(0, {"model": b"other"})
    cluster.add(1, {"model": b"old", "dump": b"old"}, "failed")
    cluster.fetch("--files", "--seed=1")
    cluster.add(1, {"model": b"new"})
    [run] = json.loads(cluster.fetch("--files", "--seed=1", "-o", "json").out)["runs"]
    assert (run["folder"], run["files"]) == (str(cluster.out / "seed-1"), ["model"])
    [earlier] = (each.name for each in cluster.out.glob("seed-1-earlier-*"))
    old = {f"{earlier}/model": b"old", f"{earlier}/dump": b"old"}
    assert cluster.fetched() == {"seed-1/model": b"new"} | old


@pytest.mark.parametrize(
    "fields", [{"kept": {"../../../../x": 1}}, {"kept": {"/x": 1}}, {"prefix": "sweeps/"}]
)
def test_a_damaged_record_writes_nothing(cluster, fields):
    cluster.add(0, {"model": b"0"}, **fields)
    assert "not a safe path" in cluster.fetch("--files", expect=1).err
    assert not (cluster.folder / "out").exists()


def test_a_large_file_is_streamed(cluster):
    content = os.urandom(2**20 + 1) * 30
    cluster.add(0, {"model": content})
    tracemalloc.start()
    try:
        cluster.fetch("--files")
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()
    assert cluster.fetched() == {"seed-0/model": content}


def test_open_shows_the_report_or_says_where_it_is(cluster, monkeypatch):
    for name in ("results.csv", "summary.json", "report.html"):
        cluster.store.put(f"r/{name}", b"{}")
    cluster.status(phase="Complete", report=f"{cluster.store.url}/r")
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert "has no browser" in cluster.fetch("--open").err
    assert opened == [(cluster.folder / "out/report.html").as_uri()]
