"""Sentences on what was ranked against what: the tasks, and training of unequal length."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from seedsweep_analysis.formatting import counted, listed, number, without_prefix
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.worst_seed import step
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.runs.factors import MODEL, canonical, distinguishing
from seedsweep_analysis.verdicts.ranking import Group

# Logs that are written at different intervals end a little apart after the same training.
_SAME_LENGTH = 0.9


def on_tasks(groups: Sequence[Group]) -> Iterator[Finding]:
    if len(groups) > 1:
        shared = dict.fromkeys(column for group in groups for column in group.within)
        text = f"Only experiments with the same {listed([*shared, 'metric'], 9)} are compared"
        text += f", which gives {len(groups)} separate tasks."
        yield Finding("Scope", text, evidence="comparisons")


def on_possible_tasks(groups: Sequence[Group]) -> Iterator[Finding]:
    """Where no column divides the experiments into tasks, one that is ranked across may be one."""
    if not groups or any(group.within != groups[0].within for group in groups):
        return
    group = max(groups, key=lambda each: len(each.experiments))
    columns = distinguishing([each.factors for each in group.experiments])
    if len(columns) < 2:
        return
    others = [column for column in columns if canonical(column) not in MODEL]
    suspect, option = (others[0],) * 2 if len(others) == 1 else ("one of these", "COL")
    text = (
        f"All {counted(len(group.experiments), 'combination')} of {listed(columns, 9)} are ranked "
        f"against each other. If {suspect} names different tasks, whose scores cannot be compared, "
        f"this ranking is wrong: separate them with --within {option}, or with compareWithin in a "
        "sweep file."
    )
    yield Finding("Scope", text, others != columns, "comparisons")


def unequal_training(groups: Iterable[Group], say_where: bool = False) -> str:
    """Names the first rival whose runs all end well before or after the leader's, if any does."""
    for group in groups:
        for pair in [group.decision.pair, *group.decision.against] if group.decision else []:
            ends = {each: _ends(each) for each in (pair.a, pair.b)}
            if not all(ends.values()):
                continue
            short, long = sorted(ends, key=lambda each: max(ends[each]))
            (axis, last), (_, first) = max(ends[short]), min(ends[long])
            if last >= _SAME_LENGTH * first:
                continue
            a, b = group.methods[short], group.methods[long]
            text = (
                f"The training differs in length{f' on {group.name}' * say_where}, which may "
                f"decide the result: every run of {a} ends by {axis} {step(last)}, and every run "
                f"of {b} reaches {axis} {step(first)}."
            )
            end = min(ends[short])[1]
            own, other = _mean_at(short, end), _mean_at(long, end)
            if own is not None and other is not None:
                text += f" At {axis} {step(end)}, the mean {group.metric.name} is "
                text += (
                    f"{number(own, own - other)} for {a} and {number(other, own - other)} for {b}."
                )
            return text
    return ""


def _ends(experiment: Experiment) -> list[tuple[str, float]]:
    """Empty if the experiment's name gives its length, since that is then what is compared."""
    ends = [run.reached for run in experiment.scored if run.reached]
    return [] if ends and f"{without_prefix(ends[0][0])}=" in experiment.name else ends


def _mean_at(experiment: Experiment, at: float) -> float | None:
    name = experiment.metric.name
    if not all(name in run.steps for run in experiment.scored):
        return None
    values = [
        np.interp(at, run.steps[name], np.array(run.series[name], dtype=float), left=np.nan)
        for run in experiment.scored
    ]
    return float(np.mean(values)) if np.isfinite(values).all() else None
