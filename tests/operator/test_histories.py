"""What must hold in any order of crashes, outages and edits. A seed replays its history."""

import os
import random
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.history import History
from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_analysis.sweep import next_round
from seedsweep_core import ledger
from seedsweep_core.catalogue import Recipe
from seedsweep_core.exit_codes import STORE_EXIT_CODE
from seedsweep_core.plan import EngineTask
from seedsweep_core.status import Phase
from seedsweep_operator.model.job_view import JobKind
from seedsweep_operator.reconcile.packing import INDEXES_PER_POD, into_indexes, share_pods

HISTORIES = int(os.environ.get("SEEDSWEEP_HISTORIES", 200))
POOL = [
    MODEL | {"name": "model", "checkDeterminism": True},
    MODEL | {"name": "wide", "gpus": 2},
    {"name": "script", "command": ["train"], "image": "mine:1", "checkDeterminism": True},
    {"name": "flaky", "command": ["train"], "image": "other:1", "gpus": 0},
]


def random_spec(draw):
    question = {"until": "ranked"} if draw.random() < 0.25 else {}
    return {
        "seeds": {"count": draw.randint(1, 20), **question},
        "experiments": draw.sample(POOL, draw.randint(1, len(POOL))),
        "parallelism": draw.randint(1, 6),
    }


def fails(experiment, seed):
    return experiment == "flaky" and seed == 2


def reconcile_within_limits(history, **how):
    """One pass, and what must hold after each."""
    before, runs = history.sweep, history.sweep.status.runs
    finished, status = before.finished, before.status
    writes = history.reconcile(**how)
    training = [view for view in history.running() if view.trains]
    started = {name for verb, name in writes if verb in ("create", "resize")}
    if started.intersection(view.name for view in training):
        assert sum(view.max_pods for view in training) <= history.sweep.spec.parallelism
    assert len({view.series for view in training}) == len(training)
    after = history.sweep
    if finished or after.option("suspend"):
        assert not started
    if finished:
        assert (after.status.phase, after.status.report) == (status.phase, status.report)
    if runs and after.status.attempt == status.attempt:
        assert after.status.runs.done >= runs.done
    assert after.status.gpu_seconds >= status.gpu_seconds


def disturb(history, draw):
    weights = {"pass": 8, "step": 10, "crash": 2, "edit": 1, "suspend": 1, "outage": 1}
    weights |= {"lose": 1, "fail": 1, "part": 1}
    [event] = draw.choices(list(weights), list(weights.values()))
    training = [view for view in history.running() if view.trains]
    if event in ("pass", "crash"):
        dies_after = draw.randint(0, 3) if event == "crash" else None
        how = {"after": draw.choice([0, 5, 30]), "operator": draw.randint(0, 1)}
        reconcile_within_limits(history, dies_after=dies_after, **how)
    elif event == "step" and history.steppable():
        history.step(draw.choice(history.steppable()))
    elif event == "lose" and history.jobs:
        history.remove(draw.choice(list(history.jobs)))
    elif event == "fail" and training and (view := draw.choice(training)).number == 0:
        history.end(view.name, "Failed", exitCode=1)
    elif event == "part" and training:
        history.train(view := draw.choice(training), view.job["status"]["succeeded"], runs=1)
    elif event == "edit":
        history.edit(**dict([draw.choice(list(random_spec(draw).items()))]))
    elif event == "suspend":
        history.edit(suspend=draw.random() < 0.4)
    elif event == "outage":
        history.store.down = True
        for view in history.running():
            history.end(view.name, "Failed", container="runner", exitCode=STORE_EXIT_CODE)
        reconcile_within_limits(history)
        history.store.down = False


@pytest.mark.parametrize("batch", range(4))
def test_every_history_ends_with_each_run_stored_and_none_assigned_again(batch):
    for seed in range(batch, HISTORIES, 4):
        draw = random.Random(seed)
        history = History(sweep_object(**random_spec(draw)), fails)
        try:
            for _ in range(draw.randint(0, 60)):
                disturb(history, draw)
            history.edit(suspend=False)
            check_ending(history)
        except AssertionError as error:
            raise AssertionError(f"in history {seed}") from error


