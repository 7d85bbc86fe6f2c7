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
    rank = f"its mean rank among {len(overall.methods)} methods is {leader.mean_rank:.1f}"
    low, high = map(percent, closest.interval)
    wins = f"{percent(closest.probability)} of the time (95% interval: {low} to {high})"
    if tied := overall.tied_by_seeds:
        pairs = len(overall.methods) * (len(overall.methods) - 1) // 2
        why = f"among {pairs:,} pairs of methods could" if closest.interval.low > 0.5 else "could"
        why = "is less often than it loses" if closest.interval.high < 0.5 else f"{why} be chance"
        sentences = [
            f"Across {scope(overall)}, there is no clear winner among "
            f"{listed([leader.name, *tied], 4)}.",
            f"{leader.name} comes first: {rank}. But a run of it beats a run of {closest.b} "
            f"{wins}, which {why}.",
        ]
    else:
        sentences = [
            f"Across {scope(overall)}, {leader.name} is best overall: {rank}, and it comes "
            f"first on {leader.first_places or 'none'} of the {len(overall.tasks)} tasks.",
            f"A run of it beats a run of {closest.b}, its closest rival, {wins}, so its lead is "
            "not due to the seeds.",
            _limits(overall),
        ]
    if overall.baseline:
        winners = listed(overall.better_than_baseline) or "no method"
        sentences.append(f"The baseline {overall.baseline.name} is clearly beaten by {winners}.")
    return " ".join(sentences)


def _limits(overall: Overall) -> str:
    limits, leader = [], overall.leader
    if leader.runs_without_score:
        limits.append(f"{leader.runs_without_score:,} of its runs diverged or failed")
    if overall.best_iqm is not leader:
        limits.append(f"{overall.best_iqm.name} has the higher typical normalised score (IQM)")
    if rivals := listed(overall.tied_by_tasks, 3):
        few = f"{len(overall.tasks)} tasks are too few to be sure"
        limits.append(f"{few} that it would also beat {rivals} on other tasks")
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
