"""Given the study's own random numbers, the engine gives its published scores, seed by seed.

So the two can differ only in which numbers a seed draws.
"""

import os
from functools import cache, cached_property, partial

import pandas as pd
import pytest
import torch

from seedsweep_core.catalogue import Recipe, catalogue
from seedsweep_jobs.datasets.readers.time_series import read_series
from seedsweep_jobs.models.nlinear import NLinear
from seedsweep_jobs.trainer.common.sampler import Sampler
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.problems import Forecast
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

SEEDS = int(os.environ.get("STUDY_SEEDS", 4))


@cache
def loader_orders(seed):
    """What shuffling DataLoaders for training and validation draw, with a plain one for testing."""

    def draw():
        return int(torch.empty((), dtype=torch.int64).random_())

    def shuffled(size):
        draw()  # Each pass over a loader begins with a seed for its workers.
        return torch.randperm(size, generator=torch.Generator().manual_seed(draw())).numpy()

    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        NLinear(96, 96)
        return [(shuffled(8449)[:8448], shuffled(2785)[:2784], draw()) for _ in range(10)]


class StudyTimetable(Sampler):
    def order(self, seed, epoch):
        return loader_orders(seed)[epoch - 1][0]

    def validated(self, seed, epoch, size):
        return loader_orders(seed)[epoch - 1][1]


class StudyWork(TrainingSetup):
    @cached_property
    def sampler(self):
        return StudyTimetable(self.recipe, self.problem.samples["train"])

    def new_module(self, seed):
        torch.manual_seed(seed)
        return self.factory()


@pytest.mark.parametrize("name", ["ETTh1", "ETTh2"])
def test_nlinear_repeats_the_published_runs(name, shared, train):
    table = pd.read_csv(shared / "data/study/main.csv")
    runs = table.query("model == 'NLinear' and dataset == @name and horizon == 96")
    published = runs.set_index("seed").mae.sort_values(ascending=False)
    published = pd.concat([published[: SEEDS // 2], published[-SEEDS // 2 :]])  # Both tails.

    model, file = catalogue().models["nlinear"], shared / f"data/forecasting/{name}.csv"
    arrays = read_series(file, name, None, catalogue().datasets[name.lower()].borders).arrays
    recipe = Recipe(**model.recipe | model.by_dataset.get(name.lower(), {}))
    problem = Forecast(arrays, 96, 96, use_device("cpu"))
    ours = train(StudyWork(partial(NLinear, 96, 96), problem, recipe), published.index.tolist())
    scores = {seed: run.scores["mae"] for seed, run in ours.items()}
    assert scores == pytest.approx(published.to_dict(), abs=2e-5)
