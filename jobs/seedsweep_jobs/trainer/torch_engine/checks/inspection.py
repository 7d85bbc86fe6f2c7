"""Runs a module in the ordinary way, to measure it and to find what would prevent stacking."""

import pickle
import random
from collections import deque
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seedsweep_jobs.trainer.common.streams import Purpose, stream
from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.checks.reasons import failure_of
from seedsweep_jobs.trainer.torch_engine.cpu.rewrites import tensors_in
from seedsweep_jobs.trainer.torch_engine.cuda.rnn_weights import flat_recurrent_weights
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import all_tensors, shape_and_dtype, trainable
from seedsweep_jobs.trainer.torch_engine.objectives import Batch
from seedsweep_jobs.trainer.torch_engine.steps.forward import noise_size
from seedsweep_jobs.trainer.torch_engine.steps.substitution import Substitution
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

FEW_SAMPLES = 2  # A whole batch can take seconds for a large module on a CPU.
_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_PICKLED = np.ndarray | np.generic | np.random.Generator | np.random.RandomState | random.Random


@dataclass(frozen=True)
class Traits:
    parameters: int
    activation_bytes: int
    """The size of one step's batch and of the tensors that it saves for the backward pass."""
    largest_bytes: int
    """The size of the largest of those tensors."""
    noise_size: int
    """How many 16-bit random values one step needs."""
    hidden_state: str | None
    """Describes any state that the module keeps outside its parameters and buffers."""
    obstacle: str | None
    """Why the module should not be stacked, if anything shows without a trial."""
    overrides_train_mode: bool
    """Whether a part has its own `train` or `eval`, which may change its tensors."""
    has_flat_weights: bool

    @property
    def lane_bytes(self) -> int:
        return self.activation_bytes + 16 * self.parameters  # With gradients and two moments.


def inspect(setup: TrainingSetup, samples: int) -> Traits:
    """Measures one step. With fewer `samples` than a batch has, the sizes are estimates."""
    module, scale, objective = setup.build(0), setup.batch_sizes[0] / samples, setup.objective
    first, second = (
        setup.problem.batch(setup.order(seed, 1)[:samples].to(setup.device)) for seed in (0, 1)
    )
    tensors, has_flat_weights = all_tensors(module), bool(flat_recurrent_weights(module))
    addresses = [tensor.data_ptr() for tensor in tensors.values()]
    held = [tensor.detach() for tensor in tensors.values()]  # So that no address is reused.
    saved = {tensor.data_ptr(): tensor.nbytes for tensor in first.values()}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            saved[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    hooks = [] if internals.incompatibility() else internals.backward_hooks(module)

    def register_hook(tensor: Tensor, hook: Any) -> Any:
        hooks.append(hook)
        return Tensor.register_hook(tensor, hook)  # type: ignore[no-untyped-call]

    watching = Substitution({Tensor.register_hook: register_hook})

    def loss_within(measuring: AbstractContextManager[Any]) -> Tensor:
        with measuring, watching:
            return objective.training(objective.run(module, first), first, kept=0)["loss"]

    results = _ResultSizes()
    try:
        loss = loss_within(torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor))
    except RuntimeError as error:
        if "saved tensor hooks" not in str(error):
            raise
        loss = loss_within(results)
    torch.autograd.backward(loss)
    replaces = addresses != [tensor.data_ptr() for tensor in all_tensors(module).values()]
    del held
    noise = [0]
    unsupported = failure_of(lambda: noise.append(noise_size(setup, module, second)), 1)
    sizes = [size for address, size in saved.items() if address not in addresses] + results.sizes
    convolves = any(isinstance(part, internals.Convolution) for part in module.modules())
    obstacles = {
        "its forward pass replaces a parameter or buffer": replaces,
        "it has backward hooks": any(hooks),
        "convolutions are faster one seed at a time than grouped": convolves,
    }
    with objective.grad_mode():
        hidden_state = _hidden_state(setup, module, second)
    return Traits(
        parameters=sum(parameter.numel() for parameter in trainable(module).values()),
        activation_bytes=round(scale * sum(sizes)),
        largest_bytes=round(scale * max(sizes)),
        noise_size=round(scale * noise[-1]),
        hidden_state=hidden_state,
        obstacle=hidden_state
        or next((why for why, found in obstacles.items() if found), unsupported),
        overrides_train_mode=any(
            (type(part).train, type(part).eval) != (nn.Module.train, nn.Module.eval)
            for part in module.modules()
        ),
        has_flat_weights=has_flat_weights,
    )


