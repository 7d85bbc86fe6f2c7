"""Whatever the store holds, the operator says what is wrong, and its status stays small."""

import json

import pytest

from harness.history import History
from harness.sweeps import MODEL, NOW, plan_of, sweep_object
from seedsweep_core import layout
from seedsweep_core.messages import Prepared
from seedsweep_core.published import ExperimentStatistics, PublishedStatistics
from seedsweep_core.records import Failure, RunRecord
from seedsweep_operator import controller
from seedsweep_operator.generate import custom_resource_definition
from seedsweep_operator.model.job_view import JobKind

STRAY = {"fingerprint": "../other", "seed": -1}


def with_experiment(plan, **fields):
    return plan.model_copy(update={"experiments": [plan.experiments[0].model_copy(update=fields)]})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda plan: with_experiment(plan, fingerprint="../../neighbours"),
        lambda plan: with_experiment(plan, entry=7),
        lambda plan: plan.model_copy(update={"seeds": [-1]}),
        lambda plan: plan.model_copy(update={"experiments": plan.experiments * 2}),
        lambda plan: plan.model_copy(update={"experiments": []}),
        lambda plan: None,
    ],
)
def test_a_wrong_plan_is_named_and_the_sweep_goes_on_once_it_is_removed(spoil):
    history = History(sweep_object())
    key, plan = history.sweep.plan_key, spoil(plan_of(history.sweep.spec))
    history.store.put(key, Prepared(plan=plan).model_dump_json().encode() if plan else b"\xff{")
    history.reconcile()
    assert not history.jobs
    assert f"{key} is" in history.waiting()[1]
    history.store.delete(key)
    assert history.finish().phase == "Complete"


@pytest.mark.parametrize(
    "fields",
    [
        {"seconds": float("nan")},
        {"stored": -5},
        {"gpus": 10**30},
        {"begun": 1e300},
        {"stored": 10**9},
        {"pod": "../other"},
        {"wanted": 10**30},
        {"running": [STRAY | {"since": NOW}], "bad": [STRAY | {"diverged": True}] * 9, "streak": 9},
    ],
)
def test_a_heartbeat_that_makes_no_sense_changes_no_result(fields):
    history = History(sweep_object())
    [job] = history.start_training()
    [pod] = history.start_pods(job)
    pod.report(**fields)
    history.reconcile()
    assert (history.sweep.status.fraction_done, history.waiting()) == (0, None)
    assert history.finish().progress == "10/10"


def test_a_recorded_host_that_is_no_nodes_name_stays_out_of_the_pod():
    history = History(sweep_object(MODEL | {"checkDeterminism": True}))
    history.start_training()
    [experiment] = plan_of(history.sweep.spec).experiments
    record = RunRecord(fingerprint=experiment.fingerprint, seed=0, status="ok", host="My Laptop")
    record.save(history.store, layout.seed_key(layout.runs_prefix(experiment.fingerprint), 0))
    history.finish()
    [repeat] = [view for view in history.created if view.kind is JobKind.REPEAT]
    assert "My Laptop" not in json.dumps(repeat.job)


@pytest.mark.parametrize("character", ["x", "\0", "<", '"', "🌱"])
def test_the_largest_status_is_under_32_kib(character):
    text, huge, long = character * 3000, 10**30, -1.2345678901234567e-100
    history = History(sweep_object())
    plan = with_experiment(plan_of(history.sweep.spec), name=text).model_copy(
        update={"notes": [text] * 9}
    )
    Prepared(plan=plan).save(history.store, history.sweep.plan_key)
    failure = Failure(message=text, exit_code=huge, log_tail=text)
    prefix = layout.failures_prefix(plan.experiments[0].fingerprint, history.sweep.attempt)
    for seed in plan.seeds:
        record = RunRecord(fingerprint=text, seed=huge, status="failed", failure=failure)
        record.save(history.store, layout.seed_key(prefix, seed))
    history.reconcile()
    values = dict.fromkeys(["mean", "std", "median", "min", "max", "skewness", "cvar", text], long)
    counts = dict.fromkeys(["n", "diverged", "failed"], huge) | {"histogram": [huge] * 99}
    experiment = ExperimentStatistics(name=text, metric=text, goal="max", values=values, **counts)
    figures = PublishedStatistics(experiments=[experiment] * 50, findings=[text] * 9)
    figures.save(history.store, layout.figures_key(history.created[-1].series))
    status = history.finish()
    assert (len(status.experiments), len(status.failures)) == (20, 5)
    stored = json.dumps(history.body["status"], ensure_ascii=False, separators=(",", ":"))
    assert len(stored.replace("<", "\\u003c").encode()) < 32 * 1024
    assert str(huge) not in stored


def test_a_pass_that_breaks_is_reported_until_a_pass_succeeds(monkeypatch):
    history, gauged = History(sweep_object()), []
    history.show = lambda key, status, figures: gauged.append(status)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(controller, "reconcile", lambda *_: 1 / 0)
        history.reconcile()
    assert history.waiting()[0] == history.events[-1][0] == "OperatorError"
    assert gauged == [history.sweep.status]
    history.reconcile()
    assert history.waiting() is None


def test_kubectl_can_explain_every_field():
    def unexplained(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}.{name}"]
            yield from unexplained(field, f"{path}.{name}")

    [version] = custom_resource_definition()["spec"]["versions"]
    assert not list(unexplained(version["schema"]["openAPIV3Schema"], "seedsweep"))
