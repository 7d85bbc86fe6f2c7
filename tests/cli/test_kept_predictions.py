"""`keepPredictions`, from training to the report and the output folder."""

import json
import sys

import pytest

from harness.project import SCORE

# Seed s is wrong on sample s alone, so that any two seeds disagree on two of the ten samples.
SCRIPT = """
import sys
seed, folder = int(sys.argv[1]), sys.argv[2]
if seed != 4:
    with open(f"{folder}/predictions.csv", "w") as file:
        print("id,target,prediction", file=file)
        for i in sorted(range(10), reverse=seed % 2):
            print(f"<b>{i}", "ab"[i % 2], "ab"[(i + (i == seed)) % 2], sep=",", file=file)
print("score:", "nan" if seed == 3 else 0.9)
"""
COMMAND = {"command": [sys.executable, "train.py", "$(seed)", "$(run_dir)"], "metrics": [SCORE]}


def kept(project):
    return json.loads((project.out / "summary.json").read_text())["predictions"]


def test_a_scripts_files_are_kept_even_if_that_is_asked_for_later(project):
    project.write("train.py", SCRIPT)
    project.sweep(COMMAND, seeds=2)
    project.call("run")
    assert (kept(project), [*project.folder.glob(".seedsweep/predictions")]) == ([], [])

    project.sweep(COMMAND, seeds=5, keepPredictions=True)
    output = project.call("run")
    assert "2 stored, 3 to train" in output
    assert "no predictions for 1 of 4 seeds (4)" in output
    assert "Two seeds disagree on 20% of their predictions" in output
    assert "leaves out 1 run with no score" in output
    [found] = kept(project)
    assert (found["seeds"], found["seeds_without"]) == ([0, 1, 2], [4])
    scores = [each["mean"] for each in found["together"]["ensembles"]]
    assert scores == pytest.approx([0.9, 0.9, 1])
    samples = [each["sample"] for each in found["together"]["most_seed_dependent"]]
    assert samples == ["<b>0", "<b>1", "<b>2"]
    assert [
        (project.out / file).name for file in found["files"] if (project.out / file).exists()
    ] == [f"seed-{seed}.csv" for seed in range(3)]
    page = (project.out / "report.html").read_text()
    assert "&lt;b&gt;0" in page
    assert "<b>0" not in page

    project.write("train.py", SCRIPT + "unused = 1\n")
    for file in project.folder.glob(".seedsweep/run-dirs/*/*/predictions.csv"):
        file.unlink()
    assert "0 to train" in project.call("run", "--keep-runs")
    assert kept(project)[0]["together"] == found["together"]


def test_a_file_that_cannot_be_read_costs_no_score(project):
    project.write("train.py", SCRIPT.replace("id,target,", "id,truth,"))
    project.sweep(COMMAND, seeds=2, keepPredictions=True)
    assert "seed 0's predictions.csv needs `targets`" in project.call("run")
    assert project.column("score") == [0.9, 0.9]
    assert kept(project)[0]["together"] is None
