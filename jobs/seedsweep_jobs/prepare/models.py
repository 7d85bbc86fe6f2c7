"""Drafts an experiment that trains a model: its training parameters, its data and its metrics."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from seedsweep_core.catalogue import (
    FORECAST_PARAMETERS,
    METRICS,
    Implementation,
    Model,
    Recipe,
    catalogue,
)
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import EngineTask
from seedsweep_core.spec import Framework, Metric
from seedsweep_core.sweep_file import explain
from seedsweep_core.values import as_text
from seedsweep_jobs.datasets.preprocessing import DataOptions, PreparedData, Preprocessor
from seedsweep_jobs.prepare.compatibility import (
    PRETRAINING_PARAMETERS,
    check_compatibility,
    matching_weights,
    weights_location,
)
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import OWN_FIELDS, Configuration, ExperimentDraft, errors_at

# Increase one when a change to a trainer gives a seed other batches, dropout masks or updates.
ENGINE_REVISIONS: dict[Framework, str] = {"pytorch": "1", "tensorflow": "tensorflow 1"}
# Increase this when a fix affects only users' own modules, so that built-in models keep their runs.
OWN_MODULE_REVISION = 2
_TRAINING_PARAMETERS = (*Recipe.model_fields, *DataOptions.model_fields)
_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
_FOR_COMMANDS = ("env", "timeout", "retries", "runs_per_gpu", "run_dir")
_ARGUMENT_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Annotated[int, Field(ge=1)], "a whole number from 1"),
    float: (Annotated[float, Field(ge=0, lt=1)], "a fraction from 0 to below 1"),
}

M = TypeVar("M", bound=BaseModel)


def draft_model(config: Configuration, preprocessor: Preprocessor) -> ExperimentDraft:
    _check_fields(config)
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
    location = weights_location(config, model) if model else None
    params = _parameters(config, model, location is not None, preprocessor)
    arguments = {key: value for key, value in params.items() if key not in _TRAINING_PARAMETERS}
    recipe, options = _validated(Recipe, params, config), _validated(DataOptions, params, config)
    recipe = recipe.model_copy(update={"test_epochs": sorted(set(recipe.test_epochs))})
    if recipe.seed_varies == "all":  # Then `held_seed` is unused, and must not be hashed.
        recipe = recipe.model_copy(update={"held_seed": 0})
    _check_seed_varies(config, model, recipe, arguments)
    with errors_at(config.path_of("dataset")):
        data = preprocessor.dataset(dataset, options)
    check_compatibility(config, model, recipe, data)
    weights = (
        matching_weights(config, location, arguments, data, preprocessor) if location else None
    )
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
        ),
        metrics=_metrics(config, data),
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
    if recipe.test_epochs and recipe.schedule in ("step", "cosine"):
        yield (
            "`test_epochs` tests one run at several epochs. A shorter run would rescale the "
            f"{recipe.schedule} schedule and score differently; for that, put `epochs` in a matrix"
        )


def _check_fields(config: Configuration) -> None:
    for field in ("model", "dataset"):
        if field not in config.settings:
            raise InputError(f"{config.path}.{field}: give `model` and `dataset`, or a `command`")
    for field in _FOR_COMMANDS:
        info = type(config.spec).model_fields[field]
        if getattr(config.spec, field) != info.get_default(call_default_factory=True):
            raise InputError(f"{config.path}.{info.alias}: only a `command` uses it; remove it")


def _check_seed_varies(
    config: Configuration, model: Model | None, recipe: Recipe, arguments: dict[str, Any]
) -> None:
    lacks = {
        "dropout": model and not arguments.get("dropout"),
        "augmentation": not (recipe.shift or recipe.mirror),
    }
    if lacks.get(recipe.seed_varies):
        raise InputError(
            f"{config.path_of('seed_varies')}: '{config.name}' has no {recipe.seed_varies}, so "
            "every seed would train the same run; remove the value, or `exclude` it"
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


def _metrics(config: Configuration, data: PreparedData) -> list[Metric]:
    """All metrics are measured. Those that the sweep names come first; the first is ranked."""
    goals = METRICS[data.problem]
    for position, metric in enumerate(config.spec.metrics):
        path = f"{config.path}.metrics[{position}]"
        if metric.name not in goals:
            raise InputError(f"{path}: no metric '{metric.name}'. {suggest(metric.name, goals)}")
        if metric != Metric(name=metric.name, goal=goals[metric.name]):
            raise InputError(f"{path}: write {{name: {metric.name}, goal: {goals[metric.name]}}}")
    names = dict.fromkeys([*(metric.name for metric in config.spec.metrics), *goals])
    return [Metric(name=name, goal=goals[name]) for name in names]
