"""`model.fit` over tf.data. Tuned, it runs an epoch per call, with XLA where that pays, and keeps
its traced functions from seed to seed."""

from functools import cache

import keras
import tensorflow as tf

from peers import job
from seedsweep_jobs.trainer.common.data import Split, samples_of
from seedsweep_jobs.trainer.common.sampler import learning_rate
from seedsweep_jobs.trainer.common.task import TrainingTask

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)


@cache
def dataset(file: str, split: Split) -> tf.data.Dataset:
    task = job.load(file)
    recipe, arrays = task.recipe, {name: tf.constant(each) for name, each in task.arrays.items()}
    rows = samples_of(task.arrays, recipe.lookback, recipe.horizon)[split]
    indices = tf.data.Dataset.range(rows.start, rows.stop)
    indices = indices.shuffle(len(rows)) if split == "train" else indices

    def windows(starts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        steps = tf.range(recipe.lookback + recipe.horizon, dtype=tf.int64)
        both = tf.gather(arrays["series"], starts[:, None] + steps)
        return both[:, : recipe.lookback], both[:, recipe.lookback :]

    def image(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.transpose(arrays["inputs"][row], (1, 2, 0))
        if split == "train":
            margin = round(recipe.shift * pixels.shape[0])
            padded = tf.pad(pixels, [(margin, margin), (margin, margin), (0, 0)])
            pixels = tf.image.random_flip_left_right(tf.image.random_crop(padded, pixels.shape))
        mean, scale = (tf.reshape(arrays[name], [-1]) for name in ("mean", "scale"))
        return (tf.cast(pixels, tf.float32) - mean) / scale, arrays["targets"][row]

    if "series" in arrays:
        return indices.batch(recipe.batch_size).map(windows)
    return indices.map(image).batch(recipe.batch_size)


def compiled(task: TrainingTask, **tuning: object) -> keras.Model:
    model, recipe = task.factory(), task.recipe
    if "series" in task.arrays:
        model.compile(keras.optimizers.Adam(epsilon=recipe.eps), "mse", metrics=["mae"], **tuning)
    else:
        sgd = keras.optimizers.SGD(momentum=recipe.momentum, weight_decay=recipe.weight_decay)
        entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(sgd, entropy, metrics=["accuracy"], **tuning)
    return model


def fit(file: str, model: keras.Model) -> float:
    recipe = job.load(file).recipe
    callbacks = [keras.callbacks.LearningRateScheduler(lambda n, _: learning_rate(recipe, n + 1))]
    if recipe.patience:
        callbacks += [
            keras.callbacks.EarlyStopping(patience=recipe.patience, restore_best_weights=True)
        ]
    model.fit(
        dataset(file, "train"),
        validation_data=dataset(file, "validation"),
        epochs=recipe.epochs,
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    )
    return float(model.evaluate(dataset(file, "test"), verbose=0)[1])


@cache
def reused_model(file: str) -> keras.Model:
    task = job.load(file)
    xla = "series" in task.arrays or task.device != "cpu"
    return compiled(task, jit_compile=xla, steps_per_execution=len(dataset(file, "train")))


def train_tuned(file: str, seed: int) -> float:
    keras.utils.set_random_seed(seed)
    model = reused_model(file)
    model.set_weights(job.load(file).factory().get_weights())
    for variable in model.optimizer.variables:
        variable.assign(tf.zeros_like(variable))
    return fit(file, model)


def train_script(file: str, seed: int) -> float:
    keras.utils.set_random_seed(seed)
    return fit(file, compiled(job.load(file)))
