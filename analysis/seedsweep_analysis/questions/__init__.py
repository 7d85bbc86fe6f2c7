"""Further questions about experiments: model size, training length, normality and so on.

Most are from Coakley and Gundersen's study. Each gives an empty answer if the data cannot support
one. `scipy.stats` is slow to import, so they import it only when they have something to test.
"""

from collections.abc import Sequence

from seedsweep_analysis.formatting import label
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped

# Fewer experiments or pairs than this can make no test significant.
MIN_CASES = 5


def kinds(experiments: Sequence[Experiment], roles: Roles) -> dict[str, list[Experiment]]:
    """Groups the experiments whose scores vary by their metric and their `--between` column."""

    def kind(experiment: Experiment) -> str:
        named = label({roles.between: experiment.value(roles.between)} if roles.between else {})
        return f"{named} ({experiment.metric.name})" if named else experiment.metric.name

    return grouped((each for each in experiments if each.distribution.shapiro_p is not None), kind)


def is_pretrained(experiment: Experiment, roles: Roles) -> bool:
    return str(experiment.value(roles.pretrained)).lower() in ("true", "1", "yes")
