"""One model, its optimiser, and the traced function that trains them for an epoch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from seedsweep_jobs.trainer.common.sampler import Sampler, learning_rate
from seedsweep_jobs.trainer.common.streams import Purpose
from seedsweep_jobs.trainer.keras_engine.problems import Problem

if TYPE_CHECKING:
    from seedsweep_core.catalogue import Recipe
    from seedsweep_core.lane_settings import LaneSettings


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
        # An epoch's one short batch would never repay seconds of compiling.
        self._short_step = tf.function(self._step, autograph=False)
        self._traced_steps = tf.function(self._steps, autograph=False)

    def train_epoch(self, seed: int, epoch: int, settings: LaneSettings) -> list[float]:
        """Over all steps, the sums of the samples' losses, the gradient's norm and its square."""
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
        # Taken always, or XLA would fuse the step otherwise on request, and change its rounding.
        norm = tf.cast(tf.linalg.global_norm(gradients), tf.float64)
        if recipe.weight_decay and recipe.optimizer != "adamw":
            pairs = zip(gradients, weights, strict=True)
            gradients = [gradient + recipe.weight_decay * weight for gradient, weight in pairs]
        self.optimizer.apply(gradients, weights)
        return tf.stack([tf.cast(loss, tf.float64) * sample_ids.shape[0], norm, norm * norm])


def _optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "sgd":
        return keras.optimizers.SGD(recipe.lr, recipe.momentum)
    decay = recipe.weight_decay if recipe.optimizer == "adamw" else None
    return keras.optimizers.Adam(recipe.lr, recipe.momentum, epsilon=recipe.eps, weight_decay=decay)
