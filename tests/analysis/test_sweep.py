import io
import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

from seedsweep_analysis import analyze_files
from seedsweep_cli.terminal import tolerate_any_text
from seedsweep_cli.terminal.summary import print_summary
from seedsweep_core.messages import Prepared
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.records import Failure

SCORES = np.random.default_rng(0).normal(0.4, 0.01, 20).tolist()


def findings(analysis):
    return {finding.topic: finding for finding in analysis.findings}


def fail(sweep, name, seed, log):
    failure = Failure(message="the command failed", exit_code=3, log_tail=log)
    sweep.record(name, seed, 0.01, status="failed", failure=failure)


@pytest.fixture
def troubled(sweep):
    sweep.add("mine", SCORES[:12], factors={"lr": 0.1, "note": "=1+1"}, device="A100", parameters=9)
    sweep.record("mine", 12, None, device="A100")
    fail(sweep, "mine", 13, "out of memory: 13 MiB")
    fail(sweep, "mine", 14, "out of memory: 512 MiB")
    fail(sweep, "mine", 15, "no such file")
    return sweep


def test_diverged_failed_and_missing_seeds_are_counted_apart_and_named(troubled):
    analysis = troubled.analyse()
    (found,) = analysis.summary()["experiments"]
    assert [found[key] for key in ("n", "diverged", "failed", "missing")] == [12, 1, 3, 4]
    assert (found["diverged_seeds"], found["missing_seeds"]) == ([12], [16, 17, 18, 19])
    assert (found["min"], found["cvar"]) == (min(SCORES[:12]), None)
    assert "mine (seeds 13, 14 and 15)" in findings(analysis)["Failed"].text
    assert "most common cause: the command failed" in findings(analysis)["Failed"].text
    assert "out of memory: 13 MiB." in findings(analysis)["Failed"].text
    assert found["next_seed_share"] == pytest.approx(stats.beta.ppf(0.05, 12, 1 + 3 + 1))
    assert "12 finite scores" in findings(analysis)["Score"].text


def test_equal_failures_are_shown_once(troubled):
    analysis = troubled.analyse()
    assert [(f["exit_code"], f["seeds"]) for f in analysis.summary()["failures"]] == [
        (3, {"mine": [13, 14]}),
        (3, {"mine": [15]}),
    ]
    report = analysis.outputs()["report.html"].decode()
    assert (report.count("512 MiB"), report.count("exit code 3")) == (0, 2)


def test_results_read_back_with_the_same_figures(troubled, tmp_path):
    troubled.add("other", SCORES[::-1], factors={"lr": 0.2}, device="H100")
    troubled.add("never ran", factors={"lr": 0.3})
    analysis = troubled.analyse()
    analysis.write(tmp_path)
    header = (tmp_path / "results.csv").read_text().splitlines()[0]
    assert header == "experiment,seed,status,lr,note,mae,mse,seconds,parameters,device,run_dir"
    first = analysis.summary()
    again = analyze_files(tmp_path / "results.csv", ["mae:min", "mse:min"]).summary()
    assert again["experiments"][:2] == first["experiments"][:2]
    assert again["experiments"][2]["missing"] == 20
    assert again["comparisons"] == first["comparisons"]


def test_a_score_that_no_metric_names_splits_no_experiment(sweep, tmp_path):
    sweep.add("mine", [1.0, 2.0] * 10)
    sweep.analyse().write(tmp_path)
    (found,) = analyze_files(tmp_path / "results.csv", "mse:min").experiments
    assert (found.name, found.distribution.mean) == ("mine", 2.5)


def test_one_score_for_all_seeds_is_called_out_and_not_praised(sweep):
    sweep.add("stuck", [0.1] * 20)
    sweep.record("stuck", 0, 0.1, repeat=True)
    sweep.add("fine", SCORES)
    found = findings(sweep.analyse())
    assert found["Seed ignored"].warning and "stuck" in found["Seed ignored"].text
    assert found["Recommendation"].warning and "never varies" in found["Recommendation"].text
    assert "Determinism" not in found


@pytest.mark.parametrize(
    ("repeat", "agrees", "words"),
    [
        ({"score": SCORES[0]}, True, "the spread comes from the seed"),
        ({"score": 0.5}, False, "against 0.5"),
        ({"score": 0.5, "status": "failed"}, None, "the repeat failed"),
    ],
)
def test_the_determinism_check_says_where_it_ran_and_what_follows(sweep, repeat, agrees, words):
    sweep.add("mine", SCORES, device="A100", host="node-1")
    sweep.record("mine", 0, repeat=True, device="H100", host="node-2", **repeat)
    analysis = sweep.analyse()
    finding = findings(analysis)["Determinism"]
    assert "on A100 at node-1, then on H100 at node-2" in finding.text and words in finding.text
    assert finding.warning == (not agrees)
    assert analysis.summary()["experiments"][0]["determinism"]["agrees"] is agrees


