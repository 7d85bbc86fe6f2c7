"""The usual table of a paper, methods by data sets with mean ± std (n), in LaTeX and Markdown."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from seedsweep_analysis.formatting import UNDEFINED, listed, plus_minus
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.verdicts.ranking import Group
from seedsweep_core.user_text import printable

COLUMNS_PER_TABLE = 4

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    UNDEFINED: "--",
}
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$!#@:]")


@dataclass(frozen=True)
class _Table:
    caption: str
    header: list[str]
    rows: list[list[tuple[str, bool]]]
    """Each cell's text, and whether it is bold."""

    def lines(self, escape: Callable[[str], str], bold: str, separator: str) -> list[str]:
        return [
            separator.join(bold % escape(text) if best else escape(text) for text, best in row)
            for row in [[(name, False) for name in self.header], *self.rows]
        ]


def latex(groups: Sequence[Group]) -> str:
    lines = ["% Needs \\usepackage{booktabs,graphicx}."]
    for table in _tables(groups):
        header, *rows = (f"{row} \\\\" for row in table.lines(_in_latex, "\\textbf{%s}", " & "))
        lines += [
            "\\begin{table}",
            "\\centering\\footnotesize",
            f"\\caption{{{_in_latex(table.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}",
            *("\\toprule", header, "\\midrule", *rows, "\\bottomrule"),
            "\\end{tabular}}",
            "\\end{table}",
            "",
        ]
    return "\n".join(lines)


def markdown(groups: Sequence[Group]) -> str:
    lines = []
    for table in _tables(groups):
        header, *rows = (f"| {row} |" for row in table.lines(in_markdown, "**%s**", " | "))
        rule = "| --- " * len(table.header) + "|"
        lines += [in_markdown(table.caption), "", header, rule, *rows, ""]
    return "\n".join(lines)


def _tables(groups: Sequence[Group]) -> Iterator[_Table]:
    for metric, alike in grouped(groups, lambda group: group.metric).items():
        for start in range(0, len(alike), COLUMNS_PER_TABLE):
            columns = alike[start : start + COLUMNS_PER_TABLE]
            cells = [
                {
                    name: (_cell(each), each in group.highlighted)
                    for each, name in group.methods.items()
                }
                for group in columns
            ]
            methods = dict.fromkeys(method for column in cells for method in column)
            yield _Table(
                caption=_caption(metric, columns),
                header=["Method", *(group.name for group in columns)],
                rows=[
                    [(method, False), *(column.get(method, (UNDEFINED, False)) for column in cells)]
                    for method in methods
                ],
            )


def _caption(metric: Metric, groups: Sequence[Group]) -> str:
    experiments = [each for group in groups for each in group.experiments]
    text = f"Mean ± standard deviation of {metric.name} ({metric.direction}) over n seeds with a "
    text += "finite score."
    marked = [bool(group.highlighted) for group in groups if group.leader]
    if any(marked):
        text += (
            " Bold marks the first place in a column, and every method that it is not shown to "
            "beat at the 5% level."
        )
    if not all(marked):
        text += " A column has no bold where its runs cannot establish a first place."
    if picked := [each for each in experiments if each.metric.take == "best"]:
        which = "" if picked == experiments else f" of {listed(each.name for each in picked)}"
        text += f" The score of a run{which} is the best value that it reached during training."
    return text


def _cell(experiment: Experiment) -> str:
    stats = experiment.distribution
    unscored = (f", {len(seeds)} {why}" for why, seeds in experiment.unscored.items() if seeds)
    return f"{plus_minus(stats.mean, stats.std)} (n={stats.n}{''.join(unscored)})"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _in_latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


def in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
