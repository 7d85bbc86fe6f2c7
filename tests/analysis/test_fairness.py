"""The output says what was ranked against what, and what holds a verdict back."""

import re

import numpy as np
import pandas as pd
import pytest

from seedsweep_analysis import analyze
from seedsweep_analysis.report.sentences.worst_seed import bad_seeds
from seedsweep_cli.main import main

NOISE = np.random.default_rng(0).normal(0, 0.003, (2, 8, 100))


def on_tasks(column, tasks=3, seeds=6):
    rows = [
        (method, f"env{task}", seed, (mean + NOISE[m, task, seed]) * 10**task)
        for m, (method, mean) in enumerate({"ours": 0.9, "base": 0.8}.items())
        for task in range(tasks)
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=["method", column, "seed", "score"])


def log(ends, tasks=1):
    rows = [
        (method, f"env{task}", seed, step, step / 2500 + m / 10 + NOISE[m, task, seed])
        for m, (method, end) in enumerate(ends.items())
        for task in range(tasks)
        for seed in range(7)
        for step in range(100, end + 1, 100)
    ]
    return pd.DataFrame(rows, columns=["method", "task", "seed", "step", "score"])


def analysed(frame, **options):
    return analyze(frame, {"score": "max"}, **options)


def said(analysis, topic):
    return " ".join(each.text for each in analysis.findings if each.topic == topic)


@pytest.mark.parametrize("column", ["game", "Problem", "scenario_name", "task_id"])
def test_a_usual_name_of_a_task_is_not_ranked_across(column):
    frame = on_tasks(column)
    assert "ours is best overall" in said(analysed(frame), "Recommendation")
    assert len(analysed(frame, within="none").groups) == 1
    # With nothing else to rank, its values are what is compared.
    assert len(analysed(frame[frame.method == "ours"]).groups) == 1


def test_any_other_column_is_named_with_the_option_that_separates_tasks():
    scope = analysed(on_tasks("level")).findings[1]
    assert scope.warning and "6 combinations of method and level are ranked" in scope.text
    assert "--within level" in scope.text
    assert "--within" not in repr(analysed(on_tasks("level"), within="level"))


@pytest.mark.parametrize("tasks", [1, 2, 4])
def test_the_recommendation_names_unequal_training(tasks):
    first = analysed(log({"base": 2000, "ours": 800}, tasks), curve="step").findings[0]
    assert first.warning and "every run of ours ends by step 800" in first.text
    means = re.search(r"At step 800, the mean score is (\S+) for ours and (\S+) for", first.text)
    assert [*map(float, means.groups())] == pytest.approx([0.42, 0.32], abs=0.005)
    equal = analysed(log({"base": 2000, "ours": 1900}, tasks), curve="step")
    assert "differs in length" not in repr(equal)


def test_unequal_training_is_also_named_with_a_row_for_each_run():
    frame = log({"base": 2000, "ours": 800}).groupby(["method", "seed"]).tail(1)
    assert "every run of base reaches step 2,000" in said(analysed(frame), "Recommendation")


@pytest.mark.parametrize("fate", ["failed", "diverged"])
def test_a_lead_that_only_a_crash_holds_back_asks_for_that_seed_again(fate):
    frame = on_tasks("task", tasks=1).assign(status="ok")
    frame.loc[2, ["status", "score"]] = fate, np.nan
    analysis = analysed(frame)
    text = said(analysis, "Recommendation")
    assert "The safer choice is base" in text and "luck" not in repr(analysis)
    for words in ("ours is far ahead", "running seed 2 of ours again would settle it"):
        assert (words in text) == (fate == "failed")


def test_too_few_seeds_is_said_of_single_tasks():
    text = said(analysed(on_tasks("task", tasks=8, seeds=1)), "By task")
    assert "A verdict on a single task takes 5 seeds with a score, and 8 tasks have fewer" in text


def test_bad_seeds_are_named_in_every_experiment_and_have_one_upper_limit():
    frame = on_tasks("task", tasks=1, seeds=100)
    clean = analysed(frame)
    assert "up to 3% of new seeds" in said(clean, "Worst runs")
    assert "up to 3% of new seeds" in bad_seeds(clean.worst_seeds[0])
    frame.loc[[0, 1, 100], "score"] = 0.1
    assert "Bad seeds also stand out in base." in said(analysed(frame), "Bad seeds")


@pytest.mark.parametrize(("seeds", "words"), [(6, "just the worst score"), (60, "worst 5% of")])
def test_the_terminal_says_what_cvar_is_for_that_many_runs(tmp_path, capsys, seeds, words):
    on_tasks("task", 1, seeds).to_csv(path := tmp_path / "runs.csv", index=False)
    assert main(["analyze", str(path), "--metric", "score:max", "--out", str(tmp_path)]) == 0
    assert words in " ".join(capsys.readouterr().out.split())
