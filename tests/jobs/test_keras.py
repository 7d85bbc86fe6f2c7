"""`framework: tensorflow`. Nothing here needs torch, so it also runs in the TensorFlow image."""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load

from harness.runs import interrupted, results, train_all
from seedsweep_core.catalogue import Recipe, catalogue
from seedsweep_core.errors import GpuError
from seedsweep_jobs.datasets.readers.splits import split_and_scale
from seedsweep_jobs.datasets.readers.time_series import read_series
from seedsweep_jobs.trainer.common.data import shapes_of
from seedsweep_jobs.trainer.common.sampler import Sampler, learning_rate
from seedsweep_jobs.trainer.common.task import TrainingTask, bind_factory
from seedsweep_jobs.trainer.keras_engine.backend import (
    _refuse_newer_gpu,
    _use_device,
    count_gpus,
    open_loop,
)

DEVICE = "cuda:0" if count_gpus() else "cpu"


def settings_of(name, dataset):
    model = catalogue().models[name]
    settings = model.recipe | model.arguments | model.by_dataset.get(dataset, {})
    return resolve_name(model.tensorflow.factory), settings


def task_of(name, arrays, **changes):
    factory, settings = settings_of(name, "")
    settings |= changes
    recipe = Recipe(**{k: v for k, v in settings.items() if k in Recipe.model_fields})
    arguments = {key: settings[key] for key in catalogue().models[name].arguments}
    shapes = shapes_of(arrays, recipe.lookback, recipe.horizon)
    return TrainingTask(bind_factory(factory, arguments, shapes), arrays, recipe, DEVICE)


@pytest.fixture(scope="module", autouse=True)
def _device_set_up_before_any_operation():
    _use_device(DEVICE)


@pytest.fixture(scope="module")
def series(shared):
    file = shared / "data/forecasting/ETTh1.csv"
    return read_series(file, "ETTh1", None, (300, 420, 540)).arrays


@pytest.fixture(scope="module")
def images(shared):
    with np.load(shared / "data/cifar10-sample.npz") as sample:
        inputs, targets = sample["x_test"][:40].transpose(0, 3, 1, 2), sample["y_test"][:40]
    parts = [(inputs[part], targets[part]) for part in np.split(np.arange(40), [20, 30])]
    return split_and_scale("sample", *parts).arrays


@pytest.mark.parametrize(
    ("name", "dataset", "shapes", "parameters"),
    [
        ("tsmixer", "etth1", {"horizon": 96, "channels": 7}, 35_260),
        ("tsmixer", "weather", {"horizon": 336, "channels": 21}, 107_726),
        ("tsmixer", "traffic", {"horizon": 720, "channels": 862}, 3_684_220),
        ("resnet20", "cifar10", {"classes": 10}, 272_282),
        ("resnet56", "cifar100", {"classes": 100}, 861_428),
        ("resnet110", "cifar10", {"classes": 10}, 1_730_522),
    ],
)
def test_parameter_counts_are_the_studys(name, dataset, shapes, parameters):
    factory, settings = settings_of(name, dataset)
    arguments = {key: settings[key] for key in catalogue().models[name].arguments}
    model = bind_factory(
        factory, arguments, shapes | {"lookback": 96, "input_shape": (3, 32, 32)}
    )()
    assert sum(np.prod(each.shape) for each in model.trainable_weights) == parameters


@pytest.mark.parametrize("name", ["tsmixer", "resnet20"])
def test_a_seed_is_its_own_and_all_share_one_trace(name, series, images):
    measured = {"test_epochs": [1], "gradient_norms": True, "sharpness": name == "tsmixer"}
    arrays, size = (series, 32) if name == "tsmixer" else (images, 8)
    task = partial(task_of, name, arrays, epochs=2, batch_size=size, blocks=1)
    loop = open_loop(task(**measured))
    together = train_all(loop, [1, 2**40, 3])
    steps = loop._stepper._traced_step, loop._stepper._short_step
    assert [each.experimental_get_tracing_count() for each in steps] == [1, 1]
    assert len({run.train_loss[0] for run in together.values()}) == 3
    assert results(interrupted(lambda: loop, [3], after=1)) == {3: results(together)[3]}

    alone = train_all(open_loop(task()), [3])[3]
    assert (alone.scores, alone.val_loss) == (together[3].scores, together[3].val_loss)
    assert together[3].series["gradient_norm_mean"][0] > 0
    assert name != "tsmixer" or 0 < abs(together[3].sharpness) < 1e-4


def plain_loop(model, optimizer, recipe, batches, loss):
    for epoch in range(1, recipe.epochs + 1):
        optimizer.learning_rate = learning_rate(recipe, epoch)
        for inputs, targets in batches(epoch):
            with tf.GradientTape() as tape:
                value = loss(targets, model(inputs, training=True))
                squares = sum(tf.nn.l2_loss(each) for each in model.trainable_weights)
                value += recipe.weight_decay * squares
            optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)


def assert_same_weights(loop, model):
    for ours, theirs in zip(loop.model.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-4)


