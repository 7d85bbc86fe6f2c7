"""What seeds' test predictions show together: the gain of an ensemble, and where seeds disagree.

Runs are added one at a time, and only sums are kept. An ensemble of 2k seeds is the sum of two of
k seeds, so memory holds one run's predictions for each doubling of the seeds, and a few more.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from seedsweep_analysis.readers.predictions import IGNORED, MAX_VALUES, Array, Predictions, too_many
from seedsweep_core.errors import InputError

MOST_SAMPLES, MOST_CLASSES = 20, 100
_TARGET_RANGES = 5

Label = str | int | float


@dataclass(frozen=True)
class EnsembleScore:
    """Of all the ensembles of one size. No two of them share a seed."""

    size: int
    ensembles: int
    mean: float
    min: float
    max: float


@dataclass(frozen=True)
class ClassSpread:
    """How single seeds score on one class, or for numbers, on one output or range of the target."""

    name: str
    count: int
    mean: float
    std: float
    min: float
    max: float


@dataclass(frozen=True)
class SeedDependentSample:
    sample: Label
    disagreement: float
    score: float
    """The mean over seeds."""
    target: Label | None
    prediction: Label | None
    """The most common class, or the mean. Both are None for a sample with several targets."""


@dataclass(frozen=True)
class SeedsTogether:
    metric: Literal["accuracy", "mae", "mse"]
    combined_by: Literal["mean probability", "vote", "mean"]
    samples: int
    ensembles: list[EnsembleScore]
    disagreement: float
    """Between two seeds: the share of targets with different classes, or the RMS difference."""
    error: float
    """Of one seed, in the units of `disagreement`: the error rate, or the RMS error."""
    share_seed_dependent: float | None
    """The share of targets that some seeds get right and others wrong. None for numbers."""
    classes_are: Literal["class", "output", "target range"]
    by_class: list[ClassSpread]
    """Those with the largest standard deviation, in that order."""
    most_seed_dependent: list[SeedDependentSample]


class _Moments:
    """The running mean, spread and extremes of each position of a vector, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0
        self.min: Any = math.inf
        self.max: Any = -math.inf

    def add(self, values: Array | float) -> None:
        self.count += 1
        step = values - self.mean
        self.mean = self.mean + step / self.count
        self.squares = self.squares + step * (values - self.mean)
        self.min, self.max = np.minimum(self.min, values), np.maximum(self.max, values)


class Accumulator(ABC):
    """Takes each seed's predictions for the same samples. Its errors complete "A file …"."""

    def __init__(self, first: Predictions) -> None:
        self._kind, self._ids, self._targets = first.kind, first.ids, first.targets
        self._shape, self._classes = first.values.shape, first.classes
        self._sums: list[tuple[int, Array]] = []
        """Sizes, which are falling powers of two, with the sum over that many seeds."""
        self._by_size: dict[int, _Moments] = defaultdict(_Moments)
        self._by_class = _Moments()
        self.seeds = 0

    def add(self, run: Predictions) -> None:
        if not (np.array_equal(run.ids, self._ids) and np.array_equal(run.targets, self._targets)):
            raise InputError(
                "has other samples or targets than the first seed's. Test every seed on the same "
                "samples, and either keep their order or give their `ids`"
            )
        same_classes = np.array_equal(run.classes, self._classes)  # type: ignore[arg-type]
        if (run.kind, run.values.shape) != (self._kind, self._shape) or not same_classes:
            raise InputError("has predictions of another kind or shape than the first seed's")
        self.seeds += 1
        size, total = 1, self._observe(run)
        while True:
            self._by_size[size].add(self._score(total, size))
            if not self._sums or self._sums[-1][0] != size:
                break
            size, total = 2 * size, _plus(self._sums.pop()[1], total)
        self._sums.append((size, total))

    def _ensembles(self) -> list[EnsembleScore]:
        """Adds the ensemble of all seeds, so no run may follow."""
        if self.seeds not in self._by_size:
            total = self._sums.pop()[1]
            while self._sums:
                total = _plus(self._sums.pop()[1], total)
            self._by_size[self.seeds].add(self._score(total, self.seeds))
        return [
            EnsembleScore(size, each.count, each.mean, float(each.min), float(each.max))
            for size, each in sorted(self._by_size.items())
        ]

    def _class_spreads(self, names: Sequence[object], counts: Array) -> list[ClassSpread]:
        scores = self._by_class
        std = np.sqrt(scores.squares / (self.seeds - 1))
        columns = scores.mean, std, scores.min, scores.max
        return [
            ClassSpread(str(names[i]), int(counts[i]), *(float(each[i]) for each in columns))
            for i in _largest(np.where(counts > 0, std, -1), MOST_CLASSES)
            if counts[i]
        ]

    @abstractmethod
    def _observe(self, run: Predictions) -> Array:
        """Counts a run, and returns a new array of what ensembles add up."""

    @abstractmethod
    def _score(self, total: Array, size: int) -> float: ...

    @abstractmethod
    def result(self, samples: Array | None) -> SeedsTogether:
        """Needs two seeds. `samples` are names to use in place of the files' ids."""


