"""Runs of different experiments share a pack, and each has the bits that it has alone."""

import pytest

from harness.modules import MODULES
from harness.runs import results
from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common.run import Run
from seedsweep_jobs.trainer.torch_engine.checks.selection import STACK_LIMITS
from seedsweep_jobs.trainer.torch_engine.pack import Pack

EXPERIMENTS = [
    {"lr": 0.03, "epochs": 6, "patience": 1},
    {"lr": 0.003, "epochs": 1, "weight_decay": 0.2},
    {"lr": 0.01, "epochs": 3, "weight_decay": 0.01, "schedule": "cosine", "test_epochs": [2]},
    {"lr": 0.02, "epochs": 4, "schedule": "step", "warmup": 1, "patience": 9},
    {"lr": 1e30, "epochs": 2},
]


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [("dropout", "adam"), ("nlinear", "adamw"), ("batch norm", "sgd"), ("convolution", "adam")],
)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_each_has_the_bits_of_its_own_experiment(
    name, optimizer, as_on_a_gpu, make_setup, train, request, monkeypatch
):
    monkeypatch.setitem(STACK_LIMITS, "cuda", (2**30, 16))  # So that lanes are refilled.
    if as_on_a_gpu:
        request.getfixturevalue("gpu_paths")
    works = [make_setup(MODULES[name], optimizer=optimizer, **each) for each in EXPERIMENTS]
    waiting = [
        Run(seed, number=number, settings=LaneSettings.of(vars(setup.recipe)))
        for seed in range(4)
        for number, setup in enumerate(works)
    ]
    pack = Pack(make_setup(MODULES[name], optimizer=optimizer))
    assert pack.width < len(waiting)
    ended = list(pack.train(lambda room: [waiting.pop() for _ in waiting[:room]]))
    for number, setup in enumerate(works):
        mixed = {run.seed: run for run in ended if run.number == number}
        assert [run.diverged for run in mixed.values()] == [setup.recipe.lr > 1] * 4
        assert repr(results({2: mixed[2]})) == repr(results(train(setup, [2])))  # Also NaN.
