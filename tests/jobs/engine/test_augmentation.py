"""Images are padded with black, cropped and mirrored, from each seed's own stream."""

import numpy as np
import pytest
import torch
from torch import nn

from harness.runs import results
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

IMAGES = np.random.default_rng(0).integers(1, 256, (300, 3, 8, 12), np.uint8)


@pytest.fixture
def setup_of(device):
    scaling = {"mean": np.full((3, 1, 1), 100, "f"), "scale": np.full((3, 1, 1), 2, "f")}
    arrays = {"inputs": IMAGES, "targets": np.arange(300) % 3, "borders": np.array([200, 240, 300])}
    problem = problem_for(arrays | scaling, 0, 0, device)

    def network():
        return nn.Sequential(nn.Flatten(), nn.Linear(288, 3))

    return lambda **recipe: TrainingSetup(network, problem, Recipe(epochs=2, **recipe))


def test_batches_are_the_crops_of_the_timetable(setup_of, device):
    setup = setup_of(shift=0.25, mirror=True)
    drawn = setup.draw({seed: Epoch(seed, 1, None) for seed in (4, 5)})
    sample_ids = np.stack([each.sample_ids for each in drawn.values()])
    inputs, targets = setup.batch(torch.from_numpy(sample_ids).to(device)).values()
    order, crops = setup.sampler.order(5, 1), setup.sampler.crops(5, 1)
    assert [sorted({*column}) for column in crops.T] == [[*range(5)], [*range(7)], [0, 1]]
    padded = np.pad(IMAGES, [(0, 0), (0, 0), (2, 2), (3, 3)])
    for image, sample, (top, left, mirror) in zip(inputs[1].cpu(), order, crops, strict=True):
        crop = padded[sample, :, top : top + 8, left : left + 12]
        np.testing.assert_array_equal(image * 2 + 100, crop[..., ::-1] if mirror else crop)
    assert targets[1].tolist() == (order % 3).tolist()


def test_each_seed_and_epoch_has_its_own_crops(setup_of):
    sampler = setup_of(shift=0.25).sampler
    drawn = [sampler.crops(seed, epoch) for seed in (0, 1) for epoch in (1, 2)]
    assert len({each.tobytes() for each in drawn}) == 4
    assert not any(each[:, 2].any() for each in drawn)


def test_augmented_seeds_are_stacked_and_independent(setup_of, train):
    setup = setup_of(shift=0.25, mirror=True)
    assert Pack(setup).selection.name == "stacked"
    together = results(train(setup, range(4)))
    assert results(train(setup, [3])) == {3: together[3]}
    assert results(train(setup_of(), [3]))[3] != together[3]
