"""Turns a snapshot and the reconciler's verdict into the sweep's status. It computes no figure."""

import math
from dataclasses import asdict
from typing import Any, Literal

from seedsweep_core.plan import Plan
from seedsweep_core.published import HISTOGRAM_BINS, ExperimentStatistics, PublishedStatistics
from seedsweep_core.status import (
    EXPECTATIONS_MET,
    MAX_EXPERIMENTS,
    MAX_FAILURES,
    MAX_FINDINGS,
    MAX_NOTES,
    Condition,
    ExperimentStatus,
    FailedRun,
    Interim,
    Phase,
    Status,
    fitting,
)
from seedsweep_operator.model.job_view import timestamp
from seedsweep_operator.model.observation import Snapshot, Verdict
from seedsweep_operator.model.progress import cost, count_runs, duration, pace

_STATISTICS = ("mean", "std", "median", "min", "max", "skewness", "cvar")
_COSTS = ("gpu_seconds", "retries", "preemptions")
_VERDICT_BYTES = 500

_State = tuple[Literal["True", "False", "Unknown"], str, str]
"""A condition's status, reason and message."""


def summarize(seen: Snapshot, verdict: Verdict, store_url: str) -> Status:
    sweep, before = seen.sweep, seen.sweep.status
    current = {"observed_generation": sweep.generation, "spec_digest": sweep.spec_digest}
    if sweep.finished:
        generation = {"observed_generation": sweep.generation}
        conditions = [each.model_copy(update=generation) for each in before.conditions]
        return before.model_copy(update=current | {"conditions": conditions})
    fields = {name: getattr(before, name) for name in _COSTS}
    if seen.plan:
        costs = asdict(cost(seen.heartbeats))
        fields = {name: max(fields[name], costs[name]) for name in _COSTS}
        fields |= _progress(seen, seen.plan) | _results(seen, store_url)
    elif before.attempt == sweep.attempt:  # the store is out of reach: keep what was known
        fields = dict(before)
    if verdict.phase is not Phase.TRAINING or not seen.plan:
        fields |= {"seconds_left": None, "time_left": None}
    fields["training_pods"] = (
        0 if verdict.phase.is_final else sum(job.running_pods for job in seen.training_jobs)
    )
    state = {"phase": verdict.phase, "pause": verdict.pause, "attempt": sweep.attempt}
    return Status.model_validate(
        fields | current | state | {"conditions": _conditions(seen, verdict)}
    )


def _progress(seen: Snapshot, plan: Plan) -> dict[str, Any]:
    runs, speed = count_runs(plan, seen.tallies), pace(seen, plan)
    return asdict(speed) | {
        "runs": runs,
        "progress": f"{runs.done}/{runs.total}",
        "time_left": None if speed.seconds_left is None else duration(speed.seconds_left),
        "failures": _failures(seen, plan),
        "notes": [*_idle_gpu(seen), *plan.notes][:MAX_NOTES],
    }


def _idle_gpu(seen: Snapshot) -> list[str]:
    """Of the pods that say so, the one that said it last."""
    beats = [beat for each in seen.heartbeats.values() for beat in each if beat.idle_gpu]
    if not (beat := max(beats, key=lambda beat: beat.at.timestamp(), default=None)):
        return []
    return [f"A pod on node {beat.node} held a GPU that its runs could not use. {beat.idle_gpu}."]


def _results(seen: Snapshot, store_url: str) -> dict[str, Any]:
    sweep = seen.sweep
    if seen.figures:
        return _relay(seen.figures) | {
            "report": f"{store_url}/{sweep.report_prefix(seen.tallies)}/",
            "verdict": seen.figures.expectations and seen.figures.expectations.verdict,
        }
    if figures := seen.interim_figures:
        runs = sum(each.n + each.diverged + each.failed for each in figures.experiments)
        report = f"{store_url}/{sweep.interim_prefix}{seen.milestone}/"
        return _relay(figures) | {"interim": Interim(runs=runs, report=report)}
    return {}


def _conditions(seen: Snapshot, verdict: Verdict) -> list[Condition]:
    holding = {
        "Complete": verdict.phase is Phase.COMPLETE,
        "Failed": verdict.phase is Phase.FAILED,
        "Suspended": verdict.phase is Phase.SUSPENDED,
        "Waiting": verdict.reason is not None and not verdict.phase.is_final,
    }
    cause = (verdict.reason or verdict.phase).value, verdict.message
    states: dict[str, _State] = {
        kind: ("True", *cause) if holds else ("False", verdict.phase.value, "")
        for kind, holds in holding.items()
    }
    if seen.sweep.body["spec"].get("expect"):
        states[EXPECTATIONS_MET] = _expectations(seen, verdict)
    conditions = []
    for kind, (status, reason, message) in states.items():
        since = timestamp(seen.now)
        if (before := seen.sweep.status.condition(kind)) and before.status == status:
            since = before.last_transition_time
        conditions.append(
            Condition(
                type=kind,
                status=status,
                reason=reason,
                message=message,
                observed_generation=seen.sweep.generation,
                last_transition_time=since,
            )
        )
    return conditions


def _expectations(seen: Snapshot, verdict: Verdict) -> _State:
    judgement = seen.figures.expectations if seen.figures else None
    if judgement is None:
        return "Unknown", verdict.phase.value, ""
    message = fitting(judgement.message, _VERDICT_BYTES)
    if judgement.verdict == "undecided":
        return "Unknown", "Undecided", message
    return (
        ("True", "Met", message) if judgement.verdict == "met" else ("False", "Violated", message)
    )


def _failures(seen: Snapshot, plan: Plan) -> list[FailedRun]:
    names = {experiment.fingerprint: experiment.name for experiment in plan.experiments}
    return [
        FailedRun(
            experiment=names.get(record.fingerprint, ""),
            seed=record.seed,
            **record.failure.model_dump(),
        )
        for record in seen.failures[:MAX_FAILURES]
        if record.failure
    ]


def finite_figures(experiment: ExperimentStatistics) -> dict[str, float]:
    values = experiment.values.items()
    return {name: value for name, value in values if value is not None and math.isfinite(value)}


def _relay(figures: PublishedStatistics) -> dict[str, Any]:
    experiments = [
        ExperimentStatus(
            **each.model_dump(include={"name", "metric", "diverged", "failed"}),
            ok=each.n,  # as a key, kubectl reads `n` as false
            figures={k: v for k, v in finite_figures(each).items() if k in _STATISTICS},
            histogram=each.histogram[:HISTOGRAM_BINS],
        )
        for each in figures.experiments[:MAX_EXPERIMENTS]
    ]
    return {
        "experiments": experiments,
        "findings": figures.findings[:MAX_FINDINGS],
        "headline": _headline(experiments, len(figures.experiments)),
    }


def _headline(experiments: list[ExperimentStatus], count: int) -> str | None:
    first = next((each for each in experiments if "mean" in each.figures), None)
    if first is None:
        return None
    text = f"{first.metric} {first.figures['mean']:.4g}"
    if "std" in first.figures:
        text += f" ± {first.figures['std']:.2g}"
    return text if count == 1 else f"{text} ({first.name}; {count - 1} more)"
