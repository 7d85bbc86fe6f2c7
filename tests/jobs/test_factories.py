"""How a sweep names a factory, and what it passes to it."""

import functools

import pytest

from harness.project import series_text
from harness.tasks import plan_in, task_in
from seedsweep_cli.local import training
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import SeedGroup
from seedsweep_jobs.trainer.common.task import bind_factory

SMALL = {"dataset": "load.csv", "params": {"horizon": 12, "lookback": 24}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "load.csv").write_text(series_text())
    (tmp_path / "my_nets.py").write_text("def small(width, horizon):\n    return width, horizon")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_a_factory_gets_its_parameters_and_the_shapes_that_it_names(folder):
    experiment = SMALL | {"model": "my_nets:small", "params": SMALL["params"] | {"width": 3}}
    assert task_in(folder, experiment).factory() == (3, 12)


def test_a_decorator_may_supply_an_argument():
    def net(width, horizon):
        return width, horizon

    configured = functools.wraps(net)(lambda **given: net(5, **given))
    assert bind_factory(configured, {}, {"horizon": 12, "channels": 1})() == (5, 12)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        ("my_nets:Small", {}, "my_nets has no 'Small'. Did you mean 'small'?"),
        ("my_nets:small", {"widht": 3}, "no parameter 'widht'. Did you mean 'width'?"),
        ("my_nets:small", {}, "missing a required argument: 'width'; set it in `params`"),
    ],
)
def test_a_slip_names_its_fix(folder, model, params, message):
    with pytest.raises(InputError) as refusal:
        task_in(folder, SMALL | {"model": model, "params": SMALL["params"] | params})
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("framework", "package"), [("pytorch", "torch"), ("tensorflow", "tensorflow")]
)
def test_an_experiment_needs_only_its_own_framework(folder, monkeypatch, framework, package):
    plan = plan_in(folder, SMALL | {"model": "tsmixer", "framework": framework})
    packs = [SeedGroup(fingerprint=plan.experiments[0].fingerprint, seeds=[0])]
    monkeypatch.setattr(training, "find_spec", lambda name: name == package)
    training.check_runnable(plan, packs)
    monkeypatch.setattr(training, "find_spec", lambda name: name != package)
    with pytest.raises(InputError, match=f"pip install {package}"):
        training.check_runnable(plan, packs)
