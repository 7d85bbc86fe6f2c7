"""The arguments that `run` and `plan` share."""

import argparse
from pathlib import Path

STATE_FOLDER = ".seedsweep"


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the sweep file")
    parser.add_argument(
        "--store",
        metavar="DIR_OR_URL",
        help=f"where runs are kept: a folder or s3:// URL (default: {STATE_FOLDER} beside FILE)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder to search first for data sets"
    )


def store_location(args: argparse.Namespace) -> str:
    return str(args.store or args.file.parent / STATE_FOLDER)
