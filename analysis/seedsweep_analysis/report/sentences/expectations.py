"""Sentences on a sweep's expectations: what was expected, what was found, and the verdict."""

from collections import Counter
from collections.abc import Sequence

from seedsweep_analysis.formatting import counted, listed, number, percent_at_most, span
from seedsweep_analysis.verdicts.expectations import (
    BY_RANK,
    BaselineCheck,
    Estimate,
    ExpectationResult,
    overall,
)


def on_expectations(judged: Sequence[ExpectationResult]) -> str:
    verdict = overall(judged)
    first = next(each for each in judged if each.verdict == verdict)
    example = f"{first.experiment.name}: expected {expected(first)}; found {evidence(first)}."
    if verdict == "met":
        return f"{tally(judged)}{f' {example}' * (len(judged) == 1)} {bad_seeds(judged)}"
    lead = "Violated in" if verdict == "violated" else "Undecided in"
    return f"{tally(judged)} {lead} {example} {bad_seeds([first])}"


def tally(judged: Sequence[ExpectationResult]) -> str:
    counts = Counter(each.verdict for each in judged)
    parts = (f"{counts[v]} {v}" for v in ("violated", "undecided", "met") if counts[v])
    return f"Of {counted(len(judged), 'expectation')}: {listed(parts)}."


def bad_seeds(judged: Sequence[ExpectationResult]) -> str:
    rate = percent_at_most(max(each.experiment.bad_seed_rate for each in judged))
    return f"Up to {rate} of new seeds could still do worse than any finite score seen so far."


def expected(judged: ExpectationResult) -> str:
    """The expectation in words, such as `mean of accuracy ≥ 0.9`."""
    wanted, metric, statistic = judged.expectation, judged.experiment.metric, judged.found.statistic
    subject = f"{statistic} of {metric.name}{' (take: best)' * (metric.take == 'best')}"
    if statistic in ("diverged", "failed"):
        subject = f"{statistic} runs"
    if judged.against:
        slack = "" if wanted.margin is None else f", give or take {wanted.margin:g}"
        return f"{subject} no worse than {wanted.baseline}{slack}"
    limits = {"≥": wanted.min, "≤": wanted.max}
    return f"{subject} " + " and ".join(f"{k} {v:.12g}" for k, v in limits.items() if v is not None)


def evidence(judged: ExpectationResult) -> str:
    """What the runs showed, as a phrase that can follow the word "found"."""
    text = _compared(judged.found, judged.against) if judged.against else _estimate(judged.found)
    if judged.unscored:
        text += f", but that leaves out {counted(judged.unscored, 'run')} with no score"
    return text


def _estimate(found: Estimate, say_seeds_needed: bool = True) -> str:
    spread, diverged = found.experiment.distribution.std, found.experiment.unscored["diverged"]
    if found.basis == "count":
        return f"{found.value} of {len(found.experiment.runs)}"
    if found.basis == "diverged":
        return counted(len(diverged), "diverged run")
    if found.basis == "undefined":
        return f"no value (it is undefined for {counted(found.seeds, 'seed')})"
    text = f"{found.value}" if isinstance(found.value, int) else number(found.value, spread)
    if diverged and found.statistic not in BY_RANK:
        text += " for the finite scores"
    if found.basis == "interval":
        return f"{text} (95% interval {span(found.interval, spread)}, {found.seeds} seeds)"
    text += f" on {counted(found.seeds, 'seed')}"
    if found.basis == "too few seeds" and say_seeds_needed:
        text += f", but a reliable estimate needs {found.seeds_needed}"
    return text


def _compared(now: Estimate, check: BaselineCheck) -> str:
    new, then = now.experiment, check.baseline
    if check.basis == "same scores":
        text = f"the same scores on all {len(new.losses)} seeds"
    elif check.basis == "more divergences":
        counts = *new.divergences, *then.experiment.divergences
        text = "{} of {} runs diverged, against {} of {}".format(*counts)
    else:
        text = f"{_estimate(now, then.basis != 'too few seeds')} against {_estimate(then)}"
    if (change := check.change) and change.capped_interval:
        ends = span(change.capped_interval.times(new.metric.sign), digits=2)
        text += f", a change of {ends}{' when paired by seed' * change.paired}"
    if check.diverged_left_out:
        text += f", leaving out the baseline's {counted(check.diverged_left_out, 'diverged run')}"
    return text
