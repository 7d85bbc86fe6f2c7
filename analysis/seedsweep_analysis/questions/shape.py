"""Are the scores Gaussian, does the mean predict the spread, and which kind has more outliers?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from seedsweep_analysis.questions import MIN_CASES, is_pretrained
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.stats import Floats, is_constant
from seedsweep_analysis.stats.normality import SIGNIFICANCE
from seedsweep_analysis.stats.significance import binomial_p_value, holm, pearson, spearman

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


def normality(kinds: Kinds) -> list[Normality]:
    if sum(map(len, kinds.values())) < 2:
        return []
    counts = [
        (
            kind,
            len(members),
            sum(bool(each.distribution.non_gaussian) for each in members),
            sum(bool(each.distribution.substantively_non_gaussian) for each in members),
        )
        for kind, members in kinds.items()
    ]
    p_values = [
        binomial_p_value(substantive, total, SIGNIFICANCE) for _, total, _, substantive in counts
    ]
    return [
        Normality(*row, p, adjusted)
        for row, p, adjusted in zip(counts, p_values, holm(p_values), strict=True)
    ]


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
            counts[kind] = {
                "underperforming": worse,
                "overperforming": better,
                "all": worse + better,
            }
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
