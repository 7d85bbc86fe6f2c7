"""The engine trains as torch.optim does over the same module and batches."""

import pytest
from torch.nn.functional import l1_loss

from harness.modules import LOOKBACK, MODULES, WITHOUT_RANDOMNESS
from harness.plain_loop import CUDNN_TOLERANCE, TOLERANCE, check, plain_epochs, windows
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.common.sampler import learning_rate


@pytest.mark.parametrize("name", WITHOUT_RANDOMNESS)
def test_every_kind_of_module_gets_a_plain_loops_updates(name, make_setup, series, device):
    cudnn = device.type == "cuda" and name in ("convolution", "gru", "deep gru", "lstm")
    # Adam would magnify the rounding of a gradient that should be zero (a bias before a norm).
    setup = make_setup(MODULES[name], optimizer="sgd", lr=0.05)
    check(setup, series, CUDNN_TOLERANCE if cudnn else TOLERANCE)


@pytest.mark.parametrize("name", ["nlinear", "max norm"])
@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "adam", "schedule": "halving", "drop_last": True},
        {"optimizer": "adam", "weight_decay": 0.1, "eps": 1e-3},
        {"optimizer": "adamw", "weight_decay": 0.5, "schedule": "cosine"},
        {"optimizer": "sgd", "weight_decay": 0.1, "schedule": "step"},
    ],
    ids=str,
)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_every_optimiser_equals_torchs(name, recipe, as_on_a_gpu, make_setup, series, request):
    if as_on_a_gpu:
        request.getfixturevalue("gpu_paths")
    check(make_setup(MODULES[name], **recipe), series)


def test_early_stopping_tests_the_best_weights(make_setup, series, train, device):
    setup = make_setup(MODULES["nlinear"], epochs=12, patience=2, lr=0.03)
    runs = train(setup, range(6))
    assert {run.epochs for run in runs.values()} - {12}, "no run stopped early"
    for seed, run in runs.items():
        losses, errors = [], []
        for module, val_loss in plain_epochs(setup, series, seed):
            inputs, targets = windows(series, range(320 - LOOKBACK, 400 - 31), device)
            losses.append(val_loss)
            errors.append(l1_loss(module(inputs), targets).item())
            if len(losses) - 1 - losses.index(min(losses)) == 2:
                break
        assert run.val_loss == pytest.approx(losses, rel=1e-4)
        assert run.best_epoch == losses.index(min(losses)) + 1
        assert run.scores["mae"] == pytest.approx(errors[run.best_epoch - 1], rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "epochs", "rates"),
    [
        ("halving", 10, {1: 1, 2: 1, 3: 1 / 2, 10: 1 / 256}),
        ("step", 50, {25: 1, 26: 0.1, 38: 0.1, 39: 0.01}),
        ("cosine", 4, {1: 1, 3: 0.5}),
    ],
)
def test_schedules(schedule, epochs, rates):
    recipe = Recipe(schedule=schedule, epochs=epochs, lr=1)
    assert {epoch: learning_rate(recipe, epoch) for epoch in rates} == pytest.approx(rates)


def test_warm_up_counts_towards_the_first_half():
    recipe = Recipe(schedule="step", epochs=200, lr=1, warmup=5)
    rates = [learning_rate(recipe, epoch) for epoch in (1, 5, 6, 100, 101)]
    assert rates == pytest.approx([0.1, 0.1, 1, 1, 0.1])
