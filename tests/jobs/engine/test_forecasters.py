"""The catalogue's forecasters, on the study's data."""

import math
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import mse_loss

from seedsweep_core.catalogue import Recipe, catalogue
from seedsweep_jobs.datasets import synthetic
from seedsweep_jobs.datasets.readers.time_series import read_series
from seedsweep_jobs.models.autoformer import AutoCorrelation
from seedsweep_jobs.trainer.common.run import Run
from seedsweep_jobs.trainer.common.sampler import through_buffer
from seedsweep_jobs.trainer.common.task import bind_factory
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import Forecast
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

CHANNELS = {"weather": 21, "traffic": 862}
NARROW = {"nlinear": {}, "tsmixer": {}, "itransformer": {"width": 32}, "autoformer": {"width": 32}}


def factory(name, dataset, horizon, **overrides):
    model = catalogue().models[name]
    settings = model.arguments | model.by_dataset.get(dataset, {}) | overrides
    shapes = {"lookback": 96, "horizon": horizon, "channels": CHANNELS.get(dataset, 7)}
    arguments = {key: settings[key] for key in model.arguments}
    return bind_factory(resolve_name(model.factory), arguments, shapes)


@pytest.mark.parametrize(
    ("name", "dataset", "at_96", "at_720"),
    [
        ("nlinear", "etth1", 9_312, 69_840),
        ("tsmixer", "ettm2", 35_260, 95_788),
        ("tsmixer", "weather", 84_446, 144_974),
        ("tsmixer", "traffic", 3_623_692, 3_684_220),
        ("itransformer", "etth1", 841_568, 1_001_936),
        ("itransformer", "etth2", 224_224, 304_720),
        ("itransformer", "weather", 4_833_888, 5_154_000),
        ("itransformer", "traffic", 6_411_872, 6_731_984),
        ("autoformer", "etth1", 10_535_943, 10_535_943),
        ("autoformer", "ettm1", 10_536_967, 10_536_967),
        ("autoformer", "weather", 10_607_637, 10_607_637),
        ("autoformer", "traffic", 14_914_398, 14_914_398),
    ],
)
def test_parameter_counts_are_the_studys(name, dataset, at_96, at_720):
    modules = (factory(name, dataset, horizon)() for horizon in (96, 720))
    assert [sum(p.numel() for p in each.parameters()) for each in modules] == [at_96, at_720]


@pytest.fixture
def on_etth1(device, request, tmp_path):
    """A machine with a GPU may lack the study's data, so there the series is invented."""
    if device.type == "cuda":
        synthetic.write_series(file := tmp_path / "series.csv", rows=600)
    else:
        file = request.getfixturevalue("shared") / "data/forecasting/ETTh1.csv"
    arrays = read_series(file, "", None, (400, 500, 600)).arrays

    def setup(name, recipe, **arguments):
        recipe = Recipe(**catalogue().models[name].recipe | {"epochs": 2} | recipe)
        made = factory(name, "etth1", 24, **NARROW[name], **arguments)
        return TrainingSetup(made, Forecast(arrays, 96, 24, device), recipe)

    return setup


@pytest.mark.parametrize("name", NARROW)
def test_a_seed_learns_with_the_same_bits_alone_and_in_a_pack(name, on_etth1, train):
    together = train(on_etth1(name, {"lr": 0.003}), range(4))
    alone = train(on_etth1(name, {"lr": 0.003}), [3])
    assert (alone[3].scores, alone[3].val_loss) == (together[3].scores, together[3].val_loss)
    assert all(run.train_loss[1] < run.train_loss[0] for run in together.values())


@pytest.mark.parametrize("name", NARROW)
def test_updates_equal_a_plain_loops(name, on_etth1, device):
    setup = on_etth1(name, {"optimizer": "sgd", "lr": 0.01}, dropout=0)
    pack = Pack(setup)
    assert (pack.selection.name == "stacked") == (name != "autoformer"), pack.selection.reason
    pack._assign_lanes([Run(7)])
    pack._advance()
    stepper = pack._stepper
    module = setup.build(7)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)
    for indices in setup.order(7, 1).to(device).split(32):
        *inputs, targets = setup.problem.batch(indices).values()
        optimizer.zero_grad()
        mse_loss(module(*inputs), targets).backward()
        optimizer.step()
    ours = stepper.lanes.modules[0].state_dict()
    # Among millions of ReLU inputs, rounding puts a few on the other side of zero.
    torch.testing.assert_close(ours, module.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_auto_correlation_follows_its_definition(training):
    torch.manual_seed(0)
    layer = AutoCorrelation(4, factor=2, dropout=0).train(training)
    target, source = torch.randn(3, 15, 4), torch.randn(3, 10, 4)
    query = layer.query(target)
    key, value = (torch.cat([p(source), torch.zeros(3, 5, 4)], 1) for p in (layer.key, layer.value))
    scores = torch.stack([(query.roll(-s, 1) * key).sum(1).mean(-1) for s in range(15)], 1)
    for sample, got in enumerate(layer(target, source)):
        lags = (scores.mean(0) if training else scores[sample]).topk(int(2 * math.log(15))).indices
        weights = scores[sample, lags].softmax(0)
        summed = sum(w * value[sample].roll(-int(s), 0) for w, s in zip(weights, lags, strict=True))
        torch.testing.assert_close(got, layer.out(summed), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [5, 16, 500])
def test_a_buffer_shuffles_only_within_its_reach(size):
    order = through_buffer(np.random.SeedSequence(1), size, 16).tolist()
    assert sorted(order) == list(range(size)) != order
    assert max(item - place for place, item in enumerate(order)) < 16


@given(st.integers(0, 2**32), st.integers(1, 700), st.integers(1, 300))
def test_a_buffer_gives_the_order_that_stored_runs_had(seed, size, buffer):
    generator, held, order = np.random.default_rng(seed), [*range(min(buffer, size))], []
    for arriving, place in enumerate(generator.integers(len(held), size=size - len(held)), buffer):
        order.append(held[place])
        held[place] = arriving
    order += generator.permutation(held).tolist()
    assert through_buffer(np.random.SeedSequence(seed), size, buffer).tolist() == order
