"""Scores a model on a split."""

import keras
import numpy as np
import tensorflow as tf

from seedsweep_jobs.trainer.common.streams import Array
from seedsweep_jobs.trainer.keras_engine.problems import Problem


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
