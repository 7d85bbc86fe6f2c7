"""The numbers behind a recommendation. These sentences report tests, and name no winner."""

from collections.abc import Iterator

from seedsweep_analysis.formatting import counted, number, p_value, percent, span
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.distributions import bad_seeds, unscored, worst_runs
from seedsweep_analysis.verdicts.comparisons import Comparison, Outcome
from seedsweep_analysis.verdicts.decision import Decision
from seedsweep_analysis.verdicts.ranking import Group

LABELS: dict[Outcome, str] = {
    "better": "A is better",
    "worse": "B is better",
    "too close": "too close to call",
    "survivors only": "leads only if runs with no score are ignored",
    "identical": "the same scores",
    "constant": "one side never varies",
    "too few seeds": "too few seeds",
}


def on_group(group: Group, say_where: bool) -> Iterator[Finding]:
    """The evidence on the two experiments that the group's decision turns on."""
    if not (decision := group.decision):
        return
    pair, where = decision.pair, f"On {group.name}: " * say_where
    leader, rival = group.methods[pair.a], group.methods[pair.b]
    if tested := " ".join(evidence(pair, leader, rival)):
        yield Finding("Evidence", where + tested, evidence=group)
    stats = pair.a.distribution
    if interval := decision.leader_interval:
        text = f"The mean {group.metric.name} of {leader} is {number(stats.mean, stats.std)} "
        text += f"over {counted(stats.n, 'run')} with a score" if pair.a.without_score else ""
        text = f"{text.rstrip()} (95% interval {span(interval, stats.std)})."
        yield Finding("Score", f"{where}{text} {luck(decision)}".rstrip(), evidence=pair.a)
    if min(len(pair.a.losses), len(pair.b.losses)) > 1:
        chosen = decision.choice or pair.a
        text = f"{worst_runs(pair.a, leader)} {worst_runs(pair.b, rival)} "
        text += bad_seeds(chosen, group.methods[chosen])
        yield Finding("Worst runs", where + text, evidence="distributions")


def luck(decision: Decision) -> str:
    """Why the leader's interval is wider than its plain one, if that shows."""
    stats, interval = decision.leader.distribution, decision.leader_interval
    if not (interval and stats.mean_interval and decision.contenders[1:]):
        return ""
    if span(interval, stats.std) == span(stats.mean_interval, stats.std):
        return ""
    return (
        "It may have come first partly by luck, so this interval reaches further towards worse "
        "scores than usual."
    )


def evidence(pair: Comparison, a: str, b: str) -> Iterator[str]:
    """The test results for a pair, under the names `a` and `b`. Too few seeds give none."""
    if pair.interval is None:
        return
    if pair.mean_difference_interval:
        yield _on_means(pair, a, b)
    if pair.capped:
        yield (
            "A few very bad runs of the loser inflate the variance in that test; with them "
            f"capped, which can only shrink the lead, {p_value(pair.p_capped)}."
        )
    yield _on_wins(pair, a, b)


def _on_means(pair: Comparison, a: str, b: str) -> str:
    assert pair.mean_difference is not None and pair.mean_difference_interval
    interval = pair.mean_difference_interval
    spread = (interval.high - interval.low) / 2
    test = "Welch's t-test"
    if pair.paired:
        test = f"paired t-test on {pair.means.seeds:,} seeds"
        # Over fewer seeds than the table's means, the difference is not that of the table.
        if not pair.means.seeds == len(pair.a.runs) == len(pair.b.runs):
            test += " that both scored"
    p = p_value(pair.p)
    if pair.tests > 1:
        p += f"; after Holm's correction for {pair.tests:,} comparisons, {p_value(pair.p_holm)}"
    return (
        f"The mean {pair.a.metric.name} of {a} minus that of {b} is "
        f"{number(pair.mean_difference, spread, 2)} (95% interval {span(interval, spread, 2)}; "
        f"{test}, {p})."
    )


def _on_wins(pair: Comparison, a: str, b: str) -> str:
    if won := pair.seeds_won:
        ties = f", ties on {won.ties:,}" if won.ties else ""
        text = f"{a} wins on {counted(won.wins, 'seed')}{ties} and loses on {won.defeats:,}"
    else:
        share = percent(pair.usual_result[0])
        text = f"{a} wins {share} of all pairings with a finished run of {b}"
    if pair.a.without_score:
        return f"For {a}, {unscored(pair.a)}; with those counted as defeats, {text}."
    return f"{'Seed by seed' if pair.paired else 'Run by run'}, {text}."