def check_no_seed_beyond_the_rounds(history, plan):
    for view in history.created:
        if view.kind is JobKind.TRAIN and view.attempt == history.sweep.attempt:
            for pack in chain(*history.assignment(view).indexes):
                assert set(pack.seeds) <= set(plan.seeds_of(pack.fingerprint))


def check_ending(history):
    status = history.finish(after=10)
    plan = plan_of(history.sweep.spec)
    if plan.until:
        last = next_round(history.store, plan, history.sweep.attempt)
        assert last.final
        plan = plan.up_to(last.reach)
        check_no_seed_beyond_the_rounds(history, plan)
    tallies = ledger.read_tallies(history.store, plan, history.sweep.attempt)
    for experiment in plan.experiments:
        seeds = plan.seeds_of(experiment.fingerprint)
        failing = {seed for seed in seeds if fails(experiment.name, seed)}
        tally = tallies[experiment.fingerprint]
        assert (tally.done, tally.failed) == (set(seeds) - failing, failing)
        assert bool(tally.repeated) == experiment.check_determinism
    assert status.phase is (Phase.FAILED if status.runs.failed else Phase.COMPLETE)
    assert status.runs.done + status.runs.failed == plan.runs
    assert not history.assigned
    history.run_until(lambda: not history.jobs, after=3600)
    assert history.delay is None


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 3000), min_size=4, max_size=4), st.integers(1, 50), st.integers(0, 8)
)
def test_packing_places_each_seed_once_in_few_indexes(counts, pods, gpus):
    experiments = {each.fingerprint: each for each in plan_of(sweep_object(*POOL).spec).experiments}
    packs = [
        ledger.SeedGroup(fingerprint=fingerprint, seeds=list(range(count)))
        for fingerprint, count in zip(experiments, counts, strict=True)
    ]
    indexes = into_indexes(packs, experiments, pods, gpus)
    placed = [
        (pack.fingerprint, seed) for index in indexes for pack in index for seed in pack.seeds
    ]
    assert sorted(placed) == sorted((pack.fingerprint, s) for pack in packs for s in pack.seeds)
    assert all(indexes)
    assert len(indexes) <= pods * INDEXES_PER_POD


@pytest.mark.parametrize(
    ("seeds", "pods", "sizes"),
    [(100, 1, [100]), (100, 2, [50, 50]), (10, 8, [10]), (384, 1, [128, 128, 128])],
)
def test_engine_packs_are_as_large_as_keeps_the_pods_busy(seeds, pods, sizes):
    [model] = plan_of(sweep_object().spec).experiments
    pack = ledger.SeedGroup(fingerprint=model.fingerprint, seeds=list(range(seeds)))
    indexes = into_indexes([pack], {model.fingerprint: model}, pods, gpus=1)
    assert [len(pack.seeds) for index in indexes for pack in index] == sizes


@pytest.mark.parametrize(
    ("varied", "pods", "sizes"),
    [("lr", 1, [100]), ("lr", 3, [33, 33, 34]), ("batch_size", 1, [35, 35, 30])],
)
def test_experiments_that_can_share_a_pack_share_a_pod(varied, pods, sizes):
    [model] = plan_of(sweep_object().spec).experiments
    task = EngineTask(factory="nets:net", arguments={}, recipe=Recipe(), data="d")
    experiments = {
        str(value): model.model_copy(
            update={"task": task.model_copy(update={"recipe": Recipe(**{varied: value})})}
        )
        for value in range(1, 21)
    }
    packs = [ledger.SeedGroup(fingerprint=name, seeds=list(range(5))) for name in experiments]
    indexes = into_indexes(packs, experiments, pods, gpus=1)
    assert [sum(len(pack.seeds) for pack in index) for index in indexes] == sizes
    placed = {
        (pack.fingerprint, seed) for index in indexes for pack in index for seed in pack.seeds
    }
    assert len(placed) == 100


@settings(derandomize=True, deadline=None)
@given(st.integers(-3, 30), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_sharing_takes_no_pod_away_and_leaves_none_idle(free, jobs):
    held, wanted = [has for has, _ in jobs], [has + more for has, more in jobs]
    shares = share_pods(free, held, wanted)
    assert all(a <= b <= c for a, b, c in zip(held, shares, wanted, strict=True))
    assert sum(shares) == min(sum(held) + max(free, 0), sum(wanted))
