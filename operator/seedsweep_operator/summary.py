"""Turns a snapshot and the reconciler's verdict into the sweep's status. It computes no figure."""

import math
from collections.abc import Mapping
from typing import Any

from seedsweep.handoff import ExperimentFigures, Figures
from seedsweep.ledger import Tally
from seedsweep.plan import Plan
from seedsweep_operator.snapshot import Snapshot, Verdict
from seedsweep_operator.status import (
    MAX_EXPERIMENTS,
    MAX_FAILURES,
    MAX_FINDINGS,
    Condition,
    ExperimentStatus,
    FailedRun,
    Phase,
    Runs,
    Status,
)

_STATISTICS = ("mean", "std", "median", "min", "max", "skewness", "cvar")


def count_runs(plan: Plan, tallies: Mapping[str, Tally]) -> Runs:
    done = sum(len(tally.done) for tally in tallies.values())
    failed = sum(len(tally.failed) for tally in tallies.values())
    return Runs(total=plan.runs, done=done, failed=failed, missing=plan.runs - done - failed)


def summarize(seen: Snapshot, verdict: Verdict, store_url: str) -> Status:
    sweep = seen.sweep
    if sweep.finished:
        return sweep.status
    fields: dict[str, Any] = {}
    if seen.prepared and (plan := seen.prepared.plan):
        runs = count_runs(plan, seen.tallies)
        fields = {"runs": runs, "progress": f"{runs.done}/{runs.total}"}
        fields["failures"] = _failures(seen, plan)
        if seen.figures:
            fields |= _relay(seen.figures)
            fields["report"] = f"{store_url}/{sweep.report_prefix(seen.tallies)}/"
    elif sweep.status.attempt == sweep.attempt:  # the store is out of reach: keep what was known
        fields = {name: getattr(sweep.status, name) for name in ("runs", "progress", "failures")}
    return Status(
        phase=verdict.phase,
        observed_generation=sweep.generation,
        attempt=sweep.attempt,
        conditions=_conditions(seen, verdict),
        **fields,
    )


def _conditions(seen: Snapshot, verdict: Verdict) -> list[Condition]:
    holding = {
        "Complete": verdict.phase is Phase.COMPLETE,
        "Failed": verdict.phase is Phase.FAILED,
        "Waiting": verdict.reason is not None and not verdict.phase.is_final,
    }
    conditions = []
    for kind, holds in holding.items():
        since = seen.now.strftime("%Y-%m-%dT%H:%M:%SZ")
        if (before := seen.sweep.status.condition(kind)) and before.status == str(holds):
            since = before.last_transition_time
        conditions.append(
            Condition(
                type=kind,
                status="True" if holds else "False",
                reason=(verdict.reason if holds and verdict.reason else verdict.phase).value,
                message=verdict.message if holds else "",
                observed_generation=seen.sweep.generation,
                last_transition_time=since,
            )
        )
    return conditions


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


def finite_figures(experiment: ExperimentFigures) -> dict[str, float]:
    values = experiment.values.items()
    return {name: value for name, value in values if value is not None and math.isfinite(value)}


def _relay(figures: Figures) -> dict[str, Any]:
    experiments = [
        ExperimentStatus(
            **each.model_dump(include={"name", "metric", "diverged", "failed"}),
            ok=each.n,  # as a key, kubectl reads `n` as false
            figures={k: v for k, v in finite_figures(each).items() if k in _STATISTICS},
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
