"""Builds a sweep's status from an observation and the state that the reconciler decided."""

from dataclasses import asdict
from typing import Any, Literal

from seedsweep_core.plan import Plan
from seedsweep_core.published import HISTOGRAM_BINS, PublishedStatistics
from seedsweep_core.status import (
    EXPECTATIONS_MET,
    MAX_BAD_GPUS,
    MAX_EXPERIMENTS_IN_STATUS,
    MAX_FAILURES,
    MAX_FINDINGS,
    MAX_NOTES,
    MAX_RUNNING,
    Condition,
    ExperimentStatus,
    FailedRun,
    Interim,
    Phase,
    RunningRunStatus,
    Status,
    truncate,
)
from seedsweep_operator.model.actions import SweepState
from seedsweep_operator.model.job_view import timestamp
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.model.progress import cost, count_runs, duration, estimate_progress, finite
from seedsweep_operator.reconcile.bad_gpus import judge_gpus

_STATISTICS = ("mean", "std", "median", "min", "max", "skewness", "cvar")
_COSTS = ("retries", "preemptions")
_VERDICT_BYTES = 500

_ConditionValue = tuple[Literal["True", "False", "Unknown"], str, str]
"""A condition's status, reason and message."""


def build_status(seen: Observation, state: SweepState, store_url: str) -> Status:
    sweep, before = seen.sweep, seen.sweep.status
    current = {"observed_generation": sweep.generation, "spec_digest": sweep.spec_digest}
    if sweep.finished:
        generation = {"observed_generation": sweep.generation}
        conditions = [each.model_copy(update=generation) for each in before.conditions]
        return before.model_copy(update=current | {"conditions": conditions})
    fields = {name: getattr(before, name) for name in _COSTS}
    if seen.plan:
        costs = asdict(cost(seen))
        fields = {name: max(fields[name], costs[name]) for name in _COSTS}
        fields |= _progress(seen, seen.plan) | _results(seen, store_url)
    elif before.attempt == sweep.attempt:  # the store is out of reach: keep what was known
        fields = dict(before)
    if state.phase is not Phase.TRAINING or not seen.plan:
        fields |= {"seconds_left": None, "time_left": None, "running": []}
    fields["training_pods"] = (
        0 if state.phase.is_final else sum(job.running_pods for job in seen.training_jobs)
    )
    fields |= {"phase": state.phase, "pause": state.pause, "attempt": sweep.attempt}
    return Status.model_validate(fields | current | {"conditions": _conditions(seen, state)})


def _progress(seen: Observation, plan: Plan) -> dict[str, Any]:
    runs, speed = count_runs(plan, seen.tallies), estimate_progress(seen, plan)
    return asdict(speed) | {
        "runs": runs,
        "progress": f"{runs.done}/{runs.total}",
        "time_left": None if speed.seconds_left is None else duration(speed.seconds_left),
        "failures": _failures(seen, plan),
        "running": _running(seen, plan),
        "bad_gpus": judge_gpus(seen).named[:MAX_BAD_GPUS],
        "notes": [*_idle_gpu(seen), *plan.notes][:MAX_NOTES],
    }


def _running(seen: Observation, plan: Plan) -> list[RunningRunStatus]:
    names = {experiment.fingerprint: experiment.name for experiment in plan.experiments}
    beats = (each.beat for each in seen.workers if not each.gone)
    runs = [(run, beat) for beat in beats for run in beat.running if seen.is_missing(run.key)]
    runs.sort(key=lambda each: (not seen.overdue(each[0]), each[0].since))
    return [
        RunningRunStatus(
            experiment=names[run.fingerprint],
            seed=run.seed,
            node=beat.node,
            pod=beat.pod,
            since=timestamp(run.since),
            overdue=seen.overdue(run),
        )
        for run, beat in runs[:MAX_RUNNING]
    ]


def _idle_gpu(seen: Observation) -> list[str]:
    """A note on the pod that most recently reported a GPU that it could not use."""
    if not (beat := next((w.beat for w in reversed(seen.workers) if w.beat.idle_gpu), None)):
        return []
    return [f"A pod on node {beat.node} held a GPU that its runs could not use. {beat.idle_gpu}."]


def _results(seen: Observation, store_url: str) -> dict[str, Any]:
    sweep = seen.sweep
    if seen.statistics:
        return _from_statistics(seen.statistics) | {
            "report": f"{store_url}/{sweep.report_prefix(seen.tallies)}/",
            "verdict": seen.statistics.expectations and seen.statistics.expectations.verdict,
        }
    if statistics := seen.interim_statistics:
        runs = sum(each.n + each.diverged + each.failed for each in statistics.experiments)
        report = f"{store_url}/{sweep.interim_report_prefix(seen.milestone)}/"
        return _from_statistics(statistics) | {"interim": Interim(runs=runs, report=report)}
    return {}


def _conditions(seen: Observation, state: SweepState) -> list[Condition]:
    holding = {
        "Complete": state.phase is Phase.COMPLETE,
        "Failed": state.phase is Phase.FAILED,
        "Suspended": state.phase is Phase.SUSPENDED,
        "Waiting": state.reason is not None and not state.phase.is_final,
    }
    cause = (state.reason or state.phase).value, state.message
    states: dict[str, _ConditionValue] = {
        kind: ("True", *cause) if holds else ("False", state.phase.value, "")
        for kind, holds in holding.items()
    }
    if seen.sweep.body["spec"].get("expect"):
        states[EXPECTATIONS_MET] = _expectations(seen, state)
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


def _expectations(seen: Observation, state: SweepState) -> _ConditionValue:
    judgement = seen.statistics.expectations if seen.statistics else None
    if judgement is None:
        return "Unknown", state.phase.value, ""
    message = truncate(judgement.message, _VERDICT_BYTES)
    if judgement.verdict == "undecided":
        return "Unknown", "Undecided", message
    return (
        ("True", "Met", message) if judgement.verdict == "met" else ("False", "Violated", message)
    )


def _failures(seen: Observation, plan: Plan) -> list[FailedRun]:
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


def _from_statistics(statistics: PublishedStatistics) -> dict[str, Any]:
    experiments = [
        ExperimentStatus(
            **each.model_dump(include={"name", "metric", "diverged", "failed"}),
            ok=each.n,  # as a key, kubectl reads `n` as false
            figures={k: v for k, v in finite(each.values) if k in _STATISTICS},
            histogram=each.histogram[:HISTOGRAM_BINS],
        )
        for each in statistics.experiments[:MAX_EXPERIMENTS_IN_STATUS]
    ]
    return {
        "experiments": experiments,
        "findings": statistics.findings[:MAX_FINDINGS],
        "headline": _headline(experiments, len(statistics.experiments)),
    }


def _headline(experiments: list[ExperimentStatus], count: int) -> str | None:
    first = next((each for each in experiments if "mean" in each.figures), None)
    if first is None:
        return None
    text = f"{first.metric} {first.figures['mean']:.4g}"
    if "std" in first.figures:
        text += f" ± {first.figures['std']:.2g}"
    return text if count == 1 else f"{text} ({first.name}; {count - 1} more)"
