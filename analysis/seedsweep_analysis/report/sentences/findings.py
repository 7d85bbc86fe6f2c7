"""Chooses and orders the findings that open the report and that the terminal prints."""

from collections.abc import Iterator
from itertools import chain

from seedsweep_analysis.formatting import counted, listed
from seedsweep_analysis.report.sentences import Finding, caveats, sweep
from seedsweep_analysis.report.sentences.comparisons import across_groups, on_group
from seedsweep_analysis.report.sentences.distributions import on_experiment, on_outliers
from seedsweep_analysis.results import Results
from seedsweep_analysis.stats.significance import SIGNIFICANCE

# With more groups than this, the findings count them instead of taking each in turn.
GROUPS_SPELLED_OUT = 2


def findings_of(results: Results) -> list[Finding]:
    experiments = results.experiments
    warnings = caveats.find(experiments, results.failures, results.interim)
    findings = [Finding(topic, text, True) for topic, text in warnings]
    findings += sweep.find(results)
    groups = [group for group in results.groups if not group.experiments[0].source]
    ranked = [group for group in groups if group.leader]
    if len(ranked) > GROUPS_SPELLED_OUT:
        findings += across_groups(ranked)
    else:
        for group in ranked:
            findings += on_group(group)
    alone = [g.experiments[0] for g in groups if not g.comparisons]
    if len(alone) <= GROUPS_SPELLED_OUT:
        for experiment in alone:
            findings += on_experiment(experiment)
    findings += on_outliers(results.fully_seeded)
    findings += _across_experiments(results)
    if verdict := caveats.on_determinism(experiments):
        findings.append(Finding("Determinism", verdict))
    if len(groups) > 1:
        shared = dict.fromkeys(column for group in groups for column in group.within)
        text = f"Scores are ranked only within the same {listed([*shared, 'metric'], 9)}"
        findings.append(Finding("Scope", f"{text}: {counted(len(groups), 'group')}."))
    return findings


def _across_experiments(results: Results) -> Iterator[Finding]:
    substantive = sum(row.substantive for row in results.normality)
    tested = sum(row.experiments for row in results.normality)
    clearest = min(
        (e.distribution.shapiro_p or 0 for e in chain(*results.kinds.values())), default=1
    )
    # Among many experiments, chance alone puts a few far from Gaussian.
    if substantive and min(clearest * tested, *(row.p for row in results.normality)) < SIGNIFICANCE:
        text = f"The scores are far from Gaussian in {substantive} of {tested} experiments"
        yield Finding("Shape", f"{text}, so mean ± std describes them poorly.")
    for effect in results.size_effects:
        if (effect.pairing, effect.measure) == ("all", "std") and (
            effect.binomial_p_holm is not None and effect.binomial_p_holm < SIGNIFICANCE
        ):
            which = "smaller" if effect.smaller_lower > effect.larger_lower else "larger"
            count = max(effect.smaller_lower, effect.larger_lower)
            text = f"the {which} model varies less in {count} of {effect.pairs} pairs"
            yield Finding("Size", f"For {effect.kind}, {text}.")
    if lengths := results.training_lengths:
        best = (f"{each.name} at epoch {each.epochs[each.best]:g}" for each in lengths)
        yield Finding("Length", f"The best scores are those of {listed(best, 6)}.")
