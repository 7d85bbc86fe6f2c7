"""`seedsweep history`: lists the sweeps of a store, and their revisions."""

import argparse

from seedsweep_cli.local.history import commit_of, locate, no_results
from seedsweep_cli.options import add_store_argument
from seedsweep_cli.terminal import aligned, say
from seedsweep_core.history import kept, plan_of, revisions, sweep_names
from seedsweep_core.ledger import ExperimentRuns, read_runs, read_tallies

_EXPERIMENTS_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweep", nargs="?", default="", metavar="FILE_OR_NAME", help="default: all sweeps"
    )
    add_store_argument(parser)


def main(args: argparse.Namespace) -> int:
    wanted, store = locate(args.sweep, args.store)
    rows = [["REVISION", "DATE", "COMMIT", "RUNS", "HEADLINE"]]
    for name in [wanted] if wanted else sweep_names(store):
        for number, revision in kept(revisions(store, name)).items():
            plan, done = plan_of(store, revision), revision.done
            if done < revision.total and not plan.until:  # It may have been stopped, or go on.
                done = sum(
                    len(t.done) for t in read_tallies(store, plan, revision.attempt).values()
                )
            first = plan.model_copy(update={"experiments": plan.experiments[:_EXPERIMENTS_SHOWN]})
            scores = [_headline(each) for each in read_runs(store, first, revision.attempt)]
            if more := len(plan.experiments) - len(scores):
                scores.append(f"and {more:,} more")
            date = f"{revision.at.astimezone():%Y-%m-%d %H:%M}"
            runs, commit = f"{done}/{revision.total}", commit_of(revision) or "-"
            rows.append([f"{name}@{number}", date, commit, runs, "; ".join(scores)])
    if len(rows) == 1:
        raise no_results(store, wanted)
    say(aligned(rows))
    return 0


def _headline(runs: ExperimentRuns) -> str:
    metric = runs.experiment.metrics[0].name
    scores = [each.metrics[metric] or 0 for each in runs.records if each.status == "ok"]
    words = [f"mean {metric} {sum(scores) / len(scores):.4g}" if scores else "no score"]
    for status in ("diverged", "failed"):
        if count := sum(each.status == status for each in runs.records):
            words.append(f"{count} {status}")
    return f"{runs.experiment.name}: {', '.join(words)}"
