"""`seedsweep analyze`: the report for a table of scores from any source."""

import argparse
from pathlib import Path

from rich.console import Console

from seedsweep_analysis import analyze_files
from seedsweep_analysis.readers.options import Options
from seedsweep_cli.options import add_baseline_argument, add_paper_argument, add_reference_argument
from seedsweep_cli.terminal import say
from seedsweep_cli.terminal.summary import print_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="tables (CSV, TSV, Excel, Parquet, JSON), or folders of runs",
    )
    add(
        "--metric",
        action="append",
        default=[],
        metavar="COLUMN:min|max",
        help="a column of scores, and whether lower or higher is better; the first is the headline",
    )
    add("--out", type=Path, metavar="DIR", help="where to write (default: seedsweep-results/NAME)")
    add_paper_argument(parser)
    add("--precision", type=float, metavar="X", help="say how many seeds give the mean to ±X")
    add_baseline_argument(parser)
    add_reference_argument(parser)

    add = parser.add_argument_group(
        "columns", "Unless you name them, these columns are found by their usual names."
    ).add_argument
    for option, meaning in {
        "--by": "the settings that define an experiment, or `none`",
        "--within": "compare only experiments that agree in these columns, such as the task",
        "--wide": "columns that each hold one model's scores, which --metric then names",
    }.items():
        add(option, type=_names, action="extend", metavar="COL,COL", help=meaning)
    for option, meaning in {
        "--seed": "the seed, or `none` if each row had its own",
        "--status": "the run's state, such as finished or crashed, or `none`",
        "--size": "the model's parameter count",
        "--curve": "the step or epoch of a log, along which to draw learning curves",
        "--epoch": "the length of training, each value of which is an experiment",
        "--between": "a column that sorts experiments into kinds to contrast (default: the metric)",
    }.items():
        add(option, metavar="COL", help=meaning)

    add = parser.add_argument_group("rows and cells").add_argument
    add("--where", action="append", metavar="TEST", help="keep rows: COL=A,B or COL!=A or COL<10")
    add("--missing", choices=["failed", "diverged"], help="what an empty score means")
    add("--repeats", choices=["first", "last"], help="which row counts if a seed has several")
    add("--short", choices=["failed", "finished"], help="how to count a run that stopped early")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, for numbers like 1,234",
    )
    add("--sheet", help="the sheet of an Excel workbook")
    add("--encoding", help="the encoding of text files (default: utf-8)")

    add = parser.add_argument_group("a folder for each run").add_argument
    add("--file", metavar="PATTERN", help="the file that holds the score, if a run has several")
    add("--layout", metavar="A/B/C", help="what each level of folders is, as in task/method/seed")


def main(args: argparse.Namespace) -> int:
    given = {name: getattr(args, name) for name in Options.__annotations__}
    options = {name: value for name, value in given.items() if value is not None}
    analysis = analyze_files(args.files, args.metric, **options)
    name = analysis.name if any(map(Path.is_dir, args.files)) else args.files[0].stem
    folder = args.out or Path("seedsweep-results", name)
    analysis.write(folder)
    print_summary(analysis, Console())
    say(f"\nReport: {folder / 'report.html'}")
    if args.paper:
        analysis.write_paper(folder / "paper")
        say(f"For a paper: {folder / 'paper'}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
