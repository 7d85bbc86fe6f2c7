"""results.csv: a row per run. `seedsweep analyze` reads it back and gets the same statistics."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from seedsweep_analysis.formatting import text_of
from seedsweep_analysis.runs.experiments import Experiment, Run
from seedsweep_analysis.runs.factors import RUN_DIR, SHARPNESS
from seedsweep_core.layout import LEADING_COLUMNS
from seedsweep_core.user_text import quoted


def render(experiments: Sequence[Experiment]) -> str:
    factors = _union(experiment.factors for experiment in experiments)
    metrics = _union((metric.name for metric in each.metrics) for each in experiments)
    extras = [name for experiment in experiments for name in experiment.traits]
    runs = [run for experiment in experiments for run in experiment.runs]
    extras += ["device"] * any(run.device for run in runs)
    extras += ["best_epoch"] * any(run.best_epoch is not None for run in runs)
    extras += [SHARPNESS] * any(run.sharpness is not None for run in runs)
    extras += _union(map(_by_epoch, runs))
    columns = _union([LEADING_COLUMNS, factors, metrics, ["seconds"], extras, [RUN_DIR]])
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\r\n")
    writer.writerow({column: _cell(column) for column in columns})
    for experiment in experiments:
        shared = {**experiment.settings, "experiment": experiment.name}
        cells = {column: _cell(value) for column, value in shared.items()}
        for run in experiment.runs:
            row = {
                "seconds": run.seconds,
                "device": _cell(run.device),
                "best_epoch": run.best_epoch,
                SHARPNESS: run.sharpness,
                **_by_epoch(run),
                RUN_DIR: _cell(run.run_dir),
            }
            row = {column: value for column, value in row.items() if column not in factors}
            row |= {**run.scores, "seed": _cell(run.seed), "status": run.status}
            writer.writerow(cells | row)
    return text.getvalue()


def _by_epoch(run: Run) -> dict[str, float]:
    return {
        f"{metric}@epoch{epoch}": score
        for epoch, scores in run.epoch_scores.items()
        for metric, score in scores.items()
    }


def _cell(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else text_of(value)


def _union(names: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for some in names for name in some))
