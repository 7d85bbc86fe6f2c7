"""Warnings about the results: runs with no score, and causes of spread other than the seed."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from seedsweep_analysis.formatting import counted, exactly, listed, number
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.runs.experiments import UNSCORED, Experiment, Status
from seedsweep_analysis.runs.factors import key_of
from seedsweep_analysis.verdicts.diagnoses import FailureGroup, identical_experiments, last_line

if TYPE_CHECKING:
    from seedsweep_core.ledger import DeterminismCheck
    from seedsweep_core.records import RunRecord

_EFFECT_OF_UNSCORED = {
    "diverged": "Means and spreads leave those runs out. The ranking, the median, the worst runs "
    "and the seeds won count them as the worst.",
    "failed": "The statistics describe the other runs, so they look too good if the runs that "
    "failed were the bad seeds.",
    "missing": "The statistics describe the other runs.",
}


def find(
    experiments: Sequence[Experiment], failures: Sequence[FailureGroup], interim: bool = False
) -> Iterator[Finding]:
    for topic, text in _on_missing_scores(experiments, failures, interim):
        yield Finding(topic, text, True, "unscored")
    for topic, text in _on_other_causes(experiments):
        yield Finding(topic, text, True, "distributions")


def _on_missing_scores(
    experiments: Sequence[Experiment], failures: Sequence[FailureGroup], interim: bool
) -> Iterator[tuple[str, str]]:
    if not any(experiment.scored for experiment in experiments):
        yield "No scores", "No run gave a finite score, so there are no statistics."
    for status in UNSCORED:
        if interim and status == "missing":
            coming = sum(len(each.unscored[status]) for each in experiments)
            total = counted(sum(len(each.runs) for each in experiments), "run")
            text = f"These are interim statistics, with {coming:,} of {total} still to come."
            yield "Interim", text
        elif text := _unscored(experiments, status):
            yield status.capitalize(), text + (_commonest(failures) if status == "failed" else "")


def _on_other_causes(experiments: Sequence[Experiment]) -> Iterator[tuple[str, str]]:
    if constant := [each for each in experiments if each.ignores_seed and not each.source]:
        names = listed(
            f"{each.name} ({number(each.distribution.mean)}, {each.distribution.n} times)"
            for each in constant
        )
        text = (
            f"Every seed gave the same score in {names}. Unless that is the highest or lowest "
            "score possible, the training probably ignores its seed, and this is no evidence of "
            "robustness."
        )
        yield "Seed ignored", text
    if identical := identical_experiments(experiments):
        yield "Setting ignored", _on_identical(identical)
    if picked := [m.name for each in experiments for m in each.metrics if m.take == "best"]:
        text = (
            f"For {listed(dict.fromkeys(picked))}, a run's score is the best value that it "
            "reported (`take: best`). That makes a test score look too good, because the test set "
            "then chooses the epoch. For a result to publish, use `take: last`, or choose the "
            "epoch by a validation score."
        )
        yield "Best value", text
    unrepeatable = [(e.name, e.check) for e in experiments if e.check and not e.check.agrees]
    if unrepeatable:
        name, check = unrepeatable[0]
        others = listed(name for name, _ in unrepeatable[1:])
        also = f" The check also failed for {others}." if others else ""
        yield "Determinism", f"{name}: {determinism_verdict(check)}{also}"
    if mixed := {each.name: devices for each in experiments if (devices := each.by_device())}:
        models = sorted({device.name for devices in mixed.values() for device in devices})
        text = f"The runs of {listed(mixed, 3)} came from several device models ({listed(models)})"
        text += ", which can add to the spread. The report shows the scores for each device model."
        yield "Devices", text


def on_determinism(experiments: Sequence[Experiment]) -> str:
    """Words the checks that passed, except where the seed is ignored, which passes trivially."""
    passed = [
        (each.name, each.check)
        for each in experiments
        if each.check and each.check.agrees and not each.ignores_seed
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
        f"training is deterministic, so the spread{' on one device model' * same_device} "
        "comes from the seed."
    )


def _on_identical(identical: Sequence[Sequence[Experiment]]) -> str:
    same = identical[0]
    columns = dict.fromkeys(column for each in same for column in each.factors)
    differing = [c for c in columns if len({key_of(each.factors, [c]) for each in same}) > 1]
    text = (
        f"{listed((each.name for each in same), 3)} gave the same score under each of "
        f"{len(same[0].losses):,} seeds, so the training probably ignores "
        f"{listed(differing) or 'the setting in which they differ'}. Check that the setting "
        "reaches the code."
    )
    if any(isinstance(each.value(column), bool) for each in same for column in differing):
        text += (
            " With argparse, `type=bool` reads even 'false' as true: use "
            "`type=lambda text: text == 'true'`."
        )
    if identical[1:]:
        text += f" The same holds for {counted(len(identical) - 1, 'more set')} of experiments."
    return text


def _commonest(failures: Sequence[FailureGroup]) -> str:
    if not failures:
        return ""
    example = failures[0].example
    text = f" The {'most common ' * (len(failures) > 1)}cause: {_short(example.message)}."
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
    fate, effect = "did not finish" if status == "missing" else status, _EFFECT_OF_UNSCORED[status]
    text = f"{sum(map(len, affected.values())):,} of {total} {fate}: {places}."
    return f"{text} {effect}" if any(each.scored for each in experiments) else text


def determinism_verdict(check: "DeterminismCheck") -> str:
    first, second = _place(check.first), _place(check.second)
    opening = f"Seed {check.first.seed} was trained twice"
    if first and second:
        opening += (
            f", both times on {first}" if first == second else f", on {first}, then on {second}"
        )
    if check.second.status == "failed":
        cause = f" ({check.second.failure.message})" if check.second.failure else ""
        return f"{opening}, but the repeat failed{cause}, so determinism could not be checked."
    if check.agrees:
        scope = " on this hardware" * (check.first.device == check.second.device)
        return (
            f"{opening}, and gave exactly the same {listed(check.compared) or 'result'}: "
            f"training is deterministic, so the spread{scope} comes from the seed."
        )
    differences = (
        f"{name} {exactly(a)} against {exactly(b)}"
        for name, (a, b) in check.compared.items()
        if a != b
    )
    return (
        f"{opening}, and gave {listed(differences)}: training is not deterministic, so the seed "
        "is not the only cause of the spread."
    )


def _place(record: "RunRecord") -> str:
    if record.device and record.host:
        return f"{record.device} at {record.host}"
    return record.device or (record.host and f"the machine {record.host}")
