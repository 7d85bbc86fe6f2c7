"""Drafts an experiment that trains a model, and checks that its parameters and its data match."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from seedsweep_core.catalogue import (
    FORECAST_PARAMETERS,
    IMAGE_PARAMETERS,
    METRICS,
    Implementation,
    Model,
    Recipe,
    catalogue,
)
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import EngineTask
from seedsweep_core.spec import Framework, Goal, Metric
from seedsweep_core.sweep_file import explain
from seedsweep_core.values import as_text
from seedsweep_jobs.datasets.options import TABLE_HINT, DataOptions
from seedsweep_jobs.datasets.preprocessing import (
    PreparedData,
    PreparedWeights,
    Preprocessor,
)
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import OWN_FIELDS, Configuration, ExperimentDraft, errors_at

# Increase one when a change to a trainer gives a seed other batches, dropout masks or updates.
ENGINE_REVISIONS: dict[Framework, str] = {"pytorch": "1", "tensorflow": "tensorflow 1"}
# Increase this when a fix affects only users' own modules, so that built-in models keep their runs.
OWN_MODULE_REVISION = 3
_TRAINING_PARAMETERS = (*Recipe.model_fields, *DataOptions.model_fields)
_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
_FOR_COMMANDS = ("env", "timeout", "retries", "runs_per_gpu", "warm_start", "run_dir")
_OWN_LOSS: dict[str, Goal] = {"loss": "min"}
_ONLY_PYTORCH = {"warmup_steps": None, "decay_biases_and_norms": True}
_ARGUMENT_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Annotated[int, Field(ge=1)], "a whole number from 1"),
    float: (Annotated[float, Field(ge=0, lt=1)], "a fraction from 0 to below 1"),
}

M = TypeVar("M", bound=BaseModel)
PRETRAINING_PARAMETERS = ("pretrained", "weights")


def draft_model(config: Configuration, preprocessor: Preprocessor) -> ExperimentDraft:
    for field in ("model", "dataset"):
        if field not in config.settings:
            raise InputError(f"{config.path}.{field}: give `model` and `dataset`, or a `command`")
    for field in _FOR_COMMANDS:
        info = type(config.spec).model_fields[field]
        if getattr(config.spec, field) != info.get_default(call_default_factory=True):
            raise InputError(f"{config.path}.{info.alias}: only a `command` uses it; remove it")
    name, dataset = as_text(config.settings["model"]), as_text(config.settings["dataset"])
    model = catalogue().models.get(name)
    if path := re.fullmatch(r"(?:\./)?(.+)\.py:(.+)", name):
        raise InputError(
            f"{config.path_of('model')}: name the module and not its file, "
            f"as in {path[1].replace('/', '.')}:{path[2]}"
        )
    if not model and not _FACTORY.fullmatch(name):
        raise InputError(
            f"{config.path_of('model')}: unknown model '{name}'. "
            f"{suggest(name, catalogue().models)} Write your own model as package.module:factory."
        )
    framework = _framework(config, model)
    code: Implementation | None = model.tensorflow if model and framework != "pytorch" else model
    location = _weights_location(config, model) if model else None
    params = _parameters(config, model, location is not None, preprocessor)
    arguments = {key: value for key, value in params.items() if key not in _TRAINING_PARAMETERS}
    recipe, options = _validated(Recipe, params, config), _validated(DataOptions, params, config)
    recipe = recipe.model_copy(update={"test_epochs": sorted(set(recipe.test_epochs))})
    if recipe.seed_varies == "all":  # Then `held_seed` is unused, and must not be hashed.
        recipe = recipe.model_copy(update={"held_seed": 0})
    lacks = {
        "dropout": model and not arguments.get("dropout"),
        "augmentation": not (recipe.shift or recipe.mirror),
    }
    if lacks.get(recipe.seed_varies):
        raise InputError(
            f"{config.path_of('seed_varies')}: '{config.name}' has no {recipe.seed_varies}, so "
            "every seed would train the same run; remove the value, or `exclude` it"
        )
    with errors_at(config.path_of("dataset")):
        data = preprocessor.dataset(dataset, options, named=not model)
    _check_compatibility(config, model, recipe, data)
    metrics = _metrics(config, model, data)
    recipe = recipe.model_copy(update={"monitor": _monitor(config, model, recipe, metrics)})
    if not model and "label_smoothing" in params:  # Only the factory can pass it to an own loss.
        arguments["label_smoothing"] = params["label_smoothing"]
    weights = None
    if location:
        weights = _matching_weights(config, location, arguments, data, preprocessor)
    arrays = {dataset: data, str(location).partition("@")[0]: weights}
    pending = ", ".join(source for source, each in arrays.items() if each and each.pending)
    used = recipe.model_dump(exclude=None if data.problem == "forecast" else {*FORECAST_PARAMETERS})
    if model and data.problem != "forecast":
        used["pretrained"] = weights is not None
    # Defaults stay out of the fingerprint, so that adding a parameter invalidates no stored run.
    changed = recipe.model_dump(exclude_defaults=True) | arguments
    return ExperimentDraft(
        task=EngineTask(
            framework=framework,
            factory=code.factory if code else name,
            arguments=arguments,
            recipe=recipe,
            data=data.digest,
            weights=weights.digest if weights else None,
            scaling=data.scaling,
            split=data.split,
            engine_parameters=[]
            if model
            else sorted(config.settings.keys() & _TRAINING_PARAMETERS),
        ),
        metrics=metrics,
        values={"framework": framework, **used, **arguments, **config.settings},
        inputs=FingerprintInputs(
            model=f"{name}, revision {code.revision}" if code else name,
            engine=ENGINE_REVISIONS[framework] + ("" if model else f".{OWN_MODULE_REVISION}"),
            data=data.digest if not model or model.needs_dates else data.values_digest,
            weights=weights.digest if weights else None,
            pending=pending or None,
            parameters={key: as_text(value) for key, value in changed.items()},
        ),
        own_code=None if model else [name],
        notes=[*data.notes, *_notes(dataset, recipe, preprocessor)],
    )


def _parameters(
    config: Configuration, model: Model | None, pretrained: bool, preprocessor: Preprocessor
) -> dict[str, Any]:
    """The sweep file's values override the data set's defaults, which override the model's."""
    dataset = as_text(config.settings["dataset"])
    given = {key: value for key, value in config.settings.items() if key not in OWN_FIELDS}
    published = preprocessor.published(dataset)
    size = {"image_size": published.images.size} if published and published.images else {}
    if not model:
        return size | given
    given = {key: value for key, value in given.items() if key not in PRETRAINING_PARAMETERS}
    _check_arguments(config, model, given)
    recipe = model.recipe | (model.pretrained.recipe if model.pretrained and pretrained else {})
    return recipe | model.arguments | model.fixed | model.by_dataset.get(dataset, {}) | size | given


