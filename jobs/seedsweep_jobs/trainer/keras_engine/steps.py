"""The traced functions that train a Keras model for an epoch, and that score it on a split."""

import keras
import numpy as np
import tensorflow as tf

from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_jobs.trainer.common.sampler import Sampler, learning_rate
from seedsweep_jobs.trainer.common.streams import Array, Purpose
from seedsweep_jobs.trainer.keras_engine.problems import Problem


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
            loss = tf.reduce_mean(self._problem.loss(self._model(inputs, training=True), targets))
        gradients = tape.gradient(loss, weights)
        # Always computed, so that `gradient_norms` cannot change how XLA fuses and rounds the step.
        norm = tf.cast(tf.linalg.global_norm(gradients), tf.float64)
        if recipe.weight_decay and recipe.optimizer != "adamw":
            pairs = zip(gradients, weights, strict=True)
            gradients = [gradient + recipe.weight_decay * weight for gradient, weight in pairs]
        self.optimizer.apply(gradients, weights)
        return tf.stack([tf.cast(loss, tf.float64) * sample_ids.shape[0], norm, norm * norm])


def _optimizer(recipe: TrainingRecipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "sgd":
        return keras.optimizers.SGD(recipe.lr, recipe.momentum)
    decay = recipe.weight_decay if recipe.optimizer == "adamw" else None
    return keras.optimizers.Adam(recipe.lr, recipe.momentum, epsilon=recipe.eps, weight_decay=decay)


class Evaluator:
    """Each method gives a float64 value per sample."""

    def __init__(self, model: keras.Model, problem: Problem, chunk: int, compiled: bool) -> None:
        self._model, self._problem, self._chunk = model, problem, chunk
        self._traced = tf.function(self._measure, jit_compile=compiled, autograph=False)

    def losses(self, samples: range) -> Array:
        return self._per_sample(samples, scored=False)["loss"]

    def metrics(self, samples: range) -> dict[str, Array]:
        return self._per_sample(samples, scored=True)

    def _per_sample(self, samples: range, scored: bool) -> dict[str, Array]:
        chunk = min(self._chunk, len(samples))
        # The last chunk is filled up, so that one shape is traced.
        indices = np.resize(np.array(samples), (-(-len(samples) // chunk), chunk))
        parts = [self._traced(row, scored) for row in indices]
        return {
            name: np.concatenate([part[name] for part in parts], dtype=np.float64)[: len(samples)]
            for name in parts[0]
        }

    def _measure(self, indices: tf.Tensor, scored: bool) -> dict[str, tf.Tensor]:
        inputs, targets = self._problem.batch(indices)
        outputs = self._model(tf.cast(inputs, self._model.compute_dtype), training=False)
        if scored:
            return self._problem.metrics(outputs, targets)
        return {"loss": self._problem.loss(outputs, targets)}
