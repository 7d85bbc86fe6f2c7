"""Sentences on an experiment's worst seed, on seeds that fail to learn, and on learning curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from seedsweep_analysis.formatting import counted, listed, number, percent, percent_at_most
from seedsweep_analysis.questions.curves import Panel, values_of
from seedsweep_analysis.questions.worst_seed import WorstSeed
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.runs.experiments import Experiment


def findings(worst: Sequence[WorstSeed]) -> Iterator[Finding]:
    if bad := [each for each in worst if each.failures.count or each.experiment.clusters]:
        more = f" Bad seeds also stand out in {listed((e.experiment.name for e in bad[1:]), 3)}."
        yield Finding("Bad seeds", bad_seeds(bad[0]) + more * (len(bad) > 1), True, "worst-seed")


def two_groups(experiment: Experiment) -> str:
    assert experiment.clusters
    better, worse = (
        " to ".join(dict.fromkeys(number(x, experiment.distribution.std) for x in (min(s), max(s))))
        for s in experiment.clusters
    )
    return (
        f"The scores of {experiment.name} fall into two groups: {len(experiment.clusters[1]):,} of "
        f"{experiment.distribution.n:,} seeds score {worse}, and the others {better}."
    )


def bad_seeds(worst: WorstSeed) -> str:
    """Whether there are two groups, and how often a seed fails to learn."""
    found, experiment = worst.failures, worst.experiment
    seeds, (low, high) = counted(found.runs, "seed"), found.interval
    rate = f"{percent(found.count / found.runs)} of seeds"
    interval = f"(95% interval {percent(low)} to {percent_at_most(high)})"
    sentences = [two_groups(experiment)] if experiment.clusters else []
    if not found.count:
        sentences.append(
            f"None of the {seeds} failed to learn, but up to "
            f"{percent_at_most(experiment.bad_seed_rate)} of new seeds could."
        )
    elif experiment.clusters and found.count == found.far_worse == len(experiment.clusters[1]):
        sentences.append(f"So {rate} score far worse than the rest {interval}.")
    else:
        bound = number(found.least_bad, experiment.distribution.std)
        bound += " or worse" * (found.far_worse > 1)
        far = f"scored far worse than the rest ({bound})"
        ways = {"diverged": found.diverged, far: found.far_worse}
        how = " and ".join(f"{n:,} of {seeds} {way}" for way, n in ways.items() if n)
        sentences.append(f"In {experiment.name}, {how}. That is {rate} {interval}.")
    if found.crashed:
        sentences.append(
            f"The upper limit allows for {counted(found.crashed, 'run')} that crashed."
        )
    return " ".join(sentences)


def explanation(worst: WorstSeed) -> str:
    run, experiment, name = worst.run, worst.experiment, next(iter(worst.bands), None)
    metric, spread = experiment.metric.name, experiment.distribution.std
    others = [each.scores[metric] for each in worst.others if each.status == "ok"]
    if worst.score is None:
        sentences = [f"Seed {run.seed} diverged: its {metric} is not a finite number."]
    else:
        usual = "the other seeds' median of" if others[1:] else "the other seed's"
        sentences = [
            f"Seed {run.seed} has the worst {metric}, {number(worst.score, spread)}, against "
            f"{usual} {number(float(np.median(others)), spread)}."
        ]
    if name and worst.score is None:
        steps, values = values_of(run, name)
        last = steps[np.isfinite(values)][-1]
        sentences.append(f"Its last finite {name} is at {run.axis} {step(last)}.")
    elif name and (behind := worst.fell_behind(name)) is not None:
        sentences.append(
            f"From {run.axis} {step(behind)} on, its {name} was worse than every other seed's."
        )
    if (kept := worst.kept(run)) is not None:
        unit = "epoch" if run.best_epoch is not None else run.axis
        usual_kept = [x for each in worst.others if (x := worst.kept(each)) is not None]
        text = f"Its best {unit} was {unit} {step(kept)}, so its score comes from there"
        if name and unit == run.axis:
            text += f"; it trained until {unit} {step(values_of(run, name)[0][-1])}"
        sentences.append(f"{text}.")
        if usual_kept:
            median = step(float(np.median(usual_kept)))
            sentences.append(f"For the other seeds, the median best {unit} is {median}.")
    return " ".join(sentences)


def left_out(panel: Panel) -> str:
    """Says which runs the panel's bands lack."""
    sentences = []
    for line in panel.lines:
        runs = [run for run in line.experiment.runs if run.status == "ok"]
        unlogged = sum(panel.series not in run.series for run in runs)
        fates = {"diverged": "diverged", "failed": "failed", "missing": "had not finished"}
        counts = {fate: line.experiment.counts[status] for status, fate in fates.items()}
        counts["did not log it"] = unlogged
        if lacking := [f"{count:,} {fate}" for fate, count in counts.items() if count]:
            total = counted(len(line.experiment.runs), "run")
            sentences.append(f"Of the {total} of {line.name}, {listed(lacking)}.")
        steps = line.curve.steps
        half = steps[2 * line.curve.n >= line.curve.n.max()][-1]
        if half - steps[0] < 0.9 * (steps[-1] - steps[0]):
            sentences.append(f"Most runs of {line.name} end by {panel.axis} {step(half)}.")
    if panel.not_drawn:
        sentences.append(f"Not drawn: {listed(panel.not_drawn)}.")
    return " ".join(sentences)


def step(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:,.6g}"
