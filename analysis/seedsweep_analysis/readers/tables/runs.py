"""Turns one experiment's rows into runs. Options settle empty scores, repeats and short runs."""

import math
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.tables.grouping import Rows, by_option
from seedsweep_analysis.readers.tables.options import Options
from seedsweep_analysis.runs.experiments import Metric, Run, Seed, Status
from seedsweep_analysis.runs.factors import PROBLEM, canonical, grouped
from seedsweep_analysis.stats import LARGEST
from seedsweep_core.errors import InputError


@dataclass
class RunReader:
    """Every sequence has a value for each row of the table."""

    places: Sequence[str]
    seeds: Sequence[Seed]
    statuses: list[Status]
    scores: Mapping[Metric, Sequence[float | None]]
    epoch_scores: Mapping[tuple[int, str], Sequence[float | None]]
    """By epoch and metric."""
    values: dict[str, list[Any]]
    """All other columns."""
    details: Mapping[str, str]
    """The column for `seconds`, `device`, `best_epoch` and `sharpness`, where there is one."""
    progress: Mapping[int, float]
    """How far the runs came, by row, unless the table says that they did not finish."""
    progress_column: str | None
    stated: Collection[int]
    """The rows whose status cell is filled."""
    options: Options
    set_aside: list[str] = field(default_factory=list)
    """The places of rows that another row with the same seed replaced."""

    def metrics(self, rows: Sequence[int]) -> list[Metric]:
        """The metrics that these rows have scores for. The first is the headline metric."""
        finished = [row for row in rows if self.statuses[row] in ("ok", "diverged")] or rows
        found = [
            metric
            for metric, scores in self.scores.items()
            if any(scores[row] is not None for row in finished)
        ]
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

    def finished(self) -> list[int]:
        return [row for row, status in enumerate(self.statuses) if status in ("ok", "diverged")]

    def varies(self, column: str, experiments: Iterable[Sequence[int]]) -> bool:
        """Whether the column has more than one value within any of these groups of rows."""
        cells = self.values[column]
        return any(len({cells[row] for row in rows} - {None}) > 1 for rows in experiments)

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
        if len(rows) == 1:
            return rows[0]
        finished = [row for row in rows if self.statuses[row] in ("ok", "diverged")]
        if len(finished) > 1 and "repeats" not in self.options:
            raise self._repeated(name, finished[0], finished[1], by)
        chosen = (finished or rows)[0 if self.options.get("repeats") == "first" else -1]
        self.set_aside += [self.places[row] for row in rows if row != chosen]
        return chosen

    def _short(self, rows: Sequence[int]) -> list[int]:
        """The rows that ended before the step that most runs reached, or else before half the
        longest.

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
        doubt = "and the table does not say whether it finished"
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
        headline = self.scores[metrics[0]][row]
        if run.status == "ok" and headline is None:
            if "missing" not in self.options:
                scored = shlex.quote(f"{metrics[0].name}!=,NA")
                log = f" If it is a step of a log, keep only the scores with --where {scored}."
                raise InputError(
                    f"{self.places[row]}: seed {run.seed} has no {metrics[0].name}. Say what an "
                    "empty score means: --missing failed (the run crashed) or --missing diverged "
                    "(its score was not finite)." + log * bool(self.progress_column)
                )
            run.status = self.options["missing"]
        elif run.status == "ok" and headline is not None and not abs(headline) <= LARGEST:
            run.status = "diverged"
        # The score of a run that did not finish is a partial one, and counts nowhere.
        if run.status in ("ok", "diverged"):
            found = {m.name: x for m in metrics if (x := self.scores[m][row]) is not None}
            run.scores = {metrics[0].name: math.nan, **found}
            run.epoch_scores = self._scores_by_epoch(row)
            sharpness = details.get("sharpness")
            run.sharpness = sharpness if isinstance(sharpness, int | float) else None
        return run

    def _scores_by_epoch(self, row: int) -> dict[int, dict[str, float]]:
        found: dict[int, dict[str, float]] = {}
        for (epoch, metric), scores in self.epoch_scores.items():
            if (score := scores[row]) is not None:
                found.setdefault(epoch, {})[metric] = score
        return found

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
