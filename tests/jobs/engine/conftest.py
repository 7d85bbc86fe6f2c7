import numpy as np
import pytest
import torch

from harness.modules import CHANNELS, HORIZON, LOOKBACK
from harness.pretend_gpu import pretend_gpu
from harness.runs import train_all
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import Forecast
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def device(request):
    if request.param != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return use_device(request.param)


@pytest.fixture
def gpu_paths(device, monkeypatch):
    """The engine takes the paths that it takes on a GPU, also if the device is a CPU."""
    if device.type == "cpu":
        pretend_gpu(monkeypatch)


@pytest.fixture
def series():
    noise = np.random.default_rng(0).normal(0, 0.4, (400, CHANNELS))
    return (np.sin(np.arange(400)[:, None] / [2, 3, 5]) + noise).astype(np.float32)


@pytest.fixture
def make_setup(device, series):
    def make(factory, **recipe):
        arrays = {"series": series, "borders": np.array([240, 320, 400])}
        problem = Forecast(arrays, LOOKBACK, HORIZON, device)
        return TrainingSetup(factory, problem, Recipe(**{"epochs": 3, "lr": 0.01} | recipe))

    return make


@pytest.fixture
def train():
    return lambda setup, seeds, **limits: train_all(Pack(setup), seeds, **limits)
