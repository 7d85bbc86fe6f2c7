"""Turns one experiment's rows into runs. Options settle empty scores, repeats and short runs."""

import math
import shlex
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import trackers
from seedsweep_analysis.readers.grouping import Rows, by_option
from seedsweep_analysis.readers.options import Options
from seedsweep_analysis.readers.seeds import read_seeds
from seedsweep_analysis.readers.table import LOG, SEED, STATUS, Table, read_scores, read_settings
from seedsweep_analysis.runs.experiments import Metric, Run
from seedsweep_analysis.runs.factors import (
    AT_EPOCH,
    PROBLEM,
    RUN_DIR,
    SHARPNESS,
    canonical,
    first_named,
    grouped,
)
from seedsweep_analysis.stats import LARGEST
from seedsweep_core.errors import InputError

_DETAILS = {"seconds": trackers.SECONDS, "device": trackers.DEVICE, "best_epoch": ["bestepoch"]}
_DETAILS["sharpness"] = [canonical(SHARPNESS)]


class RunReader:
    """Every list has a value for each row of the table."""

    def __init__(self, table: Table, metrics: Sequence[Metric], options: Options) -> None:
        self.table, self.options, self.places = table, options, table.places
        decimal, names = options.get("decimal"), [metric.name for metric in metrics]
        at_epochs = list(filter(None, map(AT_EPOCH.fullmatch, table.columns)))
        taken = {SEED, STATUS, LOG, *names, *(each[0] for each in at_epochs)}
        self.values = {
            c: read_settings(cells, decimal) for c, cells in table.columns.items() if c not in taken
        }
        self.statuses, self.seeds = trackers.statuses(table), read_seeds(table)
        self.scores = {metric: read_scores(table, metric.name, decimal) for metric in metrics}
        self.epoch_scores = {
            (int(each[2]), name): read_scores(table, each[0], decimal)
            for each in at_epochs
            for name in names
            if canonical(each[1]) == canonical(name)
        }
        self.details = {key: c for key, x in _DETAILS.items() if (c := first_named(self.values, x))}
        self.own_settings = trackers.own_settings(table, names)
        # A sweep has seen each of its runs end, so its own table needs no measure of progress.
        measured = self.values if self.own_settings is None else {}
        self.progress_column = table.axis or trackers.progress_column(measured)
        self.progress = {
            row: step
            for row, step in enumerate(self.values.get(self.progress_column or "", ()))
            if isinstance(step, int | float) and self.statuses[row] == "ok"
        }
        self.values.pop(table.axis or "", None)
        self.stated = {row for row, cell in enumerate(table.columns.get(STATUS, ())) if cell}
        # The places of rows that another row with the same seed replaced.
        self.set_aside: list[str] = []

    def metrics(self, rows: Sequence[int]) -> list[Metric]:
        """The metrics that these rows have scores for. The first is the headline metric."""
        rows = self.finished(rows) or rows
        found = [m for m, scores in self.scores.items() if any(scores[r] is not None for r in rows)]
        return found or list(self.scores)[:1]

    def runs(
        self, name: str, rows: Sequence[int], metrics: Sequence[Metric], by: Sequence[str]
    ) -> list[Run]:
        measured = self.progress_column not in by
        if measured and self.options.get("short") == "failed":
            for row in self._short(rows):
                self.statuses[row] = "failed"
        attempts = grouped(rows, self.seeds.__getitem__).values()
        chosen = [self._choose(name, same, by) for same in attempts]
        if measured and self.options.get("short") != "finished" and (short := self._short(chosen)):
            if "short" not in self.options:
                raise self._stopped_early(short, chosen)
            for row in short:
                self.statuses[row] = "failed"
        return [self._run(row, metrics) for row in chosen]

    def finished(self, rows: Iterable[int] | None = None) -> list[int]:
        rows = range(len(self.places)) if rows is None else rows
        return [row for row in rows if self.statuses[row] in ("ok", "diverged")]

    def shared(self, column: str, name: str, rows: Sequence[int], by: Sequence[str]) -> Any:
        """The one value of a column, such as the data set, that an experiment must not mix."""
        found = dict.fromkeys(x for row in rows if (x := self.values[column][row]) is not None)
        if len(found) > 1:
            raise InputError(
                f"'{name}' mixes runs whose {column} is {listed(found, 3)}. "
                f"Give {by_option([*by, column])} to keep them apart."
                + " If it only counts the runs, give --within none."
                * (canonical(column) in PROBLEM)
            )
        return next(iter(found), None)

    def _choose(self, name: str, rows: list[int], by: Sequence[str]) -> int:
        """As in a sweep, a run that finished replaces the attempts that did not."""
        finished = self.finished(rows)
        if len(finished) > 1 and "repeats" not in self.options:
            raise self._repeated(name, finished[0], finished[1], by)
        chosen = (finished or rows)[0 if self.options.get("repeats") == "first" else -1]
        self.set_aside += [self.places[row] for row in rows if row != chosen]
        return chosen

    def _short(self, rows: Sequence[int]) -> list[int]:
        """The rows that ended before the step that most runs reached, or before half the longest.

        A tracker also marks a run as `finished` if it caught its error or was stopped by hand, so
        such a run is short if it is less than half as long as the median run.
        """
        reached = {row: self.progress[row] for row in rows if row in self.progress}
        longest = max(reached.values(), default=0)
        at_the_end = sum(step == longest for step in reached.values())
        enough = longest if at_the_end >= max(2, len(reached) / 2) else longest / 2
        far_short = median(reached.values() or [0]) / 2
        headline = self.scores[self.metrics(rows)[0]] if reached else []
        # A run that stopped on a score that is not finite has diverged.
        return [
            row
            for row, step in reached.items()
            if step < (far_short if row in self.stated else enough)
            and math.isfinite(headline[row] or 0)
        ]

    def _stopped_early(self, short: Sequence[int], rows: Sequence[int]) -> InputError:
        first, longest = short[0], max(self.progress.get(row, 0) for row in rows)
        others = f" So did {listed((self.places[row] for row in short[1:]), 3)}." * (len(short) > 1)
        doubt = "and nothing says whether it finished"
        if first in self.stated:
            doubt = "although its status says that it finished"
        return InputError(
            f"{self.places[first]}: this run stopped at {self.progress_column} "
            f"{self.progress[first]}, while another reached {longest}, {doubt}.{others} Give "
            "--short failed if such runs crashed or are still going, or --short finished if they "
            "were meant to stop early."
        )

    def _run(self, row: int, metrics: Sequence[Metric]) -> Run:
        details = {name: self.values[column][row] for name, column in self.details.items()}
        seconds, best_epoch = details.get("seconds"), details.get("best_epoch")
        run = Run(
            seed=self.seeds[row],
            status=self.statuses[row],
            seconds=seconds if isinstance(seconds, int | float) else None,
            device=device if isinstance(device := details.get("device"), str) else "",
            best_epoch=best_epoch if isinstance(best_epoch, int) else None,
        )
        if self.progress_column and row in self.progress:
            run.reached = self.progress_column, self.progress[row]
        if LOG in self.table.columns:
            own = self.table.logs[self.table.columns[LOG][row]]
            run.axis, run.steps, run.series = own.axis, own.steps, own.series
            run.run_dir = self.table.columns[RUN_DIR][row] if RUN_DIR in self.values else ""
        headline = self.scores[metrics[0]][row]
        if run.status == "ok" and headline is None:
            if "missing" not in self.options:
                scored = shlex.quote(f"{metrics[0].name}!=,NA")
                log = f" If it is a step of a log, keep only the scores with --where {scored}."
                raise InputError(
                    f"{self.places[row]}: seed {run.seed} has no {metrics[0].name}. Say what an "
                    "empty score means: --missing failed (the run crashed) or --missing diverged "
                    "(its score was not finite)."
                    + log
                    * bool(self.progress_column and not self.table.axis)
                )
            run.status = self.options["missing"]
        elif run.status == "ok" and headline is not None and not abs(headline) <= LARGEST:
            run.status = "diverged"
        # The score of a run that did not finish is a partial one, and counts nowhere.
        if run.status in ("ok", "diverged"):
            found = {m.name: x for m in metrics if (x := self.scores[m][row]) is not None}
            run.scores = {metrics[0].name: math.nan, **found}
            by_epoch: dict[int, dict[str, float]] = {}
            for (epoch, metric), scores in self.epoch_scores.items():
                if (score := scores[row]) is not None:
                    by_epoch.setdefault(epoch, {})[metric] = score
            run.epoch_scores, sharpness = by_epoch, details.get("sharpness")
            run.sharpness = sharpness if isinstance(sharpness, int | float) else None
        return run

    def _repeated(self, name: str, first: int, second: int, by: Sequence[str]) -> InputError:
        apart = ""
        if columns := Rows(self.values, self.seeds, self.finished()).separating(by):
            apart = (
                f"The rows differ in {listed(columns[len(by) :])}; if they are different "
                f"experiments, give {by_option(columns)}. "
            )
        return InputError(
            f"Seed {self.seeds[first]} is repeated in '{name}': {self.places[first]} and "
            f"{self.places[second]}. {apart}If one is a rerun, give --repeats first "
            "or --repeats last."
        )
