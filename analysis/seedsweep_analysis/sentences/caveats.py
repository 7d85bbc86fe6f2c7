"""Sentences on what puts the figures in doubt: runs with no score, and other causes of spread."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, number
from seedsweep_analysis.runs.experiments import UNSCORED, Experiment, Status
from seedsweep_analysis.runs.factors import grouped, key_of
from seedsweep_analysis.runs.failures import Failures, by_device, determinism_verdict, last_line
from seedsweep_analysis.stats.normality import SIGNIFICANCE

_FATES = {
    "diverged": (
        "diverged",
        "Means and spreads describe the finite scores. The median, the tail and the count of wins "
        "treat a diverged run as the worst.",
    ),
    "failed": (
        "failed",
        "The statistics describe the other runs, and flatter an experiment whose bad seeds are the "
        "ones that fail.",
    ),
    "missing": ("never ran to the end", "The statistics describe the other runs."),
}


def find(
    experiments: Sequence[Experiment], failures: Sequence[Failures], interim: bool = False
) -> Iterator[tuple[str, str]]:
    """Each doubt's topic and text."""
    if not any(experiment.scored for experiment in experiments):
        yield "No scores", "No run gave a finite score, so there are no figures."
    for status in UNSCORED:
        if interim and status == "missing":
            coming = sum(len(each.unscored[status]) for each in experiments)
            total = counted(sum(len(each.runs) for each in experiments), "run")
            yield "Interim", f"These are interim figures, with {coming:,} of {total} still to come."
        elif text := _unscored(experiments, status):
            yield status.capitalize(), text + (_commonest(failures) if status == "failed" else "")
    if constant := [each for each in experiments if each.distribution.constant and not each.source]:
        names = listed(
            f"{each.name} ({number(each.distribution.mean)}, {each.distribution.n} times)"
            for each in constant
        )
        text = f"Every seed gave the same score in {names}. The training probably ignores its seed"
        yield "Seed ignored", f"{text}, so this is no evidence of robustness."
    if twins := identical(experiments):
        yield "Setting ignored", _on_identical(twins)
    if picked := [m.name for each in experiments for m in each.metrics if m.take == "best"]:
        yield "Best value", _on_best_value(picked)
    unrepeatable = [(e.name, e.check) for e in experiments if e.check and not e.check.agrees]
    if unrepeatable:
        name, check = unrepeatable[0]
        others = listed(name for name, _ in unrepeatable[1:])
        also = f" Nor did the check pass for {others}." if others else ""
        yield "Determinism", f"{name}: {determinism_verdict(check)}{also}"
    if mixed := {each.name: devices for each in experiments if (devices := by_device(each))}:
        models = sorted({device.name for devices in mixed.values() for device in devices})
        text = f"The runs of {listed(mixed, 3)} came from several device models ({listed(models)})"
        yield "Devices", f"{text}, which can add to the spread. The report has each one's scores."


def repeatable(experiments: Sequence[Experiment]) -> str:
    """The determinism checks that passed. One that ignores its seed passes for the wrong reason."""
    passed = [
        (each.name, each.check)
        for each in experiments
        if each.check and each.check.agrees and not each.distribution.constant
    ]
    if not passed:
        return ""
    if len(experiments) == 1:
        return determinism_verdict(passed[0][1])
    names = "every experiment" if len(passed) == len(experiments) else listed(dict(passed))
    devices = {record.device for _, check in passed for record in (check.first, check.second)}
    where = f" on {listed(sorted(devices - {''}))}" if devices - {""} else ""
    compared = listed(dict.fromkeys(name for _, check in passed for name in check.compared))
    same_device = any(check.first.device == check.second.device for _, check in passed)
    return (
        f"A seed trained twice{where} gave exactly the same {compared or 'result'} in {names}: "
        f"training is deterministic there, so the spread{' on one device model' * same_device} "
        "comes from the seed."
    )


def identical(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Sets of experiments that agree seed for seed, on more seeds than chance can explain."""
    varying = [each for each in experiments if each.distribution.std and not each.source]
    alike = grouped(varying, lambda e: (e.metric, *e.losses, *e.losses.values())).values()
    if len(alike) == len(varying):
        return []
    # Coarse scores often coincide, and so the tie rate between all other runs sets the bar.
    counts = Counter(loss for same in alike for loss in same[0].losses.values())
    ties = sum(math.comb(count, 2) for count in counts.values())
    tie_rate = (ties + 1) / (math.comb(counts.total(), 2) + 1)
    pairs = math.comb(len(varying), 2)
    return [
        same
        for same in alike
        if same[1:] and pairs * tie_rate ** len(same[0].losses) < SIGNIFICANCE
    ]


def _on_identical(twins: Sequence[Sequence[Experiment]]) -> str:
    same = twins[0]
    columns = dict.fromkeys(column for each in same for column in each.factors)
    differing = [c for c in columns if len({key_of(each.factors, [c]) for each in same}) > 1]
    text = (
        f"{listed((each.name for each in same), 3)} gave the same score under each of "
        f"{len(same[0].losses):,} seeds, so the training probably ignores "
        f"{listed(differing) or 'what sets them apart'}. Check that the setting reaches the code."
    )
    if any(isinstance(each.value(column), bool) for each in same for column in differing):
        text += (
            " With argparse, `type=bool` reads even 'false' as true: use "
            "`type=lambda text: text == 'true'`."
        )
    if twins[1:]:
        text += f" The same holds for {counted(len(twins) - 1, 'more set')} of experiments."
    return text


def _on_best_value(metrics: Sequence[str]) -> str:
    return (
        f"For {listed(dict.fromkeys(metrics))}, a run's score is the best value that it reported "
        "(`take: best`). That flatters a test score, because the test set then chooses the epoch. "
        "For a result to publish, use `take: last`, or choose the epoch by a validation score."
    )


def _commonest(failures: Sequence[Failures]) -> str:
    if not failures:
        return ""
    example = failures[0].example
    text = f" The {'commonest ' * (len(failures) > 1)}cause: {_short(example.message)}."
    if example.exit_code and (last := _short(last_line(example))):
        text += f" Its last line: {last}."
    return text


def _short(text: str) -> str:
    return textwrap.shorten(text, 200, placeholder="…").rstrip(".")


def _unscored(experiments: Sequence[Experiment], status: Status) -> str:
    affected = {each.name: seeds for each in experiments if (seeds := each.unscored[status])}
    if not affected:
        return ""
    places = listed(
        (f"{name} (seed{'s' * (len(own) > 1)} {listed(own)})" for name, own in affected.items()), 3
    )
    total = counted(sum(len(each.runs) for each in experiments), "run")
    fate, effect = _FATES[status]
    text = f"{sum(map(len, affected.values())):,} of {total} {fate}: {places}."
    return f"{text} {effect}" if any(each.scored for each in experiments) else text
