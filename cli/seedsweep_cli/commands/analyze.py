"""`seedsweep analyze`: the report for a table of scores from any source."""

import argparse
from pathlib import Path

from rich.console import Console

from seedsweep_analysis import analyze_files
from seedsweep_analysis.readers.tables.options import Options
from seedsweep_cli.terminal import say
from seedsweep_cli.terminal.summary import print_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV, Excel, Parquet or JSON")
    add(
        "--metric",
        action="append",
        default=[],
        metavar="COLUMN:min|max",
        help="a score and its goal; an experiment's headline is the first that it has",
    )
    add("--out", type=Path, metavar="DIR", help="default: seedsweep-results/<first file's name>")
    add("--paper", action="store_true", help="also write SVG plots and tables to DIR/paper")
    add("--precision", type=float, metavar="X", help="count the seeds that give the mean to ±X")

    add = parser.add_argument_group(
        "columns", "Found by their usual names unless given."
    ).add_argument
    for option, meaning in {
        "--by": "the settings that define an experiment, or `none`",
        "--within": "rank only where these agree, as data set, task and horizon must",
        "--wide": "columns that each hold one model's scores, which --metric then names",
    }.items():
        add(option, type=_names, action="extend", metavar="COL,COL", help=meaning)
    for option, meaning in {
        "--seed": "the seed, or `none` if each row had its own",
        "--status": "the run's state, such as finished or crashed, or `none`",
        "--size": "the model's parameter count",
        "--epoch": "the length of training",
        "--between": "the kinds of experiment to contrast; default: by metric",
    }.items():
        add(option, metavar="COL", help=meaning)

    add = parser.add_argument_group("rows and cells").add_argument
    add("--where", action="append", metavar="TEST", help="keep rows: COL=A,B or COL!=A or COL<10")
    add("--missing", choices=["failed", "diverged"], help="what an empty score means")
    add("--repeats", choices=["first", "last"], help="which row of a repeated seed counts")
    add("--short", choices=["failed", "finished"], help="what a run that stopped early is")
    add("--decimal", choices=[".", ","], metavar="MARK", help="settles a number such as 1,234")
    add("--sheet", help="the sheet of an Excel workbook")
    add("--encoding", help="of text files; default: utf-8")


def main(args: argparse.Namespace) -> int:
    given = {name: getattr(args, name) for name in Options.__annotations__}
    options = {name: value for name, value in given.items() if value is not None}
    analysis = analyze_files(args.files, args.metric, **options)
    folder = args.out or Path("seedsweep-results", args.files[0].stem)
    analysis.write(folder)
    if args.paper:
        analysis.write_paper(folder / "paper")
    print_summary(analysis, Console())
    say(f"\nReport: {folder / 'report.html'}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
