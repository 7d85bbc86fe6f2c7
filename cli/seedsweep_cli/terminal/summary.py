"""The table and findings that close `seedsweep run` and `seedsweep analyze`."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from seedsweep_analysis.formatting import UNDEFINED, counted, number, p_value, span
from seedsweep_analysis.report.sentences import RECOMMENDATION
from seedsweep_analysis.report.sentences.comparisons import LABELS
from seedsweep_analysis.stats.intervals import tail_size
from seedsweep_core.user_text import printable

if TYPE_CHECKING:
    from seedsweep_analysis.analysis import Analysis
    from seedsweep_analysis.runs.experiments import Experiment

MOST_ROWS = 30


def print_summary(analysis: "Analysis", console: Console) -> None:
    """Users' text goes in as `Text`, so that rich reads no markup in it."""
    recommended = [each for each in analysis.findings if each.topic == RECOMMENDATION]
    for finding in recommended:
        console.print(Text.assemble((f"{finding.topic}: ", "bold"), plain_text(finding.text), "\n"))
    console.print(_table(analysis))
    if any(group.baseline and group.comparisons for group in analysis.groups):
        console.print(_against_baseline(analysis))
    findings = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for finding in analysis.findings[len(recommended) :]:
        style = "bold yellow" if finding.warning else "bold"
        findings.add_row(Text(finding.topic, style), plain_text(finding.text))
    console.print(findings)
    for note in analysis.notes:
        console.print(plain_text(note, "dim"))


def _table(analysis: "Analysis") -> Table:
    metrics = {experiment.metric for experiment in analysis.experiments}
    table = Table(Column("experiment", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    if len(metrics) == 1:
        (metric,) = metrics
        table.title = plain_text(f"{analysis.name}: {metric.name} ({metric.direction})", "bold")
    for heading in ("n", "mean", "std", "median", "worst", "CVaR"):
        table.add_column(heading, justify="right", no_wrap=True)
    for group in analysis.groups:
        for experiment in group.experiments[: MOST_ROWS - table.row_count]:
            table.add_row(_name(experiment, len(metrics) > 1), *_figures(experiment))
        table.add_section()
    table.caption = _on_cvar(analysis)
    if left_out := len(analysis.experiments) - table.row_count:
        table.caption = f"and {counted(left_out, 'more experiment')} in the report\n{table.caption}"
    return table


def _on_cvar(analysis: "Analysis") -> str:
    single = [tail_size(len(each.losses)) == 1 for each in analysis.experiments if each.losses]
    if all(single):
        return "CVaR, the mean of the worst 5% of runs, is just the worst score with so few.\n"
    few = ", or the worst score where there are few runs" * any(single)
    return f"CVaR is the mean of the worst 5% of runs{few}.\n"


def _against_baseline(analysis: "Analysis") -> Table:
    table = Table(Column("experiment", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    table.title = plain_text("Each mean minus that of the baseline", "bold")
    for heading in ("difference", "95% interval", "seeds won", "p (Holm)", "verdict"):
        table.add_column(heading, justify="right", overflow="fold")
    pairs = [(g, each) for g in analysis.groups if g.baseline for each in g.comparisons]
    for group, each in pairs[:MOST_ROWS]:
        interval, won = each.mean_difference_interval, each.seeds_won
        verdict = LABELS[each.outcome] if each.outcome == "survivors only" else each.outcome
        table.add_row(
            plain_text(group.methods[each.a] if len(analysis.groups) == 1 else each.a.name),
            number(each.mean_difference, digits=2),
            span(interval, digits=2) if interval else UNDEFINED,
            f"{won.wins} of {sum(won)}" if won else "not paired",
            p_value(each.p_holm).removeprefix("p ").removeprefix("= "),
            f"{verdict} (capped)" if each.capped else verdict,
        )
    if left_out := len(pairs) - table.row_count:
        table.caption = f"and {counted(left_out, 'more comparison')} in the report"
    return table


def _name(experiment: "Experiment", with_metric: bool) -> Text:
    name = plain_text(experiment.name)
    if with_metric:
        name += plain_text(f" ({experiment.metric.name})", "dim")
    if experiment.metric.take == "best":
        name.append(" (take: best)", "yellow")
    for status, seeds in experiment.unscored.items():
        if seeds:
            name.append(f" ({len(seeds)} {status})", "yellow")
    return name


def _figures(experiment: "Experiment") -> list[str]:
    figures = experiment.distribution
    worst = figures.max if experiment.metric.goal == "min" else figures.min
    mean, median, lowest, cvar = (
        number(value, figures.std) for value in (figures.mean, figures.median, worst, figures.cvar)
    )
    if experiment.unscored["diverged"]:
        lowest = "diverged"
    return [str(figures.n), mean, number(figures.std, digits=2), median, lowest, cvar]


def plain_text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
