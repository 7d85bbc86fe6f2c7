"""Resolves a cell that names a model: its recipe, its data and its metrics."""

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
from seedsweep_jobs.prepare.compatibility import check_compatibility
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import OWN_FIELDS, Configuration, ExperimentDraft
from seedsweep_jobs.prepare.pretrained import (
    PRETRAINING_PARAMETERS,
    fitting_weights,
    weights_location,
)

# Raised when a change to a trainer gives a seed other batches, masks or updates.
ENGINE_REVISIONS: dict[Framework, str] = {"pytorch": "1", "tensorflow": "tensorflow 1"}
# Raised when only users' own modules trained wrongly, so that built-in models keep their runs.
OWN_MODULE_REVISION = 2
_OURS = (*Recipe.model_fields, *DataOptions.model_fields)
_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
_FOR_COMMANDS = ("env", "timeout", "retries", "runs_per_gpu", "run_dir")
_ARGUMENT_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Annotated[int, Field(ge=1)], "a whole number from 1"),
    float: (Annotated[float, Field(ge=0, lt=1)], "a fraction from 0 to below 1"),
}

M = TypeVar("M", bound=BaseModel)


def draft_model(cell: Configuration, preprocessor: Preprocessor) -> ExperimentDraft:
    _check_fields(cell)
    name, dataset = as_text(cell.settings["model"]), as_text(cell.settings["dataset"])
    model = catalogue().models.get(name)
    if path := re.fullmatch(r"(?:\./)?(.+)\.py:(.+)", name):
        raise InputError(
            f"{cell.place_of('model')}: name the module and not its file, "
            f"as in {path[1].replace('/', '.')}:{path[2]}"
        )
    if not model and not _FACTORY.fullmatch(name):
        raise InputError(
            f"{cell.place_of('model')}: unknown model '{name}'. "
            f"{suggest(name, catalogue().models)} Your own is written package.module:factory."
        )
    framework = _framework(cell, model)
    code: Implementation | None = model.tensorflow if model and framework != "pytorch" else model
    location = weights_location(cell, model) if model else None
    params = _parameters(cell, model, location is not None, preprocessor)
    arguments = {key: value for key, value in params.items() if key not in _OURS}
    recipe, options = _pick(Recipe, params, cell), _pick(DataOptions, params, cell)
    recipe = recipe.model_copy(update={"test_epochs": sorted(set(recipe.test_epochs))})
    if recipe.seed_varies == "all":  # Nothing is held, so these are the ordinary runs.
        recipe = recipe.model_copy(update={"held_seed": 0})
    _check_source(cell, model, recipe, arguments)
    try:
        data = preprocessor.stage(dataset, options)
    except InputError as error:
        raise InputError(f"{cell.place_of('dataset')}: {error}") from None
    check_compatibility(cell, model, recipe, data)
    weights = fitting_weights(cell, location, arguments, data, preprocessor) if location else None
    inputs = {dataset: data, str(location).partition("@")[0]: weights}
    pending = ", ".join(source for source, each in inputs.items() if each and each.pending)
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
        metrics=_metrics(cell, data),
        values={"framework": framework, **used, **arguments, **cell.settings},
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
    cell: Configuration, model: Model | None, pretrained: bool, preprocessor: Preprocessor
) -> dict[str, Any]:
    """The file's, over those of the data set, over those of the model."""
    dataset = as_text(cell.settings["dataset"])
    given = {key: value for key, value in cell.settings.items() if key not in OWN_FIELDS}
    published = preprocessor.published(dataset)
    size = {"image_size": published.images.size} if published and published.images else {}
    if not model:
        return size | given
    given = {key: value for key, value in given.items() if key not in PRETRAINING_PARAMETERS}
    _check_arguments(cell, model, given)
    recipe = model.recipe | (model.pretrained.recipe if model.pretrained and pretrained else {})
    return recipe | model.arguments | model.fixed | model.by_dataset.get(dataset, {}) | size | given