def _notes(dataset: str, recipe: Recipe, preprocessor: Preprocessor) -> Iterator[str]:
    if dataset in catalogue().datasets and not preprocessor.published(dataset):
        yield f"{dataset} is your own folder here; rename it to use the built-in data set"
    if recipe.test_epochs and recipe.schedule in ("step", "cosine", "linear"):
        yield (
            "`test_epochs` tests one run at several epochs. A shorter run would rescale the "
            f"{recipe.schedule} schedule and score differently; for that, put `epochs` in a matrix"
        )


def _framework(config: Configuration, model: Model | None) -> Framework:
    framework: Framework = config.settings.get("framework", "pytorch")
    path = config.path_of("framework")
    if framework not in get_args(Framework):
        nearest = suggest(as_text(framework), get_args(Framework))
        raise InputError(f"{path}: unknown framework '{as_text(framework)}'. {nearest}")
    if framework == "tensorflow" and not (model and model.tensorflow):
        both = ", ".join(name for name, each in catalogue().models.items() if each.tensorflow)
        raise InputError(
            f"{path}: {config.settings['model']} trains in pytorch only; tensorflow has {both}. To "
            "sweep your own Keras program, run it as a `command`"
        )
    if framework == "tensorflow" and config.settings.get("bf16"):
        raise InputError(f"{config.path_of('bf16')}: only pytorch trains in bfloat16; remove it")
    for name, default in _ONLY_PYTORCH.items() if framework == "tensorflow" else ():
        if config.settings.get(name, default) != default:
            raise InputError(
                f"{config.path_of(name)}: only pytorch has this parameter; remove it, or use "
                "`framework: pytorch`"
            )
    return framework


def _check_arguments(config: Configuration, model: Model, params: dict[str, Any]) -> None:
    for key, value in params.items():
        if key in _TRAINING_PARAMETERS:
            continue
        if key not in model.arguments:
            pretraining = PRETRAINING_PARAMETERS if model.pretrained else ()
            nearest = suggest(key, [*_TRAINING_PARAMETERS, *model.arguments, *pretraining])
            raise InputError(f"{config.path_of(key)}: the model has no such parameter. {nearest}")
        kind, words = _ARGUMENT_KINDS[type(model.arguments[key])]
        try:
            TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError:
            raise InputError(f"{config.path_of(key)}: should be {words}, found {value!r}") from None


def _validated(kind: type[M], params: dict[str, Any], config: Configuration) -> M:
    try:
        return kind.model_validate({k: v for k, v in params.items() if k in kind.model_fields})
    except ValidationError as error:
        parent = config.path_of(str(error.errors()[0]["loc"][0])).rpartition(".")[0]
        raise InputError(explain(error, parent).partition("\n")[0]) from None


