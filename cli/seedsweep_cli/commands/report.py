"""`seedsweep report`: writes a sweep's outputs from what is stored, and trains nothing."""

import argparse

from seedsweep_analysis.readers.reference import read_reference
from seedsweep_cli.local.history import NamedRevision
from seedsweep_cli.local.outputs import analysis_of, write_outputs
from seedsweep_cli.options import (
    add_baseline_argument,
    add_out_argument,
    add_paper_argument,
    add_reference_argument,
    add_store_argument,
    output_folder,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweep", metavar="FILE_OR_NAME[@REVISION]", help="the sweep (default: its last revision)"
    )
    add_store_argument(parser)
    add_out_argument(parser)
    add_paper_argument(parser)
    add_baseline_argument(parser)
    add_reference_argument(parser)


def main(args: argparse.Namespace) -> int:
    stored = NamedRevision.named(args.sweep, args.store)
    is_last = stored.number == len(stored.known)
    out = output_folder(args.out, stored.name if is_last else f"{stored.name}@{stored.number}")
    analysis = analysis_of(stored)
    analysis.baseline = args.baseline
    analysis.reference = read_reference(args.reference) if args.reference else None
    write_outputs(analysis, stored.store, out, args.paper)
    return 0
