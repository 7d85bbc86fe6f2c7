"""What a GPU needs of a step, as far as torch's device without data can show it.

A step there fails if it looks at a value, which a CUDA graph cannot hold either.
"""

import numpy as np
import pytest
import torch

from harness.modules import Branches
from harness.pretend_gpu import pretend_gpu
from harness.tasks import task_in
from seedsweep_core.catalogue import catalogue
from seedsweep_jobs.trainer.torch_engine.cpu.rewrites import tensors_in
from seedsweep_jobs.trainer.torch_engine.internals import KernelWatcher
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.steps.optimizer import COEFFICIENTS
from seedsweep_jobs.trainer.torch_engine.steps.steppers import SeparateStepper, StackedStepper
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

STACKED = ["nlinear", "tsmixer", "itransformer"]
SEPARATE = [*STACKED, "autoformer", "resnet20", "resnet18", "vit-s8"]


class NothingFromTheHost(KernelWatcher):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        on_host = [each for each in tensors_in(args) if each.is_cpu and each.dim()]
        assert not on_host, f"{func} takes a tensor from the host"
        return func(*args, **(kwargs or {}))


@pytest.fixture
def device(monkeypatch):
    pretend_gpu(monkeypatch)
    return torch.device("meta")


@pytest.fixture
def built_in(tmp_path, device):
    np.savez(tmp_path / "images.npz", x=np.zeros((40, 32, 32, 3), np.uint8), y=np.arange(40) % 2)
    hours = np.arange("2020-01-01T00", "2020-03-01T00", dtype="datetime64[h]")
    rows = (f"{hour}:00:00,{number % 7},{number % 5}" for number, hour in enumerate(hours))
    (tmp_path / "series.csv").write_text("\n".join(["date,a,b", *rows]))

    def setup(name, **params):
        dataset = "series.csv" if catalogue().models[name].problem == "forecast" else "images.npz"
        order = task_in(tmp_path, {"model": name, "dataset": dataset, "params": params})
        problem = problem_for(order.arrays, 96, 96, device)
        problem.adapt_to(order.factory())
        return TrainingSetup(order.factory, problem, order.recipe)

    return setup


def step(setup, stacked):
    indices = torch.zeros(2, 4, dtype=torch.int64, device=setup.device)
    factors = torch.zeros(2, COEFFICIENTS, device=setup.device)
    if stacked:
        stepper = StackedStepper(setup, 2, 10**7, validation_chunk=4)
    else:
        stepper = SeparateStepper(setup, Lanes(setup.build(0), 1))
    stepper.lanes.load_module(0, setup.build(0))
    with NothingFromTheHost():
        if stacked:
            stepper._step(indices, factors, indices[:, :2])
            stepper.validator._measure(indices[0])
        else:
            stepper._step(0, indices[0], factors[:1])


@pytest.mark.parametrize(
    ("name", "stacked"), [*((n, True) for n in STACKED), *((n, False) for n in SEPARATE)]
)
def test_a_step_neither_waits_for_the_device_nor_copies_to_it(name, stacked, built_in):
    step(built_in(name, gradient_norms=True), stacked)


def test_a_step_that_does_either_is_caught(make_setup):
    class Copies(Branches):
        def inside(self, hidden):
            return hidden + torch.ones(20).to(hidden.device)

    with pytest.raises(RuntimeError, match="meta"):
        step(make_setup(Branches), stacked=False)
    with pytest.raises(AssertionError, match="from the host"):
        step(make_setup(Copies), stacked=False)
