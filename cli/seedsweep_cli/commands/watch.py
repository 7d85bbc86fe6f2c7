"""`seedsweep watch`: follows a sweep on a cluster until it ends."""

import argparse
import json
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
    require_sweep,
)
from seedsweep_cli.cluster.lifecycle import is_cancelled
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import say, say_json
from seedsweep_cli.terminal.status import (
    gpu_lines,
    overdue_lines,
    per_cent,
    progress_line,
    status_view,
)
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
    """Returns the exit status: that of its verdict if the sweep completes, or else 1."""
    sweep = require_sweep(kubectl, name)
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
        for line in _next_steps(name, status, kubectl):
            say(line, stderr=True)
    if status.phase is Phase.SUSPENDED and find_sweep(kubectl, name):
        say(f"The sweep was cancelled. To go on: {kubectl.command('retry', name)}", stderr=True)
    elif not status.phase.is_final:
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
    last, warned = None, set[str]()
    for status in statuses:
        causes = [each.message for each in status.conditions if each.status == "True"]
        now = status.phase, per_cent(status), causes
        if now != last and not status.phase.is_final:
            why = f". {' '.join(causes)}" if any(causes) else ""
            say(f"{name}: {progress_line(status)}{why}", stderr=True)
        last = now
        warnings = [*gpu_lines(status), *overdue_lines(status, with_age=False)]
        for line in warnings:
            if line not in warned:
                say(f"{name}: {line}", stderr=True)
        warned = set(warnings)
    return status


def _next_steps(name: str, status: Status, kubectl: Kubectl) -> Iterator[str]:
    for failure in status.failures[:1]:
        run = ("--seed", str(failure.seed), "--experiment", failure.experiment)
        yield f"A failed run's output: {kubectl.command('logs', name, *run)}"
    if any("ModuleNotFoundError" in failure.log_tail for failure in status.failures):
        yield "If a package is missing, add it to requirements.txt or your image, and submit again."
    elif status.failures and status.phase is Phase.FAILED:
        yield f"To train the failed runs again: {kubectl.command('retry', name)}"
    if status.report:
        yield f"The report: {kubectl.command('fetch', name, '--open')}"


def _statuses(kubectl: Kubectl, sweep: SweepObject) -> Generator[Status, None, None]:
    """The present status and each new one, until the sweep ends, is cancelled or is deleted."""
    status = current_status(sweep)
    yield status
    if _is_over(sweep, status):
        return
    with closing(_changes(kubectl, sweep)) as changes:
        for changed in changes:
            if (new := current_status(changed)) != status:
                yield (status := new)
            if _is_over(changed, status):
                return


def _is_over(sweep: SweepObject, status: Status) -> bool:
    return status.phase.is_final or (status.phase is Phase.SUSPENDED and is_cancelled(sweep))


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
