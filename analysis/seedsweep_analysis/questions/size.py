"""Does model size matter? Compares the spread of smaller and larger models on the same data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seedsweep_analysis.questions import MIN_CASES, is_pretrained
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped, key_of
from seedsweep_analysis.stats import Floats
from seedsweep_analysis.stats.significance import binomial_p_value, holm

MEASURES = ("range", "std", "underperforming", "overperforming")
# A model meets this many of the next larger ones, so that the cost of a huge group stays linear.
MOST_PARTNERS = 30

Pair = tuple[Experiment, Experiment]


@dataclass(frozen=True)
class SizeEffect:
    kind: str
    pairing: str
    """`all`, `within families`, `across families` or `pretrained`."""
    measure: str
    pairs: int
    smaller_lower: int
    larger_lower: int
    rank_biserial: float | None
    """Positive where the smaller model has the lower value."""
    binomial_p: float | None
    binomial_p_holm: float | None
    wilcoxon_p: float | None
    wilcoxon_p_holm: float | None


def size_effects(kinds: Mapping[str, Sequence[Experiment]], roles: Roles) -> list[SizeEffect]:
    effects = []
    for kind, members in kinds.items():
        for pairing, pairs in _pairings(list(_pairs(members, roles)), roles).items():
            if pairs:
                effects += _test(kind, pairing, pairs)
    return effects


def _pairs(experiments: Sequence[Experiment], roles: Roles) -> Iterator[Pair]:
    sizes = {e: size for e in experiments if (size := e.number(roles.size)) is not None}
    rivals = grouped(sizes, lambda e: (key_of(e.settings, roles.within), is_pretrained(e, roles)))
    for members in rivals.values():
        members.sort(key=lambda each: (sizes[each], each.name))
        for place, smaller in enumerate(members, 1):
            for larger in members[place : place + MOST_PARTNERS]:
                if sizes[smaller] < sizes[larger]:
                    yield smaller, larger


def _pairings(pairs: Sequence[Pair], roles: Roles) -> dict[str, list[Pair]]:
    trained = grouped(pairs, lambda pair: is_pretrained(pair[0], roles))
    pairings = {"all": trained.get(False, [])}
    related = grouped(
        pairings["all"], lambda p: p[0].value(roles.family) == p[1].value(roles.family)
    )
    if len(related) == 2:
        pairings |= {"within families": related[True], "across families": related[False]}
    return pairings | {"pretrained": trained.get(True, [])}


def _test(kind: str, pairing: str, pairs: Sequence[Pair]) -> list[SizeEffect]:
    gaps = [_gaps(pairs, measure) for measure in MEASURES]
    wins = [(int((gap > 0).sum()), int((gap < 0).sum())) for gap in gaps]
    binomial = [
        min(1.0, 2 * binomial_p_value(max(each), sum(each), 0.5))
        if sum(each) >= MIN_CASES
        else None
        for each in wins
    ]
    effects, wilcoxon = zip(*map(_signed_ranks, gaps), strict=True)
    columns = (MEASURES, wins, effects, binomial, holm(binomial), wilcoxon, holm(wilcoxon))
    return [
        SizeEffect(kind, pairing, measure, len(pairs), *counts, *tests)
        for measure, counts, *tests in zip(*columns, strict=True)
    ]


def _gaps(pairs: Sequence[Pair], measure: str) -> Floats:
    """The larger model's value minus the smaller's, without pairs that tie but for rounding."""
    values = np.array([[getattr(e.distribution, measure) for e in pair] for pair in pairs], float)
    values = values[~np.isclose(values[:, 0], values[:, 1], rtol=1e-9, atol=0)]
    return np.array([float(f"{gap:.9g}") for gap in values[:, 1] - values[:, 0]])


def _signed_ranks(gaps: Floats) -> tuple[float | None, float | None]:
    if len(gaps) < MIN_CASES:
        return None, None
    from scipy.stats import rankdata, wilcoxon

    ranks = rankdata(np.abs(gaps))
    # With ties among few pairs, SciPy's own choice is a permutation test that takes seconds.
    exact = len(gaps) <= 50 and len(set(ranks)) == len(gaps)
    p = wilcoxon(gaps, method="exact" if exact else "approx", correction=len(gaps) <= 50).pvalue
    return float(ranks @ np.sign(gaps) / ranks.sum()), float(p)
