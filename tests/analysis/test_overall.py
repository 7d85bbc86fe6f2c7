"""The comparison across tasks, against rliable and SciPy."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from rliable import metrics as rliable
from scipy import stats

import seedsweep
from seedsweep_analysis.stats import aggregates

TASKS = [f"task{number}" for number in range(8)]


def table(gaps, seeds=5, tasks=TASKS, noise=0.3, seed=0):
    """Each task has its own scale, so that averaging raw scores would give another order."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"method": name, "task": task, "seed": s, "acc": 10**t * (5 + gap + rng.normal(0, noise))}
        for t, task in enumerate(tasks)
        for name, gap in gaps.items()
        for s in range(seeds)
    )


def overall(runs, metric="acc:max", **options):
    analysis = seedsweep.analyze(runs, metric, **options)
    return analysis.summary()["overall"], analysis.findings[0].text


def matrix(runs, method, column):
    return runs[runs.method == method].pivot(index="seed", columns="task", values=column).to_numpy()


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_aggregates_equal_rliables_and_the_tests_scipys(seeds):
    runs = table({"adam": 0.3, "base": 0.1, "cnn": 0, "deep": -0.2}, seeds, TASKS[:7])
    by_task = runs.groupby("task").acc
    runs["scaled"] = (runs.acc - by_task.transform("min")) / by_task.transform(np.ptp)
    ((found,), _) = overall(runs.drop(columns="scaled"))
    means = runs.pivot_table("acc", "task", "method")
    ranks = means.rank(axis=1, ascending=False).mean()
    for method in found["methods"]:
        scaled = matrix(runs, method["name"], "scaled")
        assert method["iqm"] == approx(rliable.aggregate_iqm(scaled))
        assert method["mean_rank"] == approx(ranks[method["name"]])
        assert method["profile"] == approx([np.mean(scaled > each) for each in found["thresholds"]])
    assert len(found["improvements"]) == 6
    for pair in found["improvements"]:
        sides = (matrix(runs, pair[side], "acc") for side in "ab")
        assert pair["probability"] == approx(rliable.probability_of_improvement(*sides))
    assert found["friedman_p"] == approx(stats.friedmanchisquare(*means.T.to_numpy()).pvalue)
    q = stats.studentized_range.ppf(0.95, 4, np.inf) / np.sqrt(2)
    assert found["critical_difference"] == approx(q * np.sqrt(4 * 5 / (6 * 7)))


def test_with_many_seeds_the_interval_is_the_stratified_bootstraps():
    rng = np.random.default_rng(0)
    scores = rng.normal(np.arange(6) / 4, 1, (60, 6))
    resampled = [
        rliable.aggregate_iqm(np.take_along_axis(scores, rng.integers(60, size=(60, 6)), 0))
        for _ in range(2000)
    ]
    expected = np.quantile(resampled, [0.025, 0.975])
    assert aggregates.iqm_interval([*scores.T], rng) == approx(expected, abs=np.ptp(expected) / 15)


def test_the_intervals_cover_with_five_seeds():
    simulation = runpy.run_path(Path(__file__).parents[2] / "benchmarks/overall_coverage.py")
    found = simulation["coverage"](simulation["made_up"], 8, 5, 200, np.random.default_rng(1))
    assert min(found[:2]) >= 0.92 and found[2] <= 0.07


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(0.01, 1000), st.floats(-50, 50))
def test_a_tasks_unit_direction_and_row_order_change_nothing(seed, scale, shift):
    runs = table({"adam": 0.2, "base": 0, "cnn": 0}, tasks=TASKS[:3], seed=seed)
    changed = runs.assign(acc=-runs.acc.where(runs.task != "task1", runs.acc * scale + shift))
    (before,), _ = overall(runs)
    (after,), _ = overall(changed.sample(frac=1, random_state=seed), "acc:min")
    for first, second in zip(before["methods"], after["methods"], strict=True):
        assert (first["name"], first["mean_rank"]) == (second["name"], second["mean_rank"])
        assert [first["iqm"], *first["iqm_interval"]] == approx(
            [second["iqm"], *second["iqm_interval"]]
        )


