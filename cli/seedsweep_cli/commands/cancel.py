"""`seedsweep cancel`: stops a sweep on a cluster, and keeps all that it has done."""

import argparse

from seedsweep_cli.cluster import lifecycle
from seedsweep_cli.cluster.kubectl import Kubectl, current_status, require_sweep
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import say, say_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    kubectl = Kubectl(args)
    sweep = require_sweep(kubectl, args.name)
    status = current_status(sweep)
    # A sweep that an invalid edit has failed has no report, and its pods may still be training.
    if status.report and status.phase.is_final:
        result, note = "unchanged", "It has already ended."
    else:
        sweep = lifecycle.cancel(kubectl, sweep)
        result = "cancelled"
        note = (
            "Its pods are stopping. Finished runs and checkpoints are kept.\n"
            f"To go on from there: {kubectl.command('retry', sweep.name)}"
        )
    if args.output:
        say_json(sweep.body)
    else:
        say(f"seedsweep/{sweep.name} {result}")
        say(note, stderr=True)
    return 0
