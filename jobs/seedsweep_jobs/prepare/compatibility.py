"""Checks that a model, its training parameters, its data and its pretrained weights match."""

from typing import Any

from seedsweep_core.catalogue import FORECAST_PARAMETERS, Model, Recipe, catalogue
from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.preprocessing import PreparedData, Preprocessor
from seedsweep_jobs.datasets.weights import PreparedWeights
from seedsweep_jobs.prepare.matrix import Configuration, errors_at

IMAGE_PARAMETERS = ("shift", "mirror")
PRETRAINING_PARAMETERS = ("pretrained", "weights")


def check_compatibility(
    config: Configuration, model: Model | None, recipe: Recipe, data: PreparedData
) -> None:
    dataset, shape = config.settings["dataset"], data.input_shape or ()
    if model:
        with errors_at(config.path_of("dataset")):
            _check_model(config, model, data)
    samples = (
        _count_windows(config, recipe, data) if data.problem == "forecast" else data.borders[0]
    )
    for name in FORECAST_PARAMETERS if data.problem != "forecast" else ():
        if name in config.settings:
            raise InputError(f"{config.path_of(name)}: {dataset} is not a time series; remove it")
    for name in IMAGE_PARAMETERS if len(shape) != 3 else ():
        if getattr(recipe, name):
            raise InputError(f"{config.path_of(name)}: {dataset} holds no images; remove it")
    if recipe.drop_last and recipe.batch_size > samples:
        raise InputError(
            f"{config.path_of('batch_size')}: {recipe.batch_size} is more than the {samples} "
            f"training samples of {dataset}; lower it"
        )
    has_batch_of_one = recipe.batch_size == 1 or (
        samples % recipe.batch_size == 1 and not recipe.drop_last
    )
    if model and shape and has_batch_of_one and max(shape[1:]) <= model.reduction:
        raise InputError(
            f"{config.path_of('batch_size')}: with {recipe.batch_size}, a batch would hold just "
            f"one of the {samples} images, which is too few for batch norm; choose another size"
        )
    _check_epochs(config, recipe)


def _check_model(config: Configuration, model: Model, data: PreparedData) -> None:
    name, dataset = config.settings["model"], config.settings["dataset"]
    if model.problem != data.problem:
        raise InputError(
            f"{name} is made to {model.problem}, but {dataset} is data to {data.problem}"
        )
    if model.needs_dates and data.digest == data.values_digest:
        raise InputError(
            f"{name} needs a column of dates, written as in 2020-01-31 14:00, but {dataset} has no "
            "dates or only ambiguous ones"
        )
    if data.input_shape and len(data.input_shape) != 3:
        raise InputError(
            f"{name} needs images, as bytes or as [channels, height, width], but the samples of "
            f"{dataset} have the shape {list(data.input_shape)}"
        )
    if data.input_shape and not data.scaling and not data.pending:
        raise InputError(
            f"{name} needs pixels, but {dataset} holds integers, which are read as indices for an "
            "embedding; save them as uint8 or as floats"
        )


def _count_windows(config: Configuration, recipe: Recipe, data: PreparedData) -> int:
    dataset, (rows, validation_end, test_end) = config.settings["dataset"], data.borders
    if recipe.lookback >= rows:
        raise InputError(
            f"{config.path_of('lookback')}: {recipe.lookback} is longer than the data allows; "
            f"{dataset} has {rows} training rows"
        )
    longest = min(rows - recipe.lookback, validation_end - rows, test_end - validation_end)
    if recipe.horizon > longest:
        raise InputError(
            f"{config.path_of('horizon')}: {recipe.horizon} is longer than the data allows; "
            f"{dataset} has room for a horizon of at most {longest}"
        )
    return rows - recipe.lookback - recipe.horizon + 1


def _check_epochs(config: Configuration, recipe: Recipe) -> None:
    # A model's default warm-up may be longer than a short trial, which is no mistake.
    warmup = recipe.warmup if "warmup" in config.settings else 0
    for name, last in (("test_epochs", max(recipe.test_epochs, default=0)), ("warmup", warmup)):
        if last > recipe.epochs:
            raise InputError(
                f"{config.path_of(name)}: {last} is past the last of {recipe.epochs} epochs; "
                "lower it, or raise `epochs`"
            )


def weights_location(config: Configuration, model: Model) -> str | None:
    """Setting `weights` implies `pretrained: true`, unless `pretrained` is set to false."""
    wanted = config.settings.get("pretrained", "weights" in config.settings)
    if not isinstance(wanted, bool):
        raise InputError(
            f"{config.path_of('pretrained')}: should be true or false, found {wanted!r}; use "
            "`weights` to name a folder or a model on the Hugging Face hub"
        )
    if not wanted:
        return None
    if not model.pretrained:
        supported = ", ".join(name for name, each in catalogue().models.items() if each.pretrained)
        raise InputError(
            f"{_weights_path(config)}: {config.settings['model']} takes no pretrained weights; "
            f"{supported} do"
        )
    location = config.settings.get("weights", model.pretrained.weights)
    if not isinstance(location, str) or not location:
        raise InputError(
            f"{_weights_path(config)}: should be a folder or OWNER/NAME, found {location!r}"
        )
    return location


def matching_weights(
    config: Configuration,
    location: str,
    arguments: dict[str, Any],
    data: PreparedData,
    preprocessor: Preprocessor,
) -> PreparedWeights:
    if data.input_shape and data.input_shape[0] not in (1, 3):
        raise InputError(
            f"{_weights_path(config)}: the weights are for colour or grey images, and those of "
            f"{config.settings['dataset']} have {data.input_shape[0]} channels"
        )
    with errors_at(_weights_path(config)):
        weights = preprocessor.weights(location)
    for name, theirs in weights.arguments.items():
        if arguments[name] != theirs:
            raise InputError(
                f"{_weights_path(config)}: {location} has {name} {theirs}, and "
                f"{config.settings['model']} has {arguments[name]}; choose a matching model, or "
                f"set `{name}: {theirs}`"
            )
    return weights


def _weights_path(config: Configuration) -> str:
    return config.path_of("weights" if "weights" in config.settings else "pretrained")