def test_tsmixer_gets_a_plain_loops_updates(series):
    task = task_of("tsmixer", series, epochs=1, dropout=0.0, patience=0, eps=1e-4, lr=0.01)
    loop, sampler = open_loop(task), Sampler(task.recipe, range(300 - 191))
    windows = np.lib.stride_tricks.sliding_window_view(series["series"], 192, 0).swapaxes(1, 2)

    def batches(epoch):
        for starts in np.split(sampler.order(5, epoch), [32, 64, 96]):
            yield windows[starts, :96], windows[starts, 96:]

    model, adam = loop._build(5), keras.optimizers.Adam(epsilon=1e-4)
    plain_loop(model, adam, task.recipe, batches, keras.losses.MeanSquaredError())
    run = train_all(loop, [5])[5]
    assert_same_weights(loop, model)
    test = windows[420 - 96 : 540 - 191]
    assert run.scores["mae"] == pytest.approx(
        np.abs(model(test[:, :96]) - test[:, 96:]).mean(), 1e-3
    )


@pytest.mark.parametrize(
    "name", ["resnet20", *(pytest.param(f"resnet{n}", marks=pytest.mark.soak) for n in (56, 110))]
)
def test_resnets_get_a_plain_loops_updates(name, images):
    # A second step would magnify rounding too much in the deep ones.
    epochs = 2 if name == "resnet20" else 1
    task = task_of(name, images, epochs=epochs, batch_size=20, lr=0.01, weight_decay=0.5)
    loop, sampler = open_loop(task), Sampler(task.recipe, range(20), (3, 32, 32))
    padded = np.pad(images["inputs"], [(0, 0), (0, 0), (8, 8), (8, 8)])

    def batches(epoch):
        samples = sampler.order(5, epoch)
        crops = [
            padded[sample, :, top : top + 32, left : left + 32][..., :: -1 if mirror else 1]
            for sample, (top, left, mirror) in zip(samples, sampler.crops(5, epoch), strict=True)
        ]
        inputs = (np.stack(crops) - images["mean"]) / images["scale"]
        yield inputs.transpose(0, 2, 3, 1), images["targets"][samples]

    model, sgd = loop._build(5), keras.optimizers.SGD(momentum=0.9)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    plain_loop(model, sgd, task.recipe, batches, entropy)
    assert not train_all(loop, [5])[5].diverged
    assert_same_weights(loop, model)


def test_the_recipes_extras_are_a_plain_loops_and_predictions_give_the_score(images):
    extras = {"max_grad_norm": 0.5, "label_smoothing": 0.2, "adam_beta2": 0.5, "eps": 1e-2}
    plain = {"optimizer": "adam", "weight_decay": 0.0, "shift": 0.0, "mirror": False}
    task = task_of("resnet20", images, epochs=1, batch_size=10, lr=0.01, **extras, **plain)
    task = replace(
        task,
        factory=lambda: keras.Sequential(
            [keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(10)]
        ),
        recipe=task.recipe.model_copy(update={"monitor": "accuracy:max", "patience": 1}),
    )
    loop, sampler = open_loop(task), Sampler(task.recipe, range(20))
    inputs = ((images["inputs"] - images["mean"]) / images["scale"]).transpose(0, 2, 3, 1)

    def batches(epoch):
        for rows in np.split(sampler.order(5, epoch), 2):
            yield inputs[rows], np.eye(10)[images["targets"][rows]]

    model = loop._build(5)
    adam = keras.optimizers.Adam(beta_2=0.5, epsilon=1e-2, global_clipnorm=0.5)
    entropy = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    plain_loop(model, adam, task.recipe, batches, entropy)
    run = train_all(loop, [5])[5]
    for ours, theirs in zip(loop.model.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    right = np.argmax(model(inputs), 1) == images["targets"]
    assert run.series["val_accuracy"] == [right[20:30].mean()]
    kept = loop.test_predictions(run)
    assert (kept["logits"].argmax(1) == kept["targets"]).tolist() == right[30:].tolist()


def test_held_sources_are_the_held_seeds_and_kept_weights_load_by_position(series):
    task = task_of("tsmixer", series, epochs=1, blocks=1, dropout=0.0, seed_varies="dropout")
    loop = open_loop(task)
    runs = train_all(loop, [1, 2])
    assert results(runs)[1] == results(runs)[2]
    arrays = [array for _, array in sorted(load(loop.tested_weights(runs[2])).items())]
    (copy := task.factory()).set_weights(arrays)
    inputs = series["series"][None, :96]
    np.testing.assert_array_equal(copy(inputs), loop.model(inputs))


def test_a_gpu_newer_than_tensorflows_kernels_is_refused_by_name(monkeypatch):
    built = {"cuda_compute_capabilities": ["sm_60", "sm_89", "compute_90"]}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: built)
    _refuse_newer_gpu("NVIDIA H100", (9, 0))
    with pytest.raises(GpuError, match=r"NVIDIA B200 has compute capability 10\.0.*up to 9\.0"):
        _refuse_newer_gpu("NVIDIA B200", (10, 0))
