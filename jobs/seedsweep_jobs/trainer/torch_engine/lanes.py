"""The weights, gradients and optimiser state of a pack, as large tensors with a row per lane.

Each lane also has an ordinary module whose parameters and buffers are views of its rows, so a lane
can be evaluated, saved or trained without knowing about the others.
"""

from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from seedsweep_jobs.trainer.common.run import State
from seedsweep_jobs.trainer.torch_engine.cpu.rewrites import ALIGNMENT
from seedsweep_jobs.trainer.torch_engine.cuda.rnn_weights import (
    flat_recurrent_weights,
    with_storage_from,
)


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def untrained(module: nn.Module) -> dict[str, Tensor]:
    frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
    tensors = {**frozen, **dict(module.named_buffers())}
    return {name: each for name, each in tensors.items() if each.layout == torch.strided}


def all_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {**trainable(module), **untrained(module)}


def shape_and_dtype(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype


def on_host(state: State) -> State:
    return {n: torch.as_tensor(each).to("cpu", copy=True).numpy() for n, each in state.items()}


def _aligned(floats: int) -> int:
    return -(-floats // ALIGNMENT) * ALIGNMENT


class Lanes:
    def __init__(self, example: nn.Module, width: int, flat: bool = False) -> None:
        """With `flat`, recurrent weights keep the layout that cuDNN gave them in `example`."""
        parameters, layers = trainable(example), flat_recurrent_weights(example)
        if not parameters:
            raise ValueError("the module has no parameters to train")
        self.width = width
        self._places: dict[str, tuple[slice, torch.Size, torch.dtype]] = {}
        blocks: dict[nn.Module, slice] = {}
        size = 0
        for name, parameter in parameters.items():
            if parameter.dtype not in (torch.float32, torch.complex64):
                raise TypeError(f"the parameter `{name}` is {parameter.dtype}, but must be float32")
            start, floats = size, parameter.nbytes // 4
            if (layer := layers.get(parameter)) is None:
                size += _aligned(floats)
            else:
                if layer not in blocks:
                    blocks[layer] = slice(size, size + parameter.untyped_storage().nbytes() // 4)
                    size = _aligned(blocks[layer].stop)
                start = blocks[layer].start + parameter.storage_offset()
            self._places[name] = slice(start, start + floats), parameter.shape, parameter.dtype
        device = next(iter(parameters.values())).device
        self.weights = torch.zeros(width, size, device=device)
        self.gradients = torch.zeros_like(self.weights)
        self.moments = torch.zeros(2, width, size, device=device)
        self.loss_sums = torch.zeros(width, device=device)
        self.norm_sums = torch.zeros(width, 2, dtype=torch.float64, device=device)
        """The sums over an epoch of each step's gradient norm, and of its square."""
        self.not_bias_or_norm = torch.zeros(size, dtype=torch.bool, device=device)
        for name, (place, shape, _dtype) in self._places.items():
            path, _, last = name.rpartition(".")
            owner = attrgetter(path)(example) if path else example
            is_norm = isinstance(owner, nn.LayerNorm | nn.RMSNorm)
            self.not_bias_or_norm[place] = len(shape) > 1 and not is_norm and last != "bias"
        self.parameters = self.named(self.weights)
        self.buffers = {
            name: tensor.new_zeros(width, *tensor.shape)
            for name, tensor in untrained(example).items()
        }
        self.modules: dict[int, nn.Module] = {}
        stacked = self.parameters | self.buffers
        self._getters = [attrgetter(name) for name in stacked]
        rows: dict[str, Iterable[Tensor]] = {name: each.unbind() for name, each in stacked.items()}
        for name, parameter in parameters.items():
            if flat and parameter in layers:
                block = self.weights[:, blocks[layers[parameter]]]
                rows[name] = map(with_storage_from, block, rows[name])
        self._own_rows = list(zip(*rows.values(), strict=True))

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of [lanes, size] in the shapes of the parameters."""
        return {
            name: flat[:, place].view(dtype).view(len(flat), *shape)
            for name, (place, shape, dtype) in self._places.items()
        }

    def load_module(self, lane: int, module: nn.Module) -> None:
        """Moves a newly built module into a lane, and resets the lane's optimiser state."""
        ours = {name: each.shape[1:] for name, each in (self.parameters | self.buffers).items()}
        if {name: each.shape for name, each in all_tensors(module).items()} != ours:
            raise ValueError("the factory builds modules of different shapes for different seeds")
        self.modules[lane] = module
        self.moments[:, lane] = 0
        self.gradients[lane] = 0
        self.weights[lane] = 0  # An idle lane can leave NaN in the gaps between parameters.
        self.recapture_tensors(lane)

    def recapture_tensors(self, lane: int) -> None:
        """Moves tensors that the module replaced, as by `weight.data = ...`, back into its lane.

        A tensor that has changed its shape or type, as a growing cache does, is left where it is.
        """
        for getter, row in zip(self._getters, self._own_rows[lane], strict=True):
            tensor = getter(self.modules[lane])
            moved = tensor.data_ptr() != row.data_ptr()
            if moved and shape_and_dtype(tensor) == shape_and_dtype(row):
                row.copy_(tensor.detach())
                tensor.data = row

    def check_still_frozen(self, lane: int) -> None:
        if unfrozen := trainable(self.modules[lane]).keys() - self.parameters.keys():
            raise ValueError(
                f"`{min(unfrozen)}` became trainable during training, so it has no optimiser. "
                "Make it trainable from the start, and detach it while it should stay fixed"
            )

    def leaves(self, lane: int) -> list[Tensor]:
        """The parameters of the lane's module, in the order of `parameters`."""
        return [getter(self.modules[lane]) for getter in self._getters[: len(self.parameters)]]

    def save(self, lane: int, optimizer: bool) -> State:
        """Copies the lane's state to the host as bytes, since NumPy lacks some torch types."""
        return on_host({name: rows[lane] for name, rows in self.as_bytes(optimizer).items()})

    def save_best(self, lanes: list[int]) -> dict[int, State]:
        """Copies the weights of all these lanes at once, and leaves the copies on the device."""
        chosen = np.isin(np.arange(self.width), lanes)
        mask = torch.from_numpy(chosen[:, None]).to(self.weights.device)
        copies, states = self._best
        for name, rows in self.as_bytes(optimizer=False).items():
            torch.where(mask, rows, copies[name], out=copies[name])
        return {lane: states[lane] for lane in lanes}

    @cached_property
    def _best(self) -> tuple[dict[str, Tensor], list[State]]:
        copies = {name: each.clone() for name, each in self.as_bytes(optimizer=False).items()}
        lanes = zip(*copies.values(), strict=True)
        return copies, [dict(zip(copies, rows, strict=True)) for rows in lanes]

    def restore(self, lane: int, state: State) -> None:
        rows = self.as_bytes(optimizer=True)
        for name, saved in state.items():
            rows[name][lane].copy_(torch.as_tensor(saved))

    def as_bytes(self, optimizer: bool) -> dict[str, Tensor]:
        """Views of every tensor in the runs' state, each with the shape [lanes, bytes]."""
        stacked = {f"buffer {name}": each for name, each in self.buffers.items() if each.numel()}
        stacked["weights"] = self.weights
        if optimizer:
            stacked |= {"first moment": self.moments[0], "second moment": self.moments[1]}
        return {name: each.view(self.width, -1).view(torch.uint8) for name, each in stacked.items()}
