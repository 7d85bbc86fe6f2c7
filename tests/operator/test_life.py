"""Suspension, invalid edits, outages, queues, the start-up deadline and clean-up."""

import pytest

from harness.history import History
from harness.sweeps import MODEL, SETTINGS, plan_of, sweep_object
from seedsweep_core import layout
from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.messages import Prepared
from seedsweep_core.status import Phase
from seedsweep_operator.model.job_view import QUEUE_LABEL, JobKind, PodView, timestamp

SCRIPT = {"name": "script", "command": ["train"]}
MINIMUM = "kueue.x-k8s.io/job-min-parallelism"


def training(*experiments, **spec):
    history = History(sweep_object(*experiments or [SCRIPT], **spec))
    return history, history.start_training()[0]


def next_job(history, step, after=1):
    def found():
        return [view for view in history.views() if view.kind is step and view.active]

    history.run_until(found, after)
    return found()[0]


def test_suspension_stops_pods_while_the_store_is_down_and_resuming_retries_nothing():
    history, job = training()
    history.fails = lambda _, seed: seed == 0
    history.hand_out(job, seconds=0)
    history.edit(suspend=True)
    history.store.down = True
    assert ("delete", job.name) in history.reconcile()
    assert history.sweep.status.condition("Suspended").status == "True"
    history.store.down = False
    history.step(job)
    history.reconcile()
    assert history.delay is None

    history.fails = lambda *_: False
    history.edit(suspend=False)
    assert history.finish().runs.failed == 1
    assert [view.kind for view in history.created].count(JobKind.PREPARE) == 1


def test_a_finished_sweep_stays_finished_and_rests_once_its_jobs_are_cleaned_up():
    history = History(sweep_object())
    report = history.finish().report
    history.edit(suspend=True, keepJobsSeconds=100)
    assert history.reconcile(after=40) == [("status", Phase.COMPLETE)]
    assert history.sweep.status.condition("Complete").observed_generation == 2
    assert history.delay == 60
    history.run_until(lambda: not history.jobs, after=60)
    assert (history.delay, history.sweep.status.report) == (None, report)


@pytest.mark.parametrize("finished", [False, True])
def test_a_status_without_a_digest_keeps_its_attempt(finished):
    history, _ = training()
    if finished:
        history.finish()
    del history.body["status"]["specDigest"]
    assert [verb for verb, _ in history.reconcile()] == ["status"]


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": {"list": [1, 1]}},
        {"podTemplate": {"spec": {"hostPID": True}}},
        {"podTemplate": {"spec": {"misspelt": True}}},
        {"compareWithin": ["only-prepare-can-tell"]},
    ],
)
def test_an_invalid_edit_loses_nothing(change):
    history, job = training()
    history.hand_out(job)
    sound = dict(history.body["spec"])
    history.edit(**change)
    if "compareWithin" in change:
        Prepared(error="no such parameter").save(history.store, history.sweep.plan_key)
    for after in (1, 1, 7200):
        history.reconcile(after)
        for view in history.steppable():
            if not view.trains:
                history.step(view)
    assert history.sweep.status.condition("Failed").reason == "InvalidSweep"
    history.body["spec"] = sound
    history.edit()
    assert history.finish().phase is Phase.COMPLETE
    assert sorted(history.granted) == list(range(10))


@pytest.mark.parametrize("step", [JobKind.PREPARE, JobKind.TRAIN, JobKind.ANALYZE])
def test_a_store_that_fails_the_pods_uses_up_no_try(step):
    history = History(sweep_object())
    for _ in range(5):
        job = next_job(history, step, after=5)
        failure = {"exitCode": STORE_EXIT_CODE, "message": "error: AccessDenied"}
        history.end(job.name, "Failed", container="runner", **failure)
        history.reconcile(after=1)
        reason, message = history.waiting()
        assert (reason, message.splitlines()[-1]) == ("StoreUnavailable", "error: AccessDenied")
    assert history.finish().phase is Phase.COMPLETE
    assert [reason for reason, _ in history.events].count("StoreUnavailable") == 1


def test_a_node_whose_gpu_does_not_work_is_named_and_fails_no_seed():
    history = History(sweep_object())
    words = "On node gpu-7, torch cannot start CUDA: Error 802: system not yet initialized"
    for _ in range(5):
        history.run_until(lambda: any(v.trains and v.active for v in history.views()), 5)
        [job] = history.running()
        history.end(job.name, "Failed", container="runner", exitCode=GPU_EXIT_CODE, message=words)
        history.reconcile(after=1)
        reason, message = history.waiting()
        assert (reason, message.splitlines()[-1]) == ("GpuUnusable", words)
    status = history.finish()
    assert (status.phase, status.runs.failed) == (Phase.COMPLETE, 0)