def _notes(dataset: str, recipe: Recipe, preprocessor: Preprocessor) -> Iterator[str]:
    if dataset in catalogue().datasets and not preprocessor.published(dataset):
        yield f"{dataset} is your folder of that name; rename it to get the built-in data set"
    if recipe.test_epochs and recipe.schedule in ("step", "cosine"):
        yield (
            f"`test_epochs` looks into one run. A shorter run would rescale the {recipe.schedule} "
            "schedule and score otherwise: for that, put `epochs` in a matrix"
        )


def _check_fields(cell: Configuration) -> None:
    for field in ("model", "dataset"):
        if field not in cell.settings:
            raise InputError(f"{cell.place}.{field}: give `model` and `dataset`, or a `command`")
    for field in _FOR_COMMANDS:
        if getattr(cell.spec, field) != (info := type(cell.spec).model_fields[field]).get_default(
            call_default_factory=True
        ):
            raise InputError(f"{cell.place}.{info.alias}: this is for a `command`; remove it")


def _check_source(
    cell: Configuration, model: Model | None, recipe: Recipe, arguments: dict[str, Any]
) -> None:
    lacks = {
        "dropout": model and not arguments.get("dropout"),
        "augmentation": not (recipe.shift or recipe.mirror),
    }
    if lacks.get(recipe.seed_varies):
        raise InputError(
            f"{cell.place_of('seed_varies')}: '{cell.name}' has no {recipe.seed_varies}, so every "
            "seed would train the same run; remove the value, or `exclude` it"
        )


def _framework(cell: Configuration, model: Model | None) -> Framework:
    framework: Framework = cell.settings.get("framework", "pytorch")
    place = cell.place_of("framework")
    if framework not in get_args(Framework):
        nearest = suggest(as_text(framework), get_args(Framework))
        raise InputError(f"{place}: unknown framework '{as_text(framework)}'. {nearest}")
    if framework == "tensorflow" and not (model and model.tensorflow):
        both = ", ".join(name for name, each in catalogue().models.items() if each.tensorflow)
        raise InputError(
            f"{place}: {cell.settings['model']} trains in pytorch only; tensorflow has {both}. "
            "A Keras program of your own runs as a `command`"
        )
    if framework == "tensorflow" and cell.settings.get("bf16"):
        raise InputError(f"{cell.place_of('bf16')}: only pytorch trains in bfloat16; remove it")
    return framework


def _check_arguments(cell: Configuration, model: Model, params: dict[str, Any]) -> None:
    for key, value in params.items():
        if key in _OURS:
            continue
        if key not in model.arguments:
            pretraining = PRETRAINING_PARAMETERS if model.pretrained else ()
            nearest = suggest(key, [*_OURS, *model.arguments, *pretraining])
            raise InputError(f"{cell.place_of(key)}: the model has no such parameter. {nearest}")
        kind, words = _ARGUMENT_KINDS[type(model.arguments[key])]
        try:
            TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError:
            raise InputError(f"{cell.place_of(key)}: should be {words}, found {value!r}") from None


def _pick(kind: type[M], params: dict[str, Any], cell: Configuration) -> M:
    try:
        return kind.model_validate({k: v for k, v in params.items() if k in kind.model_fields})
    except ValidationError as error:
        parent = cell.place_of(str(error.errors()[0]["loc"][0])).rpartition(".")[0]
        raise InputError(explain(error, parent).partition("\n")[0]) from None


def _metrics(cell: Configuration, data: PreparedData) -> list[Metric]:
    """Naming a metric makes it the headline; all are measured."""
    goals = METRICS[data.problem]
    for position, metric in enumerate(cell.spec.metrics):
        place = f"{cell.place}.metrics[{position}]"
        if metric.name not in goals:
            raise InputError(f"{place}: no metric '{metric.name}'. {suggest(metric.name, goals)}")
        if metric != Metric(name=metric.name, goal=goals[metric.name]):
            raise InputError(f"{place}: write {{name: {metric.name}, goal: {goals[metric.name]}}}")
    names = dict.fromkeys([*(metric.name for metric in cell.spec.metrics), *goals])
    return [Metric(name=name, goal=goals[name]) for name in names]
