"""Refuses a user's module that the engine would not train in the way that its author intends."""

import copy
import inspect
import site
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.loop import first_line
from seedsweep_jobs.trainer.common.streams import Purpose, stream
from seedsweep_jobs.trainer.torch_engine.checks.inspection import FEW_SAMPLES, summary
from seedsweep_jobs.trainer.torch_engine.devices import require_deterministic_kernels, seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import all_tensors, shape_and_dtype, trainable
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

_LOSS_METHODS = (
    *("training_step", "train_step", "loss"),
    *("compute_loss", "get_loss", "loss_fn", "loss_function"),
)
_SEED = 0


def checked(setup: TrainingSetup) -> TrainingSetup:
    """Returns a setup that is safe to train, or raises. Call it before any call of the factory."""
    require_deterministic_kernels(False)  # Selection finds out whether the module can have them.
    first, second = setup.new_module(_SEED), setup.new_module(_SEED)
    _refuse_own_loss(first)
    _refuse_shared_parameters(first, second)
    if _memory(first) & _memory(second):  # Such as frozen weights that are loaded once.
        first, second, factory = copy.deepcopy(first), copy.deepcopy(second), setup.factory
        setup = replace(setup, factory=lambda: copy.deepcopy(factory()))
    setup.problem.adapt_to(setup.new_module(_SEED))
    _refuse_differing_builds(setup, first, second)
    _refuse_failing_last_batch(setup, first)
    return setup


def users_globals(factory: Callable[[], nn.Module]) -> dict[str, Any]:
    """A snapshot of the global variables in the user's own Python modules, to detect changes."""
    package = getattr(factory, "func", factory).__module__.partition(".")[0]
    libraries = (sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages())

    def is_users(name: str, file: str) -> bool:
        top = name.partition(".")[0]
        installed = file.startswith(libraries) or "-packages/" in file
        ours = top.startswith("seedsweep")
        return top == package or (file.startswith("/") and not installed and not ours)

    def held_by(owner: Any, depth: int = 2) -> Any:
        """A module's or a class's variables, with the default arguments of its functions."""
        if inspect.isfunction(owner):
            return summary([owner.__defaults__, owner.__kwdefaults__])
        if not depth or not (inspect.ismodule(owner) or inspect.isclass(owner)):
            return summary(owner)
        return {
            name: held_by(value, depth - 1)
            for name, value in list(vars(owner).items())
            if not inspect.ismodule(value) and (name == "__init__" or not name.startswith("__"))
        }

    return {
        name: held_by(module)
        for name, module in list(sys.modules.items())
        if inspect.ismodule(module) and is_users(name, str(vars(module).get("__file__")))
    }


def _refuse_own_loss(module: nn.Module) -> None:
    for name in _LOSS_METHODS:
        # Lightning's base class has a `training_step` that only warns.
        owner = next((kind for kind in type(module).__mro__ if name in vars(kind)), nn.Module)
        inherited = owner.__name__ == "LightningModule"
        if inspect.isroutine(vars(owner).get(name)) and not inherited:
            raise InputError(
                f"the module defines `{name}`, which the engine would ignore, since it trains on "
                "its own loss (mean squared error or cross-entropy). To train with your loss, "
                "sweep your training script as a `command`. If the engine's loss is what you "
                f"want, return nn.Sequential(module) from the factory, or rename `{name}`"
            )


def _refuse_shared_parameters(first: nn.Module, second: nn.Module) -> None:
    theirs = set(second.parameters())
    for name, parameter in trainable(first).items():
        if parameter in theirs:
            raise InputError(
                f"every call of the factory returns the same parameter `{name}`, so all seeds "
                "would share it. Build that layer inside the factory. If every seed should start "
                "from the same weights, as from a pretrained backbone, use copy.deepcopy(layer)"
            )


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = all_tensors(module)
    return {name: each for name, each in tensors.items() if not nn.parameter.is_lazy(each)}


def _memory(module: nn.Module) -> set[int]:
    return {each.data_ptr() for each in _tensors(module).values() if each.numel()}


def _refuse_differing_builds(setup: TrainingSetup, first: nn.Module, second: nn.Module) -> None:
    ours, theirs = _tensors(first), _tensors(second)
    names = [name for name in ours | theirs if not _close(ours.get(name), theirs.get(name))]
    if not names and all(map(_close, _activations(setup, first), _activations(setup, second))):
        return
    raise InputError(
        "two calls of the factory under one seed built modules that "
        f"{f'differ in `{names[0]}`' if names else 'compute different things'}, so a run would "
        "depend on the runs before it. The factory must change nothing that outlasts its call, "
        "such as a global dict or a default argument, and must draw random numbers from the "
        "global generators of torch, NumPy or Python, which seedsweep seeds for each run"
    )


def _close(ours: Tensor | None, theirs: Tensor | None) -> bool:
    """Allows for rounding, since a few kernels are not deterministic."""
    if ours is None or theirs is None or shape_and_dtype(ours) != shape_and_dtype(theirs):
        return False
    return torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6, equal_nan=True)


def _activations(setup: TrainingSetup, module: nn.Module) -> list[Tensor]:
    """The mean size of each layer's input, and of the output, for a training batch. The output
    alone is not enough, since a layer whose weights start at zero would hide any difference."""
    seen: list[Tensor] = []

    def note(*values: object) -> None:
        tensors = (each for each in values if isinstance(each, Tensor) and each.is_floating_point())
        seen.extend(each.float().abs().mean() for each in tensors if each.layout == torch.strided)

    seed_globals(stream(_SEED, Purpose.DROPOUT), setup.device)
    module = setup.ready(module, _SEED)
    for part in module.modules():
        if not isinstance(part, torch.jit.ScriptModule):
            part.register_forward_pre_hook(lambda _, given: note(*given))
    try:
        note(_output(setup, module, FEW_SAMPLES)[0])
    except Exception:  # It may need whole batches.
        note(_output(setup, module, setup.batch_sizes[0])[0])
    return seen


@torch.no_grad()
def _output(setup: TrainingSetup, module: nn.Module, samples: int) -> tuple[Tensor, Tensor]:
    inputs, targets = setup.problem.batch(setup.order(_SEED, 1)[:samples].to(setup.device))
    return module(*inputs), targets


def _refuse_failing_last_batch(setup: TrainingSetup, module: nn.Module) -> None:
    """Batch norm needs two samples, and some modules are written for one size of batch."""
    full, last = setup.batch_sizes[0], setup.batch_sizes[-1]

    def fault(samples: int) -> str | None:
        try:
            finite = setup.problem.loss(*_output(setup, module, samples), kept=0).isfinite()
        except Exception as error:
            return f"it fails with: {first_line(error)}"
        return None if finite else "its loss is not finite"

    if full == last or not fault(min(last, FEW_SAMPLES)):
        return
    # If a whole batch fails too, the size is not the cause, and training raises the error.
    if not (cause := fault(last)) or fault(full):
        return
    raise InputError(
        f"the last batch of each epoch has only {last} of {full} samples, and the module cannot "
        f"train on that: {cause}. Set `drop_last: true` in `params`, or choose another `batch_size`"
    )
