"""Refuses a user's module that the engine would not train in the way that its author intends."""

import copy
import inspect
import site
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.data import SPLITS
from seedsweep_jobs.trainer.common.loop import first_line
from seedsweep_jobs.trainer.common.streams import Purpose, stream
from seedsweep_jobs.trainer.torch_engine.checks import broadcasts
from seedsweep_jobs.trainer.torch_engine.checks.inspection import FEW_SAMPLES, summary
from seedsweep_jobs.trainer.torch_engine.devices import require_deterministic_kernels, seed_globals
from seedsweep_jobs.trainer.torch_engine.internals import Criterion, is_wrapped
from seedsweep_jobs.trainer.torch_engine.lanes import all_tensors, shape_and_dtype, trainable
from seedsweep_jobs.trainer.torch_engine.lightning import is_lightnings, refuse_training_hooks
from seedsweep_jobs.trainer.torch_engine.objectives import Batch, Figures, OwnLoss
from seedsweep_jobs.trainer.torch_engine.problems import NamedArrays
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

_LOSS_METHODS = (
    *("training_step", "train_step", "loss"),
    *("compute_loss", "get_loss", "loss_fn", "loss_function"),
)
# A LightningModule takes these for its optimiser or its loaders, which the engine replaces.
_LOOP_PARAMETERS = ("lr", "weight_decay", "optimizer", "epochs", "batch_size")
_RENAME = (
    "`self.loss` is a criterion, and the engine needs that name for `loss(self, batch)`. "
    "Rename the criterion, for example to `self.criterion`"
)
_SEED = 0


def checked(setup: TrainingSetup, notes: list[str]) -> TrainingSetup:
    """Returns a setup that is safe to train, or raises. Call it before any call of the factory."""
    require_deterministic_kernels(False)  # Selection finds out whether the module can have them.
    first, second = setup.new_module(_SEED), setup.new_module(_SEED)
    if _has_own_loss(first):
        setup = replace(setup, problem=setup.problem.for_own_loss(), own_loss=OwnLoss())
        _refuse_unused_parameters(setup)
        refuse_training_hooks(first)
        if _defines(first, "configure_optimizers"):
            notes.append("`configure_optimizers` is not called; `params` choose the optimiser")
    else:
        _check_engines_loss_fits(setup, first)
    _refuse_shared_parameters(first, second)
    if _memory(first) & _memory(second):  # Such as frozen weights that are loaded once.
        first, second, factory = copy.deepcopy(first), copy.deepcopy(second), setup.factory
        setup = replace(setup, factory=lambda: copy.deepcopy(factory()))
    if setup.own_loss:
        setup = replace(setup, own_loss=_observed_loss(setup, notes))
    else:
        setup.problem.adapt_to(setup.new_module(_SEED))
    _refuse_differing_builds(setup, first, second)
    _refuse_failing_last_batch(setup, first)
    return setup


def check_withheld(setup: TrainingSetup, names: Sequence[str], notes: list[str]) -> None:
    """`names` are set by the sweep, kept by the engine, and also declared by the factory.

    On the engine's losses, sweeps have always been promised that these mean the engine's.
    """
    has_loop = _defines(setup.new_module(_SEED), "configure_optimizers")
    for name in names:
        text = f"`{name}` goes to the engine, so the factory's own `{name}` keeps its default"
        if setup.own_loss and not (has_loop and name in _LOOP_PARAMETERS):
            raise InputError(
                f"{text}. Rename the factory's parameter, and set it under its new name if the "
                "module should get the value"
            )
        notes.append(f"{text}; rename that parameter if the module should get the value")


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


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def _has_own_loss(module: nn.Module) -> bool:
    """A criterion, such as `self.loss = nn.MSELoss()` or `loss(self, output, y)`, is not one."""
    if _defines(module, "loss") and "loss" in _criteria(module):
        raise InputError(_RENAME)
    loss = getattr(module, "loss", None)
    if isinstance(loss, nn.Module) or not _takes(loss, 1):
        return False
    if getattr(loss, "__self__", None) is module:
        return True
    if _takes(loss, 2):
        return False
    raise InputError(
        "the module's `loss` is a function that does not get the module, so it could not use each "
        "seed's own weights. Define it in the class, as `def loss(self, batch)`"
    )


def _defines(module: nn.Module, name: str) -> bool:
    # Lightning's base class has methods that only warn.
    owner = next((kind for kind in type(module).__mro__ if name in vars(kind)), nn.Module)
    return inspect.isroutine(vars(owner).get(name)) and not is_lightnings(owner)


def _criteria(module: nn.Module) -> dict[str, Any]:
    """The loss functions that the module holds as attributes."""
    return {
        name: each
        for name, each in (vars(module) | dict(module.named_children())).items()
        if isinstance(each, Criterion)
        or (name in (*_LOSS_METHODS, "criterion") and callable(each) and not inspect.ismethod(each))
    }


def _is_engines_loss(setup: TrainingSetup, criterion: Any) -> bool:
    kind = type(criterion) if isinstance(criterion, nn.Module) else criterion
    if "classes" not in setup.problem.shapes:
        return kind in (nn.MSELoss, functional.mse_loss)
    usual = {"weight": None, "ignore_index": -100, "label_smoothing": setup.recipe.label_smoothing}
    kinds = nn.CrossEntropyLoss, nn.NLLLoss, functional.cross_entropy, functional.nll_loss
    return kind in kinds and all(getattr(criterion, n, each) == each for n, each in usual.items())


