"""The recommendation: which experiment to choose, in a few sentences.

It only words a group's `Decision`, and no other finding on that group says who is better.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seedsweep_analysis.formatting import counted, listed, number
from seedsweep_analysis.report.sentences import RECOMMENDATION, Finding
from seedsweep_analysis.report.sentences.distributions import unscored
from seedsweep_analysis.report.sentences.fairness import unequal_training
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats.comparison import MIN_SEEDS, MOST_SEEDS
from seedsweep_analysis.verdicts.decision import Decision, riskier, runs_beyond
from seedsweep_analysis.verdicts.ranking import Group

# With more groups than this, the findings count them instead of taking each in turn.
GROUPS_SPELLED_OUT = 2
_NAMED = 3
# In standard deviations of the safer experiment.
_SLIGHTLY, _FAR = 1, 3


def findings(groups: Sequence[Group], say_where: bool) -> Iterator[Finding]:
    """The recommendation for groups of which each has two experiments or more, and a score."""
    if len(groups) > GROUPS_SPELLED_OUT:
        yield by_task(groups, RECOMMENDATION)
        return
    for group in groups:
        text = of_group(group)
        if say_where:
            text = f"On {group.name}, {text[0].lower()}{text[1:]}"
        clear = group.decision and group.decision.choice and not unequal_training([group])
        yield Finding(RECOMMENDATION, text, not clear, group)


def by_task(groups: Sequence[Group], topic: str = "By task") -> Finding:
    won = {g: g.methods[g.leader] for g in groups if g.leader and g.decision and g.decision.trusted}
    text = f"Taken one at a time, {len(won) or 'none'} of the {len(groups)} tasks "
    text += f"{'have' if len(won) > 1 else 'has'} a clear winner"
    counts = Counter(won.values()).most_common()
    text += f": {listed(f'{name} on {count}' for name, count in counts)}." if won else "."
    undecided = [group for group in groups if group not in won]
    if won and undecided:
        text += f" There is none on {listed((group.name for group in undecided), _NAMED)}."
    if few := sum(g.decision.kind == "too few seeds" for g in undecided if g.decision):
        text += f" A verdict on a single task takes {MIN_SEEDS} seeds with a score, and "
        text += f"{counted(few, 'task')} {'have' if few > 1 else 'has'} fewer."
        if topic != RECOMMENDATION:
            text += " The overall recommendation draws on all tasks together, so it needs fewer."
    if based := [g.decision.against_baseline for g in groups if g.decision and g.baseline]:
        beaten = sum(any(each.confirms for each in pairs) for pairs in based)
        text += f" The baseline is clearly beaten on {beaten} of its {counted(len(based), 'task')}."
    return Finding(topic, text, not won, "comparisons")


def label(group: Group) -> str:
    """The decision in a few words."""
    if not group.decision:
        return "nothing to compare"
    if not (choice := group.decision.choice):
        return group.decision.kind
    return f"{group.methods[choice]} is {'best' if group.decision.trusted else 'the safer choice'}"


def of_group(group: Group) -> str:
    if group.decision:
        sentences = [*_Words(group, group.decision).sentences(), unequal_training([group])]
        return " ".join(filter(None, sentences))
    only, *others = group.experiments
    return (
        f"There is nothing to compare: only {group.methods[only]} has a score. "
        f"For {group.methods[others[0]]}, {unscored(others[0])}."
    )


@dataclass(frozen=True)
class _Words:
    group: Group
    decision: Decision

    def sentences(self) -> list[str]:
        verdict = {
            "winner": self._winner,
            "safer": self._safer,
            "too few seeds": self._too_few_seeds,
            "no clear winner": self._no_clear_winner,
        }[self.decision.kind]()
        if len(self.decision.against_baseline) > 1:
            return [self._against_baseline(), *verdict]
        return [*verdict, self._others()]

    def _winner(self) -> tuple[str, str]:
        pair = self.decision.pair
        winner, rival = self._name(pair.a), self._name(pair.b)
        if pair.mean_winner is pair.a:
            why = f"its {self._mean} is clearly better than that of {rival}, by {self._gap}"
            if pair.usual_result[0] > 0.5 and (wins := self._wins(pair.a)):
                why += f", and it {wins}"
        else:
            why = f"it beats {rival} in most runs"
        if risks := self._unscored():
            caution = f"Runs without a score count against an experiment: {risks}."
        elif riskier(pair.a, pair.b):
            caution = f"However, {self._tail(pair.a, pair.b)}."
        elif pair.usual_winner is pair.b:
            caution = f"Although {rival} is better in a typical run, its bad runs outweigh that."
        else:
            caution = ""
        return f"Choose {winner}: {why}.", caution

    def _safer(self) -> tuple[str, str]:
        pair, safe = self.decision.pair, self.decision.choice
        assert safe
        risky = pair.b if safe is pair.a else pair.a
        if self._rerun and self._ahead is risky:
            spread = max(each.distribution.std or 0 for each in (safe, risky))
            far = "far" if abs(pair.mean_difference or 0) > _FAR * spread else "clearly"
            return (
                f"On the runs that finished, {self._name(risky)} is {far} ahead, by {self._gap} in "
                f"{self._mean}, but {self._unscored()}.",
                f"The safer choice is {self._name(safe)} for now, because a failed run counts "
                f"against an experiment; {self._rerun}.",
            )
        first, name = f"The safer choice is {self._name(safe)}", self._name(risky)
        if pair.outcome == "too close" and not pair.mean_winner:
            first += f", which ties with {name} on {self._mean} (the difference, {self._gap}, "
            first += "could be chance)"
        elif self._ahead is risky:
            first += f", although {self._lead}"
        if risky.lost[0]:
            return f"{first}.", f"The reason is that {self._unscored()}."
        tail = self._tail(risky, safe)
        if safe.lost[0]:
            return f"{first}.", f"Although {self._unscored()}, {tail}."
        if pair.usual_winner is not risky or pair.a.without_score or pair.b.without_score:
            return f"{first}.", f"{tail[0].upper()}{tail[1:]}."
        tail = self._tail(risky, safe, "its worst runs")
        typical = abs((risky.distribution.median or 0) - (safe.distribution.median or 0))
        slightly = "slightly " * (typical < _SLIGHTLY * (safe.distribution.std or 0))
        return f"{first}.", f"In a typical run {name} is {slightly}better, but {tail}."

    def _too_few_seeds(self) -> tuple[str, str]:
        means, needed = self.decision.pair.means, self.decision.seeds_to_settle
        first = f"It is too early to choose: {self._lead}"
        if risks := self._unscored():
            first += f"; {risks}"
        elif means.seeds > 1 and self._ahead and (wins := self._wins(self._ahead)):
            first += f", and {wins}"
        if means.margin is None:
            why = "One score says nothing about the spread"
            return f"{first}.", f"{why}, and a verdict takes at least {MIN_SEEDS} seeds."
        if abs(means.value or 0) > means.margin:
            shown = f"That is promising, but {means.seeds} seeds can easily miss a bad one"
        elif means.margin:
            shown = f"With this spread, {means.seeds} seeds can only show a difference above "
            shown += number(means.margin, digits=2)
        else:
            shown = f"That says little after {means.seeds} seeds"
        more = (
            self._more_seeds
            if needed
            else f"run at least {MIN_SEEDS}, though that may not settle it"
        )
        return f"{first}.", f"{shown}; {more}."

    def _no_clear_winner(self) -> tuple[str, str]:
        pair, field = self.decision.pair, self.decision.contenders
        among = f" among {self._names(field)}" * (len(field) > 2)
        notes = [self._unscored()]
        if not notes[0] and (usual := pair.usual_winner) and pair.outcome == "too close":
            notes = [f"in a typical run {self._name(usual)} is better"]
            if runs_beyond(usual, pair.b if usual is pair.a else pair.a):
                worst = number(usual.distribution.next_seed_bound, usual.distribution.std)
                notes[0] += f", but it also has the worst run ({worst})"
        if self._rerun:
            notes.append(self._rerun)
        elif pair.outcome == "too close":
            notes.append(self._more_seeds)
        second = "; ".join(filter(None, notes))
        first = f"There is no clear winner{among}: {self._doubt}."
        return first, second and f"{second[0].upper()}{second[1:]}."

    def _others(self) -> str:
        """What became of the experiments that the first sentences do not name."""
        decision, clauses = self.decision, []
        said = (decision.pair.a, decision.pair.b)
        if beaten := [each for each in decision.beaten if each not in said]:
            than = self._name(decision.leader)
            clauses.append(f"{self._are(beaten)} clearly worse than {than}")
        if decision.choice and (risky := [e for e in decision.contenders if e not in said]):
            clauses.append(f"{self._are(risky)} riskier too")
        known = {*said, *beaten, *decision.contenders}
        if rest := [each for each in self.group.experiments if each not in known]:
            clauses.append(f"{self._are(rest)} left out, with too many runs that have no score")
        return f"{'; '.join(clauses)}." if clauses else ""

    def _against_baseline(self) -> str:
        pairs = self.decision.against_baseline
        better = [each for each in pairs if each.confirms]
        worse = [each.a for each in pairs if each.outcome == "worse"]
        neither = [each.a for each in pairs if each.outcome not in ("better", "worse")]
        clauses = [f"{self._are([each.a for each in better])} clearly better" if better else ""]
        if len(better) == 1 and better[0].mean_winner:
            clauses[0] += f" (by {number(abs(better[0].mean_difference or 0), digits=2)})"
        clauses.append(f"{self._are(worse)} clearly worse" if worse else "")
        clauses.append(f"{self._are(neither)} not shown to differ" if neither else "")
        return f"Compared with {self._name(pairs[0].b)}, {'; '.join(filter(None, clauses))}."

    @property
    def _doubt(self) -> str:
        """The lead in the mean, and why it decides nothing."""
        pair = self.decision.pair
        if pair.outcome == "identical":
            return f"{self._names([pair.a, pair.b])} tie on every seed that both ran"
        if pair.outcome == "constant":
            stuck = self._name(pair.a if pair.a.ignores_seed else pair.b)
            return f"{self._lead}, but nothing can be tested, as the score of {stuck} never varies"
        if pair.outcome == "worse":
            return f"{self._name(pair.a)} ranks first, but {self._lead}"
        if pair.outcome == "survivors only" or not self._ahead:
            return self._lead
        if not pair.mean_winner:
            many = f" among {pair.tests:,} comparisons" * (pair.tests > 1)
            return f"{self._lead}, which{many} could be chance"
        if (pair if pair.mean_winner is pair.a else pair.reversed).means.robust:
            return f"{self._lead}, but the test that allows for stopping early has not confirmed it"
        return f"{self._lead}, but a single further run as bad as its worst would put that in doubt"

    @property
    def _lead(self) -> str:
        pair, ahead = self.decision.pair, self._ahead
        if pair.mean_difference is None:
            return f"{self._name(pair.b)} has no score to compare with {self._name(pair.a)}"
        where = ""
        if pair.a.without_score or pair.b.without_score:
            where = " over the runs that have a score"
        elif pair.paired and pair.a.losses.keys() != pair.b.losses.keys():
            where = " on the seeds that both ran"
        if not ahead:
            return f"{self._names([pair.a, pair.b])} have the same {self._mean}{where}"
        behind = self._name(pair.b if ahead is pair.a else pair.a)
        return f"{self._name(ahead)} leads {behind} by {self._gap} in {self._mean}{where}"

    @property
    def _ahead(self) -> Experiment | None:
        pair = self.decision.pair
        return None if not pair.means.value else pair.a if pair.means.value < 0 else pair.b

    @property
    def _gap(self) -> str:
        return number(abs(self.decision.pair.mean_difference or 0), digits=2)

    @property
    def _mean(self) -> str:
        return f"mean {self.group.metric.name}"

    @property
    def _more_seeds(self) -> str:
        if not (seeds := self.decision.seeds_to_settle):
            return f"it would take over {MOST_SEEDS:,} seeds to show so small a difference"
        settle = "tell these two apart" if self.decision.contenders[2:] else "settle it"
        return f"if the difference holds, about {seeds:,} seeds each would {settle}"

    @property
    def _rerun(self) -> str:
        """The advice if crashes, which the seed may not have caused, hold a lead back."""
        pair = self.decision.pair
        ahead = pair.mean_winner
        if not ahead or ahead.unscored["diverged"] or not (seeds := ahead.unscored["failed"]):
            return ""
        sure = (pair if ahead is pair.a else pair.reversed).means.robust and pair.sequential is None
        return (
            f"running seed{'s' * (len(seeds) > 1)} {listed(seeds)} of {self._name(ahead)} again "
            f"{'would' if sure else 'may'} settle it"
        )

    def _wins(self, side: Experiment) -> str:
        pair = self.decision.pair
        won = (pair if side is pair.a else pair.reversed).seeds_won
        return f"wins on {won.wins:,} of {counted(sum(won), 'seed')}" if won else ""

    def _unscored(self) -> str:
        pair = self.decision.pair
        sides = (each for each in (pair.a, pair.b) if each.without_score)
        return ", and ".join(unscored(each, self._name(each)) for each in sides)

    def _tail(self, risky: Experiment, safe: Experiment, runs: str = "") -> str:
        gap = abs((risky.distribution.cvar or 0) - (safe.distribution.cvar or 0))
        far = "far " * (gap > _FAR * (safe.distribution.std or 0))
        runs = runs or f"the worst runs of {self._name(risky)}"
        return (
            f"{runs} are {far}worse: {runs_beyond(risky, safe):,} of its "
            f"{len(risky.scored):,} scores are worse than any of {self._name(safe)}"
        )

    def _name(self, experiment: Experiment) -> str:
        return (
            "the baseline " * (experiment is self.group.baseline) + self.group.methods[experiment]
        )

    def _names(self, experiments: Sequence[Experiment]) -> str:
        return listed(map(self._name, experiments), _NAMED)

    def _are(self, experiments: Sequence[Experiment]) -> str:
        return f"{self._names(experiments)} {'are' if experiments[1:] else 'is'}"
