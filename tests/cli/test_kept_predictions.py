"""`keepPredictions`, from training to the report and the output folder."""

import json
import sys

import numpy as np
import pytest

from harness.project import SCORE, series_text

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


def test_the_engines_predictions_give_its_scores_and_lead_back_to_the_table(project):
    values = np.random.default_rng(0).normal(size=(100, 2)).round(2)
    kinds = np.where(values.sum(1) > 0, "up", "down")
    rows = (f"{a},{b},{kind}" for (a, b), kind in zip(values, kinds, strict=True))
    project.write("table.csv", "\n".join(["a,b,kind", *rows]))
    project.write("load.csv", series_text(200))
    project.write("net.py", "import torch\nmake = lambda features: torch.nn.Linear(features, 2)")
    table = {"model": "net:make", "dataset": "table.csv"}
    table["params"] = {"epochs": 1, "target_column": "kind"}
    series = {"model": "nlinear", "dataset": "load.csv"}
    series["params"] = {"epochs": 1, "lookback": 8, "horizon": 4}
    project.sweep(table, series, keepPredictions=True)
    project.call("run", "--workers", 1)
    classes, forecasts = kept(project)
    for found, scores in (
        (classes, project.column("accuracy")[:3]),
        (forecasts, project.column("mae")[3:]),
    ):
        single = found["together"]["ensembles"][0]
        expected = np.mean(scores), min(scores), max(scores)
        assert (single["mean"], single["min"], single["max"]) == pytest.approx(expected, 1e-5)
    samples = classes["together"]["most_seed_dependent"]
    assert samples
    assert [each["target"] for each in samples] == [kinds[each["sample"]] for each in samples]
    files = {file.rpartition("/")[2][:6]: project.out / file for file in classes["files"]}
    with np.load(files["split-"]) as split, np.load(files["seed-0"]) as run:
        np.testing.assert_array_equal(split["classes"][run["targets"]], kinds[split["test"]])