@pytest.mark.parametrize(
    ("step", "kills", "phase"),
    [
        (JobKind.TRAIN, 9, "Complete"),
        (JobKind.TRAIN, 10, "Failed"),
        (JobKind.ANALYZE, 12, "Complete"),
    ],
)
def test_pods_that_are_killed_from_outside_get_many_tries_but_burn_no_gpu_for_ever(
    step, kills, phase
):
    history = History(sweep_object())
    for _ in range(kills):
        job = next_job(history, step, after=5)
        history.end(job.name, "Failed", exitCode=137)
    assert history.finish().phase == phase


def evict(history, job, keeps_pod=True):
    time = timestamp(history.now)
    job.job["status"]["startTime"] = time
    marked = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": time}
    history.pods[job.name] = [PodView({"phase": "Failed", "conditions": [marked]})] * keeps_pod


@pytest.mark.parametrize("step", [JobKind.PREPARE, JobKind.TRAIN, JobKind.ANALYZE])
def test_a_job_whose_evicted_pod_is_not_replaced_is_made_again_and_uses_no_try(step):
    history = History(sweep_object())
    for _ in range(12):
        job = next_job(history, step)
        evict(history, job, keeps_pod=job.trains)
        assert ("delete", job.name) not in history.reconcile(after=29)
        assert ("delete", job.name) in history.reconcile(after=1)
        assert history.waiting() is None
    assert history.finish().phase is Phase.COMPLETE


@pytest.mark.parametrize("phase", ["Pending", "Running"])
def test_an_eviction_stops_no_other_pod_of_its_job(phase):
    history, job = training()
    evict(history, job)
    history.pods[job.name].append(PodView({"phase": phase}, deletion_time=history.now))
    assert ("delete", job.name) not in history.reconcile(after=600)


def test_a_job_whose_pods_crash_or_are_refused_is_not_made_again():
    history, job = training()
    evict(history, job)
    history.warnings[job.name] = "exceeded quota"
    history.reconcile(after=600)
    history.warnings.clear()
    history.pods[job.name] = [PodView({"phase": "Failed"})]
    history.reconcile(after=600)
    assert not job.deleting


def test_a_job_of_kueues_keeps_its_admission_after_an_eviction_and_says_why_it_waits():
    history = History(sweep_object())
    history.body["metadata"]["labels"] = {QUEUE_LABEL: "lab"}
    [job] = history.start_training()
    evict(history, job)
    assert ("delete", job.name) not in history.reconcile(after=30)
    assert "Kubernetes waits up to ten minutes" in history.waiting()[1]


def stuck_pod(history, reason="ImagePullBackOff"):
    placed = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": timestamp(history.now),
    }
    container = {"name": "train", "image": "gone:1", "state": {"waiting": {"reason": reason}}}
    return PodView({"phase": "Pending", "conditions": [placed], "containerStatuses": [container]})


def test_pods_that_cannot_start_give_their_gpus_back_and_are_tried_later():
    history, job = training()
    history.pods[job.name] = [stuck_pod(history)]
    assert ("delete", job.name) not in history.reconcile(after=299)
    assert ("delete", job.name) in history.reconcile(after=2)
    history.step(job)
    history.operators.clear()
    history.reconcile(after=599)
    assert not history.running()
    assert history.waiting()[0] == "StartupTimeout"
    assert "gone:1 cannot be pulled" in history.waiting()[1]
    assert ("create", job.name) in history.reconcile(after=2)
    assert history.waiting() is None


def test_a_container_that_its_node_refuses_does_not_hold_its_gpu_for_ever():
    history, job = training()
    end = {"reason": "StartError", "exitCode": 128, "message": "unsatisfied condition: cuda>=12.8"}
    refused = [{"name": "train", "state": {"terminated": end}}]
    status = stuck_pod(history).status | {"phase": "Running", "containerStatuses": refused}
    history.pods[job.name] = [PodView(status)]
    history.reconcile()
    assert "cuda>=12.8" in history.waiting()[1]
    assert history.sweep.status.training_pods == 0
    assert ("delete", job.name) in history.reconcile(after=300)


