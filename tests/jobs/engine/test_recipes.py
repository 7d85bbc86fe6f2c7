"""Clipping, warm-up by step, label smoothing, selective decay and beta2, against torch.optim."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from seedsweep_core.catalogue import Recipe
from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common.sampler import learning_rates
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

X = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
ARRAYS = {"inputs": X, "targets": X[:, :3].argmax(1), "borders": np.array([72, 110, 150])}
SPARING = {"weight_decay": 0.3, "decay_biases_and_norms": False}
EVERYTHING = {
    **SPARING,
    "optimizer": "adamw",
    "adam_beta2": 0.9,
    "max_grad_norm": 0.7,
    "label_smoothing": 0.1,
    "schedule": "cosine",
    "warmup_steps": 7,
}


def network():
    norm = nn.Unflatten(1, (4, 4)), nn.LayerNorm((4, 4)), nn.Flatten()
    return nn.Sequential(nn.Linear(4, 16), *norm, nn.Tanh(), nn.Linear(16, 3))


def plain_loop(setup, seed):
    recipe, module = setup.recipe, setup.build(seed)
    matrices = [module[0].weight, module[-1].weight]
    others = [each for each in module.parameters() if not any(each is m for m in matrices)]
    spared = {"weight_decay": 0} if not recipe.decay_biases_and_norms else {}
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    own = {"momentum": 0.9} if recipe.optimizer == "sgd" else {"betas": (0.9, recipe.adam_beta2)}
    groups = [{"params": matrices}, {"params": others, **spared}]
    optimizer = kind[recipe.optimizer](groups, recipe.lr, weight_decay=recipe.weight_decay, **own)
    inputs, targets = (torch.tensor(ARRAYS[n], device=setup.device) for n in ("inputs", "targets"))
    for epoch in range(1, recipe.epochs + 1):
        batches = setup.order(seed, epoch).split(16)
        for rows, rate in zip(batches, learning_rates(recipe, epoch, len(batches)), strict=True):
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.zero_grad()
            smoothing = recipe.label_smoothing
            cross_entropy(module(inputs[rows]), targets[rows], label_smoothing=smoothing).backward()
            nn.utils.clip_grad_norm_(module.parameters(), recipe.max_grad_norm or np.inf)
            optimizer.step()
    return module, cross_entropy(module(inputs[110:]), targets[110:]).item()


def check(device, factory=network, **recipe):
    recipe = Recipe(**{"epochs": 3, "lr": 0.05, "batch_size": 16} | recipe)
    setup = TrainingSetup(factory, problem_for(ARRAYS, 0, 0, device), recipe)
    pack, waiting, ended = Pack(setup), [1, 2], 0
    for run in pack.train(lambda room: [waiting.pop() for _ in waiting[:room]]):
        module, test_loss = plain_loop(setup, run.seed)
        ours = pack._stepper.lanes.modules[pack._lane_of(run)]
        torch.testing.assert_close(ours.state_dict(), module.state_dict(), rtol=1e-3, atol=1e-4)
        assert run.scores["loss"] == pytest.approx(test_loss, rel=1e-4)
        ended += 1
    assert ended == 2
    return pack.selection.name


@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "sgd", "max_grad_norm": 0.7},
        {"schedule": "linear", "warmup_steps": 7},
        {"label_smoothing": 0.2},
        {"adam_beta2": 0.5},
        SPARING,
        SPARING | {"optimizer": "sgd"},
        EVERYTHING,
    ],
    ids=lambda recipe: ",".join(recipe),
)
def test_each_gives_a_plain_loops_weights(recipe, device):
    assert check(device, **recipe) == "stacked"


def test_all_give_them_on_the_paths_of_a_gpu(device, gpu_paths):
    assert check(device, **EVERYTHING) == "stacked"


def test_all_give_them_one_seed_at_a_time(device):
    def hooked():
        module = network()
        module[0].weight.register_hook(lambda gradient: gradient)
        return module

    assert check(device, hooked, **EVERYTHING) != "stacked"


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(["constant", "linear", "cosine"]),
    st.integers(1, 4),
    st.integers(1, 9),
    st.data(),
)
def test_the_rates_by_step_are_those_of_transformers(schedule, epochs, steps, data):
    transformers = pytest.importorskip("transformers")
    warmup = data.draw(st.integers(0, epochs * steps))
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    name = "constant_with_warmup" if schedule == "constant" else schedule
    scheduler, theirs = transformers.get_scheduler(name, optimizer, warmup, epochs * steps), []
    for _ in range(epochs * steps):
        theirs += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    lane = LaneSettings(0.1, 0, epochs, schedule, warmup_steps=warmup)
    for each in (lane, replace(lane, warmup=1)):  # A model's default warm-up gives way.
        ours = np.concatenate([learning_rates(each, n + 1, steps) for n in range(epochs)])
        assert ours == pytest.approx(theirs)
