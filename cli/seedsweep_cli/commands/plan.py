"""`seedsweep plan`: checks a sweep file, and shows what `run` would train."""

import argparse

from seedsweep_cli.local.sweep import LocalSweep, RunOptions
from seedsweep_cli.options import add_sweep_arguments
from seedsweep_cli.terminal import say
from seedsweep_core.sweep_file import SweepSource
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser)


def main(args: argparse.Namespace) -> int:
    sweep = LocalSweep(
        SweepSource.of_file(args.file), RunOptions(args.store, args.data), to_run=False
    )
    plan, versions = sweep.plan, {each.experiment.name: each for each in sweep.chosen}
    pending = {
        each.name: FingerprintInputs.from_stored(each.ingredients).pending
        for each in plan.experiments
    }
    width = max(len(name) for name in ["experiment", *(each.name for each in plan.experiments)])
    say(f"{'experiment':{width}}  {'runs':>6}  {'stored':>6}  to train  fingerprint")
    for experiment in plan.experiments:
        runs, stored = len(plan.seeds), len(sweep.stored[experiment.fingerprint])
        counts = f"{runs:6}  {stored:6}  {runs - stored:8}"
        fingerprint = "new" if versions[experiment.name].is_new else experiment.fingerprint
        fingerprint = "pending" if pending[experiment.name] else fingerprint
        say(f"{experiment.name:{width}}  {counts}  {fingerprint}")
    stored = sum(map(len, sweep.stored.values()))
    say(
        f"\n{plan.name}: {plan.runs} runs ({len(plan.experiments)} × {len(plan.seeds)} seeds), "
        f"{stored} stored in {sweep.store.url}, {plan.runs - stored} to train"
    )
    if plan.until:
        say(f"These are upper limits: an experiment stops as soon as it is {plan.until}.")
    for line in [*sweep.changes(), *plan.notes]:
        say(line)
    if unread := sorted(
        {name for names in pending.values() if names for name in names.split(", ")}
    ):
        say(
            f"Not read yet: {', '.join(unread)}. `run` fetches what is missing. Until then, "
            "seedsweep cannot tell which runs of these experiments are stored."
        )
    return 0
