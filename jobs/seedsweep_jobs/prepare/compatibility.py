"""Checks that a model, its recipe and its data fit each other, before anything is trained."""

from seedsweep_core.catalogue import FORECAST_PARAMETERS, Model, Recipe
from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.preprocessing import PreparedData
from seedsweep_jobs.prepare.matrix import Configuration

IMAGE_PARAMETERS = ("shift", "mirror")


def check_compatibility(
    cell: Configuration, model: Model | None, recipe: Recipe, data: PreparedData
) -> None:
    dataset, shape = cell.settings["dataset"], data.input_shape or ()
    if model:
        _check_model(cell, model, data)
    samples = _windows(cell, recipe, data) if data.problem == "forecast" else data.borders[0]
    for name in FORECAST_PARAMETERS if data.problem != "forecast" else ():
        if name in cell.settings:
            raise InputError(f"{cell.place_of(name)}: {dataset} is not a time series; remove it")
    for name in IMAGE_PARAMETERS if len(shape) != 3 else ():
        if getattr(recipe, name):
            raise InputError(f"{cell.place_of(name)}: {dataset} holds no images; remove it")
    if recipe.drop_last and recipe.batch_size > samples:
        raise InputError(
            f"{cell.place_of('batch_size')}: {recipe.batch_size} is more than the {samples} "
            f"training samples of {dataset}; lower it"
        )
    alone = recipe.batch_size == 1 or (samples % recipe.batch_size == 1 and not recipe.drop_last)
    if model and shape and alone and max(shape[1:]) <= model.reduction:
        raise InputError(
            f"{cell.place_of('batch_size')}: with {recipe.batch_size}, a batch would hold just one "
            f"of the {samples} images, too few for batch norm at their size; choose another"
        )
    _check_epochs(cell, recipe)


def _check_model(cell: Configuration, model: Model, data: PreparedData) -> None:
    dataset = cell.settings["dataset"]
    if model.problem != data.problem:
        raise InputError(
            f"{cell.place_of('dataset')}: {cell.settings['model']} is made to {model.problem}, "
            f"and {dataset} is data to {data.problem}"
        )
    if model.needs_dates and data.digest == data.values_digest:
        raise InputError(
            f"{cell.place_of('dataset')}: {cell.settings['model']} needs a column of dates, "
            f"written as in 2020-01-31 14:00, and {dataset} has none that reads in just one way"
        )
    if data.input_shape and len(data.input_shape) != 3:
        raise InputError(
            f"{cell.place_of('dataset')}: {cell.settings['model']} needs images, as bytes or as "
            f"[channels, height, width], and the samples of {dataset} are {list(data.input_shape)}"
        )
    if data.input_shape and not data.scaling and not data.pending:
        raise InputError(
            f"{cell.place_of('dataset')}: {cell.settings['model']} needs pixels, and the whole "
            f"numbers of {dataset} are taken for indices; save them as uint8 or as floats"
        )


def _windows(cell: Configuration, recipe: Recipe, data: PreparedData) -> int:
    """How many there are to train on."""
    dataset, (rows, validation_end, test_end) = cell.settings["dataset"], data.borders
    if recipe.lookback >= rows:
        raise InputError(
            f"{cell.place_of('lookback')}: {recipe.lookback} is longer than the data allows; "
            f"{dataset} has {rows} training rows"
        )
    longest = min(rows - recipe.lookback, validation_end - rows, test_end - validation_end)
    if recipe.horizon > longest:
        raise InputError(
            f"{cell.place_of('horizon')}: {recipe.horizon} is longer than the data allows; "
            f"{dataset} has room for a horizon of at most {longest}"
        )
    return rows - recipe.lookback - recipe.horizon + 1


def _check_epochs(cell: Configuration, recipe: Recipe) -> None:
    # A model's own warm-up may outlast a short trial.
    warmup = recipe.warmup if "warmup" in cell.settings else 0
    for name, last in (("test_epochs", max(recipe.test_epochs, default=0)), ("warmup", warmup)):
        if last > recipe.epochs:
            raise InputError(
                f"{cell.place_of(name)}: {last} is past the last of {recipe.epochs} epochs; "
                "lower it, or raise `epochs`"
            )
