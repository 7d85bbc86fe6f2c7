"""`seedsweep run`: trains what is missing on this machine, then analyses the sweep."""

import argparse
import re

from seedsweep_cli.local.run import run_sweep
from seedsweep_cli.options import add_out_argument, add_sweep_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser)
    add_out_argument(parser)
    parser.add_argument(
        "--workers",
        type=_positive,
        metavar="N",
        help="how many processes train at once (default: one for each core or GPU)",
    )
    parser.add_argument(
        "--shard",
        type=_shard,
        metavar="i/N",
        help="train only part i of N, counted from 0; the last part to finish writes the outputs",
    )
    reuse = parser.add_mutually_exclusive_group().add_argument
    reuse(
        "--keep-runs",
        action="store_true",
        help="keep the last revision's runs, because your changes since then affect no result",
    )
    reuse(
        "--again",
        action="store_true",
        help="train every run again, as a new revision; the old runs stay in the store",
    )


def main(args: argparse.Namespace) -> int:
    return run_sweep(args)


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to 1024")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not i/N with i from 0 to N - 1, as in 0/4")
    return int(match[1]), int(match[2])
