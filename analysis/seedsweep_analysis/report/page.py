"""report.html: one page that needs no network. The templates beside this file lay it out."""

import base64
import hashlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain, islice, zip_longest
from typing import Any

import jinja2
from markupsafe import Markup

from seedsweep_analysis import formatting
from seedsweep_analysis.questions import curves, variance
from seedsweep_analysis.report import (
    curve_plots,
    overall_plots,
    paper,
    plots,
    prediction_plots,
    svg,
)
from seedsweep_analysis.report.sentences import (
    Evidence,
    Finding,
    caveats,
    comparisons,
    distributions,
    expectations,
    overall,
    predictions,
    recommendation,
    worst_seed,
)
from seedsweep_analysis.results import Results
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats.comparison import BUDGETS
from seedsweep_analysis.stats.distribution import seeds_needed
from seedsweep_analysis.verdicts.ranking import Group
from seedsweep_core.user_text import printable

# These keep the page under 10 MB.
MOST_IN_DETAIL, MOST_OVERALL, MOST_ROWS, MOST_PLOT_BYTES = 200, 12, 2000, 4_000_000

# The templates call the functions of these modules, as in `plots.density(experiment)`.
_MODULES = (
    overall,
    overall_plots,
    caveats,
    comparisons,
    curve_plots,
    curves,
    distributions,
    expectations,
    paper,
    plots,
    prediction_plots,
    predictions,
    recommendation,
    svg,
    variance,
    worst_seed,
)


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
    optimized=False,  # Each template is compiled to be rendered once, so that would only cost time.
)
TEMPLATES.filters.update(inspect.getmembers(formatting, inspect.isfunction))
TEMPLATES.globals.update({each.__name__.rpartition(".")[2]: each for each in _MODULES})
TEMPLATES.globals.update(
    zip=zip,
    seeds_needed=seeds_needed,
    BUDGETS=BUDGETS,
)


@dataclass
class Page:
    """What one rendering shows. Whatever grows with the input has a limit, and so has the page."""

    results: Results
    sections: dict[str, str] = field(default_factory=dict)
    """The name in the menu of each section that was rendered, by its anchor."""
    plots: dict[str, str] = field(default_factory=dict)
    """Each plot by its file name, without the extension."""
    plot_bytes: int = 0

    @cached_property
    def shown(self) -> list[tuple[Group, Sequence[Experiment]]]:
        """The groups that are shown in detail, each with its best experiments."""
        groups = self.results.groups
        if len(self.results.experiments) <= MOST_IN_DETAIL:
            return [(group, group.experiments) for group in groups]
        each = max(5, MOST_IN_DETAIL // len(groups))
        best = [(group, group.experiments[:each]) for group in groups[:MOST_IN_DETAIL]]
        totals = accumulate(len(members) for _, members in best)
        return best[: sum(total <= MOST_IN_DETAIL for total in totals)]

    @cached_property
    def tabled(self) -> Sequence[Experiment]:
        """The experiments in the table: all of them, or else the best of each group."""
        if len(self.results.experiments) <= MOST_ROWS:
            return self.results.experiments
        by_place = zip_longest(*(group.experiments for group in self.results.groups))
        return [*islice(filter(None, chain.from_iterable(by_place)), MOST_ROWS)]

    @cached_property
    def _anchors(self) -> dict[int, str]:
        cards = (each for _, members in self.shown for each in members)
        compared = (group for group, _ in self.shown if group.comparisons)
        anchors = {id(each): f"e{number}" for number, each in enumerate(cards)}
        across_tasks = self.results.overall[:MOST_OVERALL]
        anchors |= {id(each): f"o{number}" for number, each in enumerate(across_tasks)}
        return anchors | {id(group): f"g{number}" for number, group in enumerate(compared)}

    def anchor(self, target: Evidence) -> str:
        """Where the page shows it, or "" if nowhere. A section counts once it is rendered."""
        if isinstance(target, str):
            return target if target in self.sections else ""
        return self._anchors.get(id(target), "")

    def keep(self, svg: Markup, name: str) -> str:
        """Gives the plot a file name of its own. Returns that, or "" if the page is full."""
        stem = formatting.slug(name)
        while stem in self.plots:
            stem += f"-{len(self.plots)}"
        self.plots[stem] = str(svg)
        self.plot_bytes += len(svg.encode(errors="replace"))
        return stem if self.plot_bytes <= MOST_PLOT_BYTES else ""

    def render(self, findings: Sequence[Finding]) -> str:
        script = Markup(TEMPLATES.get_template("report.js").render())
        return TEMPLATES.get_template("report.html").render(
            page=self,
            results=self.results,
            findings=findings,
            script=script,
            MOST_IN_DETAIL=MOST_IN_DETAIL,
            MOST_OVERALL=MOST_OVERALL,
            MOST_ROWS=MOST_ROWS,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def render(results: Results, findings: Sequence[Finding]) -> str:
    return Page(results).render(findings)


def plots_of(results: Results) -> dict[str, str]:
    """The SVG of each plot in the report, by file name without the extension."""
    page = Page(results)
    page.render(())
    return page.plots
