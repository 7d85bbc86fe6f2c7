"""Questions across many experiments. Are the scores Gaussian, does the mean predict the spread,
which kind has more outliers, and do smaller models spread less than larger ones on the same data?
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from seedsweep_analysis.formatting import label
from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped, key_of
from seedsweep_analysis.stats import Floats, is_constant
from seedsweep_analysis.stats.significance import (
    SIGNIFICANCE,
    binomial_p_value,
    holm,
    pearson,
    spearman,
)

Kinds = Mapping[str, Sequence[Experiment]]

# With more kinds than this, only the largest are compared with each other.
MOST_KINDS_COMPARED = 8


@dataclass(frozen=True)
class Normality:
    kind: str
    experiments: int
    non_gaussian: int
    substantive: int
    p: float
    """The probability that chance alone puts this many experiments far from Gaussian."""
    p_holm: float | None


@dataclass(frozen=True)
class MeanAgainstSpread:
    """Correlations, which are positive if experiments with a worse mean have a wider range."""

    kind: str
    experiments: int
    pearson: float
    pearson_p: float
    pearson_p_holm: float | None
    spearman: float
    spearman_p: float
    spearman_p_holm: float | None


@dataclass(frozen=True)
class OutlierContrast:
    outliers: str
    """`underperforming`, `overperforming` or `all`."""
    kinds: tuple[str, str]
    experiments: tuple[int, int]
    per_experiment: tuple[float, float]
    p: float | None
    """Welch's test, one-sided in the direction seen."""
    p_holm: float | None


def kinds(experiments: Sequence[Experiment], roles: Roles) -> dict[str, list[Experiment]]:
    """Groups the experiments whose scores vary by their metric and their `--between` column."""

    def kind(experiment: Experiment) -> str:
        named = label({roles.between: experiment.value(roles.between)} if roles.between else {})
        return f"{named} ({experiment.metric.name})" if named else experiment.metric.name

    return grouped((each for each in experiments if each.distribution.shapiro_p is not None), kind)


def is_pretrained(experiment: Experiment, roles: Roles) -> bool:
    return str(experiment.value(roles.pretrained)).lower() in ("true", "1", "yes")


def normality(kinds: Kinds) -> list[Normality]:
    if sum(map(len, kinds.values())) < 2:
        return []
    stats = [[each.distribution for each in members] for members in kinds.values()]
    totals = [*map(len, stats)]
    rejected = [sum(bool(each.non_gaussian) for each in alike) for alike in stats]
    far = [sum(bool(each.substantively_non_gaussian) for each in alike) for alike in stats]
    p = [binomial_p_value(count, n, SIGNIFICANCE) for count, n in zip(far, totals, strict=True)]
    return [*map(Normality, kinds, totals, rejected, far, p, holm(p))]


def mean_against_spread(kinds: Kinds) -> list[MeanAgainstSpread]:
    found = []
    for kind, members in kinds.items():
        errors = np.array([e.distribution.mean for e in members]) * members[0].metric.sign
        ranges = np.array([e.distribution.range for e in members])
        if len(members) >= MIN_CASES and not is_constant(errors) and not is_constant(ranges):
            found.append((kind, len(members), pearson(errors, ranges), spearman(errors, ranges)))
    by_pearson = holm([linear[1] for _, _, linear, _ in found])
    by_spearman = holm([ranked[1] for _, _, _, ranked in found])
    return [
        MeanAgainstSpread(kind, count, *linear, by_pearson[i], *ranked, by_spearman[i])
        for i, (kind, count, linear, ranked) in enumerate(found)
    ]


def outliers_between(kinds: Kinds, roles: Roles) -> list[OutlierContrast]:
    """Pretrained models are left out: their runs start from the same weights."""
    counts = {}
    for kind, members in kinds.items():
        stats = [each.distribution for each in members if not is_pretrained(each, roles)]
        if len(stats) >= MIN_CASES:
            worse = np.array([each.underperforming for each in stats], dtype=float)
            better = np.array([each.overperforming for each in stats], dtype=float)
            counts[kind] = {"underperforming": worse, "overperforming": better}
            counts[kind]["all"] = worse + better
    largest = sorted(counts, key=lambda kind: -len(counts[kind]["all"]))[:MOST_KINDS_COMPARED]
    cases = [
        (which, (first, second), counts[first][which], counts[second][which])
        for first, second in combinations((kind for kind in counts if kind in largest), 2)
        for which in counts[first]
    ]
    p_values = [_welch(a, b) for _, _, a, b in cases]
    return [
        OutlierContrast(which, pair, (len(a), len(b)), (a.mean().item(), b.mean().item()), p, held)
        for (which, pair, a, b), p, held in zip(cases, p_values, holm(p_values), strict=True)
    ]


def _welch(a: Floats, b: Floats) -> float | None:
    if np.ptp(a) == 0 and np.ptp(b) == 0:
        return None
    from scipy.stats import ttest_ind_from_stats

    summaries = [figure for side in (a, b) for figure in (side.mean(), side.std(ddof=1), len(side))]
    return float(ttest_ind_from_stats(*summaries, equal_var=False).pvalue / 2)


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


def size_effects(kinds: Kinds, roles: Roles) -> list[SizeEffect]:
    effects = []
    for kind, members in kinds.items():
        for pairing, pairs in _pairings(list(_pairs(members, roles)), roles).items():
            effects += _test(kind, pairing, pairs) if pairs else []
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
    two_sided = (min(1.0, 2 * binomial_p_value(max(each), sum(each), 0.5)) for each in wins)
    binomial = [p if sum(n) >= MIN_CASES else None for p, n in zip(two_sided, wins, strict=True)]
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
