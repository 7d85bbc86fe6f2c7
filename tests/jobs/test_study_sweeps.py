"""examples/study holds the study's experiments, and prepare checks recipes against their data."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

from harness.project import series_text
from harness.tasks import plan_in
from seedsweep_core.errors import InputError
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import load_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.planner import OnMachine, make_plan

STUDY = Path(__file__).parents[2] / "examples/study"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)


@pytest.fixture
def study(tmp_path):
    def plan(name):
        site, store = OnMachine(Workspace(STUDY)), open_store(tmp_path)
        return make_plan(load_sweep(STUDY / f"{name}.yaml"), store, site, write=False)

    return plan


def cell(settings, *more):
    names = (re.sub(r"[-_]|102$", "", settings[key].lower()) for key in ("model", "dataset"))
    return *names, *(str(each or "").lower().replace("false", "") for each in more)


def published(shared, file, *columns):
    with (shared / "data/study" / file).open() as rows:
        return {cell(row, *(row[column] for column in columns)) for row in csv.DictReader(rows)}


def test_the_main_file_has_the_122_published_experiments(shared, study):
    factors = [each.factors for each in study("main").experiments]
    ours = [cell(each, each.get("horizon"), each.get("pretrained")) for each in factors]
    assert len(ours) == 122
    assert set(ours) == published(shared, "main.csv", "horizon", "pretrained")


def test_the_other_files_have_the_other_published_experiments(shared, study):
    lengths = {
        cell(each.factors, epoch)
        for each in study("epochs").experiments
        for epoch in each.task.recipe.test_epochs or [each.task.recipe.epochs]
    }
    assert lengths == published(shared, "epochs.csv", "epoch")
    in_keras = [e for e in study("tensorflow").experiments if e.task.framework == "tensorflow"]
    assert {cell(each.factors) for each in in_keras} == published(shared, "tensorflow-resnets.csv")


def test_every_file_has_the_studys_seeds_and_shares_runs_with_the_main_one(shared, study):
    seeds = [int(seed) for seed in (shared / "data/seeds.txt").read_text().split()]
    plans = {file.stem: study(file.stem) for file in STUDY.glob("*.yaml")}
    assert [plan.seeds for plan in plans.values()] == [seeds] * 6
    prints = {name: {e.fingerprint for e in plan.experiments} for name, plan in plans.items()}
    assert [len(prints[name] & prints["main"]) for name in ("epochs", "tensorflow")] == [2, 6]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet56 cifar100", ("sgd", 0.1, 1e-4, 128, 200, 0)),
        ("resnet110 cifar10", ("sgd", 0.1, 1e-4, 128, 200, 5)),
        ("resnet50 oxford-flowers", ("adam", 1e-3, 0, 64, 200, 0)),
        ("resnet101 uc-merced", ("adam", 1e-3, 0, 32, 200, 0)),
        ("vit-b8 cifar10", ("adam", 1e-4, 0, 128, 200, 0)),
        ("vit-s16 uc-merced", ("adam", 1e-4, 0, 128, 200, 0)),
        ("vit-b16 uc-merced pretrained=true", ("sgd", 1e-3, 1e-4, 128, 50, 0)),
    ],
)
def test_image_recipes_are_the_studys(name, expected, study):
    (r,) = (each.task.recipe for each in study("main").experiments if each.name == name)
    assert (r.optimizer, r.lr, r.weight_decay, r.batch_size, r.epochs, r.warmup) == expected
    assert (r.schedule, r.shift, r.mirror, r.patience, r.drop_last) == (
        "step",
        0.25,
        True,
        0,
        False,
    )
    assert r.optimizer == "sgd" or r.eps == 1e-7


def test_stored_runs_of_the_forecasters_keep_their_fingerprints(shared, tmp_path):
    (tmp_path / "ETTh1.csv").symlink_to(shared / "data/forecasting/ETTh1.csv")
    plan = plan_in(tmp_path, {"dataset": "etth1", "matrix": {"model": ["nlinear", "tsmixer"]}})
    assert [each.fingerprint for each in plan.experiments] == [
        "3e2281715addf1bf3b6211b3",
        "66903d49868bf446e20fb151",
    ]


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "load.csv").write_text(series_text(2000))
    for name, shape in {"rows": [5], "tiles": [3, 8, 8], "bands": [6, 8, 8]}.items():
        np.savez(tmp_path / f"{name}.npz", x=np.ones([20, *shape]), y=np.arange(20) % 2)

    def of(model, dataset, **params):
        return plan_in(tmp_path, {"model": model, "dataset": dataset, "params": params}, False)

    return of


@pytest.mark.parametrize(
    ("model", "dataset", "params", "message"),
    [
        (
            "nlinear",
            "load.csv",
            {"framework": "tensorflow"},
            "pytorch only; tensorflow has tsmixer",
        ),
        ("tsmixer", "load.csv", {"framework": "tensorflo"}, "Did you mean 'tensorflow'"),
        (
            "nlinear",
            "load.csv",
            {"test_epochs": [11, 2]},
            r"test_epochs: 11 is past the last of 10",
        ),
        ("nlinear", "load.csv", {"warmup": 11}, r"warmup: 11 is past"),
        ("nlinear", "load.csv", {"mirror": True}, r"mirror: load.csv holds no images"),
        ("nlinear", "traffic", {"horizon": 2000}, "room for a horizon of at most 1756"),
        ("nlinear", "cifar10", {}, "is made to forecast"),
        ("resnet20", "rows.npz", {}, r"needs images, .* have the shape \[5\]"),
        ("resnet18", "tiles.npz", {"batch_size": 13}, "just one of the 14 images"),
        ("resnet18", "cifar10", {"depth": 50}, "no such parameter"),
        ("resnet18", "cifar10", {"pretrained": True}, "takes no pretrained weights; vit-tiny16"),
        ("vit-b16", "cifar10", {"pretrained": "a/b"}, "should be true or false"),
        ("vit-b16", "cifar10", {"pretraind": True}, "Did you mean 'pretrained'"),
        ("vit-b16", "bands.npz", {"pretrained": True}, "have 6 channels"),
    ],
)
def test_what_cannot_be_trained_is_refused(model, dataset, params, message, plan):
    with pytest.raises(InputError, match=message):
        plan(model, dataset, **params)


def test_frameworks_share_a_recipe_and_no_runs(plan):
    torch, keras = (
        plan("tsmixer", "load.csv", framework=name).experiments[0]
        for name in ("pytorch", "tensorflow")
    )
    differing = {key for key, value in torch.task if value != getattr(keras.task, key)}
    assert differing == {"framework", "factory"}
    assert torch.fingerprint != keras.fingerprint


def test_the_order_of_test_epochs_changes_nothing(plan):
    one, other = (plan("resnet20", "tiles.npz", test_epochs=e) for e in ([5, 2, 5], [2, 5]))
    assert one.experiments[0].fingerprint == other.experiments[0].fingerprint
    assert "would rescale the step schedule" in one.notes[0]
