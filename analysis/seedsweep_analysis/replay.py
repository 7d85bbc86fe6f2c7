"""Compares a run that was trained again with its stored record, and with the other seeds."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from seedsweep_analysis.questions.curves import curve_of, values_of
from seedsweep_analysis.report import page
from seedsweep_analysis.report.curve_plots import among_others
from seedsweep_analysis.report.sentences.replay import on_replay
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.sweep import run_of
from seedsweep_core.records import RunRecord

_UNKNOWN = "not recorded"


@dataclass
class Replay:
    experiment: Experiment
    stored: RunRecord
    again: RunRecord
    notes: list[str]

    @property
    def identical(self) -> bool:
        """Whether the two runs agree in every score, and in every value of every series."""
        return all(
            getattr(self.stored, part) == getattr(self.again, part)
            for part in ("status", "metrics", "series", "epoch_metrics", "best_epoch")
        )

    @cached_property
    def circumstances(self) -> dict[str, tuple[Any, Any]]:
        """The device and package versions that differ, each with its old and its new value."""
        then, now = ({"device": r.device, **r.environment} for r in (self.stored, self.again))
        pairs = {name: (then.get(name, _UNKNOWN), now.get(name, _UNKNOWN)) for name in then | now}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    @cached_property
    def sentences(self) -> list[str]:
        changes = None if self.identical else self.circumstances
        return [*on_replay(self.experiment, self.stored, self.again, changes), *self.notes]

    def summary(self) -> dict[str, Any]:
        return {
            "experiment": self.experiment.name,
            "seed": self.stored.seed,
            "identical": self.identical,
            "stored": self.stored.model_dump(mode="json"),
            "replayed": self.again.model_dump(mode="json"),
            "differences": self.circumstances,
            "findings": self.sentences,
        }

    def outputs(self) -> dict[str, bytes]:
        html = page.TEMPLATES.get_template("replay.html").render(replay=self, curves=self._curves())
        return {
            "report.html": html.encode(errors="replace"),
            "summary.json": (json.dumps(self.summary(), indent=1) + "\n").encode(),
        }

    def _curves(self) -> list[Markup]:
        others = [run for run in self.experiment.runs if run.seed != self.stored.seed]
        run = run_of(self.again, self.experiment.metric, [], self.experiment.runs[0].axis)
        name = self.experiment.name
        return [
            among_others(run, series, curve_of(others, series), name, run.best_epoch)
            for series, values in self.again.series.items()
            if len(values) > 1 or series in ("train_loss", "val_loss")
            if np.isfinite(values_of(run, series)[1]).any()
        ]
