"""The training loop: it trains runs epoch by epoch, ends each, and gives its lane to the next."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.common.streams import Array, Purpose, stream

Landscape = tuple[Array, Callable[[Array], float]]
"""The trainable weights as one float64 vector, and the validation loss as a function of them."""
_SHARPNESS_DIRECTIONS, _SHARPNESS_RADIUS = 10, 1e-4


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


class OutOfMemory(Exception):
    def __init__(self, cause: BaseException, width: int) -> None:
        super().__init__(f"out of memory: {first_line(cause)}")
        self.width = width
        """The number of lanes in the pack that did not fit."""


def gradient_norm_statistics(total: float, squares: float, steps: int) -> dict[str, float]:
    """`total` and `squares` sum the gradient's norm and its square over an epoch's steps."""
    mean = total / steps
    variance = max(squares / steps - mean * mean, 0)
    return {"gradient_norm_mean": mean, "gradient_norm_variance": variance}


def _sharpness(landscape: Landscape, seed: int) -> float:
    """How much the validation loss rises when the weights are moved a little, at random."""
    weights, validation_loss = landscape
    generator = np.random.default_rng(stream(seed, Purpose.SHARPNESS))
    loss, rises = validation_loss(weights), []
    for _ in range(_SHARPNESS_DIRECTIONS):
        move = generator.standard_normal(len(weights))
        move *= _SHARPNESS_RADIUS / np.linalg.norm(move)
        rises.append(validation_loss(weights + move) - loss)
    return fmean(rises) / loss if loss else float("nan")


class Loop(ABC):
    width: int
    """The most runs that train at once."""
    description: dict[str, Any]
    """What all runs' records have in common: `parameters`, `device` and `environment`."""
    resumable = True
    """Whether a checkpoint holds all of a run's state."""
    changes_globals = False
    """Whether the user's factory changed global state."""

    def __init__(self, recipe: TrainingRecipe) -> None:
        self.running: dict[int, Run] = {}
        self.notes: list[str] = []
        """Messages for the user. The caller removes those that it has passed on."""
        self._recipe = recipe
        self._just_ended: dict[int, Run] = {}
        """By lane, the runs that ended with the last epoch."""

    def train(self, more: Callable[[int], Sequence[int | Run]]) -> Iterator[Run]:
        """Yields runs as they end. Before each epoch, `more(free_lanes)` gives new ones."""
        while True:
            arriving = more(self.width - len(self.running))
            if not arriving and not self.running:
                return
            started = time.perf_counter()
            self._assign_lanes([each if isinstance(each, Run) else Run(each) for each in arriving])
            runs = list(self.running.values())
            ended = self._advance()
            share = (time.perf_counter() - started) / len(runs)
            for run in runs:
                run.seconds += share
            yield from ended

    def checkpoints(self) -> Iterator[Run]:
        """Copies of the running runs, from which they can resume. Call this only from `more`."""
        for lane, run in self.running.items() if self.resumable else ():
            state = self._save(lane, optimizer=True)
            yield replace(run, state=state, best_state=self._on_host(run.best_state))

    def tested_weights(self, run: Run) -> bytes:
        """A safetensors file for a run that `train` has just yielded, and that did not diverge."""
        return self._export(self._lane_of(run))

    def test_predictions(self, run: Run) -> dict[str, Array]:
        """What the same weights predict for the test split."""
        return self._predict(self._lane_of(run), run.seed)

    def _lane_of(self, ended: Run) -> int:
        return next(lane for lane, each in self._just_ended.items() if each is ended)

    def _assign_lanes(self, arriving: list[Run]) -> None:
        self._make_room(len(self.running) + len(arriving))
        free = (lane for lane in range(self.width) if lane not in self.running)
        for run, lane in zip(arriving, free, strict=False):
            self._begin(lane, run.seed)
            if run.state:
                self._restore(lane, run.state)
            self.running[lane], run.state = run, {}

    def _settings_of(self, run: Run) -> LaneSettings:
        return run.settings or self._recipe

    def _advance(self) -> list[Run]:
        epochs = {
            lane: Epoch(run.seed, run.epochs + 1, self._settings_of(run))
            for lane, run in self.running.items()
        }
        improved = []
        for lane, statistics in self._train_epoch(epochs).items():
            run = self.running[lane]
            for name, value in statistics.items():
                run.series.setdefault(name, []).append(value)
            run.diverged = not math.isfinite(run.train_loss[-1] + run.val_loss[-1])
            if run.diverged:
                run.scores = {}
            elif epochs[lane].settings.patience and self._has_improved(run):
                run.best_epoch = run.epochs
                improved.append(lane)
        for lane, state in self._save_best(improved).items() if improved else ():
            self.running[lane].best_state = state
        self._just_ended = {
            lane: run
            for lane, run in self.running.items()
            if run.diverged or self._ends_now(lane, run)
        }
        for lane in self._just_ended:
            self.running.pop(lane).best_state = {}
        return list(self._just_ended.values())

    def _has_improved(self, run: Run) -> bool:
        if self._recipe.monitor == "loss:min":
            return run.val_loss[-1] <= min(run.val_loss)
        # Here a tie is no gain, since an accuracy can stay the same for ever.
        sign = 1 if self._recipe.monitor.endswith(":min") else -1
        *earlier, latest = (sign * each for each in run.series[f"val_{self._recipe.monitored}"])
        return math.isfinite(latest) and not any(each <= latest for each in earlier)

    def _ends_now(self, lane: int, run: Run) -> bool:
        """Finishes the run if its epochs or its patience are used up. Test scores play no part."""
        settings = self._settings_of(run)
        last_epoch = run.stop_after or settings.epochs
        waited = run.epochs - (run.best_epoch or run.epochs)
        if run.epochs == last_epoch or 0 < settings.patience <= waited:
            self._finish(lane, run)
            return True
        if run.epochs in settings.test_epochs:
            current = self._save(lane, optimizer=False)
            run.epoch_scores[run.epochs] = self._test_chosen_weights(lane, run)
            self._restore(lane, current)
        return False

    def _test_chosen_weights(self, lane: int, run: Run) -> Scores:
        self._restore(lane, run.best_state)
        if run.tested_epoch != (chosen := run.best_epoch or run.epochs):
            run.scores, run.tested_epoch = self._test(lane, run.seed), chosen
        return run.scores

    def _finish(self, lane: int, run: Run) -> None:
        if self._settings_of(run).patience and not run.best_epoch and not run.stop_after:
            run.diverged, run.scores = True, {}
            self.notes.append(
                f"a run counts as diverged, because `{self._recipe.monitored}` was not finite "
                "after any epoch, so `monitor` had no weights to choose. Check how it is computed"
            )
            return
        scores = self._test_chosen_weights(lane, run)
        # Another metric may be undefined for a run that trained well, as a precision can be.
        run.diverged = not all(math.isfinite(scores.get(name, 0)) for name in ("loss", "mse"))
        later = (epoch for epoch in self._settings_of(run).test_epochs if epoch >= run.epochs)
        run.epoch_scores |= dict.fromkeys(later, scores)
        if self._recipe.sharpness and not run.diverged and not run.stop_after:
            try:
                run.sharpness = _sharpness(self._landscape(lane, run.seed), run.seed)
            except Exception as error:  # The run is done, and its score must not be lost.
                cause = first_line(error)
                note = f"no sharpness is recorded, as the model fails in float64: {cause}"
                self.notes.append(note)

    def _make_room(self, runs: int) -> None:
        """Prepares for this many runs to train. It may move running runs to other lanes."""
        return

    def _save_best(self, lanes: list[int]) -> dict[int, State]:
        """Copies the weights of these lanes. A copy may overwrite the lane's earlier copy."""
        return {lane: self._save(lane, optimizer=False) for lane in lanes}

    def _on_host(self, best: State) -> State:
        return best

    @abstractmethod
    def _begin(self, lane: int, seed: int) -> None:
        """Gives a lane the initial weights of a seed, and a fresh optimiser."""

    @abstractmethod
    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, Scores]:
        """Trains and validates one epoch in each of these lanes, for its value in each series.

        If a lane's weights are not finite, its `val_loss` is NaN.
        """

    @abstractmethod
    def _save(self, lane: int, optimizer: bool) -> State: ...

    @abstractmethod
    def _restore(self, lane: int, state: State) -> None:
        """Loads a saved state into a lane. Tensors that the state lacks are left unchanged."""

    @abstractmethod
    def _export(self, lane: int) -> bytes:
        """The lane's weights as a safetensors file that a user's own copy of the model can load."""

    @abstractmethod
    def _test(self, lane: int, seed: int) -> Scores: ...

    @abstractmethod
    def _predict(self, lane: int, seed: int) -> dict[str, Array]: ...

    @abstractmethod
    def _landscape(self, lane: int, seed: int) -> Landscape: ...
