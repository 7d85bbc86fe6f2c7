"""The analysis Job: writes a sweep's report to the store, and then statistics for the operator."""

import argparse
import signal
import sys
from collections.abc import Sequence
from datetime import datetime, timezone

from seedsweep_analysis.outputs.published import published_statistics
from seedsweep_analysis.sweep import analyse_sweep, next_round
from seedsweep_analysis.weights import prune_weights
from seedsweep_core import layout
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.exit_codes import STORE_EXIT_CODE
from seedsweep_core.history import Revision
from seedsweep_core.ledger import read_tallies
from seedsweep_core.messages import load_plan
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store, open_store


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m seedsweep_analysis", description=__doc__)
    parser.add_argument("--store", required=True, help="a folder or s3://bucket/prefix")
    parser.add_argument("--plan", required=True, help="the key of the prepared plan")
    parser.add_argument("--attempt", required=True, help="the attempt whose failures count")
    parser.add_argument("--output", required=True, help="the key prefix of the outputs")
    parser.add_argument("--interim", action="store_true", help="runs are still training")
    parser.add_argument("--round", help="the key at which to say what `until` needs next")
    args = parser.parse_args(arguments)
    try:
        store = open_store(args.store)
        plan = load_plan(store, args.plan)
        findings = _next_round(store, plan, args) if args.round else _report(store, plan, args)
    except (InputError, StoreError) as error:
        print(error, file=sys.stderr)
        return STORE_EXIT_CODE if isinstance(error, StoreError) else 1
    print(*findings, sep="\n")
    return 0


def _next_round(store: Store, plan: Plan, args: argparse.Namespace) -> list[str]:
    upcoming = next_round(store, plan, args.attempt)
    started = any(each.done for each in read_tallies(store, plan, args.attempt).values())
    findings = _report(store, plan, args) if started and not upcoming.final else []
    upcoming.save_if_absent(store, args.round)
    return findings


def _report(store: Store, plan: Plan, args: argparse.Namespace) -> list[str]:
    # The file that was submitted, which a replay needs, is not known here.
    command = ["seedsweep", "logs", plan.name, "--cluster"]
    analysis = analyse_sweep(store, plan, args.attempt, args.interim, command)
    prune_weights(store, plan, analysis.experiments)
    output = args.output.rstrip("/")
    for name, content in analysis.outputs().items():
        store.put(f"{output}/{name}", content)
    statistics = published_statistics(analysis, analysis.findings)
    if not args.interim:
        Revision(
            at=datetime.now(timezone.utc),
            attempt=args.attempt,
            plan_key=args.plan,
            report=output,
            done=sum(each.n + each.diverged for each in statistics.experiments),
            total=sum(len(each.runs) for each in analysis.experiments),
            snapshot=plan.snapshot,
        ).save(store, f"{layout.revisions_prefix(plan.name)}{args.attempt}.json")
    # Last, because the operator takes this key to mean that the outputs are there.
    statistics.save(store, layout.figures_key(output))
    return statistics.findings


if __name__ == "__main__":
    # A container's first process ignores SIGTERM by default.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
