"""The columns that Weights & Biases, MLflow, Slurm and training scripts write."""

import ast
import re
from collections.abc import Collection, Iterable
from typing import Any

from seedsweep_analysis.formatting import without_prefix
from seedsweep_analysis.readers.files import from_records
from seedsweep_analysis.readers.table import CONFIGURED, MEASURED, STATUS, Table
from seedsweep_analysis.runs.experiments import Status
from seedsweep_analysis.runs.factors import RUN_DIR, SHARPNESS, canonical, first_named
from seedsweep_core.errors import InputError
from seedsweep_core.layout import LEADING_COLUMNS

# Names as `canonical` spells them.
STATE = ("status", "state", "runstatus", "runstate", "jobstate")
SECONDS = ("seconds", "runtime", "fittime", "traintime", "trainingtime")
DEVICE = ("device", "gpu", "gpumodel", "gputype", "gpuname")
PROGRESS = (
    *("step", "globalstep", "trainerglobalstep", "trainglobalstep", "iteration", "timestepstotal"),
    *("trainingiteration", "epoch", "trainepoch"),
)

_STATES: dict[Status, str] = {
    "ok": "ok finished completed complete success succeeded successful done passed",
    "diverged": "diverged nan",
    "failed": "failed fail failure crashed killed error cancelled canceled aborted interrupted "
    "timeout preempted oom outofmemory nodefail pruned",
    "missing": "missing running pending queued scheduled preempting",
}
_STATUS_OF = {word: status for status, words in _STATES.items() for word in words.split()}

_BOOKKEEPING = (
    *("jobid", "artifacturi", "host", "hostname", "node", *DEVICE, "gpucount", "seedother"),
    *("bestepoch", "stoppedepoch", "created", "updated", canonical(SHARPNESS), canonical(RUN_DIR)),
)
_ANNOTATIONS = (
    *("id", "runid", "experimentid", "user", "sweep", "commit", "github", "sourcename"),
    *("sourcetype", "note", "notes", "remark", "remarks", "comment", "comments"),
)
_ABOUT_TIME = re.compile(
    r"\b((run|wall|date)?time|timestamp|date|duration|elapsed|seconds|at)( (s|ms|sec|utc))?$"
)
_LIKE_A_SCORE = re.compile(r"\b(loss|acc|accuracy|f1|auc|mae|r?mse|error|score|ppl|reward|stderr)$")


def statuses(table: Table) -> list[Status]:
    """An empty cell, as in a file that has no such column, counts as finished."""
    known, cells = {}, table.columns.get(STATUS, [""] * len(table.places))
    for cell in dict.fromkeys(cells):
        # Slurm writes `CANCELLED by 1234`.
        word = canonical(cell.partition(" by ")[0]) or "ok"
        if word not in _STATUS_OF:
            raise InputError(
                f"{table.place_of(STATUS, cell)}: status is '{cell[:60]}', which is not a run's "
                "state such as finished or crashed. Name the right column with --status COLUMN, "
                "or give --status none."
            )
        known[cell] = _STATUS_OF[word]
    return [known[cell] for cell in cells]


def progress_column(columns: Iterable[str]) -> str | None:
    return first_named((c for c in columns if not c.startswith(CONFIGURED)), PROGRESS)


def is_bookkeeping(column: str, numeric: bool) -> bool:
    """Whether a tracker has logged the column, or it says when and where a run took place."""
    return (
        column.startswith(MEASURED)
        or without_prefix(column).startswith("_")
        or canonical(column) in _BOOKKEEPING
        or (numeric and column.startswith("Unnamed: "))  # Row numbers that pandas saved twice.
        or (not numeric and bool(_ABOUT_TIME.search(_words(column))))
    )


def is_annotation(column: str, columns: Collection[str]) -> bool:
    """Whether it is what people or trackers note about a run, which may yet name its method."""
    # Outside an export of Weights & Biases, an agent is the method.
    agent = column == "Agent" and "Sweep" in columns
    return agent or canonical(column) in _ANNOTATIONS or column.startswith("tags.mlflow.")


def is_named_like_a_measurement(column: str) -> bool:
    counts = canonical(column) in PROGRESS or bool(_ABOUT_TIME.search(_words(column)))
    return is_named_like_a_score(column) or (counts and not column.startswith(CONFIGURED))


def is_named_like_a_score(column: str) -> bool:
    return not column.startswith(CONFIGURED) and bool(_LIKE_A_SCORE.search(_words(column)))


def _words(column: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*", column.removesuffix(",none"))).lower()


def own_settings(table: Table, metrics: Collection[str]) -> list[str] | None:
    """In seedsweep's own results.csv, the factors stand between the status and the scores."""
    columns = list(table.columns)
    if tuple(columns[: len(LEADING_COLUMNS)]) != LEADING_COLUMNS or "seconds" not in columns:
        return None
    end = min(columns.index(column) for column in (*metrics, "seconds") if column in columns)
    return columns[len(LEADING_COLUMNS) : end]


def unpack_dictionaries(table: Table) -> None:
    """The export script of Weights & Biases puts the settings in one cell, the scores in one."""
    for column in ("config", "summary"):
        cells = table.columns.get(column, [])
        if cells and all(cell.startswith("{") for cell in cells):
            del table.columns[column]
            rows = zip(table.places, cells, strict=True)
            unpacked = from_records((at, {column: _literal(cell, at)}) for at, cell in rows)
            table.columns |= unpacked.columns


class _NamesAsText(ast.NodeTransformer):
    """Python prints `nan` and `inf`, and JSON `true` and `null`, none of which is a literal."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(None if node.id == "null" else node.id)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self.visit_Name(node.operand) if isinstance(node.operand, ast.Name) else node


def _literal(cell: str, place: str) -> Any:
    try:
        return ast.literal_eval(_NamesAsText().visit(ast.parse(cell, mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise InputError(f"{place}: cannot read the dictionary '{cell[:60]}'.") from None
