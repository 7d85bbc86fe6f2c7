"""Turns the records that a sweep stored into experiments and runs."""

import math
from collections.abc import Mapping
from typing import Any

from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles, Run
from seedsweep_analysis.runs.factors import EPOCH, first_named
from seedsweep_analysis.stats import LARGEST
from seedsweep_core.catalogue import catalogue
from seedsweep_core.ledger import ExperimentRuns
from seedsweep_core.plan import EngineTask, Plan, PlannedExperiment
from seedsweep_core.records import RunRecord

_SIZE = "parameters"


def experiment_of(stored: ExperimentRuns, plan: Plan) -> Experiment:
    planned = stored.experiment
    metrics = [Metric(metric.name, metric.goal, metric.take) for metric in planned.metrics]
    recipe = planned.task.recipe if isinstance(planned.task, EngineTask) else None
    # The end of training is one more point of the curve.
    epochs = sorted({*recipe.test_epochs, recipe.epochs}) if recipe and recipe.test_epochs else []
    runs = {record.seed: run_of(record, metrics[0], epochs) for record in stored.records}
    if recipe and plan.keep_weights:
        for record in stored.records:
            runs[record.seed].validation_loss = record.validation_loss
    runs |= {seed: Run(seed, "missing") for seed in stored.missing}
    size = next((record.parameters for record in stored.records if record.parameters), None)
    return Experiment(
        name=planned.name,
        factors=planned.factors,
        metrics=metrics,
        runs=[runs[seed] for seed in plan.seeds_of(planned.fingerprint)],
        traits=({_SIZE: size} if size else {}) | _catalogue_traits(planned),
        check=stored.check,
    )


def roles_of(experiments: list[Experiment], plan: Plan) -> Roles:
    factors = dict.fromkeys(column for each in experiments for column in each.factors)
    settings = dict.fromkeys(column for each in experiments for column in each.settings)
    return Roles(
        within=tuple(plan.compare_within),
        size=_SIZE,
        epoch=first_named(factors, EPOCH),
        family=first_named(settings, ["family"]),
        pretrained=first_named(settings, ["pretrained"]),
    )


def _catalogue_traits(planned: PlannedExperiment) -> dict[str, Any]:
    """The `family` of a catalogue model and whether it is `pretrained`, as a table would say."""
    model = catalogue().models.get(str(planned.factors.get("model")))
    if not (model and model.family and isinstance(planned.task, EngineTask)):
        return {}
    return {"family": model.family, "pretrained": planned.task.weights is not None}


def run_of(record: RunRecord, headline: Metric, epochs: list[int]) -> Run:
    run = Run(record.seed, record.status, seconds=record.seconds, device=record.device)
    run.run_dir = record.run_dir
    if record.status == "failed":
        run.failure = record.failure
        return run
    run.scores = _scores(record.metrics, headline)
    run.series, run.best_epoch, run.sharpness = record.series, record.best_epoch, record.sharpness
    # A run that stopped or diverged earlier ends the same under any later limit.
    run.epoch_scores = {
        epoch: _scores(record.epoch_metrics.get(epoch, record.metrics), headline)
        for epoch in epochs
    }
    if not abs(run.scores[headline.name]) <= LARGEST:
        run.status = "diverged"
    return run


def _scores(metrics: Mapping[str, float | None], headline: Metric) -> dict[str, float]:
    scores = {headline.name: None, **metrics}
    return {name: math.nan if score is None else score for name, score in scores.items()}
