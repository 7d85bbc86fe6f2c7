"""Warm starts together with the reuse of runs, and with real packages."""

import json
import sys

import pytest

import seedsweep
from harness.project import SCORE
from harness.warm import SLOW
from seedsweep_jobs.warm import starts

COMMAND = [sys.executable, "train.py", "$(seed)"]


@pytest.fixture(autouse=True)
def _packages(project, monkeypatch):
    monkeypatch.setattr(starts, "COST_IN_RUNS", 0)
    monkeypatch.setenv("PYTHONPATH", str(project.folder.parent / "site-packages"))
    monkeypatch.syspath_prepend(project.folder.parent / "site-packages")
    project.write("../site-packages/library.py", f"{SLOW}OFFSET = int(open('library.ini').read())")
    project.write("library.ini", "10")


def warm(project, kind="runs"):
    return sorted(record["seed"] for record in project.records(kind) if record["warm"])


def test_what_warm_runs_and_their_server_read_counts_and_the_fingerprint_stays(project):
    project.write("fold.txt", "100")
    script = """
        import sys, library
        seed = int(sys.argv[1])
        print("score:", library.OFFSET + (int(open("fold.txt").read()) if seed == 4 else seed))
    """
    project.write("train.py", script)
    experiment = {"command": COMMAND, "metrics": [SCORE], "checkDeterminism": True}
    project.sweep(experiment, seeds=5)
    project.call("run", "--workers=1")
    assert project.column("score") == [10, 11, 12, 13, 110] and warm(project) == [2, 3, 4]
    [repeat] = project.records("repeats")
    assert not repeat["warm"] and repeat["metrics"] == {"score": 10}
    assert "(warm start)" in project.call("logs", "--seed=3")

    project.sweep(experiment | {"warmStart": False}, seeds=5)
    assert project.why_new() == {}
    for file, text in {"fold.txt": "100", "library.ini": "10"}.items():
        project.write(file, "20")
        assert f"{file} changed" in str(project.why_new())
        project.write(file, text)


def test_a_function_starts_warm(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def train(seed):
        import library

        return {"score": library.OFFSET + seed}

    result = seedsweep.sweep(train, seeds=5, metrics="score:max", workers=1)
    assert list(result.runs["score"]) == [10, 11, 12, 13, 14] and warm(project) == [2, 3, 4]


TORCH = """
import json, sys, torch
unseeded = torch.rand(1).item()
torch.manual_seed(int(sys.argv[1]))
rows = torch.utils.data.DataLoader(torch.randn(8, 2), 4, shuffle=True, num_workers=1)
layer = torch.nn.Linear(2, 1).to(sys.argv[2])
score = sum(layer(batch.to(sys.argv[2])).sum().item() for batch in rows)
open(f"{sys.argv[1]}.json", "w").write(json.dumps(unseeded))
print("score:", score)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_with_loader_workers_and_an_unseeded_draw(project, device):
    if device == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    project.write("train.py", TORCH)
    experiment = {"command": [*COMMAND, device], "metrics": [SCORE]}
    project.sweep(experiment, seeds=5)
    project.call("run", "--workers=1")
    assert warm(project) == [2, 3, 4]  # So the proof gave the score of a plain run.
    assert len({json.loads(file.read_text()) for file in project.folder.glob("?.json")}) == 5
