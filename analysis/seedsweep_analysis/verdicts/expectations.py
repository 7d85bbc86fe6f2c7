"""Judges a sweep's expectations. One is met or violated only if its figure's interval says so."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from seedsweep_analysis.formatting import counted, number, span
from seedsweep_analysis.runs.experiments import Experiment, Run, Status
from seedsweep_analysis.stats import LARGEST
from seedsweep_analysis.stats import bounds as verdicts
from seedsweep_analysis.stats.comparison import mean_difference
from seedsweep_analysis.stats.distribution import percentiles
from seedsweep_analysis.stats.intervals import MIN_SEEDS, Interval
from seedsweep_core.published import Verdict
from seedsweep_core.spec import COMPARED_FIGURES, Expectation

_TOO_FEW = ", where it takes"
_COUNTS = ("n", "diverged", "failed")
_TAIL_SEEDS = MIN_SEEDS["cvar"]
_UNKNOWN = Interval(-math.inf, math.inf)
# In these a diverged run counts as the worst. The other figures describe the finite scores.
_RANKS = ("median", "iqm", "cvar", "p05", "p25", "p75", "p95")


@dataclass(frozen=True)
class Judged:
    experiment: str
    metric: str
    figure: str
    expected: str
    value: float | None
    verdict: Verdict
    evidence: str
    bad_seed_rate: float
    """The share of seeds worse than every finite score that the runs cannot rule out."""

    @property
    def sentence(self) -> str:
        return f"{self.experiment}: expected {self.expected}; found {self.evidence}."


@dataclass(frozen=True)
class _Estimate:
    value: float | None
    """Infinite where diverged runs make it so, and None where it is undefined."""
    interval: Interval
    text: str


def overall(judged: Sequence[Judged]) -> Verdict:
    return max((each.verdict for each in judged), key=get_args(Verdict).index)


def judge(
    expectation: Expectation, experiment: Experiment, baseline: Mapping[str, float | None] | None
) -> Iterator[Judged]:
    metric = next(m for m in experiment.metrics if expectation.metric in (None, m.name))
    # A run that diverged in one metric has diverged, though its accuracy may still be a number.
    experiment = experiment.rescored(
        experiment.name, metric, lambda r: r.scores.get(metric.name) if r.status == "ok" else None
    )
    earlier = None if baseline is None else _as_experiment(baseline, experiment)
    # With the very same runs as the baseline, those that diverged are no news.
    reproduced = earlier is not None and _same_runs(experiment, earlier)
    scores = metric.name + " (take: best)" * (metric.take == "best")
    for figure in [expectation.figure] if expectation.figure else COMPARED_FIGURES:
        found = _estimate(experiment, figure)
        subject = f"{figure} runs" if figure in _COUNTS[1:] else f"{figure} of {scores}"
        if earlier is None:
            limits = {"≥": expectation.min, "≤": expectation.max}
            wanted = " and ".join(f"{k} {v:.12g}" for k, v in limits.items() if v is not None)
            verdict = verdicts.within(found.interval, expectation.min, expectation.max)
            evidence = found.text
        else:
            slack = "" if expectation.margin is None else f", give or take {expectation.margin:g}"
            wanted = f"no worse than {expectation.baseline}{slack}"
            verdict, evidence = _against(experiment, earlier, figure, expectation.margin)
        unseen = _unseen_by(figure, metric.sign, reproduced)
        left_out = sum(len(experiment.unscored[status]) for status in unseen)
        if left_out and verdict == "met":  # They may well be the bad seeds.
            verdict = "undecided"
            evidence += f", but that leaves out {counted(left_out, 'run')} with no score"
        expected, rate = f"{subject} {wanted}", experiment.bad_seed_rate
        yield Judged(
            experiment.name, metric.name, figure, expected, found.value, verdict, evidence, rate
        )


def _unseen_by(figure: str, sign: int, reproduced: bool) -> list[Status]:
    """The kinds of run that could change a figure, and that it leaves out."""
    if figure == "failed":
        return ["missing"]
    best = "min" if sign > 0 else "max"
    if reproduced or figure in (*_COUNTS, *_RANKS, best, "next_seed_share"):
        return ["missing", "failed"]
    return ["missing", "failed", "diverged"]


def _estimate(experiment: Experiment, figure: str) -> _Estimate:
    figures, sign = experiment.distribution, experiment.metric.sign
    diverged = len(experiment.unscored["diverged"])
    if figure in _COUNTS:
        counts = {"n": figures.n, **{str(k): len(v) for k, v in experiment.unscored.items()}}
        count = counts[figure]
        return _Estimate(count, Interval(count, count), f"{count} of {len(experiment.runs)}")
    value = (vars(figures) | percentiles(experiment.scores, sign, diverged))[figure]
    worst = "max" if sign > 0 else "min"
    kind = figure.removesuffix("_population")
    needed = MIN_SEEDS.get(kind, _TAIL_SEEDS)
    seeds = len(experiment.losses) if figure in _RANKS else figures.n
    outnumbered = figure in _RANKS and value is None and seeds >= needed
    if diverged and (figure in (worst, "next_seed_bound", "range", "cvar") or outnumbered):
        value = math.inf if figure == "range" else sign * math.inf
        return _Estimate(value, Interval(value, value), f"{counted(diverged, 'diverged run')}")
    if value is None:
        return _Estimate(None, _UNKNOWN, f"no such figure on {counted(seeds, 'seed')}")
    text = f"{value}" if isinstance(value, int) else number(value, figures.std)
    if diverged and figure not in _RANKS:
        text += " for the finite scores"
    if seeds < needed:
        text += f" on {counted(seeds, 'seed')}{_TOO_FEW} {needed} to vouch for it"
        return _Estimate(value, _with_few_seeds(experiment, figure, value), text)
    # Where scores tie, or the figure has no interval, it stands as it was observed.
    if not (interval := getattr(figures, f"{kind}_interval", None)):
        return _Estimate(value, Interval(value, value), f"{text} on {seeds} seeds")
    text += f" (95% interval {span(interval, figures.std)}, {seeds} seeds)"
    return _Estimate(value, interval, text)


def _with_few_seeds(experiment: Experiment, figure: str, value: float) -> Interval:
    """More seeds can only push an extreme further, and the tail is no better than the mean."""
    if figure in ("max", "range"):
        return Interval(value, math.inf)
    if figure == "min":
        return Interval(-math.inf, value)
    sign, mean = experiment.metric.sign, experiment.distribution.mean_interval
    if figure == "cvar" and mean:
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


def _same_runs(new: Experiment, old: Experiment) -> bool:
    return new.losses.items() <= old.losses.items()


def _against(
    new: Experiment, old: Experiment, figure: str, margin: float | None
) -> tuple[Verdict, str]:
    now, then, sign = _estimate(new, figure), _estimate(old, figure), new.metric.sign
    ours, _, caveat = now.text.partition(_TOO_FEW)
    evidence = f"{ours if caveat and _TOO_FEW in then.text else now.text} against {then.text}"
    if _same_runs(new, old) and len(new.losses) >= MIN_SEEDS[figure]:
        return "met", f"the same scores on all {len(new.losses)} seeds"
    shares = new.divergences, old.divergences
    if verdicts.surely_more_often(*shares):
        return "violated", "{} of {} runs diverged, against {} of {}".format(*shares[0], *shares[1])
    if now.value is None or then.value is None:
        return "undecided", evidence
    if math.isinf(now.value):
        # That only this side diverges is known if the other has had seeds enough to do so too.
        return "violated" if all(map(math.isfinite, then.interval)) else "undecided", evidence
    if math.isinf(then.value):
        # A longer tail of finite scores may be the price of diverging less, or may not.
        verdict, evidence = _against(new, replace(old, runs=old.scored), figure, margin)
        left_out = f", leaving out the baseline's {then.text}"
        return "met" if verdict == "met" else "undecided", evidence + left_out
    before = old.distribution
    if figure != "mean":
        rise = verdicts.difference(now.value, now.interval, then.value, then.interval).times(sign)
        return verdicts.no_worse(rise, margin, abs(then.value - (before.median or 0))), evidence
    change = mean_difference(new.finite_losses, old.finite_losses)
    if change.interval:
        ends = span(change.interval.times(sign), digits=2)
        evidence += f", a change of {ends}{' when paired by seed' * change.paired}"
    return verdicts.no_worse(change.interval or _UNKNOWN, margin, before.std or 0), evidence