@pytest.mark.parametrize("reason", ["Evicted", "UnexpectedAdmissionError"])
def test_a_node_that_keeps_expelling_pods_is_quoted(reason):
    history, job = training()
    evict(history, job)
    history.pods[job.name][0].status.update(reason=reason, message="The node's words")
    history.reconcile()
    assert history.waiting()[1].endswith("\nThe node's words")
    history.pods[job.name].append(PodView({"phase": "Running"}))
    history.reconcile()
    assert history.waiting() is None


def test_a_new_template_of_the_chart_trains_no_seed_twice():
    history, job = training(parallelism=8, seeds={"count": 48})
    history.hand_out(job)
    template = {"spec": {"tolerations": [{"key": "spot", "operator": "Exists"}]}}
    history.settings = SETTINGS.model_copy(update={"pod_template": template})
    history.operators.clear()
    history.reconcile()
    assert [view.name for view in history.running() if view.trains and view.active] == [job.name]
    assert history.finish().phase is Phase.COMPLETE
    assert sorted(history.granted) == list(range(48))


def test_the_deadline_spares_pods_that_train_and_pods_that_are_only_slow():
    history, job = training()
    history.run_pods(job, 3)
    history.pods[job.name].append(stuck_pod(history, "ContainerCreating"))
    history.reconcile(after=9999)
    assert job.parallelism == 4
    history.pods[job.name][-1] = stuck_pod(history)
    history.reconcile(after=301)
    history.run_pods(job, 3)
    history.reconcile(after=599)
    assert (job.parallelism, job.deleting) == (3, False)
    history.reconcile(after=2)
    assert sum(view.max_pods for view in history.running()) == 4


def test_every_job_joins_the_queue_and_kueue_keeps_its_say_over_parallelism():
    sweep = sweep_object(SCRIPT | {"image": "mine:1", "checkDeterminism": True})
    history = History(
        sweep, settings=SETTINGS.model_copy(update={"job_labels": {QUEUE_LABEL: "all"}})
    )
    history.body["metadata"]["labels"] = {QUEUE_LABEL: "lab"}
    [job] = history.start_training()
    job.job["spec"] |= {"suspend": True}
    history.reconcile()
    assert history.waiting()[0] == "Queued"
    job.job["spec"] |= {"suspend": False, "parallelism": 1}
    history.reconcile()
    assert (job.parallelism, history.waiting()) == (1, None)
    history.seconds_of = lambda *_: 60
    history.finish(after=30)
    assert {view.kind for view in history.created} == set(JobKind)
    assert {view.queue for view in history.created} == {"lab"}
    partial = [view for view in history.created if MINIMUM in view.job["metadata"]["annotations"]]
    assert [view.name for view in partial][:1] == [job.name]
    assert all(view.job["spec"]["completions"] > 1 for view in partial)


def test_a_job_that_waits_in_the_wrong_queue_moves_with_the_label():
    history = History(sweep_object())
    history.body["metadata"]["labels"] = {QUEUE_LABEL: "tpyo"}
    history.reconcile()
    history.created[0].job["spec"]["suspend"] = True
    history.body["metadata"]["labels"] = {QUEUE_LABEL: "lab"}
    history.finish()
    assert [view.queue for view in history.created] == ["tpyo", "lab", "lab", "lab"]


def test_an_edit_removes_only_the_checkpoints_of_what_it_drops_once_their_pods_have_gone():
    kept, dropped = MODEL | {"name": "kept"}, MODEL | {"name": "dropped"}
    history, job = training(kept, dropped)
    fingerprints = [each.fingerprint for each in plan_of(history.sweep.spec).experiments]
    keys = [f"{layout.checkpoints_prefix(each)}0" for each in (*fingerprints, "0ther")]
    history.edit(experiments=[kept])
    history.reconcile()
    history.step(history.created[-1])
    history.reconcile()
    assert job.deleting
    history.store.contents |= dict.fromkeys(keys, b"saved on SIGTERM")
    history.finish()
    assert [key in history.store.contents for key in keys] == [True, False, True]


def test_checkpoints_stay_for_a_sweep_that_the_operator_has_not_yet_looked_at():
    kept, moved = MODEL | {"name": "kept"}, MODEL | {"name": "moved"}
    history, _ = training(kept, moved)
    other = sweep_object(moved)
    other.body["metadata"]["name"] = "other"
    Prepared(plan=(plan := plan_of(other.spec))).save(history.store, other.plan_key)
    history.neighbours = [other]
    key = f"{layout.checkpoints_prefix(plan.experiments[0].fingerprint)}0"
    history.store.put(key, b"saved")
    history.edit(experiments=[kept])
    history.finish()
    assert key in history.store.contents
