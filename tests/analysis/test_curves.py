"""Logs as learning curves, and the worst seed among them."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_analysis import InputError, analyze, analyze_files
from seedsweep_analysis.questions.curves import curve_of
from seedsweep_analysis.report import page
from seedsweep_analysis.runs.experiments import Run

HEIGHTS = {"base": 0.7, "ours": 0.8}


def score(method, seed, step):
    return HEIGHTS[method] * step / (step + 100) + seed / 1000


def log(steps=lambda method, seed: range(0, 1001, 20), seeds=5, tasks=("cifar",), **columns):
    rows = [
        {"task": task, "method": method, "seed": seed, "step": step}
        | {"acc": score(method, seed, step)}
        | {name: value(method, seed, step) for name, value in columns.items()}
        for task in tasks
        for method in HEIGHTS
        for seed in range(seeds)
        for step in steps(method, seed)
    ]
    return pd.DataFrame(rows)


def uneven(method, seed):
    rng = np.random.default_rng([seed, len(method), ord(method[0])])
    return [*np.unique(rng.integers(1, 10**6, 40)) / 1000, 1000]


def sizes(analysis):
    return sorted(len(each.scored) for each in analysis.experiments)


def test_each_task_has_a_panel_with_the_methods_and_the_true_axis():
    frame = log(tasks=["cifar", "svhn"]).rename(columns={"step": "env frames"})
    analysis = analyze(frame, "acc:max", curve="env frames")
    assert sizes(analysis) == [5] * 4
    assert analysis["ours cifar"].scores.tolist() == [score("ours", s, 1000) for s in range(5)]
    curve = next(c for c in analysis.summary()["curves"] if c["experiment"] == "ours svhn")
    assert curve["axis"] == "env frames"
    assert curve["median"] == pytest.approx([score("ours", 2, x) for x in range(0, 1001, 20)])
    assert curve["std"] == pytest.approx([np.std(np.arange(5) / 1000, ddof=1)] * 51)
    plots = page.plots_of(analysis)
    for name in ("curves-acc-cifar", "curves-acc-svhn", "spread-acc-svhn"):
        assert all(f">{text}<" in plots[name] for text in ("env frames", "base", "ours"))


@pytest.mark.parametrize("column", ["step", "epoch", "global_step", "t", "timesteps"])
@pytest.mark.parametrize("steps", [lambda *_: range(0, 1001, 10), uneven])
def test_a_log_is_never_ranked_step_by_step_unasked(column, steps):
    frame = log(steps).rename(columns={"step": column})
    with pytest.raises(InputError, match=f"^The table looks like a log.* --curve {column} "):
        analyze(frame, "acc:max")
    assert sizes(analyze(frame, "acc:max", curve=column)) == [5, 5]


def test_epochs_are_still_ranked_on_request_and_in_a_small_table():
    frame = log().rename(columns={"step": "epoch"})
    assert sizes(analyze(frame, "acc:max", epoch="epoch")) == [5] * 102
    assert len(analyze(frame[frame["epoch"] < 200], "acc:max").training_lengths) == 2


ORDERS = {
    "run by run": lambda frame: frame,
    "by step": lambda frame: frame.sort_values("step"),
    "backwards": lambda frame: frame[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["method", "agent", "gamma"])
def test_what_changes_within_a_run_is_no_setting(order, name):
    frame = log(
        lr=lambda m, s, x: HEIGHTS[m] / 10 ** (x // 400),
        phase=lambda m, s, x: "warmup" if x < 100 else "main",
        is_best=lambda m, s, x: (x + s) % 3 == 0,
        train_loss=lambda m, s, x: 1 - score(m, s, x),
    ).rename(columns={"method": name})
    if name == "gamma":
        frame["gamma"] = frame["gamma"].map(HEIGHTS)
    analysis = analyze(ORDERS[order](frame), "acc:max", curve="step")
    assert {frozenset(each.factors) for each in analysis.experiments} == {frozenset(["task", name])}
    assert sorted(max(each.scores) for each in analysis.experiments) == [
        score(method, 4, 1000) for method in HEIGHTS
    ]
    assert [panel.series for panel in analysis.curve_panels[0]] == ["acc", "train_loss"]


def test_runs_that_share_few_steps_are_told_apart_or_asked_about():
    frame = log(lambda *run: uneven(*run)[:-1]).rename(columns={"method": "agent"})
    assert sizes(analyze(frame, "acc:max", curve="step")) == [5, 5]
    with pytest.raises(InputError, match=r"agent changes back and forth.* --by task,agent"):
        analyze(frame.sort_values("step"), "acc:max", curve="step")


def test_a_short_run_is_asked_about_and_a_diverged_one_is_shown():
    frame = log()
    ours = frame["method"] == "ours"
    frame = frame[~(ours & (frame["seed"] == 1) & (frame["step"] > 300))]
    frame.loc[ours & (frame["seed"] == 3) & (frame["step"] > 500), "acc"] = np.inf
    with pytest.raises(InputError, match="this run stopped at step 300"):
        analyze(frame, "acc:max", curve="step")
    for short, counts in (("failed", [4, 4, 3]), ("finished", [5, 4, 3])):
        analysis = analyze(frame, "acc:max", curve="step", short=short)
        curve = next(c for c in analysis.summary()["curves"] if c["experiment"] == "ours")
        assert [curve["n"][step // 20] for step in (0, 400, 1000)] == counts
    html = analysis.outputs()["report.html"].decode()
    assert "Of the 5 runs of ours, 1 diverged." in html
    assert "Seed 3 diverged" in html
    assert "Its last finite acc is at step 500." in html
    assert "<title>ours, seed 3</title>" in html


def test_a_resumed_run_is_asked_about_and_its_later_values_count():
    frame = log()
    lost = frame[:30].assign(acc=0.01)
    frame = pd.concat([frame[:20], lost[20:], frame[20:]], ignore_index=True)
    with pytest.raises(InputError, match="comes to step 400 after it has been to step 580"):
        analyze(frame, "acc:max", curve="step")
    run = analyze(frame, "acc:max", curve="step", repeats="last")["base"].runs[0]
    assert list(run.series["acc"]) == [score("base", 0, x) for x in range(0, 1001, 20)]


def test_wide_logs_unseeded_logs_and_a_file_for_each_run(tmp_path):
    frame = log()
    wide = frame.pivot(index=["seed", "step"], columns="method", values="acc")
    assert sizes(analyze(wide, "acc:max", curve="step", wide=["base", "ours"])) == [5, 5]
    unseeded = frame.assign(seed="j" + frame["seed"].astype(str)).rename(columns={"seed": "job"})
    assert sizes(analyze(unseeded, "acc:max", curve="step", seed="none", by="method")) == [5, 5]
    for (method, seed), rows in frame.groupby(["method", "seed"]):
        rows[["step", "acc"]].to_csv(tmp_path / f"{method}_seed{seed}.csv", index=False)
    for options in ({}, {"curve": "step"}):
        analysis = analyze_files(sorted(tmp_path.iterdir()), "acc:max", **options)
        assert [line.name for line in analysis.curve_panels[0][0].lines] == ["ours.csv", "base.csv"]


def test_a_log_that_ignores_the_seed_or_has_a_misspelt_row():
    frame = log()
    assert analyze(frame.assign(acc=0.5), "acc:max", curve="step")["ours"].ignores_seed
    frame.loc[3, "method"] = "BASE"
    with pytest.raises(InputError, match="Spell them alike"):
        analyze(frame, "acc:max", curve="step")


def test_a_long_log_stays_small_and_keeps_the_worst_seeds_spike():
    frame = log(lambda *_: range(5000), seeds=2)
    frame.loc[2345, "acc"] = 0.75
    analysis = analyze(frame, "acc:max", curve="step")
    plots = page.plots_of(analysis)
    assert max(map(len, plots.values())) < 20_000
    path = re.findall(r'd="M([^"]*)" fill="none" stroke="#d55e00"', plots["worst-seed-acc-base"])
    heights = [float(point.split()[1]) for point in path[0].split("L")]
    assert 0.4 < np.argmin(heights) / len(heights) < 0.55


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.none() | st.floats(-1e200, 1e200), max_size=6), max_size=6))
def test_bands_are_numpys_quantiles_of_the_finite_values(series):
    curve = curve_of([Run(n, "ok", series={"x": each}) for n, each in enumerate(series)], "x")
    at = [[s[i] for s in series if i < len(s) and s[i] is not None] for i in range(6)]
    at = [values for values in at if values]
    assert (curve.n.tolist() if curve else []) == [*map(len, at)]
    for place, values in enumerate(at):
        found = [each[place] for each in (curve.min, curve.lower_quartile, curve.median)]
        wanted = np.quantile(values, [0, 0.25, 0.5])
        assert found == pytest.approx(wanted, abs=1e-12 * max(map(abs, values)) + 1e-300)


def test_the_worst_seed_of_a_sweep_is_explained(sweep):
    sweep.add("net")
    for seed in range(20):
        stuck = seed == 7
        losses = [1 + seed / 100, 0.7 + seed / 100, *([0.95] * 3 if stuck else [0.5, 0.4, 0.3])]
        best = 2 if stuck else 5
        mae = 0.9 if stuck else 0.3 + seed / 1000
        sweep.record("net", seed, mae, series={"val_loss": losses}, best_epoch=best)
    analysis = sweep.analyse()
    (worst,) = analysis.summary()["worst_seeds"]
    assert (worst["seed"], worst["score"], worst["kept"]) == (7, 0.9, 2)
    assert worst["fails_to_learn"]["count"] == 1
    assert worst["fails_to_learn"]["interval"] == pytest.approx([0.00127, 0.24873], abs=1e-5)
    assert analysis.worst_seeds[0].fell_behind("val_loss") == 3
    assert "1 of 20 seeds scored far worse than the rest" in repr(analysis)
