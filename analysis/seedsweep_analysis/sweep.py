"""The analysis of a sweep, from the records in its store."""

import math

from seedsweep.ledger import ExperimentRuns, read_runs
from seedsweep.plan import Plan
from seedsweep.records import RunRecord
from seedsweep.store import Store
from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.experiments import Experiment, Metric, Roles, Run
from seedsweep_analysis.factors import EPOCH, first_named
from seedsweep_analysis.stats import LARGEST

_SIZE = "parameters"


def analyse_sweep(store: Store, plan: Plan, attempt: str) -> Analysis:
    experiments = [_experiment(runs, plan) for runs in read_runs(store, plan, attempt)]
    factors = dict.fromkeys(column for each in experiments for column in each.factors)
    roles = Roles(
        within=tuple(plan.compare_within),
        size=_SIZE,
        epoch=first_named(factors, EPOCH),
        family=first_named(factors, ["family"]),
        pretrained=first_named(factors, ["pretrained"]),
    )
    return Analysis(plan.name, experiments, roles, plan.notes)


def _experiment(stored: ExperimentRuns, plan: Plan) -> Experiment:
    planned = stored.experiment
    metrics = [Metric(metric.name, metric.goal) for metric in planned.metrics]
    runs = {record.seed: _run(record, metrics[0]) for record in stored.records}
    runs |= {seed: Run(seed, "missing") for seed in stored.missing}
    size = next((record.parameters for record in stored.records if record.parameters), None)
    return Experiment(
        name=planned.name,
        factors=planned.factors,
        metrics=metrics,
        runs=[runs[seed] for seed in plan.seeds],
        traits={_SIZE: size} if size else {},
        check=stored.check,
    )


def _run(record: RunRecord, headline: Metric) -> Run:
    run = Run(record.seed, record.status, seconds=record.seconds, device=record.device)
    if record.status == "failed":
        run.failure = record.failure
        return run
    scores = {headline.name: None, **record.metrics}
    run.scores = {name: math.nan if score is None else score for name, score in scores.items()}
    run.series, run.best_epoch = record.series, record.best_epoch
    if not abs(run.scores[headline.name]) <= LARGEST:
        run.status = "diverged"
    return run
