"""`seedsweep logs`: shows what one run printed, on this machine or on a cluster."""

import argparse

from seedsweep_cli.options import (
    add_cluster_arguments,
    add_experiment_argument,
    add_revision_argument,
    add_store_argument,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="FILE_OR_NAME", help="the sweep")
    add("--seed", type=int, required=True, metavar="N", help="the run's seed")
    add_experiment_argument(parser)
    add("-f", "--follow", action="store_true", help="keep printing until the run ends")
    add_revision_argument(parser)
    add_store_argument(parser)
    add("--cluster", action="store_true", help="the sweep on the cluster, even if one ran here")
    add_cluster_arguments(parser, name=False)


def main(args: argparse.Namespace) -> int:
    from seedsweep_cli.run_log import show_log

    return show_log(args)
