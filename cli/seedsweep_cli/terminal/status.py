"""A sweep's status for a terminal. Users' text goes in as `Text`, in which rich reads no markup."""

from collections.abc import Iterator
from datetime import datetime, timezone
from textwrap import indent

from rich import box
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from seedsweep_analysis.formatting import counted, number
from seedsweep_cli.terminal.summary import plain_text
from seedsweep_core.status import EXPECTATIONS_MET, MAX_RUNNING, ExperimentStatus, Phase, Status
from seedsweep_operator.model.job_view import parse_time
from seedsweep_operator.model.progress import duration

_BARS = " ▁▂▃▄▅▆▇█"
_TAIL_LINES = 3


def per_cent(status: Status) -> int:
    """Rounded down, so that 100 means done. In floats, 100 * 0.29 is below 29."""
    return int(round(100 * (status.fraction_done or 0), 6))


def age(since: str) -> str:
    """A cluster's clock may be ahead of this machine's."""
    return duration(max(int((datetime.now(timezone.utc) - parse_time(since)).total_seconds()), 0))


def troubles(status: Status) -> list[str]:
    """What needs attention, in a word or two each."""
    held = (status.condition(kind) for kind in ("Waiting", "Failed"))
    notes = [each.reason for each in held if each and each.status == "True"]
    if status.runs and status.runs.failed:
        notes.append(f"{status.runs.failed} failed")
    if overdue := sum(run.overdue for run in status.running):
        notes.append(f"{overdue}{'+' * (overdue == MAX_RUNNING)} overdue")
    nodes = dict.fromkeys(gpu.node for gpu in status.bad_gpus)
    return notes + [f"bad GPU on {node}" for node in nodes]


def gpu_lines(status: Status) -> Iterator[str]:
    for gpu in status.bad_gpus:
        device = f" ({gpu.device})" if gpu.device else ""
        yield f"Bad GPU on node {gpu.node}{device}: {gpu.message}"


def overdue_lines(status: Status, with_age: bool = True) -> Iterator[str]:
    for run in status.running:
        if run.overdue:
            time = f"for {age(run.since)}" if with_age else f"since {run.since}"
            yield f"{run.experiment}, seed {run.seed} is overdue: it has run on {run.node} {time}."


def progress_line(status: Status) -> str:
    parts = [status.phase.value]
    if runs := status.runs:
        failed = f" and {runs.failed} failed" if runs.failed else ""
        parts.append(f"{runs.done}/{runs.total} runs{failed} ({per_cent(status)}%)")
    if status.seconds_left and status.phase is Phase.TRAINING:
        parts.append(f"about {status.time_left} left")
    if hours := round(status.gpu_seconds / 3600, 2):
        parts.append(f"{hours:,.2f} GPU-hours")
    if status.retries:
        parts.append(f"{status.retries:,} {'retry' if status.retries == 1 else 'retries'}")
    if status.preemptions:
        parts.append(counted(status.preemptions, "interrupted pod"))
    return ", ".join(parts)


def status_view(name: str, status: Status) -> Group:
    head = Table.grid(padding=(0, 2))
    bar = ProgressBar(1, status.fraction_done or 0, width=20)
    head.add_row(
        plain_text(name, "bold"), *[bar] * (not status.phase.is_final), progress_line(status)
    )
    tables = [_statistics(status)] if status.experiments else []
    return Group(head, *tables, *_messages(status))


def histogram(counts: list[int]) -> str:
    """A single run always shows, since the outliers are the point."""
    highest = max(counts, default=0) or 1
    return "".join(_BARS[-(-max(count, 0) * (len(_BARS) - 1) // highest)] for count in counts)


def _statistics(status: Status) -> Table:
    metrics = {each.metric for each in status.experiments}
    heading = f"{min(metrics)} of" if len(metrics) == 1 else "experiment"
    table = Table(Column(plain_text(heading), overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("n", "mean", "std", "min"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("", no_wrap=True, style="cyan")
    table.add_column("max", no_wrap=True)
    for each in status.experiments:
        table.add_row(*_row(each, with_metric=len(metrics) > 1))
    if status.interim:
        table.caption = f"Interim results, from {counted(status.interim.runs, 'run')}"
        table.caption_justify = "left"
    return table


def _row(experiment: ExperimentStatus, with_metric: bool) -> list[RenderableType]:
    name = plain_text(experiment.name)
    if with_metric:
        name += plain_text(f" ({experiment.metric})", "dim")
    for state in ("diverged", "failed"):
        if count := getattr(experiment, state):
            name.append(f" {count} {state}", "yellow")
    std = experiment.figures.get("std")
    mean, low, high = (number(experiment.figures.get(k), std) for k in ("mean", "min", "max"))
    spread = number(std, digits=2)
    return [name, str(experiment.ok), mean, spread, low, histogram(experiment.histogram), high]


def _messages(status: Status) -> Iterator[RenderableType]:
    for each in status.conditions:
        if each.type == EXPECTATIONS_MET:
            if status.verdict and each.message not in status.findings:
                yield plain_text(each.message, "" if each.status == "True" else "yellow")
        elif each.status == "True" and each.type != "Complete":
            yield plain_text(f"{each.reason}: {each.message}", "yellow")
    yield from (plain_text(line, "yellow") for line in [*gpu_lines(status), *overdue_lines(status)])
    for failure in {(each.experiment, each.message): each for each in status.failures}.values():
        tail = "\n".join(failure.log_tail.splitlines()[-_TAIL_LINES:])
        title = f"{failure.experiment}, seed {failure.seed} failed: {failure.message}"
        yield plain_text(f"{title}\n{indent(tail, '  | ')}".rstrip())
    yield from (plain_text(text) for text in status.findings)
    yield from (plain_text(text, "dim") for text in status.notes)