def accumulator_for(first: Predictions, metric: str, classes: Array | None) -> Accumulator:
    """`metric` is the experiment's headline, and `classes` are its data set's class names."""
    return _Numbers(first, metric) if first.kind == "numbers" else _Classes(first, classes)


class _Classes(Accumulator):
    """Works on a row for each target that counts, since a sample may have one for each token."""

    def __init__(self, first: Predictions, names: Array | None) -> None:
        super().__init__(first)
        targets = first.targets.reshape(-1)
        ignored = str(IGNORED) if targets.dtype.kind == "U" else IGNORED
        self._counted = np.flatnonzero(targets != ignored)
        if not len(self._counted):
            raise InputError(f"has no target but {IGNORED}, which stands for none")
        self._owners = self._counted // first.targets[0].size
        self._truth = targets[self._counted]
        self._names: list[Label] = []
        if first.kind == "labels":
            self._truth = self._positions(self._truth)
        else:
            names, width = names if first.classes is None else first.classes, first.values.shape[-1]
            self._names = (
                names.tolist() if names is not None and len(names) == width else [*range(width)]
            )
        self._rows, self._counts = np.arange(len(self._truth)), np.bincount(self._truth)
        self._votes: Array = np.zeros((len(self._rows), 1), np.float32)

    def _positions(self, labels: Array) -> Array:
        """A seed may predict a class that no target and no earlier seed has."""
        distinct, inverse = np.unique(labels, return_inverse=True)
        known = {name: place for place, name in enumerate(self._names)}
        places = [known.setdefault(name, len(known)) for name in distinct.tolist()]
        self._names = [*known]
        if len(known) * len(labels) > MAX_VALUES:
            raise too_many(len(known) * len(labels))
        return np.asarray(np.array(places)[inverse])

    def _observe(self, run: Predictions) -> Array:
        rows = run.values.reshape(run.targets.size, -1)[self._counted]
        chosen = self._positions(rows[:, 0]) if run.kind == "labels" else rows.argmax(1)
        vote = np.zeros((len(chosen), len(self._names)), np.float32)
        vote[self._rows, chosen] = 1
        self._votes = _plus(self._votes, vote)
        right = np.bincount(self._truth, chosen == self._truth)
        self._by_class.add(right / np.maximum(self._counts, 1))
        return vote if run.kind == "labels" else rows

    def _score(self, total: Array, size: int) -> float:
        if self._kind != "labels":
            return float((total.argmax(1) == self._truth).mean())
        leaders = total == total.max(1, keepdims=True)  # A tied vote is settled by lot.
        return float((leaders[self._rows, self._truth] / leaders.sum(1)).mean())

    def result(self, samples: Array | None) -> SeedsTogether:
        votes, seeds, ensembles = self._votes, self.seeds, self._ensembles()
        agreeing = np.einsum("ij,ij->i", votes, votes, dtype=np.float64) - seeds
        differing = 1 - agreeing / (seeds * (seeds - 1))
        right = votes[self._rows, self._truth].astype(np.float64) / seeds
        targets_of = np.maximum(np.bincount(self._owners), 1)
        by_sample, score = (np.bincount(self._owners, x) / targets_of for x in (differing, right))

        def described(sample: int) -> SeedDependentSample:
            row, labels = np.searchsorted(self._owners, sample), (None, None)
            if self._targets.ndim == 1:
                labels = self._names[self._truth[row]], self._names[votes[row].argmax()]
            name = (self._ids if samples is None else samples)[sample].item()
            return SeedDependentSample(
                name, by_sample[sample].item(), score[sample].item(), *labels
            )

        return SeedsTogether(
            metric="accuracy",
            combined_by="vote" if self._kind == "labels" else "mean probability",
            samples=len(self._ids),
            ensembles=ensembles,
            disagreement=float(differing.mean()),
            error=1 - ensembles[0].mean,
            share_seed_dependent=float(((right > 0) & (right < 1)).mean()),
            classes_are="class",
            by_class=self._class_spreads(self._names, self._counts),
            most_seed_dependent=[described(i) for i in _largest(by_sample) if by_sample[i]],
        )


