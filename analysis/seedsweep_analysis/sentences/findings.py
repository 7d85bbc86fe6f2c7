"""The sentences that open the report: what went wrong, what is best, and how sure that is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from seedsweep_analysis.formatting import counted, listed, number, percent, percent_at_most, span
from seedsweep_analysis.questions.length import stopping
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.sentences import caveats as doubts
from seedsweep_analysis.sentences import comparisons as trust
from seedsweep_analysis.sentences import sweep as decisions
from seedsweep_analysis.stats import comparison, intervals
from seedsweep_analysis.stats.normality import SIGNIFICANCE
from seedsweep_analysis.verdicts.ranking import Group

if TYPE_CHECKING:
    from seedsweep_analysis.analysis import Analysis

# With more groups than this, the findings count them instead of taking each in turn.
GROUPS_SPELLED_OUT = 2


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    warning: bool = False


def find(analysis: "Analysis") -> list[Finding]:
    experiments = analysis.experiments
    doubtful = doubts.find(experiments, analysis.failures, analysis.interim)
    findings = [Finding(topic, text, True) for topic, text in doubtful]
    findings += (Finding(*sentence) for sentence in decisions.find(analysis))
    groups = [group for group in analysis.groups if not group.experiments[0].source]
    ranked = [group for group in groups if group.leader]
    if len(ranked) > GROUPS_SPELLED_OUT:
        findings += _across_groups(ranked)
    else:
        for group in ranked:
            findings += _in_group(group)
    alone = [g.experiments[0] for g in groups if not g.comparisons]
    if len(alone) <= GROUPS_SPELLED_OUT:
        for experiment in alone:
            findings += _alone(experiment)
    findings += _outliers(analysis.whole)
    findings += _across_experiments(analysis)
    if verdict := doubts.repeatable(experiments):
        findings.append(Finding("Determinism", verdict))
    if len(groups) > 1:
        shared = dict.fromkeys(column for group in groups for column in group.within)
        text = f"Scores are ranked only within the same {listed([*shared, 'metric'], 9)}"
        findings.append(Finding("Scope", f"{text}: {counted(len(groups), 'group')}."))
    return findings


def next_seed(experiment: Experiment) -> str:
    figures = experiment.distribution
    if figures.next_seed_share is None:
        return ""
    worst, rate = number(figures.next_seed_bound, figures.std), experiment.bad_seed_rate
    seeds = counted(figures.n, "finite score" if experiment.without_score else "seed")
    return (
        f"The worst of these {seeds} is {worst}; expect at most {percent_at_most(rate)} of new "
        f"seeds to do worse{' or to give no score' * bool(experiment.without_score)}."
    )


def clusters(experiment: Experiment) -> str:
    assert experiment.clusters
    better, worse = (
        " to ".join(dict.fromkeys(number(x, experiment.distribution.std) for x in (min(s), max(s))))
        for s in experiment.clusters
    )
    return (
        f"The scores of {experiment.name} fall into two groups: {len(experiment.clusters[1]):,} of "
        f"{experiment.distribution.n:,} seeds score {worse}, far worse than the others at {better}."
    )


def _mean(experiment: Experiment) -> str:
    figures = experiment.distribution
    seeds = counted(figures.n, "finite score" if experiment.without_score else "seed")
    text = f"{number(figures.mean, figures.std)} over {seeds}"
    if figures.mean_interval:
        text += f" (95% interval {span(figures.mean_interval, figures.std)})"
    return text


def _tail(experiment: Experiment) -> str:
    figures = experiment.distribution
    if experiment.unscored["diverged"] or experiment.unscored["failed"]:
        return trust.unscored(experiment)
    worst = intervals.tail_size(figures.n)
    subject = "worst seed scores" if worst == 1 else f"worst {worst} seeds average"
    cvar, median = number(figures.cvar, figures.std), number(figures.median, figures.std)
    return f"its {subject} {cvar} (CVaR), against a median of {median}"


def _alone(experiment: Experiment) -> Iterator[Finding]:
    figures, name, metric = experiment.distribution, experiment.name, experiment.metric.name
    if figures.n == 1:
        score = f"{name} has one finite {metric}, {number(figures.mean)}"
        yield Finding("Score", f"{score}. One seed says nothing about the spread.")
    if not figures.std:
        return
    spread = f"The standard deviation is {number(figures.std, digits=2)}, and scores run from "
    spread += f"{number(figures.min, figures.std)} to {number(figures.max, figures.std)}"
    yield Finding("Score", f"{name} has a mean {metric} of {_mean(experiment)}. {spread}.")
    yield Finding("Tail", f"The bad end of {name}: {_tail(experiment)}. {next_seed(experiment)}")
    if figures.substantively_non_gaussian and figures.skewness is not None:
        side = "bad" if figures.skewness * experiment.metric.sign > 0 else "good"
        tail = f", with a long tail of {side} seeds" if abs(figures.skewness) > 0.5 else ""
        text = (
            f"The scores of {name} are far from Gaussian{tail}: mean ± std describes them poorly."
        )
        yield Finding("Shape", text)
    stopped = stopping(experiment)
    if stopped and stopped.p < SIGNIFICANCE and abs(stopped.spearman) > 0.5:
        when = "late" if stopped.spearman > 0 else "early"
        text = f"In {name}, the worse runs are those whose best epoch comes {when}"
        yield Finding("Stopping", f"{text} (rank correlation {abs(stopped.spearman):.2f}).")


def _in_group(group: Group) -> Iterator[Finding]:
    where = f"On {group.name}, " if group.within else ""
    yield Finding("Best", where + _first_place(group))
    pair, text = group.closest, trust.of_leader(group)
    # With diverged runs, these rates mostly say how often a draw includes one.
    diverged = pair.a.unscored["diverged"] or pair.b.unscored["diverged"]
    if pair.outcome in ("better", "too close") and not diverged and pair.wrong_winner.get(1):
        one, five = (percent(pair.wrong_winner[seeds]) for seeds in (1, 5))
        text += (
            f" A study with one seed a side would find the opposite order {one} of the time, and "
            f"one with five seeds {five} of the time."
        )
    yield Finding("Trust", text, warning=not pair.confirms)
    if worst := group.worst_tail:
        only_failed = worst.unscored["failed"] and not worst.unscored["diverged"]
        text = f"{group.methods[worst]} {'may have' if only_failed else 'has'} the worst tail"
        if len(worst.losses) > group.tail_seeds and not worst.without_score:
            text += f" when all are compared at {group.tail_seeds} seeds. "
            text += f"Over all {len(worst.losses):,} of its runs,"
        else:
            text += ":"
        yield Finding("Tail", f"{where}{text} {_tail(worst)}.")


def _first_place(group: Group) -> str:
    leader, runner_up = group.experiments[:2]
    name, metric, flattered = group.methods[leader], group.metric.name, group.best_mean
    if flattered is not leader:
        return (
            f"{name} ranks first, with a mean {metric} of {_mean(leader)}. The finite scores of "
            f"{group.methods[flattered]} average {number(flattered.distribution.mean)}, but "
            f"{trust.unscored(flattered)}."
        )
    text = f"{name} has the best mean {metric}: {_mean(leader)}."
    if leader.without_score:
        text += f" However, {trust.unscored(leader)}."
    if leader.distribution.mean == runner_up.distribution.mean:
        text += f" {group.methods[runner_up]} has the same mean."
    return text


def _across_groups(groups: Sequence[Group]) -> Iterator[Finding]:
    def tally(names: Iterator[str]) -> str:
        return listed(f"{name} in {count}" for name, count in Counter(names).most_common())

    leaders = tally(group.methods[group.experiments[0]] for group in groups)
    prize = "best mean" if all(each.best_mean is each.leader for each in groups) else "first place"
    yield Finding("Best", f"Of {len(groups)} groups, the {prize} belongs to: {leaders}.")
    doubtful = [group.name for group in groups if not group.closest.confirms]
    text = (
        f"The first place can be trusted in {len(groups) - len(doubtful)} of {len(groups)} groups."
    )
    if doubtful:
        text += f" It is in doubt on {listed(doubtful, 4)}."
    text += f" {trust.most_bad_seeds(group.experiments[0] for group in groups)}"
    yield Finding("Trust", text, warning=bool(doubtful))
    if tails := tally(group.methods[group.worst_tail] for group in groups if group.worst_tail):
        yield Finding("Tail", f"The worst tail belongs to: {tails}.")


def _outliers(experiments: Sequence[Experiment]) -> Iterator[Finding]:
    def reach(experiment: Experiment) -> float:
        figures = experiment.distribution
        return abs(experiment.outliers(worse=True)[0][1] - (figures.mean or 0)) / (figures.std or 1)

    if split := [each for each in experiments if each.clusters]:
        others = listed((each.name for each in split[1:]), 3)
        text = clusters(split[0]) + f" Those of {others} do so too." * bool(others)
        yield Finding("Bad seeds", text, warning=True)
    figures = [each.distribution for each in experiments if not each.clusters]
    affected = [e for e in experiments if e.distribution.underperforming and not e.clusters]
    lucky = [e for e in experiments if e.distribution.overperforming and not e.clusters]
    also = ""
    if lucky:
        runs = counted(sum(each.distribution.overperforming for each in lucky), "run")
        where = f"{len(lucky)} experiments" if lucky[1:] else lucky[0].name
        also = f" {runs} scored unusually well in {where}."
    if affected:
        extreme = max(affected, key=reach)
        spread = extreme.distribution.std
        seeds = listed(f"{seed} ({number(x, spread)})" for seed, x in extreme.outliers(worse=True))
        runs = counted(sum(each.distribution.underperforming for each in affected), "run")
        where = f" in {len(affected)} experiments, at worst" if len(affected) > 1 else ""
        noun = "seeds" if extreme.distribution.underperforming > 1 else "seed"
        text = f"{runs} scored unusually badly{where} in {extreme.name}, with {noun} {seeds}."
        yield Finding("Outliers", text + also)
    # The fences can clear an experiment only if its scores have the shape that they assume.
    elif not any(e.distribution.substantively_non_gaussian for e in experiments) and any(
        each.n >= comparison.MIN_SEEDS and each.std for each in figures
    ):
        finite = " finite" * any(each.without_score for each in experiments)
        yield Finding("Outliers", f"No{finite} score is unusually bad.{also}")


def _across_experiments(analysis: "Analysis") -> Iterator[Finding]:
    substantive = sum(row.substantive for row in analysis.normality)
    tested = sum(row.experiments for row in analysis.normality)
    clearest = min(
        (e.distribution.shapiro_p or 0 for e in chain(*analysis.kinds.values())), default=1
    )
    # Among many experiments, chance alone puts a few far from Gaussian.
    if (
        substantive
        and min(clearest * tested, *(row.p for row in analysis.normality)) < SIGNIFICANCE
    ):
        text = f"The scores are far from Gaussian in {substantive} of {tested} experiments"
        yield Finding("Shape", f"{text}: there, mean ± std describes them poorly.")
    for effect in analysis.size_effects:
        if (effect.pairing, effect.measure) == ("all", "std") and (
            effect.binomial_p_holm is not None and effect.binomial_p_holm < SIGNIFICANCE
        ):
            which = "smaller" if effect.smaller_lower > effect.larger_lower else "larger"
            count = max(effect.smaller_lower, effect.larger_lower)
            text = f"the {which} model varies less in {count} of {effect.pairs} pairs"
            yield Finding("Size", f"For {effect.kind}, {text}.")
    if lengths := analysis.training_lengths:
        best = (f"{each.name} at epoch {each.epochs[each.best]:g}" for each in lengths)
        yield Finding("Length", f"The scores are at their best for {listed(best, 6)}.")
