"""The figures of Coakley and Gundersen's study, from its published scores."""

import json
import runpy
from pathlib import Path

import pytest
from pytest import approx

from seedsweep_analysis import analyze_files
from seedsweep_cli.main import main

METRICS = ["--metric", "mae:min", "--metric", "accuracy:max"]
IMAGE, FORECAST = "image (accuracy)", "forecast (mae)"


def summary_of(file, folder, *options):
    assert main(["analyze", str(file), *METRICS, *options, "--out", str(folder)]) == 0
    return json.loads((folder / "summary.json").read_text())


def one(rows, **fields):
    (row,) = (row for row in rows if fields.items() <= row.items())
    return row


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def study(shared, folder):
    return summary_of(shared / "data/study/main.csv", folder, "--between", "task")


def test_one_experiment(study):
    assert len(study["experiments"]) == 122
    found = one(study["experiments"], name="NLinear ETTh1 horizon=96")
    expected = {
        "n": 100,
        "diverged": 0,
        "failed": 0,
        "mean": 0.395214,
        "median": 0.394109,
        "range": 0.026973,
        "std": 0.004048,
        "std_population": 0.004027,
        "cvar": 0.408772,
        "lower_outliers": 0,
        "upper_outliers": 5,
        "underperforming": 5,
        "overperforming": 0,
    }
    assert {name: found[name] for name in expected} == approx(expected, abs=5e-7)
    assert (found["skewness"], found["shapiro_w"]) == approx((3.4470, 0.6492), abs=5e-5)
    assert found["shapiro_p"] == approx(4.1e-14, abs=5e-16)
    assert found["next_seed_share"] == approx(0.9705, abs=5e-5)
    assert found["next_seed_bound"] == found["max"]


def test_normality(study):
    image, forecast = (one(study["questions"]["normality"], kind=k) for k in (IMAGE, FORECAST))
    assert (image["non_gaussian"], forecast["non_gaussian"]) == (12, 59)
    assert (image["substantive"], forecast["substantive"]) == (2, 37)
    assert (image["p"], forecast["p"]) == approx((0.41, 8.3e-24), rel=0.01, abs=0)


@pytest.mark.parametrize(
    ("measure", "smaller", "larger", "effect"),
    [("range", 111, 27, 0.7575), ("std", 111, 27, 0.8052), ("underperforming", 47, 78, -0.3637)],
)
def test_size(study, measure, smaller, larger, effect):
    row = one(study["questions"]["size"], kind=FORECAST, measure=measure)
    assert (row["pairs"], row["smaller_lower"], row["larger_lower"]) == (138, smaller, larger)
    assert row["rank_biserial"] == approx(effect, abs=5e-5)
    assert row["wilcoxon_p"] < row["wilcoxon_p_holm"] < 0.001


def test_image_models_pair_within_and_across_families_and_pretrained_apart(study):
    pairs = {r["pairing"]: r["pairs"] for r in study["questions"]["size"] if r["kind"] == IMAGE}
    assert pairs == {"all": 50, "within families": 20, "across families": 30, "pretrained": 6}


def test_training_length(shared, tmp_path):
    summary = summary_of(shared / "data/study/epochs.csv", tmp_path)
    best = {row["name"]: row["best_epoch"] for row in summary["questions"]["training_length"]}
    assert best == {
        "Autoformer ETTh1": 1,
        "iTransformer ETTh1": 4,
        "NLinear ETTh1": 9,
        "TSMixer ETTh1": 40,
        "ResNet20 cifar10": 200,
        "ViTS8 cifar10": 200,
    }


def test_mean_against_spread(study):
    image, forecast = (
        one(study["questions"]["mean_against_spread"], kind=kind) for kind in (IMAGE, FORECAST)
    )
    assert (forecast["pearson"], forecast["spearman"]) == approx((0.4158, 0.4211), abs=5e-5)
    assert (image["pearson"], image["spearman"]) == approx((0.2053, 0.3723), abs=5e-5)
    assert min(image["pearson_p"], image["spearman_p"]) > 0.05 > forecast["spearman_p_holm"]


def test_outliers_between_tasks(study):
    rows = {row["outliers"]: row for row in study["questions"]["outliers_between"]}
    worse = rows["underperforming"]
    assert (worse["kinds"], worse["experiments"]) == ([IMAGE, FORECAST], [22, 94])
    assert worse["per_experiment"] == approx([1.00, 2.83], abs=0.005)
    assert (worse["p"], worse["p_holm"]) == approx((1.56e-5, 4.7e-5), rel=0.01)
    assert rows["overperforming"]["per_experiment"] == approx([0.82, 0.36], abs=0.005)
    assert rows["overperforming"]["p"] == approx(0.052, abs=5e-4)
    assert rows["all"]["per_experiment"] == approx([1.82, 3.19], abs=0.005)


def test_comparisons_stay_within_a_data_set_and_horizon(study):
    assert len(study["comparisons"]) == 230
    pair = one(study["comparisons"], a="TSMixer ETTh1 horizon=96", b="NLinear ETTh1 horizon=96")
    assert pair["win_probability"] == approx(0.8917)
    assert pair["interval"][0] < 0.8917 < pair["interval"][1]


def test_results_read_back_with_the_same_figures(study, folder, tmp_path):
    again = summary_of(folder / "results.csv", tmp_path, "--between", "task")
    for part in ("experiments", "groups", "comparisons", "questions", "findings"):
        assert again[part] == study[part]


def test_the_published_files_work_unchanged(shared):
    files = sorted((shared / "data/study/as-published").glob("*.csv"))
    together = analyze_files(files, ["mae:min", "test_accuracy:max"])
    means = {each.name: each.distribution.mean for each in together.experiments}
    assert means == approx(
        {
            "NLinear ETTh1": 0.395214,
            "tsmixer_rev_in ETTh1": 0.392091,
            "ResNet20 cifar10": 0.911934,
            "ResNet56 cifar10": 0.920512,
        },
        abs=5e-6,
    )
    assert together.compare("tsmixer_rev_in ETTh1", "NLinear ETTh1").win_probability == approx(
        0.8917
    )
    for file, experiment in zip(files, together.experiments, strict=True):
        (alone,) = analyze_files(
            file, f"{experiment.metric.name}:{experiment.metric.goal}"
        ).experiments
        assert alone.distribution == experiment.distribution


def test_every_interval_covers_92_percent_on_average(shared):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/analysis_coverage.py"))
    analysis = analyze_files(shared / "data/study/main.csv", ["mae:min", "accuracy:max"])
    rows = list(benchmark["measure"](analysis, draws=100, seeds=(5, 6, 10, 20, 100)))
    assert len(rows) == 5 + 4 + 3 + 2 + 4 * 5
    assert [row for row in rows if row.average < 0.92 or row.shown < 0.99] == []
