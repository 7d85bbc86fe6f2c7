"""Trains seeds epoch by epoch, and refills the lane of a run that ends."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from seedsweep_jobs.engine.evaluation import Evaluator
from seedsweep_jobs.engine.lanes import LaneState
from seedsweep_jobs.engine.selection import Selection
from seedsweep_jobs.engine.steppers import Stepper
from seedsweep_jobs.engine.work import Work


@dataclass
class Run:
    """With its lane's state, all there is to a run between two epochs."""

    seed: int
    train_loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    best_state: LaneState | None = None
    diverged: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def epochs(self) -> int:
        return len(self.val_loss)


class Pack:
    def __init__(self, work: Work, stop_after: int | None = None) -> None:
        """`stop_after` cuts runs short without changing their schedule."""
        self.selection = Selection(work)
        self.running: dict[int, Run] = {}
        self._work = work
        self._last_epoch = stop_after or work.recipe.epochs
        self._evaluator = Evaluator(work, self.selection.traits)
        self._stepper: Stepper | None = None

    def train(self, more_seeds: Callable[[int], list[int]]) -> Iterator[Run]:
        """Yield runs as they end. Before each epoch, `more_seeds` is told how many would fit."""
        while True:
            seeds = more_seeds(self.selection.width - len(self.running))
            if not seeds and not self.running:
                return
            started = time.perf_counter()
            stepper = self._seat(seeds)
            runs = list(self.running.values())
            ended = self._train_epoch(stepper)
            share = (time.perf_counter() - started) / len(runs)
            for run in runs:
                run.seconds += share
            yield from ended

    def _seat(self, seeds: list[int]) -> Stepper:
        old, new = self._stepper, self.selection.stepper_for(len(self.running) + len(seeds))
        if old and old is not new:
            for lane, previous in enumerate(self.running):
                new.lanes.adopt(lane, old.lanes.modules[previous])
                new.lanes.restore(lane, old.lanes.save(previous, optimizer=True))
            self.running = dict(enumerate(self.running.values()))
        free = (lane for lane in range(new.lanes.width) if lane not in self.running)
        for seed, lane in zip(seeds, free, strict=False):
            new.lanes.adopt(lane, self._work.build(seed))
            self.running[lane] = Run(seed)
        self._stepper = new
        return new

    def _train_epoch(self, stepper: Stepper) -> list[Run]:
        lanes, running = stepper.lanes, self.running
        next_epochs = {lane: (run.seed, run.epochs + 1) for lane, run in running.items()}
        train_losses = stepper.train_epoch(next_epochs)
        val_losses = torch.stack(
            [self._evaluator.validation_loss(lanes.modules[n], *next_epochs[n]) for n in running]
        ).tolist()
        finite_weights = lanes.weights.isfinite().all(1).tolist()
        ended = []
        for (lane, run), val_loss in zip(list(running.items()), val_losses, strict=True):
            run.train_loss.append(train_losses[lane])
            run.val_loss.append(val_loss)
            run.diverged = not (
                finite_weights[lane] and math.isfinite(train_losses[lane] + val_loss)
            )
            lanes.reclaim(lane)
            if run.diverged or self._should_stop(run, lane, stepper):
                self._test(run, lane, stepper)
                ended.append(running.pop(lane))
        return ended

    def _should_stop(self, run: Run, lane: int, stepper: Stepper) -> bool:
        patience = self._work.recipe.patience
        if patience and run.val_loss[-1] <= min(run.val_loss):
            run.best_epoch, run.best_state = run.epochs, stepper.lanes.save(lane, optimizer=False)
        out_of_patience = run.best_epoch is not None and run.epochs - run.best_epoch >= patience
        return out_of_patience or run.epochs == self._last_epoch

    def _test(self, run: Run, lane: int, stepper: Stepper) -> None:
        best_state, run.best_state = run.best_state, None
        if run.diverged:
            return
        if best_state:
            stepper.lanes.restore(lane, best_state)
        run.scores = self._evaluator.test_scores(stepper.lanes.modules[lane], run.seed)
        run.diverged = not all(map(math.isfinite, run.scores.values()))
