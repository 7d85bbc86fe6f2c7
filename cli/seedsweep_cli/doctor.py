"""`seedsweep doctor`: says what this machine can run, and trains for a moment on each GPU."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(args: argparse.Namespace) -> int:
    from seedsweep_cli.machine_check import check_machine

    return check_machine()
