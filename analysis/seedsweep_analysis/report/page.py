"""report.html: one page that needs no network. The templates beside this file lay it out."""

import base64
import hashlib
import inspect
import re
from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from seedsweep_analysis import formatting
from seedsweep_analysis.questions import curves, variance
from seedsweep_analysis.report import paper, plots
from seedsweep_analysis.report.sentences import (
    Finding,
    caveats,
    comparisons,
    distributions,
    expectations,
)
from seedsweep_analysis.results import Results
from seedsweep_analysis.stats.comparison import BUDGETS
from seedsweep_analysis.stats.distribution import seeds_needed
from seedsweep_core.user_text import printable


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(inspect.getmembers(formatting, inspect.isfunction))
TEMPLATES.globals.update(seeds_needed=seeds_needed, BUDGETS=BUDGETS, plots=plots, paper=paper)
# The templates call the functions of these modules, as in `curves.stopping(experiment)`.
for module in (caveats, comparisons, curves, distributions, expectations, variance):
    TEMPLATES.globals[module.__name__.rpartition(".")[2]] = module


def render(results: Results, findings: Sequence[Finding] = ()) -> tuple[str, dict[str, str]]:
    """The HTML of the report, and each of its plots by a file name that is safe on any system."""
    svgs: dict[str, str] = {}

    def keep_plot(svg: Markup, name: str) -> str:
        stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:100].strip("-.")
        file = f"{stem}.svg" if f"{stem}.svg" not in svgs else f"{stem}-{len(svgs)}.svg"
        svgs[file] = str(svg)
        return file

    script = Markup(TEMPLATES.get_template("report.js").render())
    html = TEMPLATES.get_template("report.html").render(
        results=results,
        findings=findings,
        anchors={experiment: f"e{i}" for i, experiment in enumerate(results.experiments)},
        keep_plot=keep_plot,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html, svgs
