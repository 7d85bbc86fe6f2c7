"""summary.json: every number of the report, as strict JSON with null for what is undefined."""

import math
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

from seedsweep_analysis.questions.curves import Landscape, Line, Panel, stopping
from seedsweep_analysis.questions.length import TrainingLength
from seedsweep_analysis.questions.variance import VarianceSources, tail_length
from seedsweep_analysis.questions.worst_seed import WorstSeed
from seedsweep_analysis.report.sentences import RECOMMENDATION, Finding, expectations
from seedsweep_analysis.results import Results
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats.distribution import seeds_needed
from seedsweep_analysis.verdicts.comparisons import Comparison
from seedsweep_analysis.verdicts.expectations import ExpectationResult
from seedsweep_analysis.verdicts.overall import Overall
from seedsweep_analysis.verdicts.ranking import Group

FORMAT = 1


def summary(results: Results, findings: Sequence[Finding]) -> dict[str, Any]:
    content = {
        "format": FORMAT,
        "name": results.name,
        "recommendation": " ".join(f.text for f in findings if f.topic == RECOMMENDATION) or None,
        "findings": [_fields(each, "topic", "text", "warning") for each in findings],
        "notes": results.notes,
        "compared_within": results.roles.within,
        "experiments": [_experiment(each, results.precision) for each in results.experiments],
        "groups": [_group(group) for group in results.groups],
        "comparisons": [_comparison(c) for group in results.groups for c in group.comparisons],
        "overall": [_overall(each) for each in results.overall],
        "expectations": [_expectation(each) for each in results.expectations],
        "until": results.rounds
        and {
            "answered": results.rounds.answered,
            **vars(results.rounds),
            "bad_seed_rate": max(each.bad_seed_rate for each in results.experiments),
        },
        "sources": [_sources(each) for each in results.variance_sources],
        "weights": results.weights,
        "predictions": [
            {"experiment": each.experiment.name, "seeds": [*each.keys]}
            | _fields(each, "seeds_without", "problem", "together", "files")
            for each in results.predictions
        ],
        "worst_seeds": [_worst_seed(each) for each in results.worst_seeds],
        "curves": [_curve(p, line) for p in results.curve_panels[0] for line in p.lines],
        "questions": {
            "normality": results.normality,
            "size": results.size_effects,
            "training_length": [_training_length(each) for each in results.training_lengths],
            "landscape": [_landscape(each) for each in results.landscapes],
            "mean_against_spread": results.mean_against_spread,
            "outliers_between": results.outliers_between,
        },
        "failures": [
            {**each.example.model_dump(), "seeds": {e.name: s for e, s in each.seeds.items()}}
            for each in results.failures
        ],
    }
    return {key: _as_json(value) for key, value in content.items()}


def _overall(overall: Overall) -> dict[str, Any]:
    return {
        "methods": [
            {key: value for key, value in vars(each).items() if key != "scores"}
            | {"profile": overall.profile(each).tolist()}
            for each in overall.methods
        ],
        "tasks": [group.name for group in overall.tasks],
        "left_out": overall.left_out,
        "normalised_by": "reference" if overall.by_reference else "runs",
        "best": None if overall.tied_by_seeds else overall.leader.name,
        "friedman_p": overall.friedman_p,
        "critical_difference": overall.critical_difference,
        "improvements": overall.improvements,
        "thresholds": overall.thresholds.tolist(),
    }


def _experiment(experiment: Experiment, precision: float | None) -> dict[str, Any]:
    check, stopped = experiment.check, stopping(experiment)
    return {
        "name": experiment.name,
        "factors": dict(experiment.factors),
        "metric": experiment.metric.name,
        **_fields(experiment.metric, "goal", "take"),
        **_statistics(experiment),
        **{f"{status}_seeds": seeds for status, seeds in experiment.unscored.items()},
        "underperforming_seeds": [seed for seed, _ in experiment.outliers(worse=True)],
        "overperforming_seeds": [seed for seed, _ in experiment.outliers(worse=False)],
        "worse_cluster": len(experiment.clusters[1]) if experiment.clusters else 0,
        "seeds_needed": [
            {"margin": margin, "seeds": seeds}
            for margin, seeds in seeds_needed(experiment.distribution, precision).items()
        ],
        "other_metrics": [
            {"metric": metric.name, "goal": metric.goal, **vars(experiment.describe_metric(metric))}
            for metric in experiment.metrics[1:]
        ],
        "devices": [{"device": e.name, **_statistics(e)} for e in experiment.by_device()],
        "determinism": check
        and {
            "seed": check.first.seed,
            "agrees": None if check.second.status == "failed" else check.agrees,
            "devices": [check.first.device, check.second.device],
            "hosts": [check.first.host, check.second.host],
            "compared": check.compared,
        },
        "best_epoch_against_loss": stopped and {"spearman": stopped.spearman, "p": stopped.p},
    }


