"""The statistics that the analysis Job stores for the operator to show in status and gauges."""

from collections.abc import Sequence
from itertools import islice

from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.expectations import on_expectations
from seedsweep_analysis.results import Results
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.stats.distribution import histogram, percentiles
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


def published_statistics(results: Results, findings: Sequence[Finding]) -> PublishedStatistics:
    judgement = None
    if judged := results.expectations:
        judgement = Judgement(verdict=overall(judged), message=printable(on_expectations(judged)))
    others = (
        (each, metric) for each in results.experiments for metric in each.metrics[1:] if metric.goal
    )
    return PublishedStatistics(
        experiments=[_statistics(each, each.metric) for each in results.experiments],
        other_metrics=[_statistics(*pair) for pair in islice(others, MAX_OTHER_METRICS)],
        findings=[printable(finding.text) for finding in findings],
        interim=results.interim,
        expectations=judgement,
    )


def _statistics(experiment: Experiment, metric: Metric) -> ExperimentStatistics:
    assert metric.goal
    distribution = experiment.describe_metric(metric)
    scores, diverged = experiment.finite_scores(metric)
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
        histogram=histogram(scores, HISTOGRAM_BINS),
    )
