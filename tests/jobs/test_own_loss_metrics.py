"""A plan cannot know that a module has its own loss, so its runs decide what its metrics are."""

import numpy as np
import pytest

from harness.project import sweep_of
from seedsweep_analysis.sweep import analyse_sweep
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import save_run
from seedsweep_core.records import RunRecord
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.planner import OnMachine, make_plan

F1 = {"name": "f1", "goal": "max"}


@pytest.fixture
def planned(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.arange(80.0).reshape(40, 2), y=np.arange(40) % 2)
    (tmp_path / "nets.py").write_text("class Net: ...")

    def plan(spec=None, **fields):
        sweep = sweep_of({"model": "nets:Net", "dataset": "d.npz", **fields}, **spec or {})
        site = OnMachine(Workspace(tmp_path), tmp_path)
        return make_plan(parse_sweep(sweep), open_store(tmp_path / "store"), site, True)

    return plan


@pytest.fixture
def analysed(planned, tmp_path):
    def analyse(spec=None, **fields):
        plan, store = planned(spec, params={"beta": 2}, **fields), open_store(tmp_path / "store")
        for seed in plan.seeds:
            figures = {"loss": seed + 1, "accuracy": 0.5, "f1": seed / 4, "beta": 0.25}
            run = {"seed": seed, "status": "ok", "metrics": figures, "own_loss": True}
            save_run(store, RunRecord(fingerprint=plan.experiments[0].fingerprint, **run), "a")
        return analyse_sweep(store, plan, "a")

    return analyse


def test_loss_is_the_headline_and_no_goal_is_guessed(analysed):
    analysis = analysed()
    goals = [(metric.name, metric.goal) for metric in analysis.experiments[0].metrics]
    assert goals == [("loss", "min"), ("accuracy", None), ("f1", None), ("test_beta", None)]
    assert analysis.runs.loc[2, ["loss", "f1", "beta", "test_beta"]].tolist() == [3, 0.5, 2, 0.25]


def test_a_named_figure_is_the_headline(analysed):
    assert analysed(metrics=[F1]).experiments[0].scores.tolist() == [0, 0.25, 0.5]
    with pytest.raises(InputError, match=r"names 'F1', but .* are loss, accuracy, f1, beta"):
        analysed(metrics=[F1 | {"name": "F1"}])


def test_a_limit_on_a_figure_needs_its_goal(analysed):
    spec = {"expect": [{"metric": "accuracy", "figure": "mean", "min": 0.4}]}
    with pytest.raises(InputError, match="name the metric that `expect` judges"):
        analysed(spec)
    assert analysed(spec, metrics=[{"name": "accuracy", "goal": "max"}]).expectations


def test_early_stopping_asks_for_a_goal_that_it_does_not_know(planned):
    with pytest.raises(InputError, match="as `f1:min` or `f1:max`"):
        planned(params={"patience": 2, "monitor": "f1"})
    spelled = planned(params={"patience": 2, "monitor": "f1:max"}).experiments[0]
    named = planned(params={"patience": 2, "monitor": "f1"}, metrics=[F1]).experiments[0]
    assert named.task.recipe.monitor == "f1:max" and named.fingerprint == spelled.fingerprint
