"""The sentences that the report and the terminal show. They word results, and decide nothing.

`findings` puts them in order. The fixed headings and captions of the page are in ../templates.
"""

from dataclasses import dataclass

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.verdicts.overall import Overall
from seedsweep_analysis.verdicts.ranking import Group

RECOMMENDATION = "Recommendation"
"""The topic of the findings that come first."""

Evidence = str | Experiment | Group | Overall
"""What the page links a finding to. A string is the anchor of a section."""


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    warning: bool = False
    evidence: Evidence = ""