def _metrics(config: Configuration, model: Model | None, data: PreparedData) -> list[Metric]:
    """All metrics are measured. Those that the sweep names come first; the first is ranked.

    A user's module may report any other metric, so only a trainer can check those names.
    """
    goals = known = _OWN_LOSS if data.problem == "own" else METRICS[data.problem]
    if not model:
        goals = {metric.name: metric.goal for metric in config.spec.metrics} | known | _OWN_LOSS
    for position, metric in enumerate(config.spec.metrics):
        path = f"{config.path}.metrics[{position}]"
        if metric.name not in goals:
            raise InputError(f"{path}: no metric '{metric.name}'. {suggest(metric.name, goals)}")
        if metric != Metric(name=metric.name, goal=goals[metric.name]):
            raise InputError(f"{path}: write {{name: {metric.name}, goal: {goals[metric.name]}}}")
    names = dict.fromkeys([*(metric.name for metric in config.spec.metrics), *known])
    return [Metric(name=name, goal=goals[name]) for name in names]


def _monitor(
    config: Configuration, model: Model | None, recipe: Recipe, metrics: list[Metric]
) -> str:
    """Returns `NAME:GOAL`. The sweep may leave the goal out if it is that of a metric."""
    if "monitor" not in config.settings:
        return recipe.monitor
    path, goals = config.path_of("monitor"), {m.name: m.goal for m in metrics} | _OWN_LOSS
    name, _, goal = recipe.monitor.rpartition(":")
    if goal not in ("min", "max") or not name:
        name, goal = recipe.monitor, goals.get(recipe.monitor, "")
    if model and name not in goals:
        raise InputError(f"{path}: no metric '{name}'. {suggest(name, goals)}")
    if not goal:
        raise InputError(
            f"{path}: say whether lower or higher is better, as `{name}:min` or `{name}:max`"
        )
    if goal != goals.get(name, goal):
        raise InputError(f"{path}: the goal of {name} is {goals[name]}; write `monitor: {name}`")
    if not recipe.patience:
        raise InputError(f"{path}: only early stopping uses it; set `patience` too, or remove it")
    return f"{name}:{goal}"


def _check_compatibility(
    config: Configuration, model: Model | None, recipe: Recipe, data: PreparedData
) -> None:
    dataset, shape = config.settings["dataset"], data.input_shape or ()
    if model:
        with errors_at(config.path_of("dataset")):
            _check_model(config, model, data)
    is_series = data.problem == "forecast"
    samples = _count_windows(config, recipe, data) if is_series else data.borders[0]
    for name in () if is_series else FORECAST_PARAMETERS:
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
    if model and recipe.label_smoothing and data.problem != "classify":
        raise InputError(
            f"{config.path_of('label_smoothing')}: {dataset} has no classes; remove it"
        )
    if recipe.warmup_steps is not None:
        batches, rest = divmod(samples, recipe.batch_size)
        steps = recipe.epochs * (batches + bool(rest and not recipe.drop_last))
        path = config.path_of("warmup_steps")
        if config.settings.get("warmup"):
            raise InputError(f"{path}: give either this or `warmup`, which counts epochs")
        if recipe.warmup_steps > steps:
            raise InputError(
                f"{path}: {recipe.warmup_steps} is more than the {steps} steps of a run; lower it, "
                "or raise `epochs`"
            )
    # A model's default warm-up may be longer than a short trial, which is no mistake.
    warmup = recipe.warmup if "warmup" in config.settings else 0
    for name, last in (("test_epochs", max(recipe.test_epochs, default=0)), ("warmup", warmup)):
        if last > recipe.epochs:
            raise InputError(
                f"{config.path_of(name)}: {last} is past the last of {recipe.epochs} epochs; "
                "lower it, or raise `epochs`"
            )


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
    hint = f". {TABLE_HINT}" if data.digest == data.values_digest else ""  # It has no dates.
    if recipe.lookback >= rows:
        raise InputError(
            f"{config.path_of('lookback')}: {recipe.lookback} is longer than the data allows; "
            f"{dataset} has {rows} training rows{hint}"
        )
    longest = min(rows - recipe.lookback, validation_end - rows, test_end - validation_end)
    if recipe.horizon > longest:
        raise InputError(
            f"{config.path_of('horizon')}: {recipe.horizon} is longer than the data allows; "
            f"{dataset} has room for a horizon of at most {longest}{hint}"
        )
    return rows - recipe.lookback - recipe.horizon + 1


def _weights_location(config: Configuration, model: Model) -> str | None:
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


def _matching_weights(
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
