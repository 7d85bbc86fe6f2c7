"""What is analysed: experiments and their runs, whether they came from a store or from a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from seedsweep_analysis.formatting import text_of, without_prefix
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.stats import LARGEST, Floats, is_constant
from seedsweep_analysis.stats.bad_seeds import set_apart
from seedsweep_analysis.stats.distribution import (
    Distribution,
    describe,
    outlier_sides,
)
from seedsweep_analysis.stats.intervals import share_no_worse

if TYPE_CHECKING:
    from seedsweep_core.ledger import DeterminismCheck
    from seedsweep_core.records import Failure

Seed: TypeAlias = int | str
Status: TypeAlias = Literal["ok", "diverged", "failed", "missing"]
UNSCORED: tuple[Status, ...] = ("diverged", "failed", "missing")
_WITHOUT_GOAL: dict[str, Any] = dict.fromkeys(
    [
        "cvar",
        "cvar_interval",
        "next_seed_bound",
        "next_seed_share",
        "underperforming",
        "overperforming",
    ]
)


@dataclass(frozen=True)
class Metric:
    name: str
    goal: Literal["min", "max"] | None
    """None for a figure of a module's own loss that the sweep does not name. It is never ranked."""
    take: str = field(default="last", compare=False)
    """Which of the values that a run reported is its score: `last`, `best` or `mean`."""

    @property
    def sign(self) -> int:
        """Multiplying by this turns a score into a loss (lower is better), and back."""
        return 1 if self.goal == "min" else -1

    @property
    def direction(self) -> str:
        return "lower is better" if self.goal == "min" else "higher is better"


@dataclass(slots=True)
class Run:
    seed: Seed
    status: Status
    scores: Mapping[str, float] = field(default_factory=dict)
    """The headline score of an `ok` run is finite. A run that did not finish has no scores."""
    seconds: float | None = None
    device: str = ""
    best_epoch: int | None = None
    series: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    steps: Mapping[str, Floats] = field(default_factory=dict)
    """The rising steps of each series. One that has none counts from 1."""
    axis: str = "epoch"
    """What the steps count."""
    reached: tuple[str, float] | None = None
    """The column in which a table counts steps or epochs, and the run's last value in it."""
    failure: "Failure | None" = None
    epoch_scores: Mapping[int, Mapping[str, float]] = field(default_factory=dict)
    """By epoch, the scores that the run would have had if it had ended there."""
    sharpness: float | None = None
    validation_loss: float | None = None
    """Of the weights that were tested. It is set only in a sweep that keeps weights."""
    run_dir: str = ""


@dataclass(frozen=True)
class Roles:
    """The columns that have a special meaning for the analysis."""

    within: tuple[str, ...] = ()
    """Experiments are ranked against each other only if they agree in these columns."""
    between: str | None = None
    """Splits experiments into kinds, such as tasks. Each metric is a kind of its own."""
    size: str | None = None
    epoch: str | None = None
    family: str | None = None
    pretrained: str | None = None


