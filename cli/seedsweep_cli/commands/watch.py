"""`seedsweep watch`: follows a sweep on a cluster until it ends."""

import argparse
import json
import shlex
import time
from collections.abc import Generator, Iterator
from contextlib import closing

from rich.console import Console
from rich.live import Live

from seedsweep_cli.cluster.kubectl import (
    SWEEPS,
    Kubectl,
    KubectlError,
    current_status,
    find_sweep,
    no_such_sweep,
)
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import say, say_json
from seedsweep_cli.terminal.status import per_cent, progress_line, status_view
from seedsweep_core.exit_codes import VERDICT_EXIT_CODES
from seedsweep_core.status import Phase, Status
from seedsweep_core.sweep_object import SweepObject

# Together they outlast a restart of the API server.
_RETRY_PAUSES = (1, 2, 4, 8, 15, 30, 30)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    return watch(Kubectl(args), args.name, as_json=bool(args.output))


def watch(kubectl: Kubectl, name: str, as_json: bool) -> int:
    """Returns the exit status: 1 if the sweep fails or is deleted, or else that of its verdict."""
    sweep = find_sweep(kubectl, name)
    if sweep is None:
        raise no_such_sweep(name)
    console = Console()
    with closing(_statuses(kubectl, sweep)) as statuses:
        if as_json:
            status = _as_json(statuses)
        elif console.is_interactive:
            status = _as_table(statuses, name, console)
        else:
            status = _as_lines(statuses, name)
    if not as_json:
        console.print(status_view(name, status))
        for line in _next_steps(name, status, shlex.join(kubectl.flags)):
            say(line.rstrip(), stderr=True)
    if not status.phase.is_final:
        say(f"The sweep {name} was deleted.", stderr=True)
    return VERDICT_EXIT_CODES[status.verdict or "met"] if status.phase is Phase.COMPLETE else 1


def _as_json(statuses: Iterator[Status]) -> Status:
    for status in statuses:
        say_json(status.model_dump(mode="json", exclude_none=True), indent=None)
    return status


def _as_table(statuses: Iterator[Status], name: str, console: Console) -> Status:
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for status in statuses:
            live.update(status_view(name, status), refresh=True)
    return status


def _as_lines(statuses: Iterator[Status], name: str) -> Status:
    """For a log: a line when the phase, the whole per cent or the cause of a wait changes."""
    last = None
    for status in statuses:
        causes = [each.message for each in status.conditions if each.status == "True"]
        now = status.phase, per_cent(status), causes
        if now != last and not status.phase.is_final:
            say(" ".join([f"{name}: {progress_line(status)}", *causes]), stderr=True)
        last = now
    return status


def _next_steps(name: str, status: Status, flags: str) -> Iterator[str]:
    for failure in status.failures[:1]:
        run = f"--seed {failure.seed} --experiment {shlex.quote(failure.experiment)}"
        yield f"A failed run's output: seedsweep logs {name} {run} {flags}"
    if status.report:
        yield f"The report: seedsweep fetch {name} {flags}"


def _statuses(kubectl: Kubectl, sweep: SweepObject) -> Generator[Status, None, None]:
    """The present status and each new one, until the sweep ends or is deleted."""
    status = current_status(sweep)
    yield status
    if status.phase.is_final:
        return
    with closing(_changes(kubectl, sweep)) as changes:
        for changed in changes:
            if (new := current_status(changed)) != status:
                yield (status := new)
            if status.phase.is_final:
                return


def _changes(kubectl: Kubectl, sweep: SweepObject) -> Generator[SweepObject, None, None]:
    """The API server ends every watch after a while, so each is followed by another."""
    command = ("get", SWEEPS, sweep.name, "--watch", "--output-watch-events", "--output=json")
    pauses = iter(_RETRY_PAUSES)
    while True:
        with kubectl.start(*command) as watching:
            for line in watching.stdout:
                if not line.endswith(b"\n"):
                    break
                event = json.loads(line)
                if event["type"] == "DELETED":
                    return
                if event["type"] in ("ADDED", "MODIFIED"):
                    pauses = iter(_RETRY_PAUSES)
                    yield SweepObject(event["object"])
            error_text = watching.error_text()
        if "(NotFound)" in error_text:
            return
        if (pause := next(pauses, None)) is None:
            raise KubectlError(f"cannot watch {sweep.name}: {error_text}")
        if error_text:
            say(f"{error_text.splitlines()[-1]}; trying again", stderr=True)
        time.sleep(pause)
