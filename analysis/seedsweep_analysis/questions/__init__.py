"""The five questions of Coakley and Gundersen's study, asked of any set of experiments.

Each gives an empty answer where the data cannot support one. `scipy.stats` is slow to import, so
a question imports it only once it has something to test.
"""

from collections.abc import Sequence

from seedsweep_analysis.formatting import label
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped

# Fewer experiments or pairs than this can make no test significant.
MIN_CASES = 5


def kinds(experiments: Sequence[Experiment], roles: Roles) -> dict[str, list[Experiment]]:
    """The experiments that have a spread, by kind. No kind mixes two metrics."""

    def kind(experiment: Experiment) -> str:
        named = label({roles.between: experiment.value(roles.between)} if roles.between else {})
        return f"{named} ({experiment.metric.name})" if named else experiment.metric.name

    return grouped((each for each in experiments if each.distribution.shapiro_p is not None), kind)


def is_pretrained(experiment: Experiment, roles: Roles) -> bool:
    return str(experiment.value(roles.pretrained)).lower() in ("true", "1", "yes")
