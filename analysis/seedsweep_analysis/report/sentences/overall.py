"""The sentences on which method is best across tasks, and how sure that is."""

from collections.abc import Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, percent
from seedsweep_analysis.report.sentences import RECOMMENDATION, Finding
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.verdicts.overall import Overall

SETS_SPELLED_OUT = 3


def findings(sets: Sequence[Overall]) -> Iterator[Finding]:
    for each in sets[:SETS_SPELLED_OUT]:
        yield Finding(RECOMMENDATION, recommendation(each), bool(each.tied_by_seeds), each)


def warnings(sets: Sequence[Overall]) -> Iterator[Finding]:
    for text in filter(None, map(left_out, sets[:SETS_SPELLED_OUT])):
        yield Finding("Missing tasks", text, True, "overall")


def recommendation(overall: Overall) -> str:
    """The best method, whether the seeds could explain its lead, and what limits the claim."""
    leader, closest = overall.leader, overall.leads[0]
    across = f"Across {scope(overall)}"
    if others := listed(overall.other_methods, 3):
        across += f", and leaving out {others} for lack of runs"
    rank = f"its mean rank among {len(overall.methods)} methods is {leader.mean_rank:.1f}"
    low, high = map(percent, closest.interval)
    wins = f"{percent(closest.probability)} of the time (95% interval: {low} to {high})"
    if overall.tied_by_seeds:
        pairs = len(overall.methods) * (len(overall.methods) - 1) // 2
        why = f"among {pairs:,} pairs of methods could" if closest.interval.low > 0.5 else "could"
        why = "is less often than it loses" if closest.interval.high < 0.5 else f"{why} be chance"
        names = overall.contenders if overall.contenders[1:] else [leader.name, closest.b]
        sentences = [
            f"{across}, there is no clear winner among {listed(names, 4)}.",
            f"{leader.name} comes first: {rank}. But a run of it beats a run of {closest.b} "
            f"{wins}, which {why}.",
        ]
        lost = [each for each in overall.methods if each.name in names and each.runs_without_score]
        if counts := listed((f"{e.runs_without_score:,} of {e.name}" for e in lost), 3):
            sentences.append(f"Some runs diverged or failed: {counts}.")
    else:
        hardest = ", the method that it beats least often," * (len(overall.methods) > 2)
        sentences = [
            f"{across}, {leader.name} is best overall: {rank}.",
            f"A run of it beats a run of {closest.b}{hardest} {wins}, so its lead is not due to "
            "the seeds.",
            _limits(overall),
        ]
    if overall.baseline:
        winners = listed(overall.better_than_baseline) or "no method"
        sentences.append(f"The baseline {overall.baseline.name} is clearly beaten by {winners}.")
    return " ".join(sentences)


def _limits(overall: Overall) -> str:
    limits, leader, tasks = [], overall.leader, len(overall.tasks)
    if leader.runs_without_score:
        limits.append(f"{leader.runs_without_score:,} of its runs diverged or failed")
    if overall.best_iqm is not leader:
        limits.append(f"{overall.best_iqm.name} has the higher typical normalised score (IQM)")
    if (rivals := listed(overall.tied_by_tasks, 3)) and not overall.wins_every_task:
        limits.append(
            f"{tasks} tasks are too few to say whether it would also lead on other tasks"
            if leader.first_places == tasks
            else f"it is not first on every task, and {rivals} could be better on other tasks"
        )
    if limits:
        return f"However, {', and '.join(limits)}."
    return "The tasks agree well enough to expect it to lead also on other tasks like these."


def scope(overall: Overall) -> str:
    """Names the tasks if they are few, since a report can have several sets of methods."""
    names = [each.name for each in overall.tasks]
    if len(names) <= 3:
        return listed(names)
    metrics = {each.metric.name for each in overall.tasks}
    return counted(len(names), "task") + (f" scored by {min(metrics)}" if len(metrics) == 1 else "")


def left_out(overall: Overall) -> str:
    """Where methods lack a task. Empty if none does."""
    by_lacking = grouped(overall.left_out, lambda task: tuple(overall.left_out[task]))
    gaps = [
        f"{listed(methods)} {'has' if len(methods) == 1 else 'have'} no runs on {listed(tasks, 4)}"
        for methods, tasks in by_lacking.items()
    ]
    if not gaps:
        return ""
    shown = "; ".join(gaps[:4]) + "; and there are further gaps" * (len(gaps) > 4)
    count = counted(len(overall.left_out), "task")
    return f"The overall comparison leaves out {count}, because {shown}."
