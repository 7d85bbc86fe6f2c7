"""Speed costs no precision unless the sweep asks for bfloat16."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from harness.modules import MODULES
from harness.runs import results
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

sizes = st.sampled_from([1, 7, 16, 33, 96, 256, 720])


@settings(max_examples=60)
@given(st.integers(1, 3), sizes, sizes, sizes, st.booleans())
def test_matrix_products_keep_float32s_precision(lanes, rows, inner, columns, transposed):
    use_device("cpu")
    generator = torch.Generator().manual_seed(0)
    left = torch.randn(lanes, rows, inner, generator=generator)
    right = torch.randn(lanes, columns, inner, generator=generator).mT
    right = right if transposed else right.contiguous()
    exact = left.double() @ right.double()
    for product, expected in ((left @ right, exact), (left[0] @ right[0], exact[0])):
        assert (product - expected).abs().max() < 2e-5 * inner**0.5  # bfloat16 gives 4e-3.


@pytest.mark.parametrize("name", ["wide", "dropout", "convolution"])
def test_bfloat16_is_close_to_float32_and_a_seed_is_still_its_own(name, make_setup, train):
    exact = train(make_setup(MODULES[name]), [2])[2]
    rough = train(make_setup(MODULES[name], bf16=True), range(3))
    assert rough[2].scores != exact.scores
    assert rough[2].scores == pytest.approx(exact.scores, rel=0.05)
    assert results(train(make_setup(MODULES[name], bf16=True), [2]))[2] == results(rough)[2]


@pytest.mark.parametrize("views", [False, True])
def test_images_are_channels_last_only_for_modules_that_can_take_it(views, device, train):
    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.Linear(64, 2))

        def forward(self, images):
            maps = self[1](self[0](images))
            return self[2](maps.view(len(maps), -1) if views else maps.flatten(1))

    images = np.random.default_rng(0).random((60, 3, 8, 8), np.float32)
    arrays = {"inputs": images, "targets": np.arange(60) % 2, "borders": np.array([40, 50, 60])}
    setup = TrainingSetup(Net, problem_for(arrays, 0, 0, device), Recipe(epochs=1))
    Pack(setup)
    batch = setup.batch(torch.arange(5, device=device))["x"]
    assert batch.is_contiguous() == views
    np.testing.assert_array_equal(batch.cpu(), images[:5])
    assert train(setup, [0])[0].scores
