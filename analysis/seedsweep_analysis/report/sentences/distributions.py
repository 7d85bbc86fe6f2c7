"""Sentences on the scores of single experiments: their mean, spread, worst seeds and outliers."""

from collections.abc import Iterable, Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, number, percent_at_most, span
from seedsweep_analysis.questions.curves import stopping
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import comparison, intervals
from seedsweep_analysis.stats.significance import MIN_SCORES, SIGNIFICANCE


def on_experiment(experiment: Experiment) -> Iterator[Finding]:
    stats, name, metric = experiment.distribution, experiment.name, experiment.metric.name
    if stats.n == 1:
        score = f"{name} has one score: its {metric} is {number(stats.mean)}"
        yield Finding(
            "Score", f"{score}. One seed says nothing about the spread.", evidence=experiment
        )
    if stats.constant and not experiment.ignores_seed:
        text = (
            f"{name} has the same {metric}, {number(stats.mean)}, in all {stats.n:,} runs with a "
        )
        text += "score. Its other results differ, so the seed does reach the training."
        yield Finding("Score", text, evidence=experiment)
    if not stats.std:
        return
    spread = f"The standard deviation is {number(stats.std, digits=2)}, and scores range from "
    spread += f"{number(stats.min, stats.std)} to {number(stats.max, stats.std)}"
    mean = mean_with_interval(experiment)
    text = f"{name} has a mean {metric} of {mean}. {spread}."
    if not stats.mean_interval:
        text += f" A 95% interval for the mean needs at least {intervals.MIN_SEEDS['mean']} seeds."
    yield Finding("Score", text, evidence=experiment)
    text = f"{worst_runs(experiment, name)} {bad_seeds(experiment, name)}"
    yield Finding("Worst runs", text, evidence=experiment)
    if stats.substantively_non_gaussian and stats.skewness is not None:
        side = "bad" if stats.skewness * experiment.metric.sign > 0 else "good"
        tail = f", with a long tail of {side} seeds" if abs(stats.skewness) > 0.5 else ""
        text = f"The scores of {name} are far from Gaussian{tail}"
        text += ", so a mean and a standard deviation describe them poorly."
        yield Finding("Shape", text, evidence=experiment)
    stopped = stopping(experiment)
    if stopped and stopped.p < SIGNIFICANCE and abs(stopped.spearman) > 0.5:
        when = "late" if stopped.spearman > 0 else "early"
        text = f"In {name}, the worse runs are those whose best epoch comes {when}"
        text += f" (rank correlation {abs(stopped.spearman):.2f})."
        yield Finding("Stopping", text, evidence=experiment)


def on_outliers(experiments: Sequence[Experiment]) -> Iterator[Finding]:
    def reach(experiment: Experiment) -> float:
        stats = experiment.distribution
        return abs(experiment.outliers(worse=True)[0][1] - (stats.mean or 0)) / (stats.std or 1)

    stats = [each.distribution for each in experiments if not each.clusters]
    # Where the fences miss part of a group of bad seeds, that group has a finding of its own.
    affected = [
        e for e in experiments if e.distribution.underperforming >= max(1, len(e.set_apart[1]))
    ]
    lucky = [e for e in experiments if e.distribution.overperforming and not e.clusters]
    also = ""
    if lucky:
        runs = counted(sum(each.distribution.overperforming for each in lucky), "run")
        where = f"{len(lucky)} experiments" if lucky[1:] else lucky[0].name
        also = f" {runs} scored unusually well in {where}."
    if affected:
        extreme = max(affected, key=reach)
        spread = extreme.distribution.std
        outliers = extreme.outliers(worse=True)
        seeds = listed((f"seed {seed} scored {number(x, spread)}" for seed, x in outliers[:3]))
        runs = counted(sum(each.distribution.underperforming for each in affected), "run")
        text = f"{runs} scored unusually badly in "
        if affected[1:]:
            text += f"{len(affected)} experiments. The most extreme case is "
        yield Finding("Outliers", f"{text}{extreme.name}, where {seeds}.{also}", evidence=extreme)
    # The outlier fences assume a roughly Gaussian shape, so only then is their silence good news.
    elif not any(e.distribution.substantively_non_gaussian for e in experiments) and any(
        each.n >= comparison.MIN_SEEDS and each.std for each in stats
    ):
        finite = " finite" * any(each.without_score for each in experiments)
        yield Finding(
            "Outliers", f"No{finite} score is unusually bad.{also}", evidence="distributions"
        )


def next_seed(experiment: Experiment) -> str:
    stats = experiment.distribution
    if stats.next_seed_share is None:
        return ""
    worst, rate = number(stats.next_seed_bound, stats.std), experiment.bad_seed_rate
    seeds = counted(stats.n, "finite score" if experiment.without_score else "seed")
    return (
        f"The worst of these {seeds} is {worst}; expect at most {percent_at_most(rate)} of new "
        f"seeds to do worse{' or to give no score' * bool(experiment.without_score)}."
    )


def mean_with_interval(experiment: Experiment) -> str:
    stats = experiment.distribution
    seeds = counted(stats.n, "finite score" if experiment.without_score else "seed")
    text = f"{number(stats.mean, stats.std)} over {seeds}"
    if stats.mean_interval:
        text += f" (95% interval {span(stats.mean_interval, stats.std)})"
    return text


def worst_runs(experiment: Experiment, name: str) -> str:
    stats = experiment.distribution
    if experiment.lost[0]:
        return f"{unscored(experiment, name)}."
    worst = intervals.tail_size(stats.n)
    subject = f"seed of {name} scores" if worst == 1 else f"{worst:,} seeds of {name} average"
    cvar, median = number(stats.cvar, stats.std), number(stats.median, stats.std)
    return f"The worst {subject} {cvar}, against a median of {median}."


def bad_seeds(experiment: Experiment, name: str) -> str:
    """Says what share of new seeds could be worse than every run so far."""
    runs = counted(len(experiment.runs) - len(experiment.unscored["missing"]), "run")
    lost = experiment.unscored["diverged"] or experiment.unscored["failed"]
    return (
        f"After {runs} of {name}, up to {percent_at_most(experiment.bad_seed_rate)} of new seeds "
        f"could still {'give no score or ' if lost else ''}score worse than any seen so far."
    )


def most_bad_seeds(experiments: Iterable[Experiment]) -> str:
    """`bad_seeds` for the experiment that leaves the most room for them, if any has a score."""
    scored = (each for each in experiments if each.scored)
    least_sure = max(scored, key=lambda each: each.bad_seed_rate, default=None)
    return bad_seeds(least_sure, least_sure.name) if least_sure else ""


def unscored(experiment: Experiment, name: str = "") -> str:
    """A phrase such as `2 of its 40 runs diverged and 1 failed`, or `2 of the 40 runs of NAME`."""
    fates = {"diverged": "diverged", "failed": "failed", "missing": "had not finished"}
    found = [(len(seeds), fates[status]) for status, seeds in experiment.unscored.items() if seeds]
    (count, fate), *others = found
    runs = counted(len(experiment.runs), "run")
    first = f"{count:,} of {f'the {runs} of {name}' if name else f'its {runs}'} {fate}"
    return listed([first, *(f"{count:,} {fate}" for count, fate in others)])


def why_no_interval(experiment: Experiment, statistic: str) -> str:
    """Says why the `mean`, `median`, `std` or `cvar` has no interval."""
    needed = intervals.MIN_SEEDS[statistic]
    counts_diverged, stats = statistic in ("median", "cvar"), experiment.distribution
    if counts_diverged and experiment.losses and getattr(stats, statistic) is None:
        return "unbounded: runs diverged"
    if experiment.distribution.constant:
        return "no interval: all scores tie"
    if len(experiment.losses if counts_diverged else experiment.scored) < needed:
        return f"an interval needs {needed} seeds"
    return "no interval: the worst scores tie"


def why_no_normality_test(experiment: Experiment) -> str:
    if experiment.distribution.n < MIN_SCORES:
        return f"the test needs {MIN_SCORES} seeds"
    return "not testable: all scores tie"
