"""The steps of `seedsweep run`: the same prepare, train and analyse that a cluster runs as Jobs."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seedsweep_cli.local.history import command_for_a_run, note_on
from seedsweep_cli.local.sweep import LocalSweep, RunOptions
from seedsweep_cli.local.training import HeadStart, check_runnable, importing_the_report, training
from seedsweep_cli.terminal import first_few, say
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import (
    GIVE_UP_AFTER,
    SeedGroup,
    Tally,
    adopt_failures,
    missing_repeats,
    missing_runs,
    read_tallies,
)
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store
from seedsweep_core.sweep_file import SweepSource
from seedsweep_jobs.launch.local import LocalFiles
from seedsweep_jobs.reuse.local_tracker import LocalTracker
from seedsweep_jobs.runner.predictions import adopt_predictions

if TYPE_CHECKING:
    from seedsweep_analysis import Analysis


@dataclass(frozen=True)
class EndedSweep:
    store: Store
    has_failures: bool
    analysis: "Analysis | None" = None
    """None if runs of other shards are not stored yet."""


def run_sweep(source: SweepSource, options: RunOptions) -> EndedSweep:
    with closing(HeadStart(options.workers)) as head_start, ExitStack() as holds:
        return _run(source, options, head_start, holds)


def _run(
    source: SweepSource, options: RunOptions, head_start: HeadStart, holds: ExitStack
) -> EndedSweep:
    if options.shard and options.again:
        raise InputError(
            "--again: each shard would start afresh. Start the sweep once with --again and no "
            "--shard, stop it with Ctrl-C, and then run the shards without --again"
        )
    sweep = LocalSweep(source, options, to_run=True, before_planning=head_start.begin, holds=holds)
    if options.shard and sweep.plan.until:
        raise InputError("--shard: each round of `until` waits for all runs; use a fixed count")
    if options.baseline is not None:
        from seedsweep_analysis.verdicts.ranking import find_baselines

        find_baselines(options.baseline, sweep.plan.rivals())  # A wrong name must cost no training.
    shard = options.shard or (0, 1)
    if options.out:
        sweep.check_outputs_spare_baselines(options.out)
    plan, tallies = _wanted(sweep)
    groups = _of_shard(plan, missing_runs(plan, tallies), *shard)
    stored, most = sum(len(each.done) for each in tallies.values()), sweep.plan.runs
    runs = f"up to {most} runs until {plan.until}" if plan.until else f"{most} runs"
    first = " in the next round" if plan.until and groups else ""
    say(f"{plan.name}: {runs}, {stored} stored, {_count(groups)} to train{first}", stderr=True)
    for line in [*sweep.changes(), *(plan.notes if groups else ())]:  # The summary has them too.
        say(line, stderr=True)
    sweep.history.prepare(sweep.plan, sweep.attempt, source.file, options.data)
    tracker = LocalTracker(sweep.staleness, sweep.versions, sweep.chosen)
    if groups or _of_shard(plan, missing_repeats(plan, tallies), *shard):
        check_runnable(plan, groups)
        try:
            plan, tallies = _train(sweep, tracker, groups, shard, head_start)
        except KeyboardInterrupt:
            say("Stopped. Finished runs are stored; run the same command to continue.", stderr=True)
            raise
    failed = any(tally.failed for tally in tallies.values())
    if options.shard and not tracker.stopped:
        adopt_failures(sweep.store, missing_runs(plan, tallies), sweep.attempt)
        tallies = read_tallies(sweep.store, plan, sweep.attempt)
    done = sum(len(each.done) for each in tallies.values())
    tracker.check_concurrent_runs()
    if tracker.stopped:
        raise InputError(_explain(tracker.stopped))
    if late := tracker.late_changes():
        say(
            f"While the sweep ran, {first_few(late)}. The runs started before that change.",
            stderr=True,
        )
    known = sweep.history.conclude(done, plan.runs)
    for experiment in plan.experiments:
        if tallies[experiment.fingerprint].given_up and len(plan.seeds) > GIVE_UP_AFTER:
            say(f"{experiment.name}: stopped, since its first runs all failed", stderr=True)
    if left := _count(missing_runs(plan, tallies)):
        say(f"This shard is done. {left} runs of other shards are not stored yet.")
        return EndedSweep(sweep.store, failed)
    from seedsweep_analysis.sweep import analyse_sweep
    from seedsweep_analysis.weights import prune_weights

    adopt_predictions(sweep.store, plan, LocalFiles(sweep.workspace.folder))
    noted = sweep.plan.model_copy(update={"notes": [*plan.notes, note_on(known)]})
    command = command_for_a_run(sweep.store, plan.name, known, len(known))
    analysis = analyse_sweep(sweep.store, noted, sweep.attempt, command=command)
    analysis.baseline = options.baseline
    prune_weights(sweep.store, noted, analysis.experiments)
    return EndedSweep(sweep.store, failed, analysis)


def _explain(edits: dict[str, list[str]]) -> str:
    changes = sorted({change for some in edits.values() for change in some})
    return (
        f"while the sweep ran, {first_few(changes)}. So {first_few([*edits])} stopped. All "
        "finished runs are stored, and `seedsweep report` shows them. Run again to train with the "
        "change, or with --keep-runs if it affects no result. If the program itself rewrites a "
        "file, add `code: ['!FILE']` to the experiment."
    )


def _wanted(sweep: LocalSweep) -> tuple[Plan, dict[str, Tally]]:
    """The part of the plan that should be trained now, and which of its runs are stored."""
    plan = sweep.plan
    if plan.until:
        from seedsweep_analysis.sweep import next_round

        plan = plan.up_to(next_round(sweep.store, plan, sweep.attempt).reach)
    return plan, read_tallies(sweep.store, plan, sweep.attempt)


def _count(groups: list[SeedGroup]) -> int:
    return sum(len(group.seeds) for group in groups)


def _of_shard(plan: Plan, groups: list[SeedGroup], index: int, count: int) -> list[SeedGroup]:
    """A run's shard follows from its place in the plan, never from what is stored."""
    places = {seed: place for place, seed in enumerate(plan.seeds)}
    starts = {each.fingerprint: n * len(places) for n, each in enumerate(plan.experiments)}
    shares = (
        (
            group,
            [s for s in group.seeds if (starts[group.fingerprint] + places[s]) % count == index],
        )
        for group in groups
    )
    return [group.model_copy(update={"seeds": seeds}) for group, seeds in shares if seeds]


def _train(
    sweep: LocalSweep,
    tracker: LocalTracker,
    groups: list[SeedGroup],
    shard: tuple[int, int],
    head_start: HeadStart,
) -> tuple[Plan, dict[str, Tally]]:
    launcher, started = head_start.launcher(sweep), head_start.trainers
    with (
        importing_the_report(sweep.plan),
        training(sweep, tracker, sweep.plan, sweep.store, launcher, started) as train,
    ):
        if head_start.traces:
            tracker.adopt(head_start.traces)
        train(groups)
        plan, tallies = _wanted(sweep)
        while plan.until and not tracker.stopped and (groups := missing_runs(plan, tallies)):
            seeds = max(len(plan.seeds_of(group.fingerprint)) for group in groups)
            say(f"Not {plan.until} yet: {_count(groups)} more runs, to {seeds} seeds", stderr=True)
            train(groups)
            plan, tallies = _wanted(sweep)
        train(_of_shard(plan, missing_repeats(plan, tallies), *shard))
    return plan, read_tallies(sweep.store, plan, sweep.attempt)
