"""The training loop for PyTorch, which trains a pack of runs together."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.loop import Landscape, Loop, gradient_norm_statistics
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.common.streams import Array
from seedsweep_jobs.trainer.torch_engine import devices
from seedsweep_jobs.trainer.torch_engine.checks import own_modules
from seedsweep_jobs.trainer.torch_engine.checks.broadcasts import refusing_broadcast_warnings
from seedsweep_jobs.trainer.torch_engine.checks.selection import Selection
from seedsweep_jobs.trainer.torch_engine.lanes import on_host
from seedsweep_jobs.trainer.torch_engine.steps.evaluation import Evaluator
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


class Pack(Loop):
    def __init__(self, setup: TrainingSetup, max_lanes: int | None = None) -> None:
        super().__init__(setup.recipe)
        if not setup.built_in:
            with devices.memory_for(1):
                setup = own_modules.checked(setup, self.notes)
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
        if setup.own_loss:
            self.description |= {"own_loss": True, "lacks_predict": not setup.own_loss.predicts}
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

    def check_names(self, metrics: Sequence[str]) -> None:
        """Refuses a metric or a `monitor` that no run would report, before any run trains."""
        setup = self._setup
        with devices.memory_for(1), refusing_broadcast_warnings():
            others = self._evaluator.split_metrics(setup.build(0), "validation", 0)
        tested = [*setup.objective.tested, *others]
        monitored = {setup.recipe.monitored} - {"loss"}
        for field, names in (("metrics", metrics), ("monitor", monitored)):
            for name in (each for each in names if each not in tested):
                raise InputError(
                    f"`{field}` names '{name}', but the module's metrics are {', '.join(tested)}"
                )

    def check_withheld(self, names: Sequence[str]) -> None:
        if names:
            own_modules.check_withheld(self._setup, names, self.notes)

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

    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, Scores]:
        started, lanes, sizes = time.perf_counter(), self._stepper.lanes, self._setup.batch_sizes
        self._stepper.train_epoch(epochs)
        validated = self._validate(epochs)
        sums = torch.cat([lanes.loss_sums[:, None], self._stepper.figure_sums], 1).tolist()
        norm_sums, results, samples = lanes.norm_sums.tolist(), {}, sum(sizes)
        for lane in epochs:
            trained = zip(self._setup.objective.trained, sums[lane], strict=True)
            statistics = {f"train_{name}": total / samples for name, total in trained}
            figures = validated.get(lane, {"loss": math.nan})
            statistics |= {f"val_{name}": value for name, value in figures.items()}
            if self._recipe.gradient_norms:
                total, squares = norm_sums[lane]
                statistics |= gradient_norm_statistics(total, squares, len(sizes))
            results[lane] = statistics
        self._idle_seconds += (time.perf_counter() - started) * (1 - len(epochs) / lanes.width)
        return results

    def _validate(self, epochs: dict[int, Epoch]) -> dict[int, Scores]:
        """Leaves out lanes whose weights are not finite, since a user's code may fail on those."""
        setup, lanes, validator = self._setup, self._stepper.lanes, self._stepper.validator
        counted = {lane: drawn.validated for lane, drawn in setup.draw(epochs).items()}
        together = validator.figures(validator.chunks, epochs) if validator else None
        if setup.on_gpu:  # The next epoch's batches are shuffled while the device works.
            setup.draw({n: each._replace(number=each.number + 1) for n, each in epochs.items()})
        finite = lanes.weights.abs().amax(1).isfinite().tolist()  # `amax` passes on a NaN.
        if not (alive := [lane for lane in epochs if finite[lane]]):
            return {}
        if together is not None:
            # The mean is taken on the host, since a GPU's rounding would depend on the width.
            rows = together.numpy(force=True).astype(np.float64)[alive]
            if samples := [each for lane in alive if (each := counted[lane]) is not None]:
                rows = np.take_along_axis(rows, np.stack(samples)[:, None], 2)
            means = rows.mean(2).tolist()
        else:
            validate = self._evaluator.validation
            means = torch.stack(
                [validate(lanes.modules[n], epochs[n], counted[n]) for n in alive]
            ).tolist()
            for lane in alive:
                lanes.recapture_tensors(lane)
                lanes.check_still_frozen(lane)
        figures = {}
        for lane, values in zip(alive, means, strict=True):
            figures[lane] = dict(zip(setup.objective.validated, values, strict=True))
            if math.isfinite(values[0]):
                (seed, number, _), module = epochs[lane], lanes.modules[lane]
                figures[lane] |= self._evaluator.split_metrics(module, "validation", seed, number)
        return figures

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

    def _predict(self, lane: int, seed: int) -> dict[str, Array]:
        return self._evaluator.predictions(self._stepper.lanes.modules[lane], seed)

    def _landscape(self, lane: int, seed: int) -> Landscape:
        return self._evaluator.landscape(self._stepper.lanes.modules[lane], seed)
