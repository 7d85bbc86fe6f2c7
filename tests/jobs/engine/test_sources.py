"""With `seed_varies`, one source of randomness follows the seed, and all others are held."""

import numpy as np
import pytest
import torch
from safetensors.torch import load
from torch import nn

from harness.runs import results
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

SOURCES = ["initialisation", "order", "dropout", "augmentation"]


class Network(nn.Module):
    def __init__(self, random_start, dropout):
        super().__init__()
        self.drop, self.linear = nn.Dropout(dropout), nn.Linear(48, 3)
        if not random_start:
            for parameter in self.parameters():
                nn.init.constant_(parameter, 0.01)
        self.register_buffer("odd", torch.tensor([True, False, True]))
        self.register_buffer("half_width", torch.tensor([1.5, 2.5, 3.5], dtype=torch.bfloat16))
        self.register_buffer("count", torch.tensor(2**40))

    def forward(self, images):
        return self.linear(self.drop(images.flatten(1)))


@pytest.fixture
def setup_of(device):
    images = np.random.default_rng(0).normal(size=(60, 3, 4, 4)).astype(np.float32)
    arrays = {"inputs": images, "targets": np.arange(60) % 3, "borders": np.array([32, 50, 60])}
    problem = problem_for(arrays, 0, 0, device)

    def make(without=None, **recipe):
        shift = 0 if without == "augmentation" else 0.25
        recipe = Recipe(epochs=2, batch_size=8, validation="full-batches", shift=shift, **recipe)
        start, dropout = without != "initialisation", 0 if without == "dropout" else 0.3
        return TrainingSetup(lambda: Network(start, dropout), problem, recipe)

    return make


@pytest.mark.parametrize("source", SOURCES)
def test_one_source_varies_and_the_held_seed_gives_its_ordinary_run(setup_of, train, source):
    runs = results(train(setup_of(seed_varies=source, held_seed=5), [1, 2, 5]))
    assert runs[1] != runs[2]
    assert runs[5] == results(train(setup_of(), [5]))[5]


@pytest.mark.parametrize("source", ["initialisation", "dropout", "augmentation"])
def test_without_the_varied_source_nothing_is_left_to_the_seed(setup_of, train, source):
    runs = results(train(setup_of(without=source, seed_varies=source), [1, 2]))
    assert runs[1] == runs[2]


def test_each_run_of_a_pack_gives_its_own_weights_in_every_type(setup_of):
    setup, waiting = setup_of(), [[1, 2]]
    pack, kept = Pack(setup), {}
    for run in pack.train(lambda _: waiting.pop() if waiting else []):
        kept[run.seed] = load(pack.tested_weights(run))
    assert not torch.equal(kept[1]["linear.weight"], kept[2]["linear.weight"])
    for name, buffer in setup.factory().named_buffers():
        assert kept[1][name].dtype == buffer.dtype
        assert torch.equal(kept[1][name], buffer)
