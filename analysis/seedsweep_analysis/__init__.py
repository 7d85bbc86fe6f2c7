"""Statistics of scores over random seeds, and the report on them. Needs no torch and no cluster.

Results flow one way: `readers` make `runs`; `stats`, `verdicts` and `questions` compute the
`results`; `report` words and draws them; and `outputs` writes them for programs.
"""

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.api import analyze, analyze_files
from seedsweep_core.errors import InputError

__all__ = ["Analysis", "InputError", "analyze", "analyze_files"]
