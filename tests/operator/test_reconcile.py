"""The reconciler's policies, one history each."""

import json

import pytest

from harness.history import History
from harness.sweeps import MODEL, sweep_object
from seedsweep_core.messages import Prepared
from seedsweep_core.status import Phase
from seedsweep_core.sweep_object import RETRY_ANNOTATION
from seedsweep_operator.model.job_view import JobKind

SCRIPT = {"name": "script", "command": ["train"], "image": "mine:1"}


def assigned_seeds(history):
    history.granted.clear()
    history.finish()
    return sorted(history.granted)


def steps(history):
    return [view.kind.value for view in history.created]


def test_a_sweep_takes_one_job_for_each_step_and_then_rests():
    history = History(sweep_object(MODEL | {"checkDeterminism": True}, seeds={"count": 2000}))
    status = history.finish()
    assert (status.phase, status.progress) == (Phase.COMPLETE, "2000/2000")
    assert steps(history) == ["prepare", "train", "repeat", "analyze"]
    history.store.contents.clear()
    assert history.reconcile() == []
    assert history.sweep.status == status


def test_more_seeds_train_only_the_new_ones_and_complete_is_withdrawn_at_once():
    history = History(sweep_object())
    history.finish()
    history.edit(seeds={"count": 13})
    history.reconcile()
    complete = history.sweep.status.condition("Complete")
    assert (complete.status, complete.observed_generation) == ("False", 2)
    assert assigned_seeds(history) == [10, 11, 12]


def test_an_edit_spares_work_that_is_still_wanted():
    history = History(sweep_object(SCRIPT, seeds={"count": 4}, parallelism=2))
    [job] = history.start_training()
    pods = history.hand_out(job)
    history.edit(seeds={"count": 6})
    history.reconcile()
    [prepare] = [view for view in history.running() if view.kind is JobKind.PREPARE]
    history.step(prepare)
    history.reconcile()
    assert not job.deleting and all(pod.running for pod in pods)
    assert assigned_seeds(history) == [2, 3, 4, 5]
    assert history.sweep.status.progress == "6/6"


@pytest.mark.parametrize(
    "change",
    [
        {"experiments": [MODEL | {"params": {"lr": 0.5}}]},
        {"seeds": {"count": 50}},
        {"gpus": 2},
        {"parallelism": 1},
    ],
)
def test_an_edit_stops_work_that_it_makes_obsolete(change):
    history = History(sweep_object(seeds={"count": 100}))
    [job] = history.start_training()
    history.hand_out(job)
    history.edit(**change)
    history.reconcile()
    history.step(history.created[-1])
    assert ("delete", job.name) in history.reconcile()


def test_pods_pass_from_a_finished_shape_to_one_that_still_runs():
    history = History(sweep_object(MODEL, SCRIPT, seeds={"count": 16}, parallelism=4))
    short, long = history.start_training()
    assert (short.parallelism, long.parallelism) == (1, 3)
    while not short.finished:
        history.step(short)
        history.reconcile()
    assert [view.max_pods for view in history.running() if view.series == long.series] == [3, 1]


def test_failed_runs_get_a_report_and_only_they_are_retried():
    history = History(sweep_object(SCRIPT), fails=lambda _, seed: seed in (4, 7))
    status = history.finish()
    assert (status.phase, status.condition("Failed").reason) == (Phase.FAILED, "RunsFailed")
    assert [(each.seed, each.exit_code) for each in status.failures] == [(4, 3), (7, 3)]
    assert status.failures[0].log_tail.endswith("end")
    assert status.report

    history.fails = lambda *_: False
    history.body["metadata"]["annotations"] = {RETRY_ANNOTATION: "1"}
    assert assigned_seeds(history) == [4, 7]
    assert history.finish().phase is Phase.COMPLETE


def test_status_stays_small_and_shows_several_broken_experiments():
    broken = [{"name": f"{n}" * 100, "command": ["train"]} for n in range(40)]
    history = History(sweep_object(*broken), fails=lambda *_: True)
    assert len({each.experiment for each in history.finish().failures}) == 5
    assert len(json.dumps(history.body["status"], ensure_ascii=False).encode()) < 16_000


def test_pods_that_keep_dying_end_the_sweep_with_the_cause_and_a_report():
    history = History(sweep_object())
    for _ in range(2):
        [job] = history.start_training()
        history.end(job.name, "Failed", exitCode=137, reason="OOMKilled")
    status = history.finish()
    assert steps(history) == ["prepare", "train", "train", "analyze"]
    assert "container train ran out of memory" in status.condition("Failed").message
    assert status.report


def test_an_image_keeps_its_first_digest_through_edits():
    history = History(sweep_object(SCRIPT))
    history.tags["mine:1"] = "docker-pullable://mine@sha256:first"
    history.finish()
    history.tags["mine:1"] = "mine@sha256:second"
    history.edit(seeds={"count": 11})
    [job] = history.start_training()
    assert job.job["spec"]["template"]["spec"]["containers"][1]["image"] == "mine@sha256:first"


def test_an_image_without_a_shell_is_named():
    history = History(sweep_object(SCRIPT))
    history.reconcile()
    history.end(history.created[0].name, "Failed", exitCode=128, message="no such file")
    assert "Cannot run /bin/sh in the image mine:1" in history.finish().condition("Failed").message


def test_a_repeat_prefers_another_node():
    history = History(sweep_object(MODEL | {"checkDeterminism": True}))
    history.finish()
    [repeat] = [view for view in history.created if view.kind is JobKind.REPEAT]
    affinity = repeat.job["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    [wish] = affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    [term] = wish["preference"]["matchExpressions"]
    assert (term["operator"], term["values"]) == ("NotIn", ["first"])


def test_what_prepare_rejects_is_relayed():
    history = History(sweep_object())
    Prepared(error="the horizon is too long").save(history.store, history.sweep.plan_key)
    failed = history.finish().condition("Failed")
    cause, advice = failed.message.splitlines()
    assert (failed.reason, cause) == ("InvalidSweep", "the horizon is too long")
    assert "seedsweep retry" in advice


def test_job_names_leave_room_for_the_index_in_a_host_name():
    history = History(sweep_object(MODEL | {"checkDeterminism": True}, name="a." * 31 + "a"))
    history.finish()
    assert all(len(f"{view.name}-29999") <= 63 and "." not in view.name for view in history.created)
