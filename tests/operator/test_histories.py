"""What must hold in any order of crashes, outages and edits. A seed replays its history."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.history import History
from harness.sweeps import MODEL, plan_of, sweep_object
from seedsweep_analysis.sweep import next_round
from seedsweep_core import ledger
from seedsweep_core.exit_codes import STORE_EXIT_CODE
from seedsweep_core.status import Phase
from seedsweep_operator.reconcile.packing import share_pods

HISTORIES = int(os.environ.get("SEEDSWEEP_HISTORIES", 200))
EVICTED = {"type": "DisruptionTarget", "status": "True"}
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
    weights |= {"lose": 1, "fail": 1, "part": 3, "evict": 1}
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
        for pod in history.live_pods(draw.choice(training))[:1]:
            pod.tick(runs=draw.randint(0, 1))
    elif event == "evict" and history.live_pods():
        draw.choice(history.live_pods()).die(conditions=[EVICTED])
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
    for pod in history.workers:
        if pod.assignment.attempt == history.sweep.attempt:
            for name, outcomes in pod.outcomes.items():
                assert outcomes.ok + outcomes.bad <= len(plan.seeds_of(name))
    stored = ledger.read_tallies(history.store, plan.model_copy(update={"reach": None}), "")
    if history.body["metadata"]["generation"] == 2:  # Only the last edit, which changes nothing.
        assert all(tally.done <= set(plan.seeds_of(name)) for name, tally in stored.items())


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
@given(st.integers(-3, 30), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_sharing_takes_no_pod_away_and_leaves_none_idle(free, jobs):
    held, wanted = [has for has, _ in jobs], [has + more for has, more in jobs]
    shares = share_pods(free, held, wanted)
    assert all(a <= b <= c for a, b, c in zip(held, shares, wanted, strict=True))
    assert sum(shares) == min(sum(held) + max(free, 0), sum(wanted))
