"""Trains seeds epoch by epoch, decides when each ends, and refills its lane."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.common.sharpness import Landscape, sharpness
from seedsweep_jobs.trainer.common.weights_file import RawTensor

if TYPE_CHECKING:
    from seedsweep_core.catalogue import Recipe


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


class OutOfMemory(Exception):
    def __init__(self, cause: BaseException, width: int) -> None:
        super().__init__(f"out of memory: {first_line(cause)}")
        self.width = width
        """Of the pack that did not fit."""


def gradient_norm_statistics(total: float, squares: float, steps: int) -> dict[str, float]:
    """From the sums, over an epoch's steps, of the gradient's norm and of its square."""
    mean = total / steps
    variance = max(squares / steps - mean * mean, 0)
    return {"gradient_norm_mean": mean, "gradient_norm_variance": variance}


class Loop(ABC):
    width: int
    """The most runs that train at once."""
    description: dict[str, Any]
    """What all runs' records have in common: `parameters`, `device` and `environment`."""
    resumable = True
    """Whether a saved state is all there is to a run."""
    changes_globals = False
    """Whether the user's factory left something behind that another experiment could see."""

    def __init__(self, recipe: Recipe) -> None:
        self.running: dict[int, Run] = {}
        self.notes: list[str] = []
        """For the user. Whoever passes them on removes them."""
        self._recipe, self._settings = recipe, LaneSettings.of(vars(recipe))
        self._just_ended: dict[int, Run] = {}
        """By lane, the runs that ended with the last epoch."""

    def train(self, more: Callable[[int], Sequence[int | Run]]) -> Iterator[Run]:
        """Yield runs as they end. Before each epoch, `more` is told how many would fit."""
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
        """For use between epochs, in `more`. Handed to `more` later, a run goes on unchanged."""
        for lane, run in self.running.items() if self.resumable else ():
            state = self._save(lane, optimizer=True)
            yield replace(run, state=state, best_state=self._on_host(run.best_state))

    def tested_weights(self, run: Run) -> dict[str, RawTensor]:
        """Of a run that `train` has just yielded, and that did not diverge."""
        return self._export(next(lane for lane, each in self._just_ended.items() if each is run))

    def _assign_lanes(self, arriving: list[Run]) -> None:
        self._make_room(len(self.running) + len(arriving))
        free = (lane for lane in range(self.width) if lane not in self.running)
        for run, lane in zip(arriving, free, strict=False):
            self._begin(lane, run.seed)
            if run.state:
                self._restore(lane, run.state)
            self.running[lane], run.state = run, {}

    def _settings_of(self, run: Run) -> LaneSettings:
        return run.request.settings or self._settings

    def _advance(self) -> list[Run]:
        epochs = {
            lane: Epoch(run.seed, run.epochs + 1, self._settings_of(run))
            for lane, run in self.running.items()
        }
        improved = []
        for lane, (statistics, finite_weights) in self._train_epoch(epochs).items():
            run = self.running[lane]
            for name, value in statistics.items():
                run.series.setdefault(name, []).append(value)
            finite_losses = math.isfinite(run.train_loss[-1] + run.val_loss[-1])
            run.diverged = not (finite_weights and finite_losses)
            if run.diverged:
                run.scores = {}
            elif epochs[lane].settings.patience and run.val_loss[-1] <= min(run.val_loss):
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

    def _ends_now(self, lane: int, run: Run) -> bool:
        """Whether the run ends here. Only validation losses decide that."""
        settings = self._settings_of(run)
        last_epoch = run.request.stop_after or settings.epochs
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
        scores = self._test_chosen_weights(lane, run)
        run.diverged = not all(map(math.isfinite, scores.values()))
        later = (epoch for epoch in self._settings_of(run).test_epochs if epoch >= run.epochs)
        run.epoch_scores |= dict.fromkeys(later, scores)
        if self._recipe.sharpness and not run.diverged and not run.request.stop_after:
            try:
                run.sharpness = sharpness(self._landscape(lane, run.seed), run.seed)
            except Exception as error:  # The run is done, and a diagnostic must not cost it.
                cause = first_line(error)
                self.notes.append(f"no sharpness, since a float64 copy fails with: {cause}")

    def _make_room(self, runs: int) -> None:
        """So many runs are about to train. This may move those that have lanes to others."""
        return

    def _save_best(self, lanes: list[int]) -> dict[int, State]:
        """The weights of these lanes. Each copy may replace the lane's earlier one."""
        return {lane: self._save(lane, optimizer=False) for lane in lanes}

    def _on_host(self, best: State) -> State:
        return best

    @abstractmethod
    def _begin(self, lane: int, seed: int) -> None:
        """Give a lane a seed's starting weights, and a fresh optimiser."""

    @abstractmethod
    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, tuple[dict[str, float], bool]]:
        """For each running lane: its entry in each series, and whether its weights are finite."""

    @abstractmethod
    def _save(self, lane: int, optimizer: bool) -> State: ...

    @abstractmethod
    def _restore(self, lane: int, state: State) -> None:
        """What the state lacks stays as it is."""

    @abstractmethod
    def _export(self, lane: int) -> dict[str, RawTensor]:
        """Under the names by which a user's own copy of the model takes them."""

    @abstractmethod
    def _test(self, lane: int, seed: int) -> Scores: ...

    @abstractmethod
    def _landscape(self, lane: int, seed: int) -> Landscape: ...
