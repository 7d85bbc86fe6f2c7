"""A user's factory or module that would train otherwise than meant is refused, by name."""

import itertools
import sys
import types
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from harness.modules import CHANNELS, AlongTime
from harness.runs import results
from harness.tools import REPO
from seedsweep_core.catalogue import Recipe
from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.task import TrainingTask, bind_factory
from seedsweep_jobs.trainer.torch_engine.backend import open_loop
from seedsweep_jobs.trainer.torch_engine.pack import Pack


def with_dropout(rate):
    return AlongTime(nn.Dropout(rate))


@pytest.mark.parametrize(
    ("factory", "arguments"),
    [
        (lambda options: with_dropout(options.pop("rate", 0)), {"options": {"rate": 0.5}}),
        (lambda rates: with_dropout(rates.pop() if rates else 0), {"rates": [0.5]}),
        (lambda weights: with_dropout(weights["a"].pop("b", 0)), {"weights": {"a": {"b": 0.5}}}),
    ],
)
def test_each_call_of_a_factory_gets_its_own_parameters(factory, arguments, make_setup, train):
    changing = results(train(make_setup(bind_factory(factory, arguments, {})), [0, 1]))
    assert changing == results(train(make_setup(partial(with_dropout, 0.5)), [0, 1]))


def behind_a_zero_head(options):
    module = with_dropout(options.pop("rate", 0))
    nn.init.zeros_(module.last.weight)
    return module


def from_a_generator(generator):
    module = AlongTime()
    module.first.bias.data += generator.normal()
    return module


@pytest.mark.parametrize(
    ("factory", "state", "words"),
    [
        (behind_a_zero_head, lambda: {"rate": 0.5}, "compute different things"),
        (
            lambda widths: AlongTime(width=next(widths)),
            lambda: itertools.count(4),
            "`first.weight`",
        ),
        (from_a_generator, lambda: np.random.default_rng(0), "differ in `first.bias`"),
    ],
)
def test_a_factory_that_remembers_earlier_calls_is_refused(factory, state, words, make_setup):
    with pytest.raises(InputError, match=f"two calls of the factory.*{words}"):
        Pack(make_setup(partial(factory, state())))


def test_a_trained_layer_that_builds_share_is_refused(make_setup):
    body = nn.Linear(20, 20)
    with pytest.raises(InputError, match=r"same parameter `middle.0.weight`.*deepcopy"):
        Pack(make_setup(lambda: AlongTime(body)))


def test_builds_that_share_frozen_weights_or_statistics_each_get_a_copy(make_setup, train):
    def layers():
        frozen = nn.Linear(20, 20, bias=False).requires_grad_(False)
        frozen.weight.copy_(torch.eye(20))
        return frozen, nn.BatchNorm1d(CHANNELS, affine=False)

    def building(make):
        def factory():
            with torch.random.fork_rng([]):
                middle = make()
            return AlongTime(*middle)

        return make_setup(factory)

    once = layers()
    shared = results(train(building(lambda: once), range(3)))
    assert shared == results(train(building(layers), range(3)))
    assert not once[1].running_mean.any()


@pytest.mark.parametrize("name", ["training_step", "loss", "compute_loss"])
@pytest.mark.parametrize("kind", [lambda method: method, staticmethod])
def test_a_loss_that_would_be_ignored_is_refused(name, kind, make_setup):
    parent = type("Parent", (AlongTime,), {name: kind(lambda self, output, target: 0)})
    module = type("Net", (parent,), {})
    with pytest.raises(InputError, match=f"(?s)defines `{name}`.*def loss.*`command`"):
        Pack(make_setup(module))
    assert Pack(make_setup(lambda: nn.Sequential(module()))).selection.name == "stacked"


def test_a_loss_that_is_an_attribute_or_lightnings_stub_trains_as_before(make_setup, train):
    stub = {"training_step": lambda *_: None, "__module__": "lightning.pytorch.core.module"}
    base = type("LightningModule", (AlongTime,), stub)

    def factory():
        module = type("Net", (base,), {})()
        module.loss = nn.MSELoss()
        return module

    assert results(train(make_setup(factory), [0])) == results(train(make_setup(AlongTime), [0]))


def test_a_forward_pass_with_no_deterministic_kernel_passes_the_checks(make_setup):
    class Puts(AlongTime):
        def inside(self, hidden):
            first = torch.zeros(1, dtype=torch.int64, device=hidden.device)
            return hidden + hidden.new_zeros(20).put_(first, hidden.new_ones(1))

    with pytest.warns(UserWarning, match="deterministic"):
        assert not Pack(make_setup(Puts)).selection.deterministic


class Normalises(AlongTime):
    def inside(self, hidden):
        return hidden / hidden.std(0)


class Squeezes(AlongTime):
    def forward(self, window):
        return super().forward(window).squeeze()


def batch_norm():
    layers = nn.Flatten(), nn.BatchNorm1d(CHANNELS * 20), nn.Unflatten(1, (CHANNELS, 20))
    return AlongTime(*layers)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("factory", [batch_norm, Normalises, Squeezes])
def test_a_last_batch_of_one_that_the_module_cannot_take_names_its_fix(factory, make_setup, train):
    with pytest.raises(InputError, match=r"only 1 of 16 samples.*`drop_last: true`"):
        Pack(make_setup(factory, batch_size=16))
    assert train(make_setup(factory, batch_size=16, drop_last=True), [0])[0].scores


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("CONFIG = {}\ndef net(): return AlongTime(**CONFIG)", False),
        ("CONFIG = {}\ndef net(): CONFIG.update(width=8); return AlongTime(**CONFIG)", True),
        ("class Config: width = 4\ndef net(): Config.width = 8; return AlongTime()", True),
        (
            "import pydantic\nclass C(pydantic.BaseModel): a: int\ndef net(): return AlongTime()",
            False,
        ),
        ("def net(seen={}): seen['width'] = 8; return AlongTime(**seen)", True),
    ],
)
def test_a_factory_that_leaves_something_behind_is_noticed(source, changes, series, monkeypatch):
    module = types.ModuleType("my_nets")
    module.AlongTime = AlongTime
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, "my_nets", module)
    # Or the tests' own modules would count as the user's.
    monkeypatch.setattr(sys, "prefix", str(REPO))
    order = TrainingTask(
        module.net,
        {"series": series, "borders": np.array([240, 320, 400])},
        Recipe(lookback=24, horizon=8),
        "cpu",
    )
    assert open_loop(order).changes_globals == changes
