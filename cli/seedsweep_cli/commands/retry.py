"""`seedsweep retry`: trains a sweep's failed runs again, and resumes it if it was stopped."""

import argparse

from seedsweep_cli.cluster import lifecycle
from seedsweep_cli.cluster.kubectl import Kubectl, current_status, require_sweep
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import say, say_json
from seedsweep_core.status import Phase, Status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-w", "--watch", action="store_true", help="then follow the sweep until it ends"
    )
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    kubectl = Kubectl(args)
    sweep = require_sweep(kubectl, args.name)
    failed = _has_failures(current_status(sweep))
    if failed or sweep.option("suspend"):
        sweep = lifecycle.resume(kubectl, sweep, retry=failed)
        result = "retried" if failed else "resumed"
        note = "Only runs that have no result will be trained."
    else:
        result, note = "unchanged", "Nothing has failed, so there is nothing to retry."
    if not args.output:
        say(f"seedsweep/{sweep.name} {result}")
        say(note, stderr=True)
    elif not args.watch:
        say_json(sweep.body)
    if args.watch:
        from seedsweep_cli.commands.watch import watch

        return watch(kubectl, sweep.name, as_json=bool(args.output))
    return 0


def _has_failures(status: Status) -> bool:
    """Whether a new attempt would do anything that the present one will not."""
    held_back = status.pause or status.bad_gpus or (status.runs and status.runs.failed)
    return status.phase is Phase.FAILED or (status.phase is not Phase.COMPLETE and bool(held_back))
