"""The catalogue's image models, on samples of CIFAR-10 and Oxford Flowers."""

import copy
import shutil
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from harness.tasks import task_in
from seedsweep_core.catalogue import catalogue
from seedsweep_jobs.datasets import synthetic
from seedsweep_jobs.models.vit import ViT
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

SMALL, LARGE = (32, (10, 100)), (224, (102, 21))
PARAMETERS = {
    "resnet20": (SMALL, [272_282, 278_132]),
    "resnet56": (SMALL, [855_578, 861_428]),
    "resnet110": (SMALL, [1_730_522, 1_736_372]),
    "vit-s8": (SMALL, [21_379_210, 21_413_860]),
    "vit-b8": (SMALL, [85_225_738, 85_294_948]),
    "resnet18": (LARGE, [11_233_062, 11_191_509]),
    "resnet50": (LARGE, [23_717_030, 23_551_061]),
    "resnet101": (LARGE, [42_709_158, 42_543_189]),
    "vit-tiny16": (LARGE, [5_544_102, 5_528_469]),
    "vit-s16": (LARGE, [21_704_934, 21_673_749]),
    "vit-b16": (LARGE, [85_877_094, 85_814_805]),
}


def build(name, side, classes):
    model = catalogue().models[name]
    return resolve_name(model.factory)((3, side, side), classes, **model.arguments, **model.fixed)


@pytest.mark.parametrize("name", [n for n, m in catalogue().models.items() if m.family])
def test_parameter_counts_are_the_studys(name):
    (side, classes), expected = PARAMETERS[name]
    assert catalogue().models[name].recipe["image_size"] == side
    with torch.device("meta"):
        modules = [build(name, side, count) for count in classes]
    assert [sum(p.numel() for p in each.parameters()) for each in modules] == expected


def test_a_bottleneck_strides_in_its_first_convolution():
    with torch.device("meta"):
        layers = [each for each in build("resnet50", 224, 2).modules() if type(each) is nn.Conv2d]
    assert [each.kernel_size[0] for each in layers if each.stride[0] == 2] == [7] + [1] * 6


def test_weights_start_as_the_studys():
    torch.manual_seed(0)
    for name, deviation in (("resnet20", lambda n: (2 / n) ** 0.5), ("vit-tiny16", lambda n: 0.02)):
        kinds = (nn.Linear, nn.Conv2d) if name == "resnet20" else nn.Linear
        for layer in (each for each in build(name, 32, 10).modules() if isinstance(each, kinds)):
            expected = deviation(layer.weight[0].numel())
            assert layer.weight.std().item() == pytest.approx(expected, rel=0.12)


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    """Ten training images of each kind."""
    folder = tmp_path_factory.mktemp("images")
    with np.load(shared / "data/cifar10-sample.npz") as sample:
        x, y = sample["x_test"], sample["y_test"]
    parts = {"train": slice(10), "val": slice(10, 14), "test": slice(14, 18)}
    arrays = {
        f"{n}_{s}": each[part] for s, part in parts.items() for n, each in (("x", x), ("y", y))
    }
    np.savez(folder / "cifar.npz", **arrays)
    for file in sorted((shared / "data/flowers-sample").glob("*/*.jpg"))[::14]:
        (folder / "flowers" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / "flowers" / file.parent.name)
    return folder


def plain_epoch(setup, arrays, seed):
    module, recipe, (margin, _) = setup.build(seed), setup.recipe, setup.sampler.margins
    optimizer = torch.optim.SGD(module.parameters(), recipe.lr, 0.9, weight_decay=1e-4)
    padded = np.pad(arrays["inputs"], [(0, 0), (0, 0), (margin, margin), (margin, margin)])
    order, side = setup.sampler.order(seed, 1), arrays["inputs"].shape[-1]
    crops = [
        padded[row, :, top : top + side, left : left + side][..., :: -1 if mirror else 1]
        for row, (top, left, mirror) in zip(order, setup.sampler.crops(seed, 1), strict=True)
    ]
    images = torch.from_numpy((np.stack(crops) - arrays["mean"]) / arrays["scale"])
    if not isinstance(module, ViT):
        # As the engine lays them out. Another kernel's rounding flips a ReLU here and there, and
        # batch norm over four images magnifies that.
        images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.from_numpy(arrays["targets"][order])
    for x, y in zip(images.split(recipe.batch_size), labels.split(recipe.batch_size), strict=True):
        optimizer.zero_grad()
        cross_entropy(module(x.to(setup.device)), y.to(setup.device)).backward()
        optimizer.step()
    return module


def trained(setup, seeds):
    pack, waiting, modules = Pack(setup), list(seeds), {}
    score = pack._evaluator.test_scores

    def keep(module, seed):
        modules[seed] = copy.deepcopy(module)
        return score(module, seed)

    pack._evaluator.test_scores = keep
    runs = pack.train(lambda room: [waiting.pop(0) for _ in waiting[:room]])
    assert [run.diverged for run in runs] == [False] * len(seeds)
    return modules


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.soak) if n == "resnet101" else n for n in PARAMETERS],
)
def test_a_seed_has_its_own_bits_and_a_plain_loops_updates(name, device, request, tmp_path):
    # Adam would magnify the rounding of gradients that should be zero.
    params = {"epochs": 1, "batch_size": 6, "optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-4}
    params |= {"warmup": 0, "image_size": 64} | ({"layers": 2} if "vit" in name else {})
    dataset = "cifar.npz" if PARAMETERS[name][0] == SMALL else "flowers"
    if device.type == "cuda":  # A machine with a GPU may lack the study's data.
        folder, dataset = tmp_path, "images.npz"
        synthetic.write_images(folder / dataset, count=14, side=64)
    else:
        folder = request.getfixturevalue("folder")
    order = task_in(folder, {"model": name, "dataset": dataset, "params": params})
    setup = TrainingSetup(
        order.factory, problem_for(order.arrays, 96, 96, device), order.recipe, built_in=True
    )
    assert len(setup.batch_sizes) == 2

    together, alone = trained(setup, [0, 7]), trained(setup, [7])
    torch.testing.assert_close(alone[7].state_dict(), together[7].state_dict(), rtol=0, atol=0)

    modules = (setup.build(7), plain_epoch(setup, order.arrays, 7), alone[7], together[0])
    start, plain, ours, other = (parameters_to_vector(each.parameters()) for each in modules)
    tolerance = 1e-3 if device.type == "cpu" else 0.05  # cuDNN may round as TF32 does.
    assert (ours - plain).norm() < tolerance * (plain - start).norm()
    assert not torch.equal(ours, other)
