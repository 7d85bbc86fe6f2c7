"""Statistics of scores over random seeds, and the report on them. Needs no torch and no cluster."""

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.api import analyze, analyze_files
from seedsweep_core.errors import InputError

__all__ = ["Analysis", "InputError", "analyze", "analyze_files"]