def test_each_device_model_has_its_scores(sweep):
    sweep.add("mine")
    for seed, score in enumerate(SCORES):
        sweep.record("mine", seed, score, device="H100" if seed < 8 else "A100")
    analysis = sweep.analyse()
    devices = analysis.summary()["experiments"][0]["devices"]
    assert [(each["device"], each["n"], each["max"]) for each in devices] == [
        ("A100", 12, max(SCORES[8:])),
        ("H100", 8, max(SCORES[:8])),
    ]
    assert findings(analysis)["Devices"].warning


def test_series_and_the_best_epoch_are_plotted(sweep, tmp_path):
    sweep.add("mine")
    for seed, score in enumerate(sorted(SCORES)):
        series = {"val_loss": [1.0, None if seed == 3 else 0.5, *[score] * (seed % 3)]}
        sweep.record("mine", seed, score, series=series, best_epoch=seed + 1)
    analysis = sweep.analyse()
    analysis.write_paper(tmp_path)
    assert {"curves-val-loss.svg", "stopping-mine.svg"} <= {
        file.name for file in tmp_path.iterdir()
    }
    assert "best epoch comes late" in findings(analysis)["Stopping"].text
    report = analysis.outputs()["report.html"].decode()
    assert "Most runs of mine end by logged value 3." in report
    assert "stop later score worse" in report


def test_ranks_stay_within_the_plans_factors_and_parameters_are_the_size(sweep):
    for task in range(6):
        for model, size in (("small", 10), ("large", 1000)):
            scores = [0.4 + (score - 0.4) * size / 500 for score in SCORES]
            sweep.add(
                f"{model}-{task}", scores, factors={"model": model, "task": task}, parameters=size
            )
    summary = sweep.analyse(within=["task"]).summary()
    assert [group["within"] for group in summary["groups"]] == [{"task": i} for i in range(6)]
    assert len(summary["comparisons"]) == 6
    by_range = summary["questions"]["size"][0]
    assert (by_range["smaller_lower"], by_range["binomial_p"]) == (6, pytest.approx(2 / 64))


def test_two_programs_keep_their_names_and_make_no_curve_of_training_length(sweep):
    for task in ("cola", "rte"):
        sweep.add(f"ours task={task}", SCORES, factors={"task": task, "epochs": 3})
        sweep.add(f"theirs task={task}", SCORES, factors={"task": task, "epochs": 9})
    for epochs in (1, 2):
        sweep.add(f"short epochs={epochs}", SCORES, factors={"epochs": epochs})
    analysis = sweep.analyse(within=["task"])
    assert [*analysis.groups[0].methods.values()] == ["ours", "theirs"]
    assert [length.name for length in analysis.training_lengths] == ["short"]


def test_the_terminal_shows_names_as_text(sweep, monkeypatch):
    sweep.add("[bold]a[/x]\x1b[2J\x07 :smile: é", SCORES)
    output = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr("sys.stdout", output)
    tolerate_any_text()
    print_summary(sweep.analyse(), Console(width=200))
    shown = output.buffer.getvalue().decode()
    assert "[bold]a[/x]? :smile: ?" in shown and "\x1b" not in shown
    assert f"{np.mean(SCORES):.4f}" in shown


def test_the_job_stores_the_outputs_and_figures_without_slow_imports(troubled):
    Prepared(plan=troubled.plan()).save(troubled.store, "plan.json")
    arguments = ["--store", troubled.store.url, "--plan", "plan.json", "--attempt", "a1"]
    command = [sys.executable, "-X", "importtime", "-m", "seedsweep_analysis", *arguments]
    done = subprocess.run(
        [*command, "--output", "out/"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"pandas", "scipy.stats", "torch"}
    names = ["figures.json", "report.html", "results.csv", "summary.json"]
    assert troubled.store.keys("out/") == [f"out/{name}" for name in names]
    (figures,) = PublishedStatistics.load(troubled.store, "out/figures.json").experiments
    (expected,) = json.loads(troubled.store.get("out/summary.json"))["experiments"]
    assert (figures.n, figures.diverged, figures.failed, figures.missing) == (12, 1, 3, 4)
    assert figures.values["mean"] and figures.values.items() <= expected.items()
