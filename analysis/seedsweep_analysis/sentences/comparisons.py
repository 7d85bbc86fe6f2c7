"""The sentences on a comparison: what it shows, and which bad seeds it cannot rule out."""

from collections.abc import Iterable, Iterator

from seedsweep_analysis.formatting import (
    counted,
    listed,
    number,
    p_value,
    percent,
    percent_at_most,
    span,
)
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats.comparison import MIN_SEEDS
from seedsweep_analysis.verdicts.ranking import Comparison, Group, Outcome

LABELS: dict[Outcome, str] = {
    "better": "A is better",
    "worse": "B is better on shared seeds",
    "too close": "too close to call",
    "survivors only": "few runs scored",
    "identical": "the same scores",
    "constant": "one side never varies",
    "too few seeds": "too few seeds",
}
_OPENINGS: dict[Outcome, str] = {
    "better": "The first place can be trusted.",
    "worse": "The first place cannot be trusted, because the seeds that both ran reverse it.",
    "too close": "The first place is too close to call.",
    "survivors only": "The first place cannot be trusted, because too many runs have no score.",
}


def of_leader(group: Group) -> str:
    """Whether the leader of a group is more than lucky, judged against its closest rival."""
    pair = group.closest
    leader, rival = group.methods[pair.a], group.methods[pair.b]
    if pair.outcome == "constant":
        stuck = leader if pair.a.distribution.constant else rival
        return f"The ranking cannot be checked, because the score of {stuck} never varies."
    if pair.outcome == "identical":
        return f"There is no first place: {leader} and {rival} tie on every seed that both ran."
    if pair.outcome == "too few seeds":
        sentences = [
            f"The first place cannot be trusted yet. A ranking needs {MIN_SEEDS} seeds with a "
            f"score on each side; {leader} has {pair.a.distribution.n}, and {rival} has "
            f"{pair.b.distribution.n}."
        ]
    else:
        sentences = [_OPENINGS[pair.outcome], *evidence(pair, leader, rival)]
    return " ".join([*sentences, bad_seeds(pair.a, leader)])


def evidence(pair: Comparison, a: str, b: str) -> Iterator[str]:
    """`a` and `b` are the names to use. Too few seeds give no sentence."""
    if pair.interval is None:
        return
    if pair.mean_difference_interval:
        yield _on_means(pair, a, b)
        if pair.capped:
            yield "The test caps a few extreme runs that widen the gap, as they hide a steady lead."
    if pair.b.without_score:
        yield f"For {b}, {unscored(pair.b)}."
    yield _on_wins(pair, a, b)
    if pair.outcome == "too close" and pair.mean_winner and not pair.firm:
        yield f"One more seed like the worst of {a} would make its lead uncertain."
    elif pair.outcome == "too close" and pair.sequential is not None and pair.firm:
        yield "The test that allows for stopping early has not confirmed this lead."
    if pair.a.without_score or pair.b.without_score:
        return
    if pair.usual_winner is pair.b:
        yield f"So {b} is better in a typical run, and the extreme runs decide the means."
    elif pair.usual_winner and not pair.mean_winner:
        yield f"So {a} is better in a typical run, but a few runs could reverse the means."


def bad_seeds(experiment: Experiment, name: str) -> str:
    """The rate of bad seeds that the runs of one experiment cannot rule out."""
    runs = counted(len(experiment.runs) - len(experiment.unscored["missing"]), "run")
    lost = experiment.unscored["diverged"] or experiment.unscored["failed"]
    return (
        f"After {runs} of {name}, up to {percent_at_most(experiment.bad_seed_rate)} of new seeds "
        f"could still {'give no score or ' if lost else ''}score worse than any seen so far."
    )


def most_bad_seeds(experiments: Iterable[Experiment]) -> str:
    """`bad_seeds` for the experiment that leaves the most room for them, if any has a score."""
    scored = (each for each in experiments if each.scored)
    least_sure = max(scored, key=lambda each: each.bad_seed_rate, default=None)
    return bad_seeds(least_sure, least_sure.name) if least_sure else ""


def unscored(experiment: Experiment) -> str:
    """`2 of its 40 runs diverged and 1 failed`."""
    fates = {"diverged": "diverged", "failed": "failed", "missing": "had not finished"}
    found = [(len(seeds), fates[status]) for status, seeds in experiment.unscored.items() if seeds]
    (count, fate), *others = found
    first = f"{count:,} of its {counted(len(experiment.runs), 'run')} {fate}"
    return listed([first, *(f"{count:,} {fate}" for count, fate in others)])


def _on_means(pair: Comparison, a: str, b: str) -> str:
    assert pair.mean_difference is not None and pair.mean_difference_interval
    turn = -1 if pair.mean_difference < 0 else 1
    interval = pair.mean_difference_interval.times(turn)
    ahead = pair.mean_difference * pair.a.metric.sign <= 0
    spread = (interval.high - interval.low) / 2
    finite = " finite score" if pair.a.without_score or pair.b.without_score else ""
    shared = len(pair.a.finite_losses.keys() & pair.b.finite_losses.keys())
    # Over fewer seeds than the table's means, the difference is not that of the table.
    everywhere = shared == pair.a.distribution.n == pair.b.distribution.n
    paired = (
        ", paired by seed" if everywhere else f", paired on the {shared:,} seeds that both scored"
    )
    return (
        f"The mean{finite} of {a} is {'better' if ahead else 'worse'} than that of {b} by "
        f"{number(turn * pair.mean_difference, spread, 2)} (95% interval "
        f"{span(interval, spread, 2)}, {p_value(pair.p)}{paired * pair.paired})."
    )


def _on_wins(pair: Comparison, a: str, b: str) -> str:
    if won := pair.seeds_won:
        ties = f", ties on {won.ties:,}" if won.ties else ""
        text = f"{a} wins on {counted(won.wins, 'seed')}{ties} and loses on {won.defeats:,}"
    else:
        text = f"{a} wins {percent(pair.usual_result[0])} of the pairings with {b}'s finished runs"
    if pair.a.without_score:
        return f"For {a}, {unscored(pair.a)}; with those counted as defeats, {text}."
    return f"{'Seed by seed' if pair.paired else 'Run by run'}, {text}."
