"""Parses the command line. Subcommands import what they need only when they run."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from seedsweep.errors import InputError, StoreError
from seedsweep_cli.terminal import say

COMMANDS = {
    "run": "train what is missing of a sweep on this machine, then analyse it",
    "plan": "check a sweep file, and show what is stored and what would be trained",
    "analyze": "analyse a table of scores from any source",
}
EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        status: int = args.main(args)
    except (InputError, StoreError) as error:
        say(f"error: {error}", aside=True)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="seedsweep", description="Measure a model's score as a distribution over seeds."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        module = import_module(f"seedsweep_cli.{name}")
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser
