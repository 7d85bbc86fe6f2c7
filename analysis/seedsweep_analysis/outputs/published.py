"""An analysis as the figures that the operator relays to a sweep's status and gauges."""

from itertools import islice

import numpy as np

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.sentences.sweep import on_expectations
from seedsweep_analysis.stats import LARGEST, Floats
from seedsweep_analysis.stats.distribution import percentiles
from seedsweep_analysis.verdicts.expectations import overall
from seedsweep_core.published import (
    HISTOGRAM_BINS,
    MAX_OTHER_METRICS,
    ExperimentStatistics,
    Judgement,
    PublishedStatistics,
)
from seedsweep_core.user_text import printable

_FROM_SUMMARY = (
    *("mean", "median", "iqm", "min", "max", "range", "std", "std_population", "skewness"),
    *("shapiro_w", "shapiro_p", "cvar", "next_seed_bound"),
    *("lower_outliers", "upper_outliers", "underperforming", "overperforming"),
)


def figures_of(analysis: Analysis, interim: bool = False) -> PublishedStatistics:
    others = ((each, metric) for each in analysis.experiments for metric in each.metrics[1:])
    return PublishedStatistics(
        experiments=[_figures(each, each.metric) for each in analysis.experiments],
        other_metrics=[_figures(*pair) for pair in islice(others, MAX_OTHER_METRICS)],
        findings=[printable(finding.text) for finding in analysis.findings],
        interim=interim,
        expectations=_judgement(analysis),
    )


def _judgement(analysis: Analysis) -> Judgement | None:
    if not (judged := analysis.expectations):
        return None
    return Judgement(verdict=overall(judged), message=printable(on_expectations(judged)))


def _figures(experiment: Experiment, metric: Metric) -> ExperimentStatistics:
    headline = metric == experiment.metric
    distribution = experiment.distribution if headline else experiment.describe_metric(metric)
    given = np.array([r.scores[metric.name] for r in experiment.scored if metric.name in r.scores])
    scores = given[np.abs(given) <= LARGEST]
    diverged = len(experiment.unscored["diverged"]) + len(given) - len(scores)
    return ExperimentStatistics(
        name=experiment.name,
        metric=metric.name,
        goal=metric.goal,
        n=distribution.n,
        diverged=diverged,
        failed=len(experiment.unscored["failed"]),
        missing=len(experiment.unscored["missing"]),
        values={name: getattr(distribution, name) for name in _FROM_SUMMARY},
        percentiles=percentiles(scores, metric.sign, diverged),
        histogram=histogram(scores),
    )


def histogram(scores: Floats) -> list[int]:
    """Equal scores make one bin. NumPy's own refuses a range that is only a few bits wide."""
    if len(scores) == 0 or scores.min() == scores.max():
        return [len(scores)] if len(scores) else []
    shares = (scores - scores.min()) / (scores.max() - scores.min())
    bins = np.minimum((shares * HISTOGRAM_BINS).astype(int), HISTOGRAM_BINS - 1)
    return [int(count) for count in np.bincount(bins, minlength=HISTOGRAM_BINS)]