@dataclass(eq=False)
class Experiment:
    name: str
    factors: Mapping[str, Any]
    metrics: Sequence[Metric]
    """The first is the headline metric, by which the experiment is ranked."""
    runs: Sequence[Run] = field(repr=False)
    traits: Mapping[str, Any] = field(default_factory=dict)
    """Values that all its runs share but that do not define it, such as the parameter count."""
    check: "DeterminismCheck | None" = None
    command: Sequence[str] = ()
    """With `--seed N` after it, this replays a run or else shows its log. A table has none."""
    own_loss: bool = False
    """Whether its metrics are the figures of a module's own `loss`."""
    lacks_predict: bool = False

    @property
    def metric(self) -> Metric:
        return self.metrics[0]

    @property
    def source(self) -> str | None:
        """The one source of randomness that the seed drives, or None if it drives all of them."""
        varies = self.factors.get("seed_varies")
        return None if varies in (None, "all") else text_of(varies)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {**self.traits, **self.factors}

    def value(self, column: str | None) -> Any:
        return None if column is None else self.settings.get(column)

    def number(self, column: str | None) -> float | None:
        value = self.value(column)
        return value if isinstance(value, int | float) and not isinstance(value, bool) else None

    def name_without(self, columns: Iterable[str]) -> str:
        """`mine lr=0.1` for `mine lr=0.1 task=cola`, without the task."""
        name = f" {self.name} "
        for column in (column for column in columns if column in self.settings):
            value = text_of(self.value(column))
            # A sweep names a data file by the last part of its path.
            for word in (f"{without_prefix(column)}={value}", value.rpartition("/")[2], value):
                name = name.replace(f" {word} ", " ", 1)
        return name.strip()

    def seeds(self, status: Status) -> list[Seed]:
        return [run.seed for run in self.runs if run.status == status]

    @cached_property
    def unscored(self) -> dict[Status, list[Seed]]:
        return {status: self.seeds(status) for status in UNSCORED}

    @cached_property
    def scored(self) -> list[Run]:
        return [run for run in self.runs if run.status == "ok"]

    @property
    def counts(self) -> dict[str, int]:
        """The number of finite scores, `n`, and of the runs of each status that has none."""
        return {"n": len(self.scored), **{str(k): len(v) for k, v in self.unscored.items()}}

    @property
    def without_score(self) -> int:
        """How many runs diverged, failed or are missing."""
        return len(self.runs) - len(self.scored)

    @property
    def lost(self) -> tuple[int, int]:
        """How many runs diverged or failed, and out of how many that ended."""
        count = len(self.unscored["diverged"]) + len(self.unscored["failed"])
        return count, count + len(self.scored)

    @property
    def mostly_lost(self) -> bool:
        """Whether so many runs diverged or failed that its scores are not typical of it."""
        return self.lost[0] >= len(self.scored)

    @property
    def divergences(self) -> tuple[int, int]:
        """How many runs diverged, and out of how many that finished."""
        return len(self.unscored["diverged"]), len(self.losses)

    @property
    def bad_seed_rate(self) -> float:
        """With 95% confidence, at most this share of seeds does worse than every finite score."""
        return 1 - share_no_worse(len(self.scored), self.lost[0])

    @cached_property
    def ignores_seed(self) -> bool:
        """Whether the seed changed nothing. A score alone can be constant by reaching its limit."""
        if not self.distribution.constant or self.unscored["diverged"]:
            return False
        names = {name for run in self.scored for name in run.scores}
        others = (self.finite_scores(Metric(name, "min"))[0] for name in names)
        same_series = all(run.series == self.scored[0].series for run in self.scored)
        return same_series and all(is_constant(scores) for scores in others if len(scores))

    @cached_property
    def scores(self) -> Floats:
        return np.array([run.scores[self.metric.name] for run in self.scored], dtype=float)

    @cached_property
    def losses(self) -> dict[Seed, float]:
        """The loss by seed, sorted by seed so that the order of rows cannot change a resample."""
        losses = dict(zip(self.seeds("ok"), (self.metric.sign * self.scores).tolist(), strict=True))
        losses |= dict.fromkeys(self.unscored["diverged"], np.inf)
        return {seed: losses[seed] for seed in sorted(losses, key=str)}

    @cached_property
    def finite_losses(self) -> dict[Seed, float]:
        if not self.unscored["diverged"]:
            return self.losses
        return {seed: loss for seed, loss in self.losses.items() if loss < np.inf}

    @cached_property
    def distribution(self) -> Distribution:
        diverged, failed = len(self.unscored["diverged"]), len(self.unscored["failed"])
        return describe(self.scores, self.metric.sign, diverged, failed)

    def finite_scores(self, metric: Metric) -> tuple[Floats, int]:
        """The finite scores on any of its metrics, and the number of runs that diverged on it."""
        values = np.array([r.scores[metric.name] for r in self.scored if metric.name in r.scores])
        finite = values[np.abs(values) <= LARGEST]
        return finite, len(self.unscored["diverged"]) + len(values) - len(finite)

    def describe_metric(self, metric: Metric) -> Distribution:
        """The statistics of any of its metrics, over the runs that reported that metric."""
        if metric == self.metric:
            return self.distribution
        finite, diverged = self.finite_scores(metric)
        if metric.goal is None:  # Then neither tail is the bad one, to which diverged runs belong.
            return replace(describe(finite, 1), **_WITHOUT_GOAL)
        return describe(finite, metric.sign, diverged, len(self.unscored["failed"]))

    def by_device(self) -> list["Experiment"]:
        """An experiment for each device model that ran it, or nothing if only one model did."""
        finished = [run for run in self.runs if run.status in ("ok", "diverged")]
        devices = grouped(finished, lambda run: run.device or "unknown device")
        if len(devices) < 2:
            return []
        return [Experiment(name, {}, self.metrics, devices[name]) for name in sorted(devices)]

    def rescored(
        self, name: str, metric: Metric, score: Callable[[Run], float | None]
    ) -> "Experiment":
        """A copy that is scored by `score`. An `ok` run for which that gives None is `missing`."""

        def anew(run: Run) -> Run:
            value = score(run)
            if value is None:
                return Run(run.seed, "missing" if run.status == "ok" else run.status)
            status: Status = "ok" if abs(value) <= LARGEST else "diverged"
            return Run(run.seed, status, {metric.name: value})

        return replace(self, name=name, metrics=[metric], runs=[*map(anew, self.runs)], check=None)

    @cached_property
    def set_apart(self) -> tuple[Floats, Floats]:
        """The usual losses, and any that a clear gap sets apart from them. Both are sorted."""
        losses = np.sort(self.metric.sign * self.scores)
        usual = len(losses) - (set_apart(losses) if self.distribution.non_gaussian else 0)
        return losses[:usual], losses[usual:]

    @property
    def clusters(self) -> tuple[Floats, Floats] | None:
        """The better and the worse scores, if they fall into two groups. One run is no group."""
        usual, apart = self.set_apart
        return (self.metric.sign * usual, self.metric.sign * apart) if len(apart) > 1 else None

    def outliers(self, worse: bool) -> list[tuple[Seed, float]]:
        """The seeds beyond one fence with their scores, the most extreme first."""
        if self.distribution.fences is None:
            return []
        side = self.metric.sign if worse else -self.metric.sign
        places = np.flatnonzero(outlier_sides(self.scores, self.distribution.fences) == side)
        found = [(self.scored[place].seed, float(self.scores[place])) for place in places]
        return sorted(found, key=lambda outlier: (-side * outlier[1], str(outlier[0])))
