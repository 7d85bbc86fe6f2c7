"""Findings that only sweeps have: expectations, `until`, sources of variance and kept weights."""

import math
from collections.abc import Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, number, percent
from seedsweep_analysis.questions.variance import VarianceSources, tail_length
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.distributions import most_bad_seeds
from seedsweep_analysis.report.sentences.expectations import on_expectations
from seedsweep_analysis.results import Results
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.stats.intervals import ERROR
from seedsweep_analysis.stats.sequential import COLLAPSE_RATE, fewest_for_a_mean
from seedsweep_analysis.verdicts.expectations import overall
from seedsweep_analysis.verdicts.until import Rounds
from seedsweep_analysis.weights import KeptWeights

_SOURCES_SPELLED_OUT = 3


def find(results: Results) -> Iterator[Finding]:
    if judged := results.expectations:
        yield Finding(
            "Expectations", on_expectations(judged), overall(judged) != "met", "expectations"
        )
    if rounds := results.rounds:
        sentences = (_on_answers(rounds), *_on_unanswered(rounds, results.experiments))
        text = " ".join(filter(None, [*sentences, most_bad_seeds(results.experiments)]))
        yield Finding("Answer", text, not rounds.answered, "answer")
    for each in results.variance_sources[:_SOURCES_SPELLED_OUT]:
        yield Finding("Sources", _on_sources(each), evidence="sources")
    if results.weights:
        yield _on_weights(results.weights)


def _on_answers(rounds: Rounds) -> str:
    spent = f"{sum(rounds.seeds.values()):,} of at most {rounds.most * len(rounds.seeds):,} runs"
    if precise := [each.experiment for each in rounds.means if each.precise]:
        return (
            f"After {spent}, the mean is known to within ±{rounds.precision:g} for "
            f"{listed(precise, 3)}, with 95% confidence."
        )
    won = [f"{p.winner} beats {p.b if p.winner == p.a else p.a}" for p in rounds.pairs if p.winner]
    if not won:
        return ""
    return (
        f"After {spent}: {listed(won, 3)} on most seeds, which says nothing about the mean or "
        f"the worst runs. Over {counted(len(rounds.pairs), 'pair')}, the chance of "
        f"any false winner is at most {percent(ERROR)}."
    )


def _on_unanswered(rounds: Rounds, experiments: Sequence[Experiment]) -> Iterator[str]:
    pending = {f"{p.a} against {p.b}": [p.a, p.b] for p in rounds.pairs if not p.winner}
    for mean in (each for each in rounds.means if not each.precise):
        margin = f" (±{number(mean.margin, digits=2)})" * math.isfinite(mean.margin)
        pending[mean.experiment + margin] = [mean.experiment]
    if pending and not rounds.final:
        yield f"There is no answer yet for {listed(pending, 3)}."
        return
    named = {each.name: each for each in experiments}
    fewest = fewest_for_a_mean(ERROR / len(experiments))

    def cause(question: str) -> str:
        sides = [named[name] for name in pending[question]]
        failed = any(each.unscored["failed"] for each in sides)
        given_up = any(not each.losses or rounds.seeds[each.name] < rounds.most for each in sides)
        if given_up or (failed and rounds.means):
            return "Runs failed"
        if rounds.means and sides[0].unscored["diverged"]:
            return "Runs diverged, which leaves the mean over all seeds unknown"
        if rounds.means and rounds.most < fewest:
            return (
                f"It takes {fewest} seeds to rule out that {percent(COLLAPSE_RATE)} of seeds fail "
                f"to learn, and the maximum is {rounds.most}"
            )
        counting = ", with failed runs counted as defeats" * failed
        return f"The maximum of {rounds.most} seeds was reached{counting}"

    for why, questions in grouped(pending, cause).items():
        yield f"{why}, so there is no answer for {listed(questions, 3)}."


def _on_sources(found: VarianceSources) -> str:
    names = [f"{name} alone" if each.source else "all sources" for each, name in found.rows.items()]

    def per_source(values: Iterator[float | None], digits: int, spread: float | None = None) -> str:
        pairs = zip(values, names, strict=True)
        return listed((f"{number(value, spread, digits)} with {name}" for value, name in pairs), 6)

    spreads = per_source((each.distribution.std for each in found.rows), 2)
    text = f"In {found.name}, the standard deviation is {spreads}."
    text += " The sources of randomness interact, so these need not add up."
    tails = all(tail_length(each) is not None and each.distribution.n > 1 for each in found.rows)
    if found.total and len(found.parts) > 1 and tails:
        text += (
            " The distance from the median to the mean of the worst 5% (CVaR) is "
            f"{per_source(map(tail_length, found.rows), 2)}."
        )
        scores = map(found.at_worst_seed, found.rows)
        text += f" The worst seed, {found.worst_seed}, scores "
        text += f"{per_source(scores, 4, found.total.distribution.std)}."
    return text


def _on_weights(weights: Sequence[KeptWeights]) -> Finding:
    lacking = [each for each in weights if each.key is None]
    extremes = (f"{e.seed} ({e.rank} of {e.experiment})" for e in weights if e.rank and e.key)
    text = f"The weights of {counted(len(weights) - len(lacking), 'run')} are kept."
    if named := listed(extremes, 4):
        text += f" By validation loss, the extremes are seeds {named}."
    if lacking:
        runs = listed((f"seed {each.seed} of {each.experiment}" for each in lacking), 3)
        text += (
            f" These runs were trained without keeping their weights: {runs}. `seedsweep replay` "
            "trains a run again and saves its weights."
        )
    return Finding("Weights", text, bool(lacking))
