"""The Keras loop, with one model into which each seed loads its weights, and the `Backend`."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import keras
import numpy as np
import tensorflow as tf

from seedsweep_core.errors import GpuError
from seedsweep_jobs.trainer.common.data import samples_of, shapes_of
from seedsweep_jobs.trainer.common.host import host_versions, processor_model
from seedsweep_jobs.trainer.common.loop import (
    Landscape,
    Loop,
    OutOfMemory,
    gradient_norm_statistics,
)
from seedsweep_jobs.trainer.common.run import Epoch, Run, Scores, State
from seedsweep_jobs.trainer.common.sampler import Sampler
from seedsweep_jobs.trainer.common.streams import Array, Purpose, as_integer
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.keras_engine.steps import Evaluator, Forecast, Images, Problem, Stepper


class KerasLoop(Loop):
    width = 1

    def __init__(self, task: TrainingTask, device_model: str) -> None:
        super().__init__(task.recipe)
        recipe, arrays, self._factory = task.recipe, task.arrays, task.factory
        window = recipe.lookback, recipe.horizon
        self._samples = samples_of(arrays, *window)
        self._validation = self._samples["validation"]
        input_shape = shapes_of(arrays, *window).get("input_shape", ())
        self._sampler = Sampler(recipe, self._samples["train"], input_shape)
        self._problem: Problem = (
            Images(arrays, self._sampler.margins) if input_shape else Forecast(arrays, *window)
        )
        self.model = self._build(0)
        compiled = not (input_shape and task.device == "cpu")  # On a CPU, XLA convolves slowly.
        self._stepper = Stepper(self.model, self._problem, self._sampler, compiled)
        self._evaluator = Evaluator(self.model, self._problem, 4 * recipe.batch_size, compiled)
        kinds = {"weight": self.model.weights, "optimizer": self._stepper.optimizer.variables}
        self._variables = {
            f"{kind} {place}": each for kind in kinds for place, each in enumerate(kinds[kind])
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

    def _train_epoch(self, epochs: dict[int, Epoch]) -> dict[int, Scores]:
        seed, epoch, settings = epochs[0]
        loss_sum, norm_sum, norm_squares = self._stepper.train_epoch(seed, epoch, settings)
        sizes, losses = self._sampler.batch_sizes, self._evaluator.losses(self._validation)
        counted = self._sampler.validated(seed, epoch, len(losses))
        rows = slice(None) if counted is None else counted
        finite = all(np.isfinite(each).all() for each in self.model.get_weights())
        statistics = {
            "train_loss": loss_sum / sum(sizes),
            "val_loss": float(np.mean(losses[rows])) if finite else np.nan,
        }
        if (monitored := self._recipe.monitored) != "loss":
            values = self._evaluator.metrics(self._validation)[monitored]
            statistics[f"val_{monitored}"] = float(np.mean(values[rows]))
        if self._recipe.gradient_norms:
            statistics |= gradient_norm_statistics(norm_sum, norm_squares, len(sizes))
        return {0: statistics}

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

    def _predict(self, lane: int, seed: int) -> dict[str, Array]:
        return self._evaluator.predictions(self._samples["test"])

    def _landscape(self, lane: int, seed: int) -> Landscape:
        exact, evaluator = self._float64_copy
        exact.set_weights([each.astype(np.float64) for each in self.model.get_weights()])
        variables = exact.trainable_weights
        parts = [variable.numpy().reshape(-1) for variable in variables]
        ends = np.cumsum([len(part) for part in parts])[:-1]

        def validation_loss(weights: Array) -> float:
            for variable, part in zip(variables, np.split(weights, ends), strict=True):
                variable.assign(part.reshape(variable.shape))
            return float(evaluator.losses(self._validation).mean())

        return np.concatenate(parts), validation_loss

    @cached_property
    def _float64_copy(self) -> tuple[keras.Model, Evaluator]:
        _set_precision("float64")
        try:
            exact = self._factory()
        finally:
            _set_precision("float32")
        return exact, Evaluator(exact, self._problem, self._recipe.batch_size, compiled=False)


def _set_precision(dtype: str) -> None:
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)


def count_gpus() -> int:
    return len(tf.config.list_physical_devices("GPU"))


def built_for_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def seed_imports() -> None:
    """All Keras models are ours, and none draws a random number when it is imported."""


def open_loop(task: TrainingTask) -> KerasLoop:
    return KerasLoop(task, _use_device(task.device))


@cache
def _use_device(name: str) -> str:
    """Returns the device's name. TensorFlow takes settings only before its first operation."""
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.experimental.enable_op_determinism()
    if name == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return processor_model()
    gpu = tf.config.list_physical_devices("GPU")[int(name.removeprefix("cuda:"))]
    details = tf.config.experimental.get_device_details(gpu)
    _refuse_newer_gpu(details["device_name"], details.get("compute_capability") or (0, 0))
    tf.config.set_visible_devices([gpu], "GPU")
    tf.config.experimental.set_memory_growth(gpu, True)
    return str(details["device_name"])


def _refuse_newer_gpu(model: str, capability: tuple[int, int]) -> None:
    """TensorFlow would accept a GPU newer than its kernels, and then fail in every run."""
    built_for = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    newest = max((int(each) for each in re.findall(r"\d+", " ".join(built_for))), default=None)
    if newest and capability[0] > newest // 10:
        raise GpuError(
            f"the {model} has compute capability {capability[0]}.{capability[1]}, and TensorFlow "
            f"{tf.__version__} is built only for GPUs up to {newest / 10}. Use an older GPU, or "
            "`framework: pytorch`"
        )
