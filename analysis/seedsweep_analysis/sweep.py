"""The analysis of a sweep, from the records in its store."""

from collections.abc import Iterator

import numpy as np

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.readers.store import experiment_of, roles_of, run_of
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.verdicts.expectations import ExpectationResult, judge
from seedsweep_analysis.verdicts.until import Rounds, SeedLosses, until_precise, until_ranked
from seedsweep_analysis.weights import kept_weights
from seedsweep_core.ledger import ExperimentRuns, read_runs
from seedsweep_core.messages import Round
from seedsweep_core.plan import Baseline, Gate, Plan
from seedsweep_core.store import Store


def analyse_sweep(store: Store, plan: Plan, attempt: str, interim: bool = False) -> Analysis:
    """Only reads the store. With `until`, it leaves out runs that no round asked for."""
    stored = read_runs(store, plan, attempt)
    if rounds := _rounds(plan, stored):
        plan = plan.up_to(_round(plan, rounds).reach)
        stored = [each.among(plan.seeds_of(each.experiment.fingerprint)) for each in stored]
    experiments = [experiment_of(runs, plan) for runs in stored]
    return Analysis(
        plan.name,
        experiments,
        roles_of(experiments, plan),
        plan.notes,
        plan.precision,
        interim=interim,
        rounds=rounds,
        expectations=[each for gate in plan.gates for each in _judge(store, gate, experiments)],
        weights=kept_weights(store, plan, experiments),
    )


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
    return until_ranked(results, plan.rivals(), len(places))


def _judge(store: Store, gate: Gate, experiments: list[Experiment]) -> Iterator[ExpectationResult]:
    baseline = Baseline.load(store, gate.baseline).scores if gate.baseline else {}
    for experiment in (experiments[place] for place in gate.experiments):
        yield from judge(gate.expectation, experiment, baseline.get(experiment.name))
