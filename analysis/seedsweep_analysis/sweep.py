"""The analysis of a sweep: turns the records in its store into experiments and runs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.predictions import kept_predictions
from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles, Run
from seedsweep_analysis.runs.factors import EPOCH, first_named
from seedsweep_analysis.stats import LARGEST
from seedsweep_analysis.verdicts.expectations import ExpectationResult, judge
from seedsweep_analysis.verdicts.until import Rounds, SeedLosses, until_precise, until_ranked
from seedsweep_analysis.weights import kept_weights
from seedsweep_core.catalogue import catalogue
from seedsweep_core.errors import InputError
from seedsweep_core.layout import LEADING_COLUMNS
from seedsweep_core.ledger import ExperimentRuns, read_runs
from seedsweep_core.messages import Round
from seedsweep_core.plan import Baseline, EngineTask, Gate, Plan, PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store


def analyse_sweep(
    store: Store, plan: Plan, attempt: str, interim: bool = False, command: Sequence[str] = ()
) -> Analysis:
    """Only reads the store. With `until`, it leaves out runs that no round asked for.

    `command` replays a run or shows its log, once it is told the experiment and the seed.
    """
    stored = read_runs(store, plan, attempt)
    if rounds := _rounds(plan, stored):
        plan = plan.up_to(_round(plan, rounds).reach)
        stored = [each.among(plan.seeds_of(each.experiment.fingerprint)) for each in stored]
    if not plan.gates:  # A gate is about the metrics that were planned.
        stored = _without_unseen_metrics(stored)
    experiments = [experiment_of(runs, plan) for runs in stored]
    for each in experiments if command else ():
        each.command = [*command, *[f"--experiment={each.name}"] * (len(experiments) > 1)]
    return Analysis(
        plan.name,
        experiments,
        roles_of(experiments, plan),
        [*plan.notes, *_on_lost_files(stored)],
        plan.precision,
        interim=interim,
        rounds=rounds,
        expectations=[
            each for gate in plan.gates for each in _judge(store, plan, gate, experiments)
        ],
        weights=kept_weights(store, plan, experiments),
        # Reading them all for each interim report would take a time that grows as runs squared.
        predictions=() if interim else kept_predictions(store, plan, experiments),
    )


def _on_lost_files(stored: list[ExperimentRuns]) -> list[str]:
    left_out = (r.files.left_out for each in stored for r in each.records if r.files)
    if not (lost := [files[0] for files in left_out if files and files[0].is_a_loss]):
        return []
    runs = f"{len(lost):,} run{'s' * (len(lost) > 1)}"
    return [
        f"Files of {runs} are not kept, such as {lost[0]}. `seedsweep fetch --files` names them."
    ]


def _without_unseen_metrics(stored: list[ExperimentRuns]) -> list[ExperimentRuns]:
    """Only a finished run tells whether a user's module has its own loss. One that has no such run
    is listed with those that do have one, unless some run has the engine's metric."""
    finished = [each for each in stored if any(r.status != "failed" for r in each.records)]
    if not any(record.own_loss for each in finished for record in each.records):
        return stored
    seen = {each.experiment.metrics[0].name for each in finished}

    def settled(runs: ExperimentRuns) -> ExperimentRuns:
        planned = runs.experiment
        is_users = isinstance(planned.task, EngineTask) and planned.task.own_module
        if not is_users or planned.metrics[0].name in seen:
            return runs
        return replace(runs, experiment=planned.with_own_loss())

    return [settled(each) for each in stored]


def next_round(store: Store, plan: Plan, attempt: str) -> Round:
    """How many seeds each experiment needs next. The plan must have `until`."""
    rounds = _rounds(plan, read_runs(store, plan, attempt))
    assert rounds
    return _round(plan, rounds)


def _round(plan: Plan, rounds: Rounds) -> Round:
    reach = {each.fingerprint: rounds.seeds[each.name] for each in plan.experiments}
    return Round(reach=reach, final=rounds.final)


def _rounds(plan: Plan, stored: list[ExperimentRuns]) -> Rounds | None:
    if not plan.until:
        return None
    places = {seed: place for place, seed in enumerate(plan.seeds)}
    results = {}
    for runs in stored:
        headline = Metric(runs.experiment.metrics[0].name, runs.experiment.metrics[0].goal)
        found = SeedLosses(np.full(len(places), np.nan), np.zeros(len(places), bool))
        for record in runs.records:
            run, place = run_of(record, headline, []), places[record.seed]
            found.stored[place] = True
            if run.status == "ok":
                found.losses[place] = headline.sign * run.scores[headline.name]
            elif run.status == "diverged":
                found.losses[place] = np.inf
        results[runs.experiment.name] = found
    if plan.precision:
        return until_precise(results, plan.precision, len(places))
    measured = plan.model_copy(update={"experiments": [runs.experiment for runs in stored]})
    return until_ranked(results, measured.rivals(), len(places))


