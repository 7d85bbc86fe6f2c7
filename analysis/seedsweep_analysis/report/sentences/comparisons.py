"""Sentences on rankings: which experiment is best, and how certain that is."""

from collections import Counter
from collections.abc import Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, number, p_value, percent, span
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.distributions import (
    bad_seeds,
    mean_with_interval,
    most_bad_seeds,
    unscored,
    worst_runs,
)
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
    """Says whether the leader's first place is significant against its closest rival."""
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
    """The test results for a pair, under the names `a` and `b`. Too few seeds give none."""
    if pair.interval is None:
        return
    if pair.mean_difference_interval:
        yield _on_means(pair, a, b)
        if pair.capped:
            yield (
                "The test caps the loser's few very bad runs, whose variance would otherwise "
                "hide a consistent lead."
            )
    if pair.b.without_score:
        yield f"For {b}, {unscored(pair.b)}."
    yield _on_wins(pair, a, b)
    if pair.outcome == "too close" and pair.mean_winner and not pair.means.robust:
        yield f"One more seed like the worst of {a} would make its lead uncertain."
    elif pair.outcome == "too close" and pair.sequential is not None and pair.means.robust:
        yield "The test that allows for stopping early has not confirmed this lead."
    if pair.a.without_score or pair.b.without_score:
        return
    if pair.usual_winner is pair.b:
        yield f"So {b} is better in a typical run, but a few extreme runs make its mean worse."
    elif pair.usual_winner and not pair.mean_winner:
        yield f"So {a} is better in a typical run, but a few runs could reverse the means."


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
        text = (
            f"{a} wins {percent(pair.usual_result[0])} of all pairings with a finished run of {b}"
        )
    if pair.a.without_score:
        return f"For {a}, {unscored(pair.a)}; with those counted as defeats, {text}."
    return f"{'Seed by seed' if pair.paired else 'Run by run'}, {text}."


def on_group(group: Group) -> Iterator[Finding]:
    where = f"On {group.name}, " if group.within else ""
    yield Finding("Best", where + _first_place(group))
    pair, text = group.closest, of_leader(group)
    # With diverged runs, these rates mostly say how often a draw includes one.
    diverged = pair.a.unscored["diverged"] or pair.b.unscored["diverged"]
    if pair.outcome in ("better", "too close") and not diverged and pair.wrong_winner.get(1):
        one, five = (percent(pair.wrong_winner[seeds]) for seeds in (1, 5))
        text += (
            f" A study with one seed per experiment would find the opposite order {one} of the "
            "time, and "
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
        yield Finding("Tail", f"{where}{text} {worst_runs(worst)}.")


def _first_place(group: Group) -> str:
    leader, runner_up = group.experiments[:2]
    name, metric, best_mean = group.methods[leader], group.metric.name, group.best_mean
    if best_mean is not leader:
        return (
            f"{name} ranks first, with a mean {metric} of {mean_with_interval(leader)}. The "
            "finite scores of "
            f"{group.methods[best_mean]} average {number(best_mean.distribution.mean)}, but "
            f"{unscored(best_mean)}."
        )
    text = f"{name} has the best mean {metric}: {mean_with_interval(leader)}."
    if leader.without_score:
        text += f" However, {unscored(leader)}."
    if leader.distribution.mean == runner_up.distribution.mean:
        text += f" {group.methods[runner_up]} has the same mean."
    return text


def across_groups(groups: Sequence[Group]) -> Iterator[Finding]:
    def tally(names: Iterator[str]) -> str:
        return listed(f"{name} in {count}" for name, count in Counter(names).most_common())

    leaders = tally(group.methods[group.experiments[0]] for group in groups)
    prize = "best mean" if all(each.best_mean is each.leader for each in groups) else "first place"
    yield Finding("Best", f"Of {len(groups)} groups, the {prize} goes to {leaders}.")
    uncertain = [group.name for group in groups if not group.closest.confirms]
    text = (
        f"The first place can be trusted in {len(groups) - len(uncertain)} of {len(groups)} groups."
    )
    if uncertain:
        text += f" It is uncertain on {listed(uncertain, 4)}."
    text += f" {most_bad_seeds(group.experiments[0] for group in groups)}"
    yield Finding("Trust", text, warning=bool(uncertain))
    if tails := tally(group.methods[group.worst_tail] for group in groups if group.worst_tail):
        yield Finding("Tail", f"The worst tail (the worst 5% of runs) is that of {tails}.")
