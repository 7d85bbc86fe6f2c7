"""report.html: one page that needs no network. The templates beside this file lay it out."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from seedsweep_analysis import formatting as wording
from seedsweep_analysis.outputs import paper, plots
from seedsweep_analysis.questions import landscape, length
from seedsweep_analysis.questions import variance as sources
from seedsweep_analysis.runs import failures as checks
from seedsweep_analysis.sentences import comparisons as trust
from seedsweep_analysis.sentences import findings
from seedsweep_analysis.stats import comparison
from seedsweep_core.user_text import printable

if TYPE_CHECKING:
    from seedsweep_analysis.analysis import Analysis

# With more experiments or groups than this, their details start folded.
UNFOLDED = 6
RANKS_PER_PLOT = 15


def render(analysis: "Analysis") -> str:
    return _render(analysis, {})


def render_page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(style=_asset("report.css"), **values)


def figure_files(analysis: "Analysis") -> dict[str, str]:
    """Every plot of the report, by file name."""
    figures: dict[str, str] = {}
    _render(analysis, figures)
    return figures


def _render(analysis: "Analysis", figures: dict[str, str]) -> str:
    def keep_figure(svg: Markup, name: str) -> str:
        """Gives the plot a file name of its own, which is safe on any system."""
        stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:100].strip("-.")
        file = f"{stem}.svg" if f"{stem}.svg" not in figures else f"{stem}-{len(figures)}.svg"
        figures[file] = str(svg)
        return file

    script = _asset("report.js")
    return render_page(
        "report.html",
        analysis=analysis,
        anchors={experiment: f"e{i}" for i, experiment in enumerate(analysis.experiments)},
        keep_figure=keep_figure,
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
        *(wording.number, wording.span, wording.percent, wording.plus_minus),
        *(wording.counted, wording.listed, wording.label, wording.p_value, wording.percent_at_most),
    ]
    environment.filters.update({each.__name__: each for each in filters})
    environment.globals.update(
        checks=checks,
        findings=findings,
        landscape=landscape,
        length=length,
        paper=paper,
        plots=plots,
        sources=sources,
        trust=trust,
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
