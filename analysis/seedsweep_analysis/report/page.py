"""report.html: one page that needs no network. The templates beside this file lay it out."""

import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from seedsweep_analysis import formatting
from seedsweep_analysis.questions import curves, landscape, variance
from seedsweep_analysis.report import paper, plots
from seedsweep_analysis.report.sentences import (
    Finding,
    caveats,
    comparisons,
    distributions,
    expectations,
)
from seedsweep_analysis.results import Results
from seedsweep_analysis.stats import comparison
from seedsweep_analysis.stats.distribution import seeds_needed
from seedsweep_core.user_text import printable

# With more experiments or groups than this, their details start folded.
UNFOLDED = 6
RANKS_PER_PLOT = 15
# The templates call the functions of these modules, as in `plots.density(experiment)`.
_MODULES = (
    caveats,
    comparisons,
    curves,
    distributions,
    expectations,
    landscape,
    paper,
    plots,
    variance,
)


def render_page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(style=_asset("report.css"), **values)


def plot_files(results: Results) -> dict[str, str]:
    """Every plot of the report, by file name."""
    saved: dict[str, str] = {}
    render(results, (), saved)
    return saved


def render(
    results: Results, findings: Sequence[Finding], saved: dict[str, str] | None = None
) -> str:
    """The HTML of the report. Each of its plots is also added to `saved`, by file name."""
    svgs = {} if saved is None else saved

    def keep_plot(svg: Markup, name: str) -> str:
        """Gives the plot a file name of its own, which is safe on any system."""
        stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:100].strip("-.")
        file = f"{stem}.svg" if f"{stem}.svg" not in svgs else f"{stem}-{len(svgs)}.svg"
        svgs[file] = str(svg)
        return file

    script = _asset("report.js")
    return render_page(
        "report.html",
        results=results,
        findings=findings,
        anchors={experiment: f"e{i}" for i, experiment in enumerate(results.experiments)},
        keep_plot=keep_plot,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters: list[Callable[..., str]] = [
        *(formatting.number, formatting.span, formatting.percent, formatting.plus_minus),
        *(
            formatting.counted,
            formatting.listed,
            formatting.label,
            formatting.p_value,
            formatting.percent_at_most,
        ),
    ]
    environment.filters.update({each.__name__: each for each in filters})
    environment.globals.update(
        {each.__name__.rpartition(".")[2]: each for each in _MODULES},
        seeds_needed=seeds_needed,
        BUDGETS=comparison.BUDGETS,
        UNFOLDED=UNFOLDED,
        RANKS_PER_PLOT=RANKS_PER_PLOT,
    )
    return environment


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _printable(value: Any) -> Any:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_plain_text else value
