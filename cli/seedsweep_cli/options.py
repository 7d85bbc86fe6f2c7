"""The arguments that `run` and `plan` share."""

import argparse
from pathlib import Path


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the sweep file")
    parser.add_argument(
        "--store",
        metavar="DIR_OR_URL",
        help="where runs are kept: a folder or an s3:// URL (default: .seedsweep beside FILE)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder to search first for data sets"
    )