class _Numbers(Accumulator):
    """Works on errors, which keep their precision in float32 whatever the targets' size."""

    def __init__(self, first: Predictions, metric: str) -> None:
        super().__init__(first)
        self._metric: Literal["mae", "mse"] = "mae" if metric.lower() == "mae" else "mse"
        self._loss = np.abs if self._metric == "mae" else np.square
        self._mean_error = np.zeros((len(first.ids), first.targets[0].size), np.float32)
        # By sample, summed over seeds: squared deviations from the mean, and the loss.
        self._squares, self._losses = np.zeros((2, len(first.ids)))
        if first.targets.ndim > 1:
            outputs = first.targets.shape[-1]
            self._names = [str(output) for output in range(outputs)]
            self._counts = np.full(outputs, first.targets.size // outputs)
        else:
            shares = np.linspace(0, 1, _TARGET_RANGES + 1)[1:-1]
            edges = np.quantile(first.targets.astype(np.float64), shares)
            self._ranges = np.unique(np.searchsorted(edges, first.targets), return_inverse=True)[1]
            self._counts = np.bincount(self._ranges)
            parts = (first.targets[self._ranges == each] for each in range(len(self._counts)))
            self._names = [f"{part.min():.4g} to {part.max():.4g}" for part in parts]

    def _observe(self, run: Predictions) -> Array:
        exact = np.result_type(run.values, run.targets, np.float32)
        errors = np.subtract(run.values, run.targets, dtype=exact).astype(np.float32, copy=False)
        errors = errors.reshape(self._mean_error.shape)
        step = errors - self._mean_error
        self._mean_error += step / self.seeds
        self._squares += np.square(step, out=step).mean(1, np.float64) * (1 - 1 / self.seeds)
        losses = self._loss(errors, out=step)
        self._losses += losses.mean(1, np.float64)
        if run.targets.ndim > 1:
            self._by_class.add(losses.reshape(-1, len(self._names)).mean(0, np.float64))
        else:
            self._by_class.add(np.bincount(self._ranges, losses[:, 0]) / self._counts)
        return np.asarray(errors)

    def _score(self, total: Array, size: int) -> float:
        errors = total / size
        return float(self._loss(errors, out=errors).mean(dtype=np.float64))

    def result(self, samples: Array | None) -> SeedsTogether:
        # The mean squared difference of two seeds is twice the variance.
        differences = np.sqrt(2 * self._squares / (self.seeds - 1))
        bias = np.square(self._mean_error).mean(dtype=np.float64)

        def described(sample: int) -> SeedDependentSample:
            target = prediction = None
            if self._targets.ndim == 1:
                target = float(self._targets[sample])
                prediction = target + self._mean_error[sample].item()
            name = (self._ids if samples is None else samples)[sample].item()
            score = self._losses[sample].item() / self.seeds
            return SeedDependentSample(name, differences[sample].item(), score, target, prediction)

        return SeedsTogether(
            metric=self._metric,
            combined_by="mean",
            samples=len(self._ids),
            ensembles=self._ensembles(),
            disagreement=math.sqrt(np.square(differences).mean()),
            error=math.sqrt(bias + self._squares.mean() / self.seeds),
            share_seed_dependent=None,
            classes_are="output" if self._targets.ndim > 1 else "target range",
            by_class=self._class_spreads(self._names, self._counts),
            most_seed_dependent=[described(i) for i in _largest(differences) if differences[i]],
        )


def _plus(total: Array, more: Array) -> Array:
    """Adds in place where it can. `more` has further columns if new classes were predicted."""
    if missing := more.shape[1] - total.shape[1]:
        total = np.pad(total, [(0, 0), (0, missing)])
    total += more
    return total


def _largest(values: Array, most: int = MOST_SAMPLES) -> list[int]:
    return list(np.argsort(-values, kind="stable")[:most].tolist())
