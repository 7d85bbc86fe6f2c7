"""The operator's side of `until` and `expect`."""

import pytest

from harness.history import History, command_of
from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_core.messages import Round
from seedsweep_core.published import Judgement
from seedsweep_core.status import Phase
from seedsweep_operator.model.job_view import JobKind
from seedsweep_operator.reconcile.reconciler import MAX_ROUNDS

UNTIL = {"count": 100, "until": "ranked"}


def ranking(*names, **options):
    return History(sweep_object(*(MODEL | {"name": n} for n in names), seeds=UNTIL), **options)


def deciding(history):
    return [view for view in history.running() if "--round" in command_of(view.job)]


def test_each_round_is_one_job_and_a_decided_experiment_leaves():
    history = ranking("a" * 8, "b" * 9, "c" * 9)  # The last two always tie.
    status = history.finish()
    assert (status.phase, status.progress) == (Phase.COMPLETE, "209/209")
    steps = [view.kind for view in history.created[1:]]
    assert steps == [JobKind.ANALYZE, JobKind.TRAIN] * 10 + [JobKind.ANALYZE] * 2


def test_an_experiment_whose_runs_all_fail_ends_the_rounds():
    history = ranking("good", "broken", fails=lambda name, seed: name == "broken")
    status = history.finish()
    assert (status.phase, status.runs.done, status.runs.failed) == (Phase.FAILED, 7, 7)


def test_a_round_whose_pods_keep_failing_ends_in_a_report():
    history = ranking("a", "b")
    for _ in range(2):
        [job] = history.start_training()
        history.end(job.name, "Failed", exitCode=1)
    status = history.finish()
    assert (status.condition("Failed").reason, status.runs.missing) == ("PodsFailed", 14)
    assert status.report


def test_a_deciding_job_that_fails_fails_the_sweep():
    history = ranking("a", "b")
    history.run_until(lambda: deciding(history))
    history.end(deciding(history)[0].name, "Failed", exitCode=1)
    assert history.finish().condition("Failed").reason == "PodsFailed"


def test_answers_that_make_no_sense_stay_within_the_maximum_and_come_to_an_end():
    history = ranking("a", "b")
    first, second = (each.fingerprint for each in plan_of(history.sweep.spec).experiments)
    endless = Round(reach={first: 10**30, second: -5, "other": 3}, final=False)
    for number in range(1, 2 * MAX_ROUNDS):
        endless.save(history.store, history.sweep.round_key(number))
    assert history.finish().progress == "100/100"


@pytest.mark.parametrize(
    ("verdict", "holds"), [("met", "True"), ("violated", "False"), ("undecided", "Unknown")]
)
def test_the_verdict_becomes_a_condition_and_no_edit_inherits_it(verdict, holds):
    history = History(sweep_object(expect=[{"figure": "mean", "max": 1}]))
    history.judgement = Judgement(verdict=verdict, message="why")
    status = history.finish()
    found = status.condition("ExpectationsMet")
    assert (found.status, found.reason, found.message) == (holds, verdict.capitalize(), "why")
    assert (status.phase, status.verdict) == (Phase.COMPLETE, verdict)
    history.edit(expect=[{"figure": "mean", "max": 2}])
    history.reconcile()
    status = history.sweep.status
    assert (status.verdict, status.condition("ExpectationsMet").status) == (None, "Unknown")
    history.edit(expect=[])
    history.judgement = None
    assert history.finish().condition("ExpectationsMet") is None
