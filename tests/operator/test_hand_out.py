"""Seeds go to pods as they become free: idle time, turns, bad GPUs, deadly seeds and hung runs."""

import random
from datetime import timedelta

import pytest

from harness.history import History
from harness.sweeps import MODEL, SETTINGS, plan_of, sweep_object
from seedsweep_core.catalogue import Recipe
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.messages import Assignment, Prepared
from seedsweep_core.plan import EngineTask
from seedsweep_core.status import Phase
from seedsweep_operator.model.job_view import JobKind

SCRIPT = {"name": "script", "command": ["train"]}
GPU = "nvidia.com/gpu"


class Cluster(History):
    """A history with a few GPUs, each a node and a UUID. Pods get them in order of age."""

    def __init__(self, *experiments, gpus=(("a", ""), ("a", "")), settings=SETTINGS, **spec):
        spec = {"parallelism": len(gpus)} | spec
        super().__init__(sweep_object(*experiments or [SCRIPT], **spec), settings=settings)
        self.gpus, self.places = gpus, {}
        self.seconds_of = lambda *_: 5

    def second(self):
        self.reconcile(after=1)
        for view in self.steppable():
            if view.kind is JobKind.TRAIN and not view.deleting:
                self.start_pods(view, place=False)
            else:
                self.step(view)
        live = self.live_pods()
        for pod in live:
            free = [n for n in range(len(self.gpus)) if self.places.get(n) not in live]
            free.sort(key=lambda n: self.gpus[n][0] in pod.assignment.avoided)
            if free and not pod.node:
                self.places[free[0]] = pod
                pod.place(*self.gpus[free[0]])
            elif pod.node:
                pod.tick()

    def until(self, reached, seconds=3000):
        for elapsed in range(seconds):
            if reached():
                return elapsed
            self.second()
        raise AssertionError(f"the sweep does not get there: {self.body['status']}")

    def to_the_end(self):
        self.until(lambda: self.sweep.finished)
        assert not self.assigned
        return self.sweep.status

    def done(self):
        return self.sweep.status.runs.done if self.sweep.status.runs else 0


@pytest.mark.parametrize("seed", range(5))
def test_uneven_work_keeps_the_gpus_busy_until_few_runs_are_left(seed):
    draw = random.Random(seed)
    lengths = {f"e{n}": draw.choice([1, 1, 3, 25]) for n in range(5)} | {"slow": 40}
    gpus = [("a", "")] * draw.randint(2, 4)
    history = Cluster(*(SCRIPT | {"name": n} for n in lengths), gpus=gpus, seeds={"count": 12})
    history.seconds_of = lambda pod, name, seed: lengths[name]
    history.until(lambda: history.live_pods())
    busy = []
    while 72 - history.done() > len(gpus):
        history.second()
        busy.append(sum(bool(pod.running) for pod in history.live_pods()) / len(gpus))
    assert sum(busy) / len(busy) >= 0.9
    assert history.to_the_end().progress == "72/72"
    assert sum(view.trains for view in history.created) == 1


@pytest.mark.parametrize(
    ("seeds", "pods", "sizes"),
    [(100, 1, [100]), (100, 2, [50, 50]), (10, 8, [10]), (384, 1, [128])],
)
def test_engine_packs_are_as_large_as_keeps_the_pods_busy(seeds, pods, sizes):
    history = History(sweep_object(seeds={"count": seeds}, parallelism=pods))
    [job] = history.start_training()
    assert [len(pod.held) for pod in history.hand_out(job)] == sizes


@pytest.mark.parametrize(
    ("varied", "pods", "sizes"),
    [("lr", 1, [100]), ("lr", 3, [34, 34, 32]), ("batch_size", 2, [5, 5])],
)
def test_experiments_that_can_share_a_pack_share_a_pod(varied, pods, sizes):
    history = History(sweep_object(seeds={"count": 5}, parallelism=pods))
    plan = plan_of(history.sweep.spec)
    experiments = []
    for value in range(1, 21):
        task = EngineTask(factory="a:b", arguments={}, recipe=Recipe(**{varied: value}), data="d")
        own = {"task": task, "fingerprint": str(value)}
        experiments.append(plan.experiments[0].model_copy(update=own))
    plan = plan.model_copy(update={"experiments": experiments})
    Prepared(plan=plan).save(history.store, history.sweep.plan_key)
    [job] = history.start_training()
    assert [len(pod.held) for pod in history.hand_out(job)] == sizes


