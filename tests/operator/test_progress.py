"""Progress and interim figures, and what they cost in requests."""

import pytest

from harness.history import History
from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_core.messages import Prepared, RunningRun
from seedsweep_operator.model.job_view import JobKind
from seedsweep_operator.model.progress import duration


def scripts(count):
    return [{"name": f"script-{number}", "command": ["train"]} for number in range(count)]


def test_epochs_count_and_give_the_time_left():
    history = History(sweep_object(MODEL, seeds={"count": 100}, parallelism=2))
    [job] = history.start_training()
    pods = history.hand_out(job)
    for pod in pods:
        pack = [RunningRun(fingerprint=n, seed=s, since=history.now) for n, s in pod.held]
        pod.report(running=pack, waiting=[], begun=10, seconds=600, retries=1)
    history.reconcile()
    status = history.sweep.status
    assert (status.progress, status.fraction_done, status.training_pods) == ("0/100", 0.2, 2)
    assert (status.seconds_left, status.time_left) == (2400, "40m0s")
    assert (status.retries, status.preemptions) == (2, 0)

    pods[1].tick()
    pods[1].report(running=pack, begun=49)  # written just before its runs ended
    history.reconcile()
    assert history.sweep.status.fraction_done == 0.6


def test_stopped_and_lost_pods_are_counted_through_edits_and_restarts():
    history = History(sweep_object())
    [job] = history.start_training()
    for state in ("stopped", "running"):
        [pod] = history.start_pods(job)
        pod.report(state=state)
        history.pods[job.name].clear()
        history.reconcile()
    history.remove(job.name)
    history.edit(experiments=scripts(1), seeds={"count": 1})
    history.operators.clear()
    status = history.finish()
    assert (status.preemptions, status.fraction_done) == (2, 1)


@pytest.mark.parametrize(("seconds", "text"), [(59, "59s"), (3725, "1h2m"), (180_000, "2d2h")])
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_a_gpu_that_a_pods_runs_cannot_use_is_named_with_its_node():
    history = History(sweep_object())
    [job] = history.start_training()
    [pod] = history.start_pods(job)
    pod.report(node="gpu-7", idle_gpu="The container was given no GPU device")
    history.pods[job.name].clear()
    [note] = history.finish().notes
    assert "node gpu-7 held a GPU" in note and "no GPU device" in note


def test_the_plans_notes_are_shown():
    history = History(sweep_object())
    plan = plan_of(history.sweep.spec).model_copy(update={"notes": ["a gap was filled"]})
    Prepared(plan=plan).save(history.store, history.sweep.plan_key)
    assert history.finish().notes == ["a gap was filled"]


@pytest.mark.parametrize("experiments", [30, 300])
def test_a_run_shows_in_the_next_pass_for_a_few_requests_at_any_size(experiments):
    history = History(sweep_object(*scripts(experiments), seeds={"count": 2}, parallelism=1))
    [job] = history.start_training()
    [pod] = history.hand_out(job)
    for runs in range(1, 12):
        pod.tick(runs=1)
        before = history.store.requests
        history.reconcile(after=4)
        assert history.sweep.status.runs.done == runs
        assert history.store.requests - before < 45


def test_api_writes_follow_the_clock_and_not_the_runs():
    def writes(seeds):
        history = History(sweep_object(*scripts(1), seeds={"count": seeds}, parallelism=1))
        [job] = history.start_training()
        [pod] = history.hand_out(job)
        for _ in range(1, seeds // 3):
            pod.tick(runs=1)
            history.reconcile(after=12 / (seeds // 3))
        history.finish()
        return len(history.writes)

    assert writes(300) <= writes(30) + 1


def test_the_analysis_starts_with_the_last_record_and_not_with_the_end_of_its_job():
    history = History(sweep_object())
    [job] = history.start_training()
    history.hand_out(job, seconds=0)
    history.reconcile()
    assert [view.kind for view in history.running()] == [JobKind.TRAIN, JobKind.ANALYZE]


def interim_jobs(history):
    return [view for view in history.created if view.kind is JobKind.INTERIM]


def test_interim_figures_come_at_doubling_counts_outlast_a_restart_and_give_way():
    history = History(sweep_object(*scripts(1), seeds={"count": 96}, parallelism=1))
    history.seconds_of = lambda *_: 30
    history.start_training()
    covered = set()

    def note():
        if interim := history.sweep.status.interim:
            covered.add(interim.runs)
        return history.sweep.status.runs.done >= 90

    history.run_until(note, after=30)
    assert sorted(covered) == [4, 7, 13, 25, 49, 73]
    assert (
        interim_jobs(history)[0].job["spec"]["template"]["spec"]["containers"][0]["command"][-1]
        == "--interim"
    )
    history.operators.clear()
    history.shown = None
    history.reconcile()
    assert history.shown.experiments[0].n == history.sweep.status.experiments[0].ok == 73
    status = history.finish()
    assert (status.interim, history.shown.experiments[0].n, len(interim_jobs(history))) == (
        None,
        96,
        6,
    )


def test_a_short_sweep_gets_no_interim_job():
    history = History(sweep_object(*scripts(1), seeds={"count": 100}))
    history.finish(after=1)
    assert not interim_jobs(history)


def test_an_interim_job_that_fails_is_not_repeated_and_fails_no_sweep():
    history = History(sweep_object(*scripts(1), seeds={"count": 100}))
    history.seconds_of = lambda *_: 30
    history.run_until(lambda: interim_jobs(history), after=30)
    history.end(interim_jobs(history)[0].name, "Failed", exitCode=137, reason="OOMKilled")
    for _ in range(3):
        history.reconcile()
    assert (len(interim_jobs(history)), history.waiting()) == (1, None)
    assert history.finish(after=30).phase == "Complete"
