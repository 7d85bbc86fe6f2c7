"""`seedsweep gc`: removes what no revision and no live sweep needs."""

import argparse
import math
import re

from seedsweep_cli.commands._upkeep import (
    add_dry_run_argument,
    add_place_arguments,
    cluster_of,
    opened,
    show_removal,
)
from seedsweep_core.upkeep.collector import collect
from seedsweep_core.upkeep.garbage import DAY, Retention

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_RETAINED = {
    "unused": "runs and data that no revision has",
    "snapshots": "code snapshots and packages that no revision has",
    "checkpoints": "checkpoints of runs that no live sweep is training",
    "interim": "interim reports, the operator's notes, and files of tries that do not count",
    "logs": "the logs of runs that have ended, also in kept revisions",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dry_run_argument(parser)
    ages = parser.add_argument_group("how long to keep things, as in 0, 12h, 30d or forever")
    for name, what in _RETAINED.items():
        default = getattr(Retention(), name)
        shown = "forever" if math.isinf(default) else f"{default / DAY:g}d"
        ages.add_argument(
            f"--{name}",
            type=_age,
            default=default,
            metavar="AGE",
            help=f"{what} (default: {shown})",
        )
    add_place_arguments(parser)


def main(args: argparse.Namespace) -> int:
    retention = Retention(**{name: getattr(args, name) for name in _RETAINED})
    with opened(cluster_of(args), args.store) as (store, list_sweeps):
        show_removal(store, collect(store, retention, list_sweeps, args.dry_run), args)
    return 0


def _age(text: str) -> float:
    if text in ("0", "forever"):
        return 0 if text == "0" else math.inf
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not an age; write 0, 12h, 30d or forever")
    return float(found[1]) * _UNITS[found[2]]
