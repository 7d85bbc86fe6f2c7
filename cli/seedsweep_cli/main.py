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
    "run": "train the runs of a sweep that are not stored yet, and write the report",
    "plan": "check a sweep file, and show which runs are stored and which would be trained",
    "history": "list the sweeps in a store, and their revisions",
    "report": "write the report of a sweep, or of an earlier revision, from its stored runs",
    "compare": "write one report that compares two or more revisions or sweeps",
    "replay": "train one stored run again, check that it gives the same result, and save weights",
    "analyze": "write the report for a table of scores from any source",
    "du": "show what takes the room in a store, on this machine or with -n on a cluster",
    "delete": "remove sweeps or revisions from a store, with all that only they need",
    "gc": "remove from a store what no revision and no live sweep needs",
    "list": "show the built-in models and data sets with their parameters",
    "doctor": "check that this machine, or with -n a cluster, can train, and say what to fix",
    "install": "build and push the images, and install or upgrade seedsweep on a cluster",
    "submit": "send a sweep and a copy of its code to a cluster",
    "ps": "list the sweeps on a cluster, with their owners, progress and GPUs",
    "runs": "list the runs that a sweep is training on a cluster, with their nodes and ages",
    "cancel": "stop a sweep on a cluster, and keep its finished runs",
    "retry": "train a sweep's failed runs again on a cluster, or resume one that was cancelled",
    "watch": "follow a sweep on a cluster until it ends",
    "logs": "show what one run printed, on this machine or on a cluster",
    "fetch": "download a sweep's report from a cluster",
}
EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_READER_GONE = 1, 2, 130, 141
_NO_DASHES = "put `--` before your command, as in: -n 20 -- python train.py --seed {seed}"


def main(argv: Sequence[str] | None = None) -> int:
    # Garbage collection, at exit too, would take an eighth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    argv = sys.argv[1:] if argv is None else argv
    command = None
    if argv and argv[0] in ("run", "submit"):
        if "--" in argv:
            argv, command = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
        elif any("{seed}" in word for word in argv):  # argparse would take its options for ours.
            say(f"error: {_NO_DASHES}", stderr=True)
            return EXIT_BAD_INPUT
    parser = make_parser(argv[:1])
    args = parser.parse_args(argv, argparse.Namespace(command=command))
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
        say(f"error: {error}", stderr=True)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    except GpuError as error:
        say(
            f"error: this machine's GPU cannot be used: {error}\nNo run was counted as failed. "
            "`seedsweep doctor` tries each GPU, and `gpus: 0` in the sweep trains on the CPU.",
            stderr=True,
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
