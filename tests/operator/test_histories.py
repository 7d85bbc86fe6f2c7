"""What must hold whatever the order of crashes, lost Jobs and edits. A seed replays its history."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.history import History
from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep import ledger
from seedsweep_operator.packing import INDEXES_PER_POD, into_indexes, share_pods
from seedsweep_operator.snapshot import CreateJob, ResizeJob
from seedsweep_operator.status import Phase

POOL = [
    MODEL | {"name": "model", "checkDeterminism": True},
    MODEL | {"name": "wide", "gpus": 2},
    {"name": "script", "command": ["train"], "image": "mine:1", "checkDeterminism": True},
    {"name": "flaky", "command": ["train"], "image": "other:1", "gpus": 0},
]


def random_spec(draw):
    return {
        "seeds": {"count": draw.randint(1, 40)},
        "experiments": draw.sample(POOL, draw.randint(1, len(POOL))),
        "parallelism": draw.randint(1, 6),
    }


def fails(experiment, seed):
    return experiment == "flaky" and seed == 2


def reconcile_within_limits(history, crash_after=None):
    actions = history.reconcile(crash_after).actions[:crash_after]
    training = [view for view in history.running() if view.trains]
    started = {a.manifest["metadata"]["name"] for a in actions if isinstance(a, CreateJob)}
    started |= {action.name for action in actions if isinstance(action, ResizeJob)}
    if started.intersection(view.name for view in training):
        assert sum(view.slots for view in training) <= history.sweep.spec.parallelism
    assert len({view.lane for view in training}) == len(training)


def disturb(history, draw):
    event = draw.choices(["pass", "step", "crash", "lose", "fail", "edit"], [8, 10, 2, 1, 1, 1])[0]
    training = [view for view in history.running() if view.trains]
    if event == "pass":
        reconcile_within_limits(history)
    elif event == "crash":
        reconcile_within_limits(history, crash_after=draw.randint(0, 3))
    elif event == "step" and history.steppable():
        history.step(draw.choice(history.steppable()))
    elif event == "lose" and history.jobs:
        history.remove(draw.choice(list(history.jobs)))
    elif event == "fail" and training and (view := draw.choice(training)).number == 0:
        history.end(view.name, "Failed", exitCode=1)
    elif event == "edit":
        history.edit(**dict([draw.choice(list(random_spec(draw).items()))]))


@pytest.mark.parametrize("batch", range(5))
def test_every_history_ends_with_each_run_stored_and_none_assigned_again(batch):
    for seed in range(60 * batch, 60 * (batch + 1)):
        draw = random.Random(seed)
        history = History(sweep_object(**random_spec(draw)), fails)
        try:
            for _ in range(draw.randint(0, 80)):
                disturb(history, draw)
            check_ending(history)
        except AssertionError as error:
            raise AssertionError(f"in history {seed}") from error


def check_ending(history):
    status = history.finish()
    plan = plan_of(history.sweep.spec)
    tallies = ledger.read_tallies(history.store, plan, history.sweep.attempt)
    for experiment in plan.experiments:
        failing = {seed for seed in plan.seeds if fails(experiment.name, seed)}
        tally = tallies[experiment.fingerprint]
        assert (tally.done, tally.failed) == (set(plan.seeds) - failing, failing)
        assert bool(tally.repeated) == experiment.check_determinism
    assert status.phase is (Phase.FAILED if status.runs.failed else Phase.COMPLETE)
    assert status.runs.done + status.runs.failed == plan.runs
    assert not history.assigned
    assert not [view for view in history.running() if view.trains]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 3000), min_size=4, max_size=4), st.integers(1, 50), st.integers(0, 8)
)
def test_packing_places_each_seed_once_in_few_indexes(counts, pods, gpus):
    experiments = {each.fingerprint: each for each in plan_of(sweep_object(*POOL).spec).experiments}
    packs = [
        ledger.Pack(fingerprint=fingerprint, seeds=list(range(count)))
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
    pack = ledger.Pack(fingerprint=model.fingerprint, seeds=list(range(seeds)))
    indexes = into_indexes([pack], {model.fingerprint: model}, pods, gpus=1)
    assert [len(pack.seeds) for index in indexes for pack in index] == sizes


@settings(derandomize=True, deadline=None)
@given(st.integers(-3, 30), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_sharing_takes_no_pod_away_and_leaves_none_idle(free, jobs):
    held, wanted = [has for has, _ in jobs], [has + more for has, more in jobs]
    shares = share_pods(free, held, wanted)
    assert all(a <= b <= c for a, b, c in zip(held, shares, wanted, strict=True))
    assert sum(shares) == min(sum(held) + max(free, 0), sum(wanted))
