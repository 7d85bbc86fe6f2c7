"""Parses the command line, and turns a command's errors into messages and exit codes."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Container, Sequence
from importlib import import_module

from seedsweep_cli.terminal import say, tolerate_any_text
from seedsweep_core.errors import GpuError, InputError, StoreError

COMMANDS = {
    "run": "train what is missing of a sweep on this machine, then analyse it",
    "plan": "check a sweep file, and show what is stored and what would be trained",
    "history": "list the sweeps in a store, and their revisions",
    "report": "write a sweep's outputs from what is stored, also of an earlier revision",
    "compare": "write one report on two or more revisions or sweeps",
    "replay": "train one stored run again, compare it with its record, and save its weights",
    "analyze": "analyse a table of scores from any source",
    "list": "show the built-in models and data sets with their parameters",
    "doctor": "say what this machine can run, and train for a few seconds on each GPU",
    "submit": "apply a sweep file to a cluster, with a snapshot of its code",
    "watch": "follow a sweep on a cluster until it ends",
    "logs": "show what one run printed, here or on a cluster",
    "fetch": "bring a sweep's report from a cluster to a folder",
}
EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_READER_GONE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    # Garbage collection, at exit too, would take an eighth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    argv = sys.argv[1:] if argv is None else argv
    parser = make_parser(argv[:1])
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        say(f"seedsweep {version('seedsweep')}")
        return 0
    if "main" not in args:
        parser.print_help(sys.stderr)
        return EXIT_BAD_INPUT
    tolerate_any_text()
    try:
        status: int = args.main(args)
    except (InputError, StoreError) as error:
        say(f"error: {error}", aside=True)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    except GpuError as error:
        say(
            f"error: this machine's GPU cannot be used: {error}\nNo run was counted as failed. "
            "`seedsweep doctor` tries each GPU, and `gpus: 0` in the sweep trains on the CPU.",
            aside=True,
        )
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python's own last flush would complain too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_READER_GONE
    return status


def make_parser(wanted: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the wanted commands are imported and get their arguments, since imports are slow."""
    parser = argparse.ArgumentParser(
        prog="seedsweep", description="Measure a model's score as a distribution over seeds."
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in wanted:
            module = import_module(f"seedsweep_cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    return parser
