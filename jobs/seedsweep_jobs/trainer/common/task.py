"""What a runner asks of a trainer, and what a framework must offer to carry that out."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from seedsweep_core.errors import InputError, suggest
from seedsweep_jobs.trainer.common.data import Arrays, shapes_of
from seedsweep_jobs.trainer.common.loop import Loop

if TYPE_CHECKING:
    from seedsweep_core.catalogue import Recipe


@dataclass(frozen=True)
class TrainingTask:
    factory: Callable[[], Any]
    arrays: Arrays
    recipe: Recipe
    device: str
    """`cpu` or `cuda:N`."""
    max_lanes: int | None = None
    built_in: bool = False
    """Whether the factory is one of the catalogue's."""

    @classmethod
    def of(cls, message: dict[str, Any]) -> TrainingTask:
        """From an `EngineTask` with files in place of digests, and the fields above."""
        recipe: Any = SimpleNamespace(**message["recipe"])  # Pydantic would slow the start.
        arrays, arguments = _load(message["data"]), message["arguments"]
        if message["weights"]:
            arguments = arguments | {"weights": _load(message["weights"])}
        shapes = shapes_of(arrays, recipe.lookback, recipe.horizon)
        factory = bind_factory(_find_factory(message["factory"]), arguments, shapes)
        built_in = message.get("built_in", False)
        return cls(factory, arrays, recipe, message["device"], message["max_lanes"], built_in)


class Backend(Protocol):
    def count_gpus(self) -> int:
        """Raises GpuError if there are some that the framework cannot use, as `open_loop` may."""

    def seed_imports(self) -> None:
        """So that what a user's module draws when it is imported is the same in every process."""

    def built_for_cuda(self) -> bool: ...

    def open_loop(self, order: TrainingTask) -> Loop: ...


def _find_factory(path: str) -> Callable[..., Any]:
    module_name, _, name = path.partition(":")
    module, first = import_module(module_name), name.partition(".")[0]
    if not hasattr(module, first):
        known = (each for each, value in vars(module).items() if callable(value))
        raise InputError(f"{module_name} has no '{first}'. {suggest(first, known)}")
    factory: Callable[..., Any] = resolve_name(path)
    return factory


class _WithFreshArguments(partial[Any]):
    """A factory may change a list or a dict that it is given, as with `options.pop(...)`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Pretrained weights are large, and go only to our own factories, which leave them alone.
        weights = self.keywords.get("weights")
        arrays = weights.values() if isinstance(weights, dict) else ()
        kept = {id(each): each for each in arrays if isinstance(each, np.ndarray)}
        return self.func(*args, **deepcopy(self.keywords, kept) | kwargs)


def bind_factory(
    factory: Callable[..., Any], arguments: dict[str, Any], shapes: dict[str, Any]
) -> Callable[[], Any]:
    """A factory gets the sweep's parameters, and those of the data's shapes that it names."""
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in arguments.keys() - accepted.keys():
            raise InputError(f"the factory has no parameter '{name}'. {suggest(name, accepted)}")
    wanted = {name: shape for name, shape in shapes.items() if name in accepted}
    given = wanted | arguments
    try:
        inspect.signature(factory, follow_wrapped=False).bind(**given)  # A wrapper may add some.
    except TypeError as error:
        raise InputError(f"the factory is {error}; set it in `params`") from None
    return _WithFreshArguments(factory, **given)


def _load(file: str) -> Arrays:
    with np.load(file) as archive:
        return dict(archive)
