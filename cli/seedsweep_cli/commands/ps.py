"""`seedsweep ps`: lists the sweeps on a cluster."""

import argparse
from typing import Any

from seedsweep_cli.cluster.kubectl import SWEEPS, Kubectl, current_status
from seedsweep_cli.cluster.lifecycle import is_cancelled
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import aligned, say, say_json
from seedsweep_cli.terminal.status import age, troubles
from seedsweep_core.status import Phase
from seedsweep_core.sweep_object import SweepObject

_COLUMNS = ("NAMESPACE", "NAME", "OWNER", "PHASE", "DONE", "LEFT", "GPUS", "GPU-HOURS", "AGE")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="list the sweeps of every namespace"
    )
    add_cluster_arguments(parser, name=False)


def main(args: argparse.Namespace) -> int:
    found = Kubectl(args).objects("get", SWEEPS, *["--all-namespaces"] * args.all_namespaces)
    sweeps = sorted(map(_facts, map(SweepObject, found)), key=lambda each: each["created"])
    if args.output:
        say_json(sweeps)
    elif sweeps:
        rows = [(*_COLUMNS, "NOTES"), *map(_row, sweeps)]
        say(aligned([row[not args.all_namespaces :] for row in rows]))
    else:
        hint = "" if args.all_namespaces else " in this namespace; give -n or -A to look elsewhere"
        say(f"There are no sweeps{hint}.", stderr=True)
    return 0


def _facts(sweep: SweepObject) -> dict[str, Any]:
    status = current_status(sweep)
    cancelled = is_cancelled(sweep) and status.phase is Phase.SUSPENDED
    return {
        "namespace": sweep.namespace,
        "name": sweep.name,
        "owner": sweep.owner or None,
        "phase": "Cancelled" if cancelled else status.phase.value,
        "runs": status.runs and status.runs.model_dump(),
        "timeLeft": status.time_left,
        # An edit that the operator has yet to see changes neither of these.
        "gpus": sweep.status.gpus,
        "gpuSeconds": sweep.status.gpu_seconds,
        "created": sweep.body["metadata"]["creationTimestamp"],
        "notes": troubles(status),
    }


def _row(sweep: dict[str, Any]) -> tuple[str, ...]:
    return (
        sweep["namespace"],
        sweep["name"],
        " ".join((sweep["owner"] or "-").split()),
        sweep["phase"],
        "{done}/{total}".format(**sweep["runs"]) if sweep["runs"] else "-",
        sweep["timeLeft"] or "-",
        str(sweep["gpus"]),
        f"{sweep['gpuSeconds'] / 3600:,.2f}",
        age(sweep["created"]),
        ", ".join(sweep["notes"]),
    )
