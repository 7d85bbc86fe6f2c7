"""The traced functions that make batches, train a Keras model for an epoch, and score it."""

import keras
import numpy as np
import tensorflow as tf

from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_jobs.trainer.common.data import Arrays
from seedsweep_jobs.trainer.common.sampler import Sampler, learning_rate
from seedsweep_jobs.trainer.common.streams import Array, Purpose

Batch = tuple[tf.Tensor, tf.Tensor]


class Forecast:
    def __init__(self, arrays: Arrays, lookback: int, horizon: int) -> None:
        self._series = _on_device(arrays["series"])
        self._lookback, self._horizon = lookback, horizon

    def batch(self, indices: tf.Tensor, crops: tf.Tensor | None = None) -> Batch:
        steps = tf.range(self._lookback + self._horizon, dtype=indices.dtype)
        windows = tf.gather(self._series, indices[:, None] + steps)
        return windows[:, : self._lookback], windows[:, self._lookback :]

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(outputs - tf.cast(targets, outputs.dtype)), (1, 2))

    def metrics(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        errors = tf.reduce_mean(tf.abs(outputs - targets), (1, 2))
        return {"mae": errors, "mse": self.loss(outputs, targets)}


class Images:
    def __init__(self, arrays: Arrays, margins: list[int]) -> None:
        self._images = _on_device(arrays["inputs"].transpose(0, 2, 3, 1))
        self._labels = _on_device(arrays["targets"])
        self._mean, self._scale = (
            arrays[name].reshape(-1) if name in arrays else neutral
            for name, neutral in (("mean", 0), ("scale", 1))
        )
        self._margins = margins

    def batch(self, indices: tf.Tensor, crops: tf.Tensor | None = None) -> Batch:
        images = tf.cast(tf.gather(self._images, indices), tf.float32)
        if crops is not None:
            images = self._cropped(images, *tf.unstack(crops[..., None], axis=1))
        return (images - self._mean) / self._scale, tf.gather(self._labels, indices)

    def _cropped(
        self, images: tf.Tensor, top: tf.Tensor, left: tf.Tensor, mirror: tf.Tensor
    ) -> tf.Tensor:
        rows, columns = (tf.range(side, dtype=top.dtype) for side in images.shape[1:3])
        padded = tf.pad(images, [(0, 0), *((margin, margin) for margin in self._margins), (0, 0)])
        bands = tf.gather(padded, top + rows, axis=1, batch_dims=1)
        columns = left + tf.where(mirror > 0, columns[::-1], columns)
        return tf.gather(bands, columns, axis=2, batch_dims=1)

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        # Written out, since the fused operation has no deterministic kernel for GPUs.
        chosen = tf.one_hot(targets, outputs.shape[-1], dtype=outputs.dtype)
        return -tf.reduce_sum(chosen * tf.nn.log_softmax(outputs), 1)

    def metrics(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        right = tf.cast(tf.argmax(outputs, 1) == targets, tf.float32)
        return {"accuracy": right, "loss": self.loss(outputs, targets)}


Problem = Forecast | Images
"""Keeps the data on the device, makes batches, and computes each sample's loss and metrics."""


def _on_device(array: object) -> tf.Variable:
    """Makes a variable, since a constant would be copied into every traced graph."""
    return tf.Variable(array, trainable=False)


class Stepper:
    def __init__(
        self, model: keras.Model, problem: Problem, sampler: Sampler, compiled: bool
    ) -> None:
        self._model, self._problem, self._sampler = model, problem, sampler
        self.optimizer = _optimizer(sampler.recipe)
        self.optimizer.build(model.trainable_variables)
        weights = set(map(id, model.weights))
        self._generators = [each for each in model.variables if id(each) not in weights]
        self._traced_step = tf.function(self._step, jit_compile=compiled, autograph=False)
        # An epoch has at most one short batch, which is not worth seconds of compiling.
        self._short_step = tf.function(self._step, autograph=False)
        self._traced_steps = tf.function(self._steps, autograph=False)

    def train_epoch(self, seed: int, epoch: int, settings: LaneSettings) -> list[float]:
        """Returns the epoch's sums of the losses, the gradient norms and their squares."""
        sampler, sizes = self._sampler, self._sampler.batch_sizes
        self.optimizer.learning_rate.assign(learning_rate(settings, epoch))
        keys = sampler.stream(seed, Purpose.DROPOUT, epoch).generate_state(len(self._generators))
        for generator, key in zip(self._generators, keys, strict=True):
            generator.assign([int(key) >> 1, 0])
        sample_ids = sampler.order(seed, epoch)[:, None]
        if sampler.augments:
            sample_ids = np.hstack([sample_ids, sampler.crops(seed, epoch)])
        whole = sizes[0] * sizes.count(sizes[0])
        sums = self._traced_steps(sample_ids[:whole].reshape(-1, sizes[0], sample_ids.shape[1]))
        if whole < len(sample_ids):
            sums += self._short_step(sample_ids[whole:])
        statistics: list[float] = sums.numpy().tolist()
        return statistics

    def _steps(self, batches: tf.Tensor) -> tf.Tensor:
        return tf.foldl(
            lambda sums, sample_ids: sums + self._traced_step(sample_ids),
            batches,
            tf.zeros(3, tf.float64),
            parallel_iterations=1,
        )

    def _step(self, sample_ids: tf.Tensor) -> tf.Tensor:
        recipe, weights = self._sampler.recipe, self._model.trainable_variables
        crops = sample_ids[:, 1:] if self._sampler.augments else None
        inputs, targets = self._problem.batch(sample_ids[:, 0], crops)
        with tf.GradientTape() as tape:
            outputs = self._model(inputs, training=True)
            loss = tf.reduce_mean(self._problem.loss(outputs, targets))
            if smoothing := recipe.label_smoothing:
                uniform = -tf.reduce_mean(tf.nn.log_softmax(outputs))
                loss = (1 - smoothing) * loss + smoothing * uniform
        gradients = tape.gradient(loss, weights)
        # Always computed, so that `gradient_norms` cannot change how XLA fuses and rounds the step.
        norm = tf.cast(tf.linalg.global_norm(gradients), tf.float64)
        if recipe.max_grad_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, recipe.max_grad_norm)
        if recipe.weight_decay and recipe.optimizer != "adamw":
            pairs = zip(gradients, weights, strict=True)
            gradients = [gradient + recipe.weight_decay * weight for gradient, weight in pairs]
        self.optimizer.apply(gradients, weights)
        return tf.stack([tf.cast(loss, tf.float64) * sample_ids.shape[0], norm, norm * norm])


def _optimizer(recipe: TrainingRecipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "sgd":
        return keras.optimizers.SGD(recipe.lr, recipe.momentum)
    decay = recipe.weight_decay if recipe.optimizer == "adamw" else None
    return keras.optimizers.Adam(
        recipe.lr, recipe.momentum, recipe.adam_beta2, epsilon=recipe.eps, weight_decay=decay
    )


class Evaluator:
    def __init__(self, model: keras.Model, problem: Problem, chunk: int, compiled: bool) -> None:
        self._model, self._problem, self._chunk = model, problem, chunk
        self._traced = tf.function(self._measure, jit_compile=compiled, autograph=False)

    def losses(self, samples: range) -> Array:
        return self._per_sample(samples, "losses", np.float64)["loss"]

    def metrics(self, samples: range) -> dict[str, Array]:
        return self._per_sample(samples, "metrics", np.float64)

    def predictions(self, samples: range) -> dict[str, Array]:
        return self._per_sample(samples, "predictions", None)

    def _per_sample(self, samples: range, wanted: str, dtype: type | None) -> dict[str, Array]:
        chunk = min(self._chunk, len(samples))
        # The last chunk is filled up, so that one shape is traced.
        indices = np.resize(np.array(samples), (-(-len(samples) // chunk), chunk))
        parts = [self._traced(row, wanted) for row in indices]
        return {
            name: np.concatenate([part[name] for part in parts], dtype=dtype)[: len(samples)]
            for name in parts[0]
        }

    def _measure(self, indices: tf.Tensor, wanted: str) -> dict[str, tf.Tensor]:
        inputs, targets = self._problem.batch(indices)
        outputs = self._model(tf.cast(inputs, self._model.compute_dtype), training=False)
        if wanted == "predictions":
            name = "logits" if isinstance(self._problem, Images) else "predictions"
            return {name: outputs, "targets": targets}
        if wanted == "metrics":
            return self._problem.metrics(outputs, targets)
        return {"loss": self._problem.loss(outputs, targets)}