def test_a_seed_is_granted_again_only_when_its_pod_is_gone():
    history = History(sweep_object(SCRIPT, seeds={"count": 2}, parallelism=2))
    [job] = history.start_training()
    stopping, _ = history.hand_out(job)
    [seed] = (seed for _, seed in stopping.held)
    stopping.report(state="stopped")
    history.granted.clear()
    history.operators.clear()
    for _ in range(3):
        history.reconcile(after=600)
        [pod.tick() for pod in history.live_pods() if pod is not stopping]
    assert not history.granted
    history.pods[job.name].remove(stopping.view)
    history.finish()
    assert history.granted == [seed]


def test_the_seeds_of_a_job_that_0_2_0_created_stay_with_it():
    history = History(sweep_object(SCRIPT, seeds={"count": 6}, parallelism=2))
    [job] = history.start_training()
    [experiment] = plan_of(history.sweep.spec).experiments
    indexes = [[SeedGroup(fingerprint=experiment.fingerprint, seeds=[0, 1, 2, 3])]]
    old = history.assignment(job).model_copy(update={"indexes": indexes})
    Assignment.save(old, history.store, history.sweep.assignment_key(job.assignment_id))
    job.job["spec"] |= {"completions": 1, "parallelism": 1}
    history.operators.clear()
    for _ in range(9):
        history.reconcile()
        [history.step(view) for view in history.steppable() if view.name != job.name]
    assert (history.granted, job.active) == ([4, 5], True)


def test_pods_give_up_their_gpus_after_a_turn_and_old_jobs_do_not_pile_up():
    history = Cluster(
        seeds={"count": 200}, settings=SETTINGS.model_copy(update={"turn_seconds": 20})
    )
    assert history.to_the_end().progress == "200/200"
    assert max(sum(each.ok for each in pod.outcomes.values()) for pod in history.workers) <= 5
    assert sum(view.trains for view in history.created) > 18
    assert sum(view.trains for view in history.views()) <= 13


def with_a_rival(gpus, parallelism):
    history = Cluster(seeds={"count": 900}, gpus=[("a", "")] * gpus, parallelism=parallelism)
    history.until(lambda: history.done() >= 30)
    history.operators[0]._waiting_for_gpus["other", "small"] = {GPU: history.now}
    return history


@pytest.mark.parametrize(("gpus", "parallelism"), [(1, 1), (1, 4), (2, 2), (2, 4), (5, 5)])
def test_a_gpu_is_left_free_for_a_sweep_that_has_none(gpus, parallelism):
    """Any pod of its own in the queue could pass the other sweep's, which backs off for longer."""
    history = with_a_rival(gpus, parallelism)
    before = [pod for pod in history.live_pods() if pod.node]
    assert history.until(lambda: any(pod.view.ended for pod in before)) <= 8
    history.gpus = history.gpus[:0]  # The pods that have a GPU keep it.
    history.second()
    for _ in range(12):
        history.second()
        assert len(history.live_pods()) == gpus - 1
        assert history.sweep.status.phase is Phase.TRAINING


@pytest.mark.parametrize("gpus", [1, 2, 6])
def test_a_sweep_that_cannot_use_the_gpu_is_offered_it_ever_less_often(gpus):
    history = with_a_rival(gpus, gpus)
    start, busy = history.now, history.busy_seconds
    history.until(lambda: history.now - start >= timedelta(seconds=500))
    assert 3 <= sum(bool(pod.made_way_at) for pod in history.workers) <= 5
    assert history.busy_seconds - busy >= 500 * gpus - 5 * 30


def test_a_sweep_whose_pods_have_no_node_is_seen_by_the_others():
    history = Cluster(gpus=(), parallelism=1)
    history.until(lambda: history.live_pods())
    history.second()
    [pod] = history.live_pods()
    assert history.operators[0]._waiting_for_gpus == {("lab", "study"): {GPU: pod.view.created}}


def broken(history, is_bad, status, after=0):
    """The bad GPU is also the fastest."""

    def fails(pod):
        return is_bad(pod) and sum(each.ok for each in pod.outcomes.values()) >= after

    history.seconds_of = lambda pod, *_: 0.5 if fails(pod) else 5
    history.status_of = lambda pod, *_: status if fails(pod) else "ok"


@pytest.mark.parametrize("status", ["failed", "diverged"])
@pytest.mark.parametrize("after", [0, 3])
@pytest.mark.parametrize("gpus", [[("a", ""), ("b", ""), ("c", "")], [("a", "G0"), ("a", "G1")]])
def test_a_bad_gpu_is_named_and_costs_no_seed(gpus, after, status):
    history = Cluster(gpus=gpus, seeds={"count": 40}, parallelism=2)
    broken(history, lambda pod: (pod.node, pod.device) == gpus[1], status, after)
    history.until(lambda: history.done() >= 20)
    history.operators.clear()
    final = history.to_the_end()
    assert (final.phase, final.progress) == (Phase.COMPLETE, "40/40")
    assert not any(
        b'"diverged"' in v for k, v in history.store.contents.items() if k[:5] == "runs/"
    )
    assert [(each.node, each.device) for each in final.bad_gpus] == [gpus[1]]
    assert [reason for reason, _ in history.events].count("BadGpu") == 1
    assert any(key.startswith("set-aside/") for key in history.store.contents)


