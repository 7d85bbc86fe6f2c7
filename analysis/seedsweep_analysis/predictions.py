"""The test predictions that a sweep kept: where they are, and what they show."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from seedsweep_analysis.questions.ensembles import SeedsTogether, accumulator_for
from seedsweep_analysis.readers.predictions import Array, accuracies_in, agrees, read_predictions
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.store import Store
from seedsweep_core.values import file_name

_REGRESSION_METRICS = {"mae", "mse", "rmse", "r2", "mape"}
WHAT_PREDICT_RETURNS = (
    '`predict` should return a dict such as {"logits": ..., "targets": ...}, with the classes on '
    'the last axis, or with "probabilities" or (for labels and numbers) "predictions" as its key'
)


@dataclass(eq=False)
class KeptPredictions:
    experiment: Experiment
    planned: PlannedExperiment
    keys: dict[int, str]
    """By seed, for the runs that have a score and a file of predictions."""
    store: Store = field(repr=False)

    @property
    def seeds_without(self) -> list[int]:
        """The seeds that have a score, but no predictions."""
        return [int(run.seed) for run in self.experiment.scored if run.seed not in self.keys]

    @property
    def files(self) -> dict[str, str]:
        """Keys in the store by their paths below the output folder, which never change content."""
        task, name = self.planned.task, file_name(self.planned.name)
        folder = f"predictions/{name}-{self.planned.fingerprint[:8]}"
        files = {f"{folder}/seed-{PurePosixPath(key).name}": key for key in self.keys.values()}
        if files and task.kind == "engine":
            for kind, digest in {"split": task.split, "scaling": task.scaling}.items():
                if digest:
                    files[f"{folder}/{kind}-{digest[:8]}.npz"] = layout.data_key(digest)
        return files

    @property
    def together(self) -> SeedsTogether | None:
        """None with fewer than two seeds' predictions, or with a `problem`."""
        return self._read[0]

    @property
    def problem(self) -> str | None:
        """Why a file cannot be used. Leaving out its seed could hide a bad one."""
        return self._read[1]

    @property
    def mismatch(self) -> str | None:
        """A warning if the predictions do not give the accuracy that their runs report."""
        if not self.together or self.together.metric != "accuracy":
            return None
        runs = [run.scores for run in self.experiment.scored if run.seed in self.keys]
        found, names = self.together.ensembles[0].mean, accuracies_in(runs[0])
        means = {n: float(np.mean([each.get(n, np.nan) for each in runs])) for n in names}
        if not means or any(agrees(found, mean) for mean in means.values()):
            return None
        name, mean = next(iter(means.items()))
        return (
            f"The predictions give a mean accuracy of {found:.4g}, but the runs report {name} "
            f"{mean:.4g}. Check that both are of the same samples before you trust the ensembles."
        )

    @cached_property
    def _read(self) -> tuple[SeedsTogether | None, str | None]:
        with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
            try:
                return self._combine(Path(scratch)), None
            except InputError as error:
                hint = f". {WHAT_PREDICT_RETURNS}" * self.experiment.own_loss
                return None, str(error).rstrip(".") + hint

    def _combine(self, scratch: Path) -> SeedsTogether | None:
        split, accumulator = self._split(scratch / "split.npz"), None
        headline = self.experiment.metric.name.lower().replace("/", " ").replace("_", " ").split()
        metric = next((word for word in headline if word in _REGRESSION_METRICS), "")
        scores = {run.seed: run.scores for run in self.experiment.scored}
        for seed, key in self.keys.items():
            file = scratch / f"predictions{PurePosixPath(key).suffix}"
            self.store.download(key, file)
            source = "result of `predict`" if self.experiment.own_loss else file.name
            name = f"seed {seed}'s {source}"
            run = read_predictions(file, name, bool(metric), scores[seed])
            try:
                accumulator = accumulator or accumulator_for(run, metric, split.get("classes"))
                accumulator.add(run)
            except InputError as error:
                raise InputError(f"{name} {error}") from None
        return (
            accumulator.result(split.get("test")) if accumulator and accumulator.seeds > 1 else None
        )

    def _split(self, file: Path) -> dict[str, Array]:
        task = self.planned.task
        if not (self.keys and task.kind == "engine" and task.split):
            return {}
        self.store.download(layout.data_key(task.split), file)
        with np.load(file) as arrays:
            return {name: arrays[name] for name in ("test", "classes") if name in arrays}


def kept_predictions(
    store: Store, plan: Plan, experiments: Sequence[Experiment]
) -> list[KeptPredictions]:
    """Only lists the store. The files are read when their results are first asked for."""

    def of(both: tuple[PlannedExperiment, Experiment]) -> KeptPredictions:
        planned, experiment = both
        stored = store.keys(layout.predictions_prefix(planned.fingerprint))
        by_seed = {PurePosixPath(key).stem: key for key in stored}
        seeds = [str(run.seed) for run in experiment.scored]
        keys = {int(seed): by_seed[seed] for seed in seeds if seed in by_seed}
        return KeptPredictions(experiment, planned, keys, store)

    pairs = zip(plan.experiments, experiments, strict=True)
    return store.map(of, [both for both in pairs if plan.keep_predictions and both[1].scored])
