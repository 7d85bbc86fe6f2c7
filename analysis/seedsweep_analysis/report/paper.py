"""The usual table of a paper, methods by data sets with mean ± std (n), in LaTeX and Markdown."""

import re
from collections.abc import Callable, Iterator, Sequence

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


def latex(groups: Sequence[Group]) -> str:
    lines = ["% Needs \\usepackage{booktabs,graphicx}."]
    for caption, cells in _tables(groups, _in_latex, "\\textbf{%s}"):
        header, *rows = (f"{' & '.join(row)} \\\\" for row in cells)
        lines += [
            "\\begin{table}",
            "\\centering\\footnotesize",
            f"\\caption{{{caption}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{l{'c' * (len(cells[0]) - 1)}}}",
            *("\\toprule", header, "\\midrule", *rows, "\\bottomrule"),
            "\\end{tabular}}",
            "\\end{table}",
            "",
        ]
    return "\n".join(lines)


def markdown(groups: Sequence[Group]) -> str:
    lines = []
    for caption, cells in _tables(groups, in_markdown, "**%s**"):
        header, *rows = (f"| {' | '.join(row)} |" for row in cells)
        lines += [caption, "", header, "| --- " * len(cells[0]) + "|", *rows, ""]
    return "\n".join(lines)


def _tables(
    groups: Sequence[Group], escape: Callable[[str], str], bold: str
) -> Iterator[tuple[str, list[list[str]]]]:
    """Each table's caption and rows, the header first, in the format that `escape` writes."""
    for metric, alike in grouped(groups, lambda group: group.metric).items():
        for start in range(0, len(alike), COLUMNS_PER_TABLE):
            columns = alike[start : start + COLUMNS_PER_TABLE]
            rows: dict[str, list[str]] = {}
            for place, group in enumerate(columns, 1):
                for each, name in group.methods.items():
                    row = rows.setdefault(name, [escape(name), *[escape(UNDEFINED)] * len(columns)])
                    row[place] = (bold if each in group.highlighted else "%s") % escape(_cell(each))
            header = ["Method", *(escape(group.name) for group in columns)]
            yield escape(_caption(metric, columns)), [header, *rows.values()]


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


def _in_latex(text: str) -> str:
    return " ".join(printable(text).split()).translate(str.maketrans(_LATEX))


def in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))
