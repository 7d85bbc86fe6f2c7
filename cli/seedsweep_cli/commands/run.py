"""`seedsweep run`: trains what is missing on this machine, then analyses the sweep."""

import argparse
import re
from dataclasses import fields

from seedsweep_cli.local.run import run_sweep
from seedsweep_cli.local.sweep import RunOptions
from seedsweep_cli.one_line import add_one_line_arguments, sweep_source
from seedsweep_cli.options import (
    add_baseline_argument,
    add_out_argument,
    add_paper_argument,
    add_sweep_arguments,
    output_folder,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_one_line_arguments(parser, "-n", "--seeds")
    parser.set_defaults(runs_here=True)
    add_sweep_arguments(parser, file=False)
    add_out_argument(parser)
    add_paper_argument(parser)
    add_baseline_argument(parser)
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
    source = sweep_source(args)
    args.out = output_folder(args.out, source.sweep.metadata.name)
    options = RunOptions(**{each.name: getattr(args, each.name) for each in fields(RunOptions)})
    ended = run_sweep(source, options)
    if ended.analysis is None:
        return int(ended.has_failures)
    from seedsweep_cli.local.outputs import write_outputs  # It is imported while runs train.

    by_expectations = write_outputs(ended.analysis, ended.store, args.out, args.paper)
    return int(ended.has_failures) or by_expectations


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to 1024")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not i/N with i from 0 to N - 1, as in 0/4")
    return int(match[1]), int(match[2])