def _statistics(experiment: Experiment) -> dict[str, Any]:
    return experiment.counts | vars(experiment.distribution)


def _fields(of: object, *names: str) -> dict[str, Any]:
    return {name: getattr(of, name) for name in names}


def _expectation(judged: ExpectationResult) -> dict[str, Any]:
    return {
        "experiment": judged.experiment.name,
        "metric": judged.experiment.metric.name,
        "figure": judged.found.statistic,
        "expected": expectations.expected(judged),
        "value": judged.found.value,
        "verdict": judged.verdict,
        "evidence": expectations.evidence(judged),
        "bad_seed_rate": judged.experiment.bad_seed_rate,
    }


def _group(group: Group) -> dict[str, Any]:
    decision = group.decision
    return {
        "within": dict(group.within),
        "metric": group.metric.name,
        "ranking": [experiment.name for experiment in group.experiments if experiment.losses],
        "leader_trusted": decision and decision.trusted,
        "decision": decision and decision.kind,
        "choice": decision and decision.choice and decision.choice.name,
        "contenders": decision and [each.name for each in decision.contenders],
        "leader_mean_interval": decision and decision.leader_interval,
        "seeds_to_settle": decision and decision.seeds_to_settle,
        "baseline": group.baseline and group.baseline.name,
        "bad_seed_rate": group.leader and group.leader.bad_seed_rate,
        "worst_tail": group.leader and group.worst_tail and group.worst_tail.name,
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "a": comparison.a.name,
        "b": comparison.b.name,
        **_fields(comparison, "outcome", "paired", "mean_difference", "mean_difference_interval"),
        **_fields(comparison, "p", "p_holm", "tests", "capped", "p_capped"),
        "seeds_won": comparison.seeds_won and comparison.seeds_won._asdict(),
        **_fields(comparison, "win_probability", "interval", "wrong_winner"),
    }


def _sources(found: VarianceSources) -> dict[str, Any]:
    rows = [
        {
            "varies": each.source or "all",
            "experiment": each.name,
            **_fields(each.distribution, "std", "std_interval"),
            "tail_length": tail_length(each),
            "at_worst_seed": found.at_worst_seed(each),
        }
        for each in found.rows
    ]
    return {"name": found.name, "worst_seed": found.worst_seed, "sources": rows}


def _training_length(length: TrainingLength) -> dict[str, Any]:
    against_longest = length.best_against_longest
    return {
        "name": length.name,
        "best_epoch": length.epochs[length.best],
        "best_against_longest": against_longest and _comparison(against_longest),
        "within_runs": length.within_runs,
        "epochs": [
            {"epoch": epoch, "experiment": (length if length.within_runs else each).name}
            | _statistics(each)
            for each, epoch in length.epochs.items()
        ],
    }


def _worst_seed(worst: WorstSeed) -> dict[str, Any]:
    found = worst.failures
    return {
        "experiment": worst.experiment.name,
        "seed": worst.run.seed,
        "score": worst.score,
        "kept": worst.kept(worst.run),
        "fails_to_learn": {"count": found.count, **vars(found), "interval": found.interval},
    }


def _curve(panel: Panel, line: Line) -> dict[str, Any]:
    parts = ("steps", "n", "lower_quartile", "median", "upper_quartile", "std")
    arrays = {name: getattr(line.curve, name).tolist() for name in parts}
    return {
        "experiment": line.experiment.name,
        "series": panel.series,
        "axis": panel.axis,
        **arrays,
    }


def _landscape(landscape: Landscape) -> dict[str, Any]:
    link = landscape.against_loss
    return {
        "experiment": landscape.experiment.name,
        **landscape.gradients,
        "sharpness": landscape.sharpness and _statistics(landscape.sharpness),
        "sharpness_against_loss": link and {"spearman": link[0], "p": link[1]},
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return _as_json(vars(value)) if is_dataclass(value) else value
