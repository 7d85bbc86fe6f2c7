"""The training loop for Keras. It has one model, into which each seed loads its weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from seedsweep_jobs.trainer.common.data import samples_of, shapes_of
from seedsweep_jobs.trainer.common.host import host_versions
from seedsweep_jobs.trainer.common.loop import (
    EpochResult,
    Loop,
    OutOfMemory,
    gradient_norm_statistics,
)
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.common.sampler import Sampler
from seedsweep_jobs.trainer.common.sharpness import Landscape
from seedsweep_jobs.trainer.common.streams import Array, Purpose, as_integer
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.keras_engine.problems import Forecast, Images, Problem
from seedsweep_jobs.trainer.keras_engine.steps import Evaluator, Stepper


class KerasLoop(Loop):
    width = 1

    def __init__(self, task: TrainingTask, device_model: str) -> None:
        super().__init__(task.recipe)
        recipe, arrays, self._factory = task.recipe, task.arrays, task.factory
        window = recipe.lookback, recipe.horizon
        self._samples = samples_of(arrays, *window)
        input_shape = shapes_of(arrays, *window).get("input_shape", ())
        self._sampler = Sampler(recipe, self._samples["train"], input_shape)
        self._problem: Problem = (
            Images(arrays, self._sampler.margins) if input_shape else Forecast(arrays, *window)
        )
        self.model = self._build(0)
        compiled = not (input_shape and task.device == "cpu")  # On a CPU, XLA convolves slowly.
        self._stepper = Stepper(self.model, self._problem, self._sampler, compiled)
        self._evaluator = Evaluator(self.model, self._problem, 4 * recipe.batch_size, compiled)
        self._variables = {
            f"{kind} {place}": variable
            for kind, variables in (
                ("weight", self.model.weights),
                ("optimizer", self._stepper.optimizer.variables),
            )
            for place, variable in enumerate(variables)
        }
        self._fresh = self._save(0, optimizer=True)
        self.description = {
            "parameters": sum(int(np.prod(each.shape)) for each in self.model.trainable_weights),
            "device": device_model,
            "environment": {
                **host_versions(),
                "tensorflow": tf.__version__,
                "keras": keras.__version__,
                "threads": 1,
                "stepper": "xla" if compiled else "graph",
                "pack_width": 1,
                "deterministic_kernels": True,
            },
        }

    def train(self, more: Callable[[int], Sequence[int | Run]]) -> Iterator[Run]:
        try:
            yield from super().train(more)
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise OutOfMemory(error, 1) from error

    def _build(self, seed: int) -> keras.Model:
        source = self._sampler.stream(seed, Purpose.INITIALISATION)
        keras.utils.set_random_seed(as_integer(source) % 2**32)
        return self._factory()

    def _begin(self, lane: int, seed: int) -> None:
        self._restore(lane, self._fresh)
        self.model.set_weights(self._build(seed).get_weights())

    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, EpochResult]:
        seed, epoch, settings = epochs[0]
        loss_sum, norm_sum, norm_squares = self._stepper.train_epoch(seed, epoch, settings)
        sizes, losses = self._sampler.batch_sizes, self._evaluator.losses(self._validation)
        counted = self._sampler.validated(seed, epoch, len(losses))
        statistics = {
            "train_loss": loss_sum / sum(sizes),
            "val_loss": float(np.mean(losses if counted is None else losses[counted])),
        }
        if self._recipe.gradient_norms:
            statistics |= gradient_norm_statistics(norm_sum, norm_squares, len(sizes))
        finite = all(np.isfinite(each).all() for each in self.model.get_weights())
        return {0: EpochResult(statistics, finite)}

    def _save(self, lane: int, optimizer: bool) -> State:
        return {
            name: np.array(variable.numpy())
            for name, variable in self._variables.items()
            if optimizer or name.startswith("weight")
        }

    def _restore(self, lane: int, state: State) -> None:
        for name, saved in state.items():
            self._variables[name].assign(saved)

    def _export(self, lane: int) -> bytes:
        """Weights are named by position, since Keras gives its layers new names at each build."""
        from safetensors.numpy import save  # Only `keepWeights` needs it.

        return save({f"{place:04}": each for place, each in enumerate(self.model.get_weights())})

    def _test(self, lane: int, seed: int) -> Scores:
        values = self._evaluator.metrics(self._samples["test"])
        return {name: float(each.mean()) for name, each in values.items()}

    def _landscape(self, lane: int, seed: int) -> Landscape:
        exact, evaluator = self._float64_copy
        exact.set_weights([each.astype(np.float64) for each in self.model.get_weights()])
        parts = [variable.numpy().reshape(-1) for variable in exact.trainable_weights]
        ends = np.cumsum([len(part) for part in parts])[:-1]

        def validation_loss(weights: Array) -> float:
            for variable, part in zip(
                exact.trainable_weights, np.split(weights, ends), strict=True
            ):
                variable.assign(part.reshape(variable.shape))
            return float(evaluator.losses(self._validation).mean())

        return Landscape(np.concatenate(parts), validation_loss)

    @property
    def _validation(self) -> range:
        return self._samples["validation"]

    @cached_property
    def _float64_copy(self) -> tuple[keras.Model, Evaluator]:
        with _float64_layers():
            exact = self._factory()
        return exact, Evaluator(exact, self._problem, self._recipe.batch_size, compiled=False)


@contextmanager
def _float64_layers() -> Iterator[None]:
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    try:
        yield
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
