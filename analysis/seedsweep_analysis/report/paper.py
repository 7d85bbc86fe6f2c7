"""For a paper: the table of mean ± std in LaTeX and Markdown, and plots as SVG, PDF and PNG."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from seedsweep_analysis.formatting import (
    UNDEFINED,
    counted,
    exponent,
    listed,
    shortened,
    slug,
    text_of,
)
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.runs.factors import MODEL, first_named, grouped
from seedsweep_analysis.verdicts.ranking import Group
from seedsweep_core.user_text import printable

# More tasks than this do not fit across a page, so they become the rows.
MOST_TASKS_ACROSS = 8
_ROWS_ON_A_PAGE = 55
# This gives 330 dots to the inch in a column of 3.25 inches.
_PNG_SCALE = 3

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        **{
            letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamd', 'lambd')}$"
            for letter in "αβγδεζηθικλμνξπρστυφχψω"
        },
        "Δ": r"$\Delta$",
        "Σ": r"$\Sigma$",
        "Ω": r"$\Omega$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        UNDEFINED: r"\textendash{}",
    }
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$!#@:]")


@dataclass(frozen=True)
class Table:
    label: str
    caption: str
    rows: list[list[tuple[str, bool]]]
    """The header comes first. A cell is its text, and whether that is bold."""

    def lines(self, escape: Callable[[str], str], bold: str, separator: str) -> list[str]:
        return [
            separator.join(bold % escape(text) if best else escape(text) for text, best in row)
            for row in self.rows
        ]


def table_files(groups: Sequence[Group], name: str) -> dict[str, str]:
    return {"table.tex": latex(groups, name), "table.md": markdown(groups, name)}


def plot_files(name: str, svg: str) -> dict[str, bytes]:
    import vl_convert  # It is large, and only these files need it.

    content = svg.encode(errors="replace")
    return {
        f"{name}.svg": content,
        f"{name}.pdf": vl_convert.svg_to_pdf(content.decode()),
        f"{name}.png": vl_convert.svg_to_png(content.decode(), scale=_PNG_SCALE),
    }


def latex(groups: Sequence[Group], name: str = "results") -> str:
    lines, packages = [], "booktabs,graphicx"
    for table in tables(groups, name):
        header, *rows = (f"{row} \\\\" for row in table.lines(_in_latex, "\\textbf{%s}", " & "))
        columns = "l" + "c" * (len(table.rows[0]) - 1)
        caption = f"\\caption{{{_in_latex(table.caption)}}}\n\\label{{{table.label}}}"
        head = ["\\toprule", header, "\\midrule"]
        if len(rows) > _ROWS_ON_A_PAGE:
            packages = "booktabs,graphicx,longtable"
            lines += [f"{{\\footnotesize\\begin{{longtable}}{{{columns}}}", f"{caption} \\\\"]
            lines += [*head, "\\endfirsthead", *head, "\\endhead", *rows, "\\bottomrule"]
            lines += ["\\end{longtable}}", ""]
        else:
            lines += ["\\begin{table}", "\\centering\\footnotesize", caption, "\\smallskip"]
            lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
            lines += [f"\\begin{{tabular}}{{{columns}}}", *head, *rows, "\\bottomrule"]
            lines += ["\\end{tabular}}", "\\end{table}", ""]
    text = "\n".join(lines)
    fonts = "% Its names are not all ASCII, so it may need XeLaTeX or LuaLaTeX.\n"
    return f"% Needs \\usepackage{{{packages}}}.\n{fonts * (not text.isascii())}{text}"


def markdown(groups: Sequence[Group], name: str = "results") -> str:
    lines = []
    for table in tables(groups, name):
        header, *rows = (f"| {row} |" for row in table.lines(in_markdown, "**%s**", " | "))
        rule = "| --- " * len(table.rows[0]) + "|"
        lines += [in_markdown(table.caption), "", header, rule, *rows, ""]
    return "\n".join(lines)


def tables(groups: Sequence[Group], name: str) -> Iterator[Table]:
    """A table for each headline metric. The methods are in order of their average place."""
    alike = grouped(groups, lambda group: (group.metric, bool(group.experiments[0].source)))
    labels: Counter[str] = Counter()
    for (metric, by_source), tasks in alike.items():
        methods = _methods(tasks, name)
        usual_n = Counter(e.distribution.n for e in methods).most_common(1)[0][0]
        cells: dict[str, dict[int, tuple[str, bool]]] = {}
        places: dict[str, list[float]] = {}
        for column, (task, style) in enumerate(zip(tasks, _number_styles(tasks), strict=True)):
            bold = set(task.highlighted)
            for place, each in enumerate(task.experiments):
                cell = _cell(each, style, usual_n), each in bold
                cells.setdefault(methods[each], {})[column] = cell
                places.setdefault(methods[each], []).append((place + 0.5) / len(task.experiments))
        order = sorted(cells, key=lambda method: fmean(places[method]))
        # Methods that ran on the same tasks stay together, below the best of them.
        best_on = {at: row for row, each in [*enumerate(order)][::-1] for at in cells[each]}
        order.sort(key=lambda method: min(best_on[at] for at in cells[method]))
        header = ["Source" if by_source else "Method", *shortened(task.name for task in tasks)]
        rows = [[(text, False) for text in header]]
        for method, short in zip(order, shortened(order), strict=True):
            row = (cells[method].get(column, (UNDEFINED, False)) for column in range(len(tasks)))
            rows.append([(short, False), *row])
        if len(tasks) > max(MOST_TASKS_ACROSS, len(order)):
            rows[0][0] = "Task", False
            rows = [list(row) for row in zip(*rows, strict=True)]
        caption = _caption(tasks, usual_n)
        if len(methods) < len(order) * len(tasks):
            caption += " A dash alone marks a method that was not run on a task."
        label = f"tab:{slug(f'{name} {metric.name}')}"
        labels[label] += 1
        yield Table(label + f"-{labels[label]}" * (labels[label] > 1), caption, rows)


def _methods(tasks: Sequence[Group], fallback: str) -> dict[Experiment, str]:
    """Each experiment's row. One that is alone on its task may be named after that task."""
    methods = {each: name for task in tasks for each, name in task.methods.items()}
    alone = {task.experiments[0]: task.within for task in tasks if len(task.experiments) == 1}
    settings = {
        text_of({k: v for k, v in each.factors.items() if k not in (*within, "experiment")})
        for each, within in alone.items()
    }
    if len(alone) == len(methods) and len(settings) == 1 and len(set(methods.values())) > 1:
        first = next(iter(alone))
        model = first.value(first_named(first.settings, MODEL))
        return dict.fromkeys(methods, text_of(model) or fallback)
    return methods


