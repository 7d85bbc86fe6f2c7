"""The training loop for PyTorch, which trains a pack of runs together."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from seedsweep_jobs.trainer.common.loop import (
    EpochResult,
    Landscape,
    Loop,
    gradient_norm_statistics,
)
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.torch_engine import devices
from seedsweep_jobs.trainer.torch_engine.checks import own_modules
from seedsweep_jobs.trainer.torch_engine.checks.selection import Selection
from seedsweep_jobs.trainer.torch_engine.lanes import on_host
from seedsweep_jobs.trainer.torch_engine.steps.evaluation import Evaluator
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


class Pack(Loop):
    def __init__(self, setup: TrainingSetup, max_lanes: int | None = None) -> None:
        super().__init__(setup.recipe)
        if not setup.built_in:
            with devices.memory_for(1):
                setup = own_modules.checked(setup)
        self.selection = selection = Selection(setup, max_lanes)
        traits = selection.traits
        self.width, self.resumable = selection.width, not traits.hidden_state
        self._setup = setup
        self._evaluator = Evaluator(setup, traits.largest_bytes, traits.activation_bytes)
        self.description = {
            "parameters": traits.parameters,
            "device": devices.device_model(setup.device),
            "environment": {
                **devices.versions(setup.device),
                "stepper": selection.name,
                "pack_width": selection.width,
                "narrowed_for_memory": max_lanes is not None,
                "not_stacked_because": selection.reason,
                "deterministic_kernels": selection.deterministic,
            },
        }
        self._stepper = selection.stepper_for(self.width)
        self._idle_seconds = 0.0
        """The time spent on empty lanes since the stepper last changed."""
        if setup.on_gpu:
            self.description["environment"]["slower_paths"] = "; ".join(selection.slower_paths)
        self.notes += [f"{what}, since {why}" for what, why in selection.slower_paths.items()]
        if selection.reason:
            how = "one after another" if self.width == 1 else f"{self.width} at a time"
            self.notes.append(f"seeds train {how}, not stacked: {selection.reason}")
        if not selection.deterministic:
            self.notes += ["an operation has no deterministic kernel, so a seed's result may vary"]

    def train(self, more: Callable[[int], Sequence[int | Run]]) -> Iterator[Run]:
        with devices.memory_for(self.width):
            yield from super().train(more)

    def _make_room(self, runs: int) -> None:
        new = self.selection.stepper_for(runs, self._idle_seconds)
        if self._stepper is not new:
            self._idle_seconds = 0
            for lane, previous in enumerate(self.running):
                new.lanes.load_module(lane, self._stepper.lanes.modules[previous])
                new.lanes.restore(lane, self._save(previous, optimizer=True))
            self.running = dict(enumerate(self.running.values()))
        self._stepper = new

    def _begin(self, lane: int, seed: int) -> None:
        self._stepper.lanes.load_module(lane, self._setup.build(seed))

    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, EpochResult]:
        started, lanes, sizes = time.perf_counter(), self._stepper.lanes, self._setup.batch_sizes
        self._stepper.train_epoch(epochs)
        val_losses = self._validate(epochs)
        finite = lanes.weights.isfinite().all(1).tolist()
        loss_sums, norm_sums = lanes.loss_sums.tolist(), lanes.norm_sums.tolist()
        results, samples = {}, sum(sizes)
        for lane, val_loss in zip(epochs, val_losses, strict=True):
            statistics = {"train_loss": loss_sums[lane] / samples, "val_loss": val_loss}
            if self._recipe.gradient_norms:
                total, squares = norm_sums[lane]
                statistics |= gradient_norm_statistics(total, squares, len(sizes))
            results[lane] = EpochResult(statistics, finite[lane])
        self._idle_seconds += (time.perf_counter() - started) * (1 - len(epochs) / lanes.width)
        return results

    def _validate(self, epochs: dict[int, Epoch]) -> list[float]:
        lanes, validator = self._stepper.lanes, self._stepper.validator
        counted = {lane: drawn.validated for lane, drawn in self._setup.draw(epochs).items()}
        if validator:
            losses = validator.losses(validator.chunks)
        else:
            validate = self._evaluator.validation_loss
            losses = torch.stack(
                [validate(lanes.modules[n], epochs[n], counted[n]) for n in epochs]
            )
        if self._setup.on_gpu:  # The next epoch's batches are shuffled while the device works.
            self._setup.draw(
                {n: each._replace(number=each.number + 1) for n, each in epochs.items()}
            )
        if validator:
            # The mean is taken on the host, since a GPU's rounding would depend on the width.
            rows = losses.numpy(force=True).astype(np.float64)[list(epochs)]
            samples = [each for each in counted.values() if each is not None]
            rows = np.take_along_axis(rows, np.stack(samples), 1) if samples else rows
            return list(map(float, rows.mean(1)))
        for lane in epochs:
            lanes.recapture_tensors(lane)
            lanes.check_still_frozen(lane)
        return list(map(float, losses.tolist()))

    def _save(self, lane: int, optimizer: bool) -> State:
        return self._stepper.lanes.save(lane, optimizer)

    def _save_best(self, lanes: list[int]) -> dict[int, State]:
        return self._stepper.lanes.save_best(lanes)

    def _on_host(self, best: State) -> State:
        return on_host(best)

    def _restore(self, lane: int, state: State) -> None:
        self._stepper.lanes.recapture_tensors(lane)
        self._stepper.lanes.restore(lane, state)

    def _export(self, lane: int) -> bytes:
        from safetensors.torch import save  # Only `keepWeights` needs it.

        state = self._stepper.lanes.modules[lane].state_dict()
        tensors = {name: each for name, each in state.items() if isinstance(each, torch.Tensor)}
        # These are views of the pack's memory, and safetensors refuses tensors that share memory.
        return save({n: each.to("cpu", copy=True).contiguous() for n, each in tensors.items()})

    def _test(self, lane: int, seed: int) -> Scores:
        return self._evaluator.test_scores(self._stepper.lanes.modules[lane], seed)

    def _landscape(self, lane: int, seed: int) -> Landscape:
        return self._evaluator.landscape(self._stepper.lanes.modules[lane], seed)
