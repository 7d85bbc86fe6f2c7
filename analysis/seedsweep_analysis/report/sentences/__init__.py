"""The sentences that the report and the terminal show. They word results, and decide nothing.

`findings` puts them in order. The fixed headings and captions of the page are in ../templates.
"""

from dataclasses import dataclass

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.verdicts.ranking import Group

RECOMMENDATION = "Recommendation"
"""The topic of the findings that come first."""


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    warning: bool = False
    evidence: str | Experiment | Group = ""
    """Where the page shows why: a section's anchor, an experiment, or a group's comparisons."""
