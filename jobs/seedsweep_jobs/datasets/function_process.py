"""The process in which a user's data function runs. It saves what that returns as an .npz file."""

import gc
import inspect
import os
import random
import sys
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from seedsweep_core.errors import InputError, suggest

_EXAMPLE = 'Return a dict of arrays with a row per sample, such as {"x": x, "y": y}'


def main() -> None:
    gc.set_threshold(100_000)  # Garbage collection would take a fifth of the time of the imports.
    function, file = sys.argv[1], Path(sys.argv[2])
    del sys.argv[1:]  # The user's module may parse them.
    sys.path.insert(0, str(Path.cwd()))
    random.seed(0)
    np.random.seed(0)
    sys.meta_path.insert(0, _SeedTorchOnImport())
    try:
        _save(dict(_arrays(_find(function)(), function)), file)
    except InputError as error:
        file.with_suffix(".txt").write_text(str(error), "utf-8", "replace")
        sys.exit(1)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        sys.exit(1)
    if "torch" in sys.modules:
        os._exit(0)  # Shutting it down takes a good part of a second.


class _SeedTorchOnImport:
    """torch starts from a random seed, and importing it just to seed it would take seconds."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        sys.meta_path.insert(0, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda torch: (execute(torch), torch.manual_seed(0))
        return spec  # type: ignore[no-any-return]


def _find(path: str) -> Any:
    module_name, _, name = path.partition(":")
    if module_name.endswith(".py"):
        raise InputError(f"name the module and not its file, as in {module_name[:-3]}:{name}")
    if not find_spec(top := module_name.partition(".")[0]):
        raise InputError(f"there is no module '{top}' beside the sweep file, and none installed")
    module, first = import_module(module_name), name.partition(".")[0]
    if not hasattr(module, first):
        known = (each for each, value in vars(module).items() if inspect.isfunction(value))
        raise InputError(f"{module_name} has no '{first}'. {suggest(first, known)}")
    function = resolve_name(path)
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InputError(f"{path} must be a function that needs no arguments ({error})") from None
    return function


def _arrays(returned: Any, function: str) -> Iterator[tuple[str, Any]]:
    """Takes a dict of arrays, a dict of such dicts by split, a pair (x, y) or a lone array x."""
    for name, value in _named(returned, function).items():
        if isinstance(value, Mapping) or _is_pair(value):
            for inner, each in _named(value, function).items():
                yield f"{inner}_{name}", _array(each, f"{function}: '{inner}' of '{name}'")
        else:
            yield str(name), _array(value, f"{function}: '{name}'")


def _is_pair(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and all(getattr(v, "ndim", 0) for v in value)


def _named(value: Any, function: str) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if _is_pair(value):
        return dict(zip("xy", value, strict=True))
    if hasattr(value, "columns"):
        raise InputError(f"{function} returned a table, whose target is unknown. {_EXAMPLE}")
    if hasattr(value, "ndim"):
        return {"x": value}
    raise InputError(f"{function} returned an object of type {type(value).__name__}. {_EXAMPLE}")


def _array(value: Any, place: str) -> Any:
    if hasattr(value, "detach"):  # A tensor may have a gradient, be on a GPU, or be bfloat16.
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    try:
        array = np.asarray(value)
        if array.dtype == object and len({isinstance(each, str) for each in array.flat}) == 1:
            array = np.array(array.tolist())  # pandas holds text, and mixed numbers, as objects.
    except ValueError:
        raise InputError(f"{place} has rows of different lengths; pad them to one") from None
    if array.dtype == object:
        raise InputError(
            f"{place} ({type(value).__name__}) is not an array of only numbers or only text. "
            f"{_EXAMPLE}"
        )
    return array


def _save(arrays: dict[str, Any], file: Path) -> None:
    """np.savez would take an array called `file` for its own argument."""
    with zipfile.ZipFile(draft := file.with_suffix(".part"), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    draft.replace(file)
