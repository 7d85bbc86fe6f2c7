"""A run that was trained again, against its stored record and among the other seeds."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from markupsafe import Markup

from seedsweep_analysis.formatting import counted, exactly, listed
from seedsweep_analysis.outputs import plots, report
from seedsweep_analysis.questions.length import series_bands
from seedsweep_analysis.runs.experiments import Experiment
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
        """In every score, and in every value of every series."""
        return all(
            getattr(self.stored, part) == getattr(self.again, part)
            for part in ("status", "metrics", "series", "epoch_metrics", "best_epoch")
        )

    @cached_property
    def circumstances(self) -> dict[str, tuple[Any, Any]]:
        """Those that differ, as they were then and as they are now."""
        then, now = ({"device": r.device, **r.environment} for r in (self.stored, self.again))
        pairs = {name: (then.get(name, _UNKNOWN), now.get(name, _UNKNOWN)) for name in then | now}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    @cached_property
    def sentences(self) -> list[str]:
        run = f"Seed {self.stored.seed} of {self.experiment.name}"
        scores = listed(
            f"{name} {exactly(self.again.metrics.get(name))}"
            + f" against {exactly(was)} stored" * (was != self.again.metrics.get(name))
            for name, was in self.stored.metrics.items()
        )
        scores = scores or f"status {self.again.status}, and {self.stored.status} as stored"
        if self.identical:
            return [f"{run} is identical, bit for bit: {scores}.", *self._standing(), *self.notes]
        changes = (f"{name} ({was}, now {now})" for name, (was, now) in self.circumstances.items())
        cause = (
            f"These differ from the stored run, and can change the rounding: {listed(changes, 9)}."
            if self.circumstances
            else "Its device and recorded versions are the same. Look for a generator that the "
            "seed does not reach, or for a package that has changed."
        )
        verdict = f"{run} is not identical: {scores}.{self._parting()}"
        return [verdict, cause, *self._standing(), *self.notes]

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
        page = report.render_page("replay.html", replay=self, curves=self._curves())
        return {
            "report.html": page.encode(errors="replace"),
            "summary.json": (json.dumps(self.summary(), indent=1) + "\n").encode(),
        }

    def _curves(self) -> list[Markup]:
        name, seed = self.experiment.name, self.stored.seed
        others = Experiment(
            name, {}, self.experiment.metrics, [r for r in self.experiment.runs if r.seed != seed]
        )
        bands = series_bands(others, self.again.series, least=1)
        return [
            plots.among_others(values, bands.get(series, []), f"seed {seed} of {name}", series)
            for series, values in self.again.series.items()
            if len(values) > 1 or series in ("train_loss", "val_loss")
            if any(value is not None for value in values)
        ]

    def _standing(self) -> list[str]:
        losses = self.experiment.losses
        own, metric = losses[self.stored.seed], self.experiment.metric.name
        better = sum(loss < own for loss in losses.values())
        if math.isinf(own) or len(losses) == 1:
            return []
        return [f"By {metric} it ranks {better + 1} of {counted(len(losses), 'stored seed')}."]

    def _parting(self) -> str:
        for name, values in self.stored.series.items():
            pairs = zip(values, self.again.series.get(name, ()), strict=False)
            if epoch := next((n for n, (a, b) in enumerate(pairs, 1) if a != b), None):
                return f" Its {name} first differs at epoch {epoch}."
        return ""
