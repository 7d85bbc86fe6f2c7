"""Loads what a training request names: the data, and a factory that builds the model."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.lane_settings import TrainingRecipe
from seedsweep_jobs.trainer.common.data import Arrays, shapes_of
from seedsweep_jobs.trainer.common.loop import Loop
from seedsweep_jobs.trainer.messages import TrainingRequest


@dataclass(frozen=True)
class TrainingTask:
    factory: Callable[[], Any]
    arrays: Arrays
    recipe: TrainingRecipe
    device: str
    max_lanes: int | None = None
    built_in: bool = False
    metrics: Sequence[str] = ()
    withheld: Sequence[str] = ()
    """The factory's parameters that the sweep sets, but that only the engine gets."""

    @classmethod
    def load(cls, request: TrainingRequest) -> "TrainingTask":
        recipe, arrays, arguments = request.recipe, _load(request.data_file), request.arguments
        if request.weights_file:
            arguments = arguments | {"weights": _load(request.weights_file)}
        shapes = shapes_of(arrays, recipe.lookback, recipe.horizon)
        factory = bind_factory(_find_factory(request.factory), arguments, shapes)
        unset = inspect.signature(factory.func).parameters.keys() - factory.keywords.keys()
        withheld = [name for name in request.engine_parameters if name in unset]
        options = request.max_lanes, request.built_in, request.metrics, withheld
        return cls(factory, arrays, recipe, request.device, *options)


class Backend(Protocol):
    """The functions that each engine's `backend` module provides."""

    def count_gpus(self) -> int:
        """This and `open_loop` raise GpuError if there is a GPU that the framework cannot use."""

    def seed_imports(self) -> None:
        """Seeds the global generators, since a user's module may draw from them when imported."""

    def built_for_cuda(self) -> bool: ...

    def open_loop(self, task: TrainingTask) -> Loop: ...


def _find_factory(path: str) -> Any:
    module_name, _, name = path.partition(":")
    module, first = import_module(module_name), name.partition(".")[0]
    if not hasattr(module, first):
        known = (each for each, value in vars(module).items() if callable(value))
        raise InputError(f"{module_name} has no '{first}'. {suggest(first, known)}")
    return resolve_name(path)


class _WithFreshArguments(partial[Any]):
    """Copies the arguments for each call, since a factory may change them, as by `pop`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Pretrained weights are large, and go only to our own factories, which leave them alone.
        weights = self.keywords.get("weights")
        arrays = weights.values() if isinstance(weights, dict) else ()
        kept = {id(each): each for each in arrays if isinstance(each, np.ndarray)}
        return self.func(*args, **deepcopy(self.keywords, kept) | kwargs)


def bind_factory(
    factory: Callable[..., Any], arguments: dict[str, Any], shapes: dict[str, Any]
) -> partial[Any]:
    """A factory gets the sweep's parameters, and those of the data's shapes that it names."""
    accepted = inspect.signature(factory).parameters
    if "label_smoothing" not in accepted:  # It is a training parameter that a factory may share.
        arguments = {name: each for name, each in arguments.items() if name != "label_smoothing"}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in arguments.keys() - accepted.keys():
            raise InputError(f"the factory has no parameter '{name}'. {suggest(name, accepted)}")
    given = {name: shape for name, shape in shapes.items() if name in accepted} | arguments
    try:
        inspect.signature(factory, follow_wrapped=False).bind(**given)  # A wrapper may add some.
    except TypeError as error:
        fix = "set it in `params`"
        if any(f"'{each.name}'" in str(error) for each in fields(TrainingRecipe)):
            fix = "the engine keeps that training parameter, so give it a default or another name"
        raise InputError(f"the factory is {error}; {fix}") from None
    return _WithFreshArguments(factory, **given)


def _load(file: str) -> Arrays:
    with np.load(file) as archive:
        return dict(archive)
