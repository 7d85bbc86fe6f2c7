"""Judges a sweep's expectations. One is met or violated only if the whole interval says so."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from seedsweep_analysis.runs.experiments import Experiment, Run, Status
from seedsweep_analysis.stats import LARGEST
from seedsweep_analysis.stats.comparison import MeanDifference, mean_difference
from seedsweep_analysis.stats.distribution import percentiles
from seedsweep_analysis.stats.intervals import MIN_SEEDS, Interval
from seedsweep_analysis.stats.significance import surely_more_often
from seedsweep_core.published import Verdict
from seedsweep_core.spec import COMPARED_FIGURES, Expectation

_COUNTS = ("n", "diverged", "failed")
_UNKNOWN = Interval(-math.inf, math.inf)
# These statistics count a diverged run as the worst. The others describe only the finite scores.
BY_RANK = ("median", "iqm", "cvar", "p05", "p25", "p75", "p95")


@dataclass(frozen=True)
class Estimate:
    """One statistic of an experiment, and the interval in which its true value may lie."""

    experiment: Experiment
    statistic: str
    seeds: int
    seeds_needed: int
    basis: Literal["count", "diverged", "undefined", "too few seeds", "observed", "interval"]
    value: float | None
    """Infinite where diverged runs make it so, and None where it is undefined."""
    interval: Interval


@dataclass(frozen=True)
class BaselineCheck:
    verdict: Verdict
    baseline: Estimate
    basis: Literal["same scores", "more divergences", "estimates"] = "estimates"
    change: MeanDifference | None = None
    diverged_left_out: int = 0
    """How many diverged runs of the baseline were left out, so that it could be compared."""


@dataclass(frozen=True)
class ExpectationResult:
    """The verdict on one expectation for one experiment, with what it rests on."""

    expectation: Expectation
    experiment: Experiment
    found: Estimate
    verdict: Verdict
    against: BaselineCheck | None
    unscored: int
    """How many runs with no score turned a verdict of `met` into `undecided`."""


def overall(judged: Sequence[ExpectationResult]) -> Verdict:
    return max((each.verdict for each in judged), key=get_args(Verdict).index)


def judge(
    expectation: Expectation, experiment: Experiment, baseline: Mapping[str, float | None] | None
) -> Iterator[ExpectationResult]:
    metric = next(m for m in experiment.metrics if expectation.metric in (None, m.name))
    # A run that diverged in one metric has diverged, though its accuracy may still be a number.
    experiment = experiment.rescored(
        experiment.name, metric, lambda r: r.scores.get(metric.name) if r.status == "ok" else None
    )
    old = None if baseline is None else _as_experiment(baseline, experiment)
    # If the runs are exactly those of the baseline, the ones that diverged are no regression.
    reproduced = old is not None and experiment.losses.items() <= old.losses.items()
    for statistic in [expectation.figure] if expectation.figure else COMPARED_FIGURES:
        found = _estimate(experiment, statistic)
        if against := _against(found, old, expectation.margin) if old else None:
            verdict = against.verdict
        else:
            verdict = _within_limits(found.interval, expectation)
        unseen = _left_out_of(statistic, metric.sign, reproduced) if verdict == "met" else []
        if unscored := sum(len(experiment.unscored[status]) for status in unseen):
            verdict = "undecided"  # The runs with no score may well be the bad seeds.
        yield ExpectationResult(expectation, experiment, found, verdict, against, unscored)


def _left_out_of(statistic: str, sign: int, reproduced: bool) -> list[Status]:
    """The statuses of runs that the statistic leaves out, although they could change it."""
    if statistic == "failed":
        return ["missing"]
    best = "min" if sign > 0 else "max"
    if reproduced or statistic in (*_COUNTS, *BY_RANK, best, "next_seed_share"):
        return ["missing", "failed"]
    return ["missing", "failed", "diverged"]


def _estimate(experiment: Experiment, statistic: str) -> Estimate:
    stats, sign = experiment.distribution, experiment.metric.sign
    diverged, kind = len(experiment.unscored["diverged"]), statistic.removesuffix("_population")
    needed = MIN_SEEDS.get(kind, MIN_SEEDS["cvar"])
    seeds = len(experiment.losses) if statistic in BY_RANK else stats.n
    estimate = partial(Estimate, experiment, statistic, seeds, needed)
    if statistic in _COUNTS:
        count = experiment.counts[statistic]
        return estimate("count", count, Interval(count, count))
    value = (vars(stats) | percentiles(experiment.scores, sign, diverged))[statistic]
    worst = "max" if sign > 0 else "min"
    outnumbered = statistic in BY_RANK and value is None and seeds >= needed
    if diverged and (statistic in (worst, "next_seed_bound", "range", "cvar") or outnumbered):
        value = math.inf if statistic == "range" else sign * math.inf
        return estimate("diverged", value, Interval(value, value))
    if value is None:
        return estimate("undefined", None, _UNKNOWN)
    if seeds < needed:
        return estimate("too few seeds", value, _known_limits(experiment, statistic, value))
    if interval := getattr(stats, f"{kind}_interval", None):
        return estimate("interval", value, interval)
    # Where scores tie, or the statistic has no interval, it is taken as it was observed.
    return estimate("observed", value, Interval(value, value))


def _known_limits(experiment: Experiment, statistic: str, value: float) -> Interval:
    """More seeds can only make an extreme more extreme, and CVaR is never better than the mean."""
    if statistic in ("max", "range"):
        return Interval(value, math.inf)
    if statistic == "min":
        return Interval(-math.inf, value)
    sign, mean = experiment.metric.sign, experiment.distribution.mean_interval
    if statistic == "cvar" and mean:
        return Interval(mean.times(sign).low, math.inf).times(sign)
    return _UNKNOWN


def _as_experiment(scores: Mapping[str, float | None], like: Experiment) -> Experiment:
    seeds = {str(run.seed): run.seed for run in like.runs}
    runs = [
        Run(seeds.get(seed, seed), "ok", {like.metric.name: score})
        if score is not None and abs(score) <= LARGEST
        else Run(seeds.get(seed, seed), "diverged")
        for seed, score in scores.items()
    ]
    return Experiment("baseline", {}, like.metrics, runs)


def _against(now: Estimate, old: Experiment, margin: float | None) -> BaselineCheck:
    new, then = now.experiment, _estimate(old, now.statistic)
    if new.losses.items() <= old.losses.items() and len(new.losses) >= now.seeds_needed:
        return BaselineCheck("met", then, "same scores")
    if surely_more_often(new.divergences, old.divergences):
        return BaselineCheck("violated", then, "more divergences")
    if now.value is None or then.value is None:
        return BaselineCheck("undecided", then)
    if math.isinf(now.value):
        # Only a baseline with enough seeds shows that it would not have diverged too.
        known = all(map(math.isfinite, then.interval))
        return BaselineCheck("violated" if known else "undecided", then)
    if math.isinf(then.value):
        # Worse finite scores may be the price of diverging less often, so they violate nothing.
        check = _against(now, replace(old, runs=old.scored), margin)
        verdict: Verdict = "met" if check.verdict == "met" else "undecided"
        return replace(check, verdict=verdict, diverged_left_out=len(old.unscored["diverged"]))
    if now.statistic != "mean":
        # By variance estimates recovery (MOVER), which is wider than need be if seeds are shared.
        below = math.hypot(now.value - now.interval.low, then.interval.high - then.value)
        above = math.hypot(now.interval.high - now.value, then.value - then.interval.low)
        rise = Interval(now.value - then.value - below, now.value - then.value + above)
        noticeable = abs(then.value - (old.distribution.median or 0))
        return BaselineCheck(_no_worse(rise.times(new.metric.sign), margin, noticeable), then)
    change = mean_difference(new.finite_losses, old.finite_losses)
    verdict = _no_worse(change.capped_interval or _UNKNOWN, margin, old.distribution.std or 0)
    return BaselineCheck(verdict, then, change=change)


def _within_limits(interval: Interval, expectation: Expectation) -> Verdict:
    lowest = -math.inf if expectation.min is None else expectation.min
    highest = math.inf if expectation.max is None else expectation.max
    if interval.low > highest or interval.high < lowest:
        return "violated"
    return "met" if lowest <= interval.low and interval.high <= highest else "undecided"


def _no_worse(rise: Interval, margin: float | None, noticeable: float) -> Verdict:
    """Judges the interval of a rise in loss. Equality can never be shown, so with no `margin` any
    significant rise is a violation, and it is enough to rule out a `noticeable` one."""
    if rise.low > (margin or 0):
        return "violated"
    return "met" if rise.high <= (noticeable if margin is None else margin) else "undecided"
