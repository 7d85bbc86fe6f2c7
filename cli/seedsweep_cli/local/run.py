"""The steps of `seedsweep run`: the same prepare, train and analyse that a cluster runs as Jobs."""

import argparse
from contextlib import closing

from seedsweep_cli.local.history import note_on
from seedsweep_cli.local.sweep import LocalSweep
from seedsweep_cli.local.training import HeadStart, check_runnable, importing_the_report, training
from seedsweep_cli.options import output_folder
from seedsweep_cli.terminal import first_few, say
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import (
    GIVE_UP_AFTER,
    SeedGroup,
    Tally,
    missing_repeats,
    missing_runs,
    read_tallies,
)
from seedsweep_core.plan import Plan
from seedsweep_jobs.reuse.local_tracker import LocalTracker


def run_sweep(args: argparse.Namespace) -> int:
    with closing(HeadStart(args.workers)) as head_start:
        return _run(args, head_start)


def _run(args: argparse.Namespace, head_start: HeadStart) -> int:
    if args.shard and args.again:
        raise InputError(
            "--again: each shard would start afresh. Start the sweep once with --again and no "
            "--shard, stop it with Ctrl-C, and then run the shards without --again"
        )
    sweep = LocalSweep(
        args, to_run=True, keep=args.keep_runs, again=args.again, before_planning=head_start.begin
    )
    if args.shard and sweep.plan.until:
        raise InputError("--shard: each round of `until` waits for all runs; use a fixed count")
    shard, out = args.shard or (0, 1), output_folder(args.out, sweep.plan.name)
    sweep.check_outputs_spare_baselines(out)
    plan, tallies = _wanted(sweep)
    packs = _of_shard(plan, missing_runs(plan, tallies), *shard)
    stored, most = sum(len(each.done) for each in tallies.values()), sweep.plan.runs
    runs = f"up to {most} runs until {plan.until}" if plan.until else f"{most} runs"
    first = " in the next round" if plan.until and packs else ""
    say(f"{plan.name}: {runs}, {stored} stored, {_count(packs)} to train{first}", aside=True)
    for line in [*sweep.changes(), *(plan.notes if packs else ())]:  # The summary has them too.
        say(line, aside=True)
    sweep.history.prepare(sweep.plan, sweep.attempt)
    tracker = LocalTracker(sweep.staleness, sweep.versions, sweep.chosen)
    if packs or _of_shard(plan, missing_repeats(plan, tallies), *shard):
        check_runnable(plan, packs)
        try:
            plan, tallies = _train(sweep, tracker, packs, shard, head_start)
        except KeyboardInterrupt:
            say("Stopped. Finished runs are stored; run the same command to go on.", aside=True)
            raise
    done = sum(len(each.done) for each in tallies.values())
    tracker.check_concurrent_runs()
    if tracker.stopped:
        raise InputError(_explain(tracker.stopped))
    if late := tracker.late_changes():
        say(f"While the sweep ran, {first_few(late)}. The runs are from before that.", aside=True)
    known = sweep.history.conclude(done, plan.runs)
    for experiment in plan.experiments:
        if tallies[experiment.fingerprint].given_up and len(plan.seeds) > GIVE_UP_AFTER:
            say(f"{experiment.name}: stopped, since its first runs all failed", aside=True)
    failed = int(any(tally.failed for tally in tallies.values()))
    if left := _count(missing_runs(plan, tallies)):
        say(f"This shard is done. {left} runs of other shards are not stored yet.")
        return failed
    from seedsweep_analysis.sweep import analyse_sweep
    from seedsweep_cli.local.outputs import write_outputs

    noted = sweep.plan.model_copy(update={"notes": [*plan.notes, note_on(known)]})
    analysis = analyse_sweep(sweep.store, noted, sweep.attempt)
    by_expectations = write_outputs(analysis, sweep.store, out)
    return failed or by_expectations


def _explain(edits: dict[str, list[str]]) -> str:
    changes = sorted({change for some in edits.values() for change in some})
    return (
        f"while the sweep ran, {first_few(changes)}. So {first_few([*edits])} stopped. All "
        "finished runs are stored, and `seedsweep report` shows them. Run again to train with the "
        "change, or with --keep-runs if it alters no result. If the program itself rewrites a "
        "file, add `code: ['!FILE']` to the experiment."
    )


def _wanted(sweep: LocalSweep) -> tuple[Plan, dict[str, Tally]]:
    """The plan as far as it is to be trained now, and what is stored of that."""
    plan = sweep.plan
    if plan.until:
        from seedsweep_analysis.sweep import next_round

        plan = plan.up_to(next_round(sweep.store, plan, sweep.attempt).reach)
    return plan, read_tallies(sweep.store, plan, sweep.attempt)


def _count(packs: list[SeedGroup]) -> int:
    return sum(len(pack.seeds) for pack in packs)


def _of_shard(plan: Plan, packs: list[SeedGroup], index: int, count: int) -> list[SeedGroup]:
    """A run's shard follows from its place in the plan, never from what is stored."""
    places = {seed: place for place, seed in enumerate(plan.seeds)}
    starts = {each.fingerprint: n * len(places) for n, each in enumerate(plan.experiments)}
    shares = (
        (pack, [s for s in pack.seeds if (starts[pack.fingerprint] + places[s]) % count == index])
        for pack in packs
    )
    return [pack.model_copy(update={"seeds": seeds}) for pack, seeds in shares if seeds]


def _train(
    sweep: LocalSweep,
    tracker: LocalTracker,
    packs: list[SeedGroup],
    shard: tuple[int, int],
    head_start: HeadStart,
) -> tuple[Plan, dict[str, Tally]]:
    launcher, started = head_start.launcher(sweep), head_start.trainers
    with (
        importing_the_report(sweep.plan),
        training(sweep, tracker, sweep.plan, sweep.store, launcher, started) as train,
    ):
        train(packs)
        plan, tallies = _wanted(sweep)
        while plan.until and not tracker.stopped and (packs := missing_runs(plan, tallies)):
            seeds = max(len(plan.seeds_of(pack.fingerprint)) for pack in packs)
            say(f"Not {plan.until} yet: {_count(packs)} more runs, to {seeds} seeds", aside=True)
            train(packs)
            plan, tallies = _wanted(sweep)
        train(_of_shard(plan, missing_repeats(plan, tallies), *shard))
    return plan, read_tallies(sweep.store, plan, sweep.attempt)
