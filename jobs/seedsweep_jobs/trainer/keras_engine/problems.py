"""Keeps the data on the device, makes batches, and computes each sample's loss and metrics."""

from abc import ABC, abstractmethod

import tensorflow as tf

from seedsweep_jobs.trainer.common.data import Arrays


class Problem(ABC):
    @abstractmethod
    def batch(
        self, indices: tf.Tensor, crops: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Inputs and targets. `crops` are those of `Sampler.crops`."""

    @abstractmethod
    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def metrics(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]: ...


class Forecast(Problem):
    def __init__(self, arrays: Arrays, lookback: int, horizon: int) -> None:
        self._series = _on_device(arrays["series"])
        self._lookback, self._horizon = lookback, horizon

    def batch(
        self, indices: tf.Tensor, crops: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        steps = tf.range(self._lookback + self._horizon, dtype=indices.dtype)
        windows = tf.gather(self._series, indices[:, None] + steps)
        return windows[:, : self._lookback], windows[:, self._lookback :]

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(outputs - tf.cast(targets, outputs.dtype)), (1, 2))

    def metrics(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        errors = tf.reduce_mean(tf.abs(outputs - targets), (1, 2))
        return {"mae": errors, "mse": self.loss(outputs, targets)}


class Images(Problem):
    def __init__(self, arrays: Arrays, margins: list[int]) -> None:
        self._images = _on_device(arrays["inputs"].transpose(0, 2, 3, 1))
        self._labels = _on_device(arrays["targets"])
        self._mean, self._scale = (
            arrays[name].reshape(-1) if name in arrays else neutral
            for name, neutral in (("mean", 0), ("scale", 1))
        )
        self._margins = margins

    def batch(
        self, indices: tf.Tensor, crops: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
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


def _on_device(array: object) -> tf.Variable:
    """Makes a variable, since a constant would be copied into every traced graph."""
    return tf.Variable(array, trainable=False)