def test_a_sweep_whose_only_pod_has_a_bad_gpu_asks_another_node():
    history = Cluster(gpus=[("a", ""), ("b", "")], seeds={"count": 20}, parallelism=1)
    broken(history, lambda pod: pod.node == "a", "failed")
    final = history.to_the_end()
    assert (final.progress, [each.node for each in final.bad_gpus]) == ("20/20", ["a"])


def test_a_broken_script_gets_one_more_pod_and_no_node_is_blamed():
    history = Cluster(seeds={"count": 100}, parallelism=1)
    history.fails = lambda *_: True
    final = history.to_the_end()
    assert (final.phase, final.bad_gpus) == (Phase.FAILED, [])
    assert 5 <= final.runs.failed < 10
    assert len(history.workers) == 2


@pytest.mark.parametrize("status", ["failed", "diverged"])
@pytest.mark.parametrize("seed", range(6))
def test_bad_seeds_stay_bad_and_no_gpu_is_blamed(seed, status):
    draw = random.Random(seed)
    first = draw.randint(1, 30)
    bad = {*range(first, first + draw.randint(6, 9)), *draw.sample(range(1, 40), 8)}
    gpus = [(node, f"G{node}" * (seed % 2)) for node in "abc"]
    history = Cluster(gpus=gpus, seeds={"count": 40}, parallelism=draw.randint(1, 3))
    history.status_of = lambda pod, name, seed: status if seed in bad else "ok"
    final = history.to_the_end()
    assert (final.bad_gpus, final.runs.missing) == ([], 0)
    records = [v for k, v in history.store.contents.items() if k.startswith(("runs/", "failures/"))]
    assert sum(f'"status":"{status}"'.encode() in each for each in records) == len(bad)


def test_runs_that_diverge_by_chance_are_seldom_trained_again():
    retrained = 0
    for seed in range(10):
        draw, history = random.Random(seed), Cluster(seeds={"count": 60})
        history.seconds_of = lambda *_: 1
        history.status_of = lambda *_, draw=draw: "diverged" if draw.random() < 0.4 else "ok"
        retrained += bool(history.to_the_end().retries)
    assert retrained <= 1


@pytest.mark.parametrize(
    ("death", "cause"),
    [
        ({}, "ran out of memory"),
        ({"reason": "Evicted", "message": "usage exceeds"}, "usage exceeds"),
    ],
)
def test_a_seed_that_kills_its_pod_is_one_failed_run_with_its_cause(death, cause):
    history, deadly = Cluster(seeds={"count": 30}), {3, 4, 14, 25}
    while not history.sweep.finished:
        history.second()
        for pod in history.live_pods():
            if pod.running and pod.running.seed in deadly:
                pod.die(**death)
    status = history.sweep.status
    assert (status.runs.done, status.runs.failed, status.preemptions) == (26, 4, 0)
    assert {each.seed for each in status.failures} == deadly
    assert all(cause in each.message for each in status.failures)


def test_a_pack_that_kills_its_pod_is_halved_and_fails_no_seed():
    history = History(sweep_object(MODEL, seeds={"count": 16}, parallelism=1))
    [job] = history.start_training()
    [pod] = history.hand_out(job)
    pack = [pod.running.model_copy(update={"seed": seed}) for seed in range(16)]
    pod.report(running=pack, waiting=[])
    pod.die()
    [second] = history.hand_out(job)
    assert len(second.held) == 8
    assert history.finish().progress == "16/16"


@pytest.mark.parametrize("parallelism", [1, 2])
def test_a_hung_run_is_named_and_holds_up_no_other(parallelism):
    history = Cluster(seeds={"count": 24}, parallelism=parallelism)
    history.seconds_of = lambda pod, name, seed: 10**6 if seed == 5 else 1
    history.until(lambda: history.done() == 23, seconds=120)
    history.now += timedelta(seconds=60)
    history.second()
    status = history.sweep.status
    assert [(run.seed, run.node, run.overdue) for run in status.running] == [(5, "a", True)]
    assert status.time_left is None
    assert [reason for reason, _ in history.events].count("RunOverdue") == 1
