import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.project import shell, sweep_of
from seedsweep_core import ledger
from seedsweep_core.records import RunRecord
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.prepare.planner import OnCluster, make_plan

writes = st.tuples(
    st.integers(0, 7), st.sampled_from(["ok", "diverged", "failed"]), st.sampled_from("ab")
)


@settings(max_examples=60)
@given(st.lists(writes, max_size=25))
def test_every_wanted_run_is_counted_once_whatever_was_written(history):
    with tempfile.TemporaryDirectory() as folder:
        store, seeds = open_store(folder), [5, 0, 1, 2, 3, 4, 6]
        sweep = parse_sweep(sweep_of(shell("true", image="i"), seeds=seeds))
        plan = make_plan(sweep, store, OnCluster("uid"))
        fingerprint = plan.experiments[0].fingerprint
        for order, (seed, status, attempt) in enumerate(history):
            record = RunRecord(seed=seed, status=status, seconds=order, fingerprint=fingerprint)
            ledger.save_run(store, record, attempt)
        (runs,) = ledger.read_runs(store, plan, "b")
        packs = ledger.missing_runs(plan, ledger.read_tallies(store, plan, "b"))

    expected = {}
    for counts in (lambda s, _: s != "failed", lambda _, attempt: attempt == "b"):
        for order, (seed, status, attempt) in enumerate(history):
            if seed in seeds and counts(status, attempt):
                expected.setdefault(seed, (status, order))
    assert {r.seed: (r.status, r.seconds) for r in runs.records} == expected
    assert runs.missing == [seed for seed in seeds if seed not in expected]
    hopeless = len(expected) >= 5 and all(status == "failed" for status, _ in expected.values())
    assert [seed for pack in packs for seed in pack.seeds] == ([] if hopeless else runs.missing)


def test_a_repeat_that_failed_is_tried_again_in_the_next_attempt(tmp_path):
    store = open_store(tmp_path)
    sweep = parse_sweep(sweep_of(shell("true", image="i", checkDeterminism=True), seeds=1))
    plan = make_plan(sweep, store, OnCluster("uid"))
    run = RunRecord(seed=0, status="ok", fingerprint=plan.experiments[0].fingerprint)
    ledger.save_run(store, run, "a")
    ledger.save_run(store, run.model_copy(update={"status": "failed"}), "a", repeat=True)
    due = {
        each: ledger.missing_repeats(plan, ledger.read_tallies(store, plan, each)) for each in "ab"
    }
    assert (len(due["a"]), len(due["b"])) == (0, 1)
    assert not ledger.read_runs(store, plan, "a")[0].check.agrees
    ledger.save_run(store, run, "b", repeat=True)
    assert ledger.read_runs(store, plan, "b")[0].check.agrees