def _judge(
    store: Store, plan: Plan, gate: Gate, experiments: list[Experiment]
) -> Iterator[ExpectationResult]:
    baseline = Baseline.load(store, gate.baseline).scores if gate.baseline else {}
    for place in gate.experiments:
        experiment, planned = experiments[place], plan.experiments[place].metrics[0].name
        # The gate was planned for the engine's metrics if the sweep names none.
        wanted = gate.expectation.metric or (planned if gate.baseline else experiment.metric.name)
        usable = experiment.metrics if gate.expectation.metric else experiment.metrics[:1]
        if not any(metric.name == wanted and metric.goal for metric in usable):
            raise InputError(
                f"{experiment.name} has its own loss, so name the metric that `expect` judges, and "
                "its goal, in the experiment's `metrics`"
            )
        yield from judge(gate.expectation, experiment, baseline.get(experiment.name))


def experiment_of(stored: ExperimentRuns, plan: Plan) -> Experiment:
    planned = stored.experiment
    metrics = [Metric(metric.name, metric.goal, metric.take) for metric in planned.metrics]
    recipe = planned.task.recipe if isinstance(planned.task, EngineTask) else None
    # The end of training is one more point of the curve.
    epochs = sorted({*recipe.test_epochs, recipe.epochs}) if recipe and recipe.test_epochs else []
    # Nothing says how often a command reports its metric.
    axis = "epoch" if recipe else "logged value"
    runs = {record.seed: run_of(record, metrics[0], epochs, axis) for record in stored.records}
    if recipe and plan.keep_weights:
        for record in stored.records:
            runs[record.seed].validation_loss = record.validation_loss
    metrics += _unnamed_figures(stored, runs.values(), plan)
    runs |= {seed: Run(seed, "missing", axis=axis) for seed in stored.missing}
    size = next((record.parameters for record in stored.records if record.parameters), None)
    return Experiment(
        name=planned.name,
        factors=planned.factors,
        metrics=metrics,
        runs=[runs[seed] for seed in plan.seeds_of(planned.fingerprint)],
        traits=({"parameters": size} if size else {}) | _catalogue_traits(planned),
        check=stored.check,
        own_loss=any(record.own_loss for record in stored.records),
        lacks_predict=any(record.lacks_predict for record in stored.records),
    )


def _unnamed_figures(stored: ExperimentRuns, runs: Iterable[Run], plan: Plan) -> list[Metric]:
    """What a user's module reported besides the planned metrics. Their goals are unknown."""
    planned, ok = stored.experiment, [each for each in stored.records if each.status == "ok"]
    if not (ok and isinstance(planned.task, EngineTask) and planned.task.own_module):
        return []
    named, reported = [metric.name for metric in planned.metrics], [*ok[0].metrics]
    for name in (each for each in named if each not in reported):
        raise InputError(
            f"`metrics` names '{name}', but the metrics of {planned.name} are {', '.join(reported)}"
        )
    columns = {
        *LEADING_COLUMNS,
        "seconds",
        *(name for each in plan.experiments for name in each.factors),
    }
    names = {n: f"test_{n}" if n in columns else n for n in reported if n not in named}

    def renamed(scores: Mapping[str, float]) -> dict[str, float]:
        return {names.get(name, name): score for name, score in scores.items()}

    for run in runs:
        run.scores = renamed(run.scores)
        run.epoch_scores = {epoch: renamed(each) for epoch, each in run.epoch_scores.items()}
    return [Metric(name, None) for name in names.values()]


def roles_of(experiments: list[Experiment], plan: Plan) -> Roles:
    factors = dict.fromkeys(column for each in experiments for column in each.factors)
    settings = dict.fromkeys(column for each in experiments for column in each.settings)
    return Roles(
        within=tuple(plan.compare_within),
        size="parameters",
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


def run_of(record: RunRecord, headline: Metric, epochs: list[int], axis: str = "epoch") -> Run:
    run = Run(record.seed, record.status, seconds=record.seconds, device=record.device)
    run.run_dir, run.axis = record.run_dir, axis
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