class _ResultSizes(internals.KernelWatcher):
    """Measures a module that uses `torch.func.grad`, which allows no hooks on saved tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.sizes += [] if func.is_view else [each.nbytes for each in tensors_in(result)]
        return result


def _copy(batch: Batch, rows: slice = slice(None)) -> Batch:
    return {name: each[rows].clone() for name, each in batch.items()}


def _hidden_state(setup: TrainingSetup, module: nn.Module, batch: Batch) -> str | None:
    other = setup.build(1)
    own, theirs = all_tensors(module), all_tensors(other)
    layouts = [{name: shape_and_dtype(each[name]) for name in each} for each in (own, theirs)]
    if layouts[0] != layouts[1]:
        return "its tensors change their shapes or types"
    for name, tensor in own.items():
        tensor.data = theirs[name].detach().clone()
    attributes, outputs = _attributes(module), []
    for each in (module, other):
        seed_globals(stream(0, Purpose.DROPOUT), setup.device)
        generators = _host_generators(setup.device)
        outputs.append([v.nan_to_num() for v in setup.objective.run(each, _copy(batch)).values()])
        if generators != _host_generators(setup.device):
            return "it draws random numbers outside torch's generator for the device"
    ours, others = (_array_hashes([*_attributes(each).values()]) for each in (module, other))
    alike = all(map(torch.equal, *outputs)) and ours == others
    later = [_attributes(module)]
    with suppress(Exception):  # It may need whole batches.
        # A cache may follow the size of the batch.
        setup.objective.run(module, _copy(batch, slice(-1)))
        later.append(_attributes(module))
    if changed := [name for each in later for name in each if each[name] != attributes.get(name)]:
        return f"its forward pass changes `{changed[0]}`, which is not a buffer"
    if not alike:
        return "it has random or changing state that is neither a parameter nor a buffer"
    return None


def _host_generators(device: torch.device) -> bytes:
    host = torch.get_rng_state().numpy() if device.type == "cuda" else None
    return pickle.dumps((random.getstate(), np.random.get_state(), host))


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): summary(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in _MODULE_INTERNALS
    }


def _array_hashes(value: Any) -> list[int]:
    """The hashes in a summary. Plain numbers are left out, as one may be the time of the build."""
    if isinstance(value, list):
        return [each for item in value for each in _array_hashes(item)]
    return [value] if isinstance(value, int) else []


def summary(value: Any, depth: int = 4) -> Any:
    """A snapshot of a value that compares equal as long as the value and its attributes do."""
    if isinstance(value, nn.Parameter | nn.Module | ModuleType | type) or not depth:
        return None
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor | _PICKLED):
        with suppress(Exception):
            return hash(_bytes_of(value) if isinstance(value, Tensor) else pickle.dumps(value))
        return None
    if isinstance(value, list | tuple | deque):
        return [summary(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return [summary(item, depth - 1) for item in (*value, *value.values())]
    if isinstance(value, int | float | str):
        return repr(value)
    with suppress(Exception):  # A proxy may raise anything.
        return summary(dict(vars(value)), depth)
    return []


def _bytes_of(tensor: Tensor) -> bytes:
    if tensor.layout != torch.strided:
        tensor = internals.sparse_values(tensor.to_sparse_coo())
    return tensor.detach().cpu().flatten().clone().view(torch.uint8).numpy().tobytes()
