"""`seedsweep list`: the built-in models and data sets."""

import argparse
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from seedsweep_cli.terminal import aligned, say
from seedsweep_core.catalogue import (
    FORECAST_PARAMETERS,
    IMAGE_PARAMETERS,
    Dataset,
    Model,
    Recipe,
    catalogue,
)
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.values import as_text

_HEADLINE = ("epochs", "optimizer", "lr", "batch_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="show all that is set for this model or data set"
    )


def main(args: argparse.Namespace) -> int:
    say(describe(args.name) if args.name else overview())
    return 0


def overview() -> str:
    models = [["model", "task", "also", *_HEADLINE, "its own parameters"]]
    for name, model in catalogue().models.items():
        recipe = _recipe(model)
        also = "tensorflow" if model.tensorflow else "pretrained" if model.pretrained else ""
        settings = [as_text(recipe[key]) for key in _HEADLINE]
        models.append([name, model.problem, also, *settings, _settings(model.arguments)])
    datasets = [["data set", "kind", "train", "validation", "test"]]
    for name, dataset in catalogue().datasets.items():
        datasets.append([name, _kind(dataset), *(f"{count:,}" for count in dataset.samples)])
    more = "`seedsweep list NAME` shows a model's whole recipe, or a data set's files."
    return "\n\n".join([aligned(models), aligned(datasets), more])


def describe(name: str) -> str:
    models, datasets = catalogue().models, catalogue().datasets
    if name not in models and name not in datasets:
        raise InputError(f"no model or data set '{name}'. {suggest(name, [*models, *datasets])}")
    facts = list(_model(models[name]) if name in models else _dataset(datasets[name]))
    indent = 2 + max(len(topic) for topic, _ in facts)
    lines = textwrap.TextWrapper(100, "", " " * indent, break_long_words=False)
    lines.break_on_hyphens = False
    # A name and its value stay on one line.
    bound = (f"{topic:{indent}}{text}".replace(": ", ":\0") for topic, text in facts)
    return "\n".join(map(lines.fill, bound)).replace("\0", " ")


def _model(model: Model) -> Iterator[tuple[str, str]]:
    yield "task", model.problem + ", from a series with dates" * model.needs_dates
    yield "framework", "pytorch, tensorflow" if model.tensorflow else "pytorch"
    yield "recipe", _settings(_recipe(model))
    if model.arguments:
        yield "its own", _settings(model.arguments)
    if tuning := model.pretrained:
        yield "if pretrained", _settings(tuning.recipe | {"weights": tuning.weights})
    for dataset, settings in model.by_dataset.items():
        yield f"on {dataset}", _settings(settings)


def _dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    yield "kind", _kind(dataset)
    yield "samples", "{:,} to train, {:,} to validate, {:,} to test".format(*dataset.samples)
    if dataset.images:
        yield "scaling", _settings(dataset.images.model_dump(include={"mean", "deviation"}))
    for each in dataset.files:
        yield "file", f"{each.url} (sha256: {each.sha256 or 'none published'})"


def _recipe(model: Model) -> dict[str, Any]:
    unused = IMAGE_PARAMETERS if model.problem == "forecast" else FORECAST_PARAMETERS
    return Recipe().model_dump(exclude={*unused}) | model.recipe


def _kind(dataset: Dataset) -> str:
    return f"images, {dataset.images.size} pixels" if dataset.images else "time series"


def _settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {as_text(value)}" for name, value in settings.items())