def test_a_task_with_more_seeds_has_no_more_weight():
    few, many = [np.zeros(4), np.ones(4)], [np.zeros(400), np.ones(4)]
    assert aggregates.iqm(few) == approx(0.5) == aggregates.iqm(many)


def test_the_recommendation_says_how_sure_it_is():
    assert "ours is best overall" in (clear := overall(table({"ours": 2, "base": 0}))[1])
    assert "also on other tasks" in clear
    assert "2 tasks are too few" in overall(table({"ours": 2, "base": 0}, tasks=TASKS[:2]))[1]
    assert "no clear winner" in overall(table({"ours": 0, "base": 0}))[1]
    text = overall(table({"ours": 2, "base": 0, "bad": -2}), baseline="base")[1]
    assert "The baseline base is clearly beaten by ours." in text


def test_runs_that_diverge_count_against_a_method():
    runs = table({"risky": 2, "safe": 0})
    runs.loc[(runs.method == "risky") & (runs.seed < 3), "acc"] = np.inf
    (found,), _ = overall(runs)
    assert [(m["name"], m["runs_without_score"]) for m in found["methods"]] == [
        ("safe", 0),
        ("risky", 24),
    ]
    assert found["improvements"][0]["probability"] == approx(0.6)
    runs = table({"risky": 4, "safe": 2, "poor": 0})
    runs.loc[(runs.method == "risky") & (runs.seed < 2), "acc"] = np.inf
    (found,), text = overall(runs)
    assert found["methods"][-1]["name"] == "poor" and "poor" not in text
    assert "no clear winner" in text and "16 of risky" in text


def test_a_task_that_a_method_lacks_is_left_out_and_named():
    runs = table({"adam": 1, "base": 0, "cnn": -1})
    analysis = seedsweep.analyze(runs[(runs.method != "cnn") | (runs.task != "task3")], "acc:max")
    (found,) = analysis.summary()["overall"]
    assert (len(found["tasks"]), found["left_out"]) == (7, {"task3": ["cnn"]})
    assert "cnn has no runs on task3" in repr(analysis)
    (most,), _ = overall(runs[(runs.method != "cnn") | (runs.task < "task4")])
    assert (len(most["methods"]), len(most["tasks"])) == (3, 4)
    rare, text = overall(runs[(runs.method != "cnn") | (runs.task < "task2")])
    assert "leaving out cnn" in text
    assert [(len(each["methods"]), len(each["tasks"])) for each in rare] == [(2, 8), (3, 2)]
    assert overall(runs[runs.task == "task0"])[0] == []


def test_reference_scores_fix_the_scale(tmp_path):
    runs, file = table({"adam": 1, "base": 0}, tasks=TASKS[:2]), tmp_path / "reference.csv"
    file.write_text("task;worst;best\ntask0;0;10\ntask1;0;100\n")
    (found,), _ = overall(runs, reference=file)
    assert found["methods"][0]["iqm"] == approx(
        rliable.aggregate_iqm(matrix(runs, "adam", "acc") / [10, 100])
    )
    for text, message in {
        "task,worst,best\ntask0,0,10": "no row for the task task1",
        "task,worst,best\ntask0,10,0\ntask1,0,1": "Swap them",
        "task,worst,best\ntask0,0,10\ntask0,0,1": "has a row already",
        "task,worst,best\ntask0,0,": "must be numbers",
        "game,worst,best\ntask0,0,1": "'game' is not a setting",
        "task,low,high\ntask0,0,1": "needs the columns worst and best",
    }.items():
        file.write_text(text)
        with pytest.raises(seedsweep.InputError, match=message):
            overall(runs, reference=file)