def _check_engines_loss_fits(setup: TrainingSetup, module: nn.Module) -> None:
    criteria = _criteria(module)
    ignored = [name for name in _LOSS_METHODS if _defines(module, name)]
    ignored += [f"self.{n}" for n, each in criteria.items() if not _is_engines_loss(setup, each)]
    for name in ignored:
        rename = f"{_RENAME}. " * ("loss" in criteria)
        step = 'self.training_step((batch["x"], batch["y"]), 0)'
        call = step if name == "training_step" else '...  # Your loss on batch["x"] and batch["y"].'
        raise InputError(
            f"the module defines `{name}`, which the engine would ignore, since it calls only "
            "`loss(self, batch)`. To train with your loss, name a class like this as the model:\n"
            f"    class Swept({type(module).__name__}):\n"
            "        def loss(self, batch):\n"
            f"            return {call}\n"
            f"{rename}Or sweep your training script as a `command`. If you want the engine's loss "
            "(mean squared error or cross-entropy), return nn.Sequential(module) from the factory"
        )
    if isinstance(setup.problem, NamedArrays):
        raise InputError(
            "the module needs a method `loss(self, batch)` to train on this data, which the "
            f"engine's losses cannot use: {setup.problem.needs_loss}"
        )
    if setup.recipe.label_smoothing and "classes" not in setup.problem.shapes:
        raise InputError("`label_smoothing` is for classes, and this data has none; remove it")


def _refuse_unused_parameters(setup: TrainingSetup) -> None:
    """These act on the engine's losses and batches, so with an own loss they would do nothing."""
    recipe, arguments = setup.recipe, getattr(setup.factory, "keywords", {})
    if recipe.label_smoothing and "label_smoothing" not in arguments:
        raise InputError(
            "the engine cannot apply `label_smoothing` to the module's own loss. Give the factory "
            "a parameter of that name, and use it in `loss`"
        )
    if recipe.validation != "all":
        raise InputError("`validation: full-batches` is not for a module's own loss; remove it")
    if setup.sampler.augments and isinstance(setup.problem, NamedArrays):
        raise InputError(
            "a module's own loss gets the arrays as they were saved, so `shift` and `mirror` do "
            "not apply. Remove them, and augment the images in `loss`"
        )


def _observed_loss(setup: TrainingSetup, notes: list[str]) -> OwnLoss:
    """Calls the loss to find its figures, which may differ between training and evaluation."""
    module, samples = setup.build(_SEED), setup.batch_sizes[0]
    with broadcasts.refusing_broadcast_warnings():
        trained = _run(setup, module, samples)[0]
    if not trained["loss"].requires_grad:
        raise InputError(
            "the module's loss does not depend on its trainable parameters. Return it without "
            "`.detach()`, and compute it outside `torch.no_grad()`"
        )
    names, needs_gradients = tuple(trained), False
    del trained  # Its graph may be large.
    with broadcasts.refusing_broadcast_warnings():
        try:
            for training in (True, False):
                without = replace(setup, own_loss=OwnLoss(needs_gradients=False))
                validated = tuple(_run(without, module.train(training), samples)[0])
        except RuntimeError:  # If gradients are not what it lacks, the error is raised again.
            validated, needs_gradients = tuple(_run(setup, module.eval(), samples)[0]), True
    for training in (True, False)[: 1 + (validated != names)]:
        broadcasts.refuse_crossed_subtraction(partial(_run, setup, module.train(training)), samples)
    rests = {len(setup.problem.samples[split]) % samples for split in SPLITS[1:]}
    faults = (_fault_of_short_batch(setup, module.eval(), rest) for rest in sorted(rests))
    if cause := next(filter(None, faults), None):
        notes.append(f"validation and test leave out their short last batches, on which {cause}")
    predicts = callable(getattr(module, "predict", None))
    return OwnLoss(names, validated, validated, needs_gradients, cause is not None, predicts)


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
        seen.extend(
            each.detach().float().abs().mean()
            for each in tensors
            if each.layout == torch.strided and not is_wrapped(each)
        )

    seed_globals(stream(_SEED, Purpose.DROPOUT), setup.device)
    module = setup.ready(module, _SEED)
    for part in module.modules():
        if not isinstance(part, torch.jit.ScriptModule):
            part.register_forward_pre_hook(lambda _, given: note(*given))
    try:
        note(*_run(setup, module, FEW_SAMPLES)[0].values())
    except Exception:  # It may need whole batches.
        note(*_run(setup, module, setup.batch_sizes[0])[0].values())
    return seen


def _run(setup: TrainingSetup, module: nn.Module, samples: int) -> tuple[Figures, Batch]:
    batch = setup.problem.batch(setup.order(_SEED, 1)[:samples].to(setup.device))
    with setup.objective.grad_mode():
        return setup.objective.run(module, batch), batch


def _fault_of_short_batch(setup: TrainingSetup, module: nn.Module, size: int) -> str | None:
    """Batch norm needs two samples, and some modules are written for one size of batch."""

    def fault(samples: int) -> str | None:
        try:
            finite = setup.objective.training(*_run(setup, module, samples), 0)["loss"].isfinite()
        except Exception as error:
            return f"it fails with: {first_line(error)}"
        return None if finite else "its loss is not finite"

    full = setup.batch_sizes[0]
    if size in (0, full) or not fault(min(size, FEW_SAMPLES)):
        return None
    # If a whole batch fails too, the size is not the cause, and training raises the error.
    return cause if (cause := fault(size)) and not fault(full) else None


def _refuse_failing_last_batch(setup: TrainingSetup, module: nn.Module) -> None:
    full, last = setup.batch_sizes[0], setup.batch_sizes[-1]
    if cause := _fault_of_short_batch(setup, module, last):
        raise InputError(
            f"the last batch of each epoch has only {last} of {full} samples, and the module "
            f"cannot train on that: {cause}. Set `drop_last: true` in `params`, or choose another "
            "`batch_size`"
        )
