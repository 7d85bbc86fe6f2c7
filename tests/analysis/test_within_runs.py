"""What runs measure along the way: test scores by epoch, gradient norms and sharpness."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from seedsweep_analysis import analyze_files
from seedsweep_core.catalogue import Recipe
from seedsweep_core.plan import EngineTask

RANDOM = np.random.default_rng(0)
LUCK = RANDOM.normal(0, 0.01, 20)
BY_EPOCH = {1: 0.5 + LUCK, 2: 0.399 + LUCK, 4: 0.4 + LUCK}
SHARPNESS = 1e-5 * (LUCK + RANDOM.normal(0, 0.003, 20))


def on_the_engine(sweep, name, weights=None, **recipe):
    task = EngineTask(
        factory="a:b", arguments={}, recipe=Recipe(**recipe), data="", weights=weights
    )
    sweep.experiments[name] = sweep.experiments[name].model_copy(update={"task": task})


@pytest.fixture
def measured(sweep):
    sweep.add("net", factors={"sharpness": True})
    on_the_engine(sweep, "net", epochs=4, test_epochs=[1, 2])

    def record(seed, diverges=False):
        tested = {e: {"mae": BY_EPOCH[e][seed], "mse": 1} for e in ((1,) if diverges else (1, 2))}
        series = {"gradient_norm_mean": [3 + seed, 1], "gradient_norm_variance": [50, 0.01]}
        score, sharpness = (None, None) if diverges else (BY_EPOCH[4][seed], SHARPNESS[seed])
        sweep.record("net", seed, score, epoch_metrics=tested, series=series, sharpness=sharpness)

    for seed in range(19):
        record(seed)
    return record


def test_scores_within_runs_give_what_a_matrix_over_epochs_gives(sweep, measured):
    measured(19)
    for epoch, scores in BY_EPOCH.items():
        sweep.add(f"other epochs={epoch}", scores, factors={"epochs": epoch})
    within, across = sweep.analyse().summary()["questions"]["training_length"]
    assert [
        (each["name"], each["within_runs"], each["best_epoch"]) for each in (within, across)
    ] == [
        ("net", True, 2),
        ("other", False, 2),
    ]
    for each in (within, across):
        assert [row["mean"] for row in each["epochs"]] == pytest.approx(
            [scores.mean() for scores in BY_EPOCH.values()]
        )
        # Each seed is a little better at epoch 2, though the two distributions nearly coincide.
        assert each["best_against_longest"]["wrong_winner"]["1"] == 0
    assert within["best_against_longest"]["interval"] == across["best_against_longest"]["interval"]


def test_a_run_counts_as_diverged_only_from_the_epoch_in_which_it_did(sweep, measured):
    measured(19, diverges=True)
    (length,) = sweep.analyse().summary()["questions"]["training_length"]
    assert [(row["n"], row["diverged"]) for row in length["epochs"]] == [(20, 0), (19, 1), (19, 1)]


def test_gradient_norms_and_sharpness_are_summarised_and_plotted(sweep, measured, tmp_path):
    analysis = sweep.analyse()
    (found,) = analysis.summary()["questions"]["landscape"]
    assert [band["median"] for band in found["gradient_norm_mean"]] == [12, 1]
    assert (found["sharpness"]["n"], found["sharpness"]["missing"]) == (19, 1)
    assert found["sharpness"]["mean"] == pytest.approx(SHARPNESS[:19].mean())
    expected = spearmanr(SHARPNESS[:19], LUCK[:19]).statistic
    assert found["sharpness_against_loss"]["spearman"] == pytest.approx(expected)
    analysis.write_paper(tmp_path)
    plots = {file.stem: file.read_text() for file in tmp_path.glob("*.svg")}
    assert {"sharpness", "gradient-norm-mean-net", "length-net"} <= plots.keys()
    assert "log₁₀" in plots["gradient-norm-variance-net"]
    assert "Sharper runs score worse" in analysis.outputs()["report.html"].decode()


def test_results_read_back_with_the_same_curve_and_sharpness(sweep, measured, tmp_path):
    measured(19, diverges=True)
    analysis = sweep.analyse()
    analysis.write(tmp_path)
    header = (tmp_path / "results.csv").read_text().splitlines()[0]
    assert "seconds,measured_sharpness,mae@epoch1,mse@epoch1,mae@epoch2" in header
    text = (tmp_path / "results.csv").read_text()
    (tmp_path / "results.csv").write_text(text.replace("mae@epoch1", "MAE@EPOCH1"))
    first = analysis.summary()["questions"]
    again = analyze_files(tmp_path / "results.csv", ["mae:min"]).summary()["questions"]
    assert again["training_length"] == first["training_length"]
    assert again["landscape"][0]["sharpness"] == first["landscape"][0]["sharpness"]


def test_sizes_pair_by_family_and_pretrained_models_apart_as_in_a_table(sweep, tmp_path):
    models = ["resnet18", "resnet50", "vit-s16", "vit-b16", "vit-s16", "vit-b16"]
    for n, model in enumerate(models):
        sweep.add(f"m{n}", 0.4 + (n + 1) * LUCK, factors={"model": model}, parameters=n + 1)
        on_the_engine(sweep, f"m{n}", weights="digest" if n > 3 else None)
    analysis = sweep.analyse()
    effects = analysis.summary()["questions"]["size"]
    assert {each["pairing"]: each["pairs"] for each in effects} == {
        "all": 6,
        "within families": 2,
        "across families": 4,
        "pretrained": 1,
    }
    analysis.write(tmp_path)
    again = analyze_files(tmp_path / "results.csv", ["mae:min"])
    assert again.summary()["questions"]["size"] == effects