def _number_styles(tasks: Sequence[Group]) -> list[str]:
    """The same decimals throughout, unless the tasks differ so much in scale that none fit all."""
    decimals = [_decimals(task.experiments) for task in tasks]
    known = [each for each in decimals if each is not None] or [0]
    if max(known) - min(known) <= 2:
        decimals = [max(known)] * len(tasks)
    return [f".{max(each or 0, 0)}f" if abs(each or 0) <= 8 else ".3e" for each in decimals]


def _decimals(experiments: Sequence[Experiment]) -> int | None:
    """Enough for two digits of a typical standard deviation, or else for four of the scores."""
    stats = [each.distribution for each in experiments]
    if spreads := [each.std for each in stats if each.std]:
        return 1 - exponent(median(spreads))
    largest = max(abs(each.mean or 0) for each in stats)
    return 3 - exponent(largest) if largest else None


def _cell(experiment: Experiment, style: str, usual_n: int) -> str:
    stats = experiment.distribution
    numbers = (x for x in (stats.mean, stats.std) if x is not None)
    # A run that blew up must not fill the line with digits.
    text = " ± ".join(format(x, style if abs(x) < 1e9 else ".3e") for x in numbers) or UNDEFINED
    if stats.n == usual_n and not experiment.without_score:
        return text
    unscored = (f", {len(seeds)} {why}" for why, seeds in experiment.unscored.items() if seeds)
    return f"{text} (n={stats.n}{''.join(unscored)})"


def _caption(tasks: Sequence[Group], n: int) -> str:
    experiments = [each for task in tasks for each in task.experiments]
    metric = f"{tasks[0].metric.name} ({tasks[0].metric.direction})"
    spread = " ± standard deviation" * any(each.distribution.n > 1 for each in experiments)
    text = f"Mean{spread} of {metric} over {counted(n, 'seed')}"
    if any(each.distribution.n != n or each.without_score for each in experiments):
        text += ", or over the n seeds with a finite score where a cell says so"
    text += "."
    marked = [bool(task.highlighted) for task in tasks if task.leader]
    where = " on each task" * (len(tasks) > 1)
    if any(marked):
        text += (
            f" Bold marks the best method{where}, and every method that it is not shown to beat "
            "at the 5% level."
        )
    if not all(marked):
        text += " Nothing is bold where the runs cannot show which method is best."
    if picked := [each for each in experiments if each.metric.take == "best"]:
        which = "" if picked == experiments else f" of {listed(each.name for each in picked)}"
        text += f" The score of a run{which} is the best value that it reached during training."
    return text


def _in_latex(text: str) -> str:
    # TeX would join two hyphens into a dash.
    escaped = " ".join(printable(text).split()).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", escaped)


def in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(printable(text).split()))
