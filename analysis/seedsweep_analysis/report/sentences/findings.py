"""Chooses and orders the findings that open the report and that the terminal prints."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.report.sentences import (
    Finding,
    caveats,
    fairness,
    overall,
    predictions,
    recommendation,
    sweep,
    worst_seed,
)
from seedsweep_analysis.report.sentences.comparisons import on_group
from seedsweep_analysis.report.sentences.distributions import on_experiment, on_outliers
from seedsweep_analysis.report.sentences.recommendation import GROUPS_SPELLED_OUT
from seedsweep_analysis.results import Results
from seedsweep_analysis.stats.significance import SIGNIFICANCE
from seedsweep_analysis.verdicts.overall import Overall
from seedsweep_analysis.verdicts.ranking import Group


def findings_of(results: Results) -> list[Finding]:
    experiments = results.experiments
    groups = [group for group in results.groups if group.ranked]
    recommended, evidence = _on_rankings(results, groups)
    recommended = [_with_lengths(each, groups) for each in recommended]
    if results.interim:
        recommended = [replace(each, text=f"Interim result. {each.text}") for each in recommended]
    findings = [
        *recommended,
        *fairness.on_possible_tasks(groups),
        *caveats.find(experiments, results.failures, results.interim),
        *_on_own_losses(groups),
        *sweep.find(results),
        *evidence,
    ]
    if results.baseline and (lacking := [g.name for g in groups if not g.baseline]):
        text = f"The baseline '{results.baseline}' has no finished run on {listed(lacking, 3)}"
        text += ", so the experiments there are compared with each other."
        findings.append(Finding("Baseline", text, True, "comparisons"))
    alone = [g.experiments[0] for g in groups if not g.comparisons]
    if len(alone) <= GROUPS_SPELLED_OUT:
        for experiment in alone:
            findings += on_experiment(experiment)
    findings += worst_seed.findings(results.worst_seeds)
    findings += on_outliers(results.fully_seeded)
    findings += _across_experiments(results)
    findings += predictions.find(results.predictions)
    if verdict := caveats.on_determinism(experiments):
        findings.append(Finding("Determinism", verdict, evidence="distributions"))
    return [*findings, *fairness.on_tasks(groups)]


def _with_lengths(finding: Finding, groups: list[Group]) -> Finding:
    """A recommendation on several tasks, with the caution that one on a single task has already."""
    if isinstance(finding.evidence, Group):
        return finding
    tasks = finding.evidence.tasks if isinstance(finding.evidence, Overall) else groups
    caution = fairness.unequal_training(tasks, say_where=True)
    return replace(finding, text=f"{finding.text} {caution}", warning=True) if caution else finding


def _on_rankings(results: Results, groups: list[Group]) -> tuple[list[Finding], list[Finding]]:
    """The recommendation, which comes before any warning, and the findings that support it."""
    contests = [g for g in groups if g.experiments[1:] and g.experiments[0].scored]
    say_where = len(groups) > 1
    sets = results.overall[: overall.SETS_SPELLED_OUT]
    names = {name for each in sets for name in (*each.left_out, *(g.name for g in each.tasks))}
    covered, apart = ([g for g in contests if (g.name in names) is side] for side in (True, False))
    recommended = [*overall.findings(results.overall), *recommendation.findings(apart, say_where)]
    evidence = [*overall.warnings(results.overall)]
    if covered:
        evidence.append(recommendation.by_task(covered))
    if len(contests) <= GROUPS_SPELLED_OUT:
        evidence += [each for group in contests for each in on_group(group, say_where)]
    return recommended, evidence


def _on_own_losses(groups: list[Group]) -> Iterator[Finding]:
    names = []
    for group in (each for each in groups if each.metric.name == "loss"):
        scored = [each for each in group.experiments if each.scored]
        if len({each.own_loss and each.value("model") for each in scored}) > 1:
            names += [each.name for each in scored]
    if names:
        text = (
            f"The ranking of {listed(names, 4)} is by `loss`, but their modules each define their "
            "own, so the values may not be comparable. Unless the formula is the same, return a "
            "common figure from each `loss`, and name it in `metrics`."
        )
        yield Finding("Own losses", text, True, "comparisons")


def _across_experiments(results: Results) -> Iterator[Finding]:
    substantive = sum(row.substantive for row in results.normality)
    tested = sum(row.experiments for row in results.normality)
    clearest = min(
        (e.distribution.shapiro_p or 0 for e in chain(*results.kinds.values())), default=1
    )
    # Among many experiments, chance alone puts a few far from Gaussian.
    if substantive and min(clearest * tested, *(row.p for row in results.normality)) < SIGNIFICANCE:
        text = f"The scores are far from Gaussian in {substantive} of {tested} experiments"
        text += ", so a mean and a standard deviation describe them poorly."
        yield Finding("Shape", text, evidence="across")
    for effect in results.size_effects:
        if (effect.pairing, effect.measure) == ("all", "std") and (
            effect.binomial_p_holm is not None and effect.binomial_p_holm < SIGNIFICANCE
        ):
            which = "smaller" if effect.smaller_lower > effect.larger_lower else "larger"
            count = max(effect.smaller_lower, effect.larger_lower)
            text = f"In {count} of {effect.pairs} pairs of models on the same task ({effect.kind})"
            text += f", the {which} model varies less from seed to seed."
            yield Finding("Size", text, evidence="across")
    if lengths := results.training_lengths:
        best = (f"{each.name} at epoch {each.epochs[each.best]:g}" for each in lengths)
        text = f"Of the training lengths tried, the mean score peaks for {listed(best, 6)}."
        yield Finding("Length", text, evidence="length")
