"""Lets a recorded step's results take the memory of earlier ones, which is still in the cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage


@dataclass(frozen=True)
class Kernel:
    call: Callable[[], Any]
    tensors: list[Tensor]
    """All that the call holds."""
    results: list[Tensor]
    """Those in memory that it is the first to fill."""
    may_overwrite: bool
    """Whether its result can take the place of an operand that is laid out alike."""


def share_memory(kernels: Sequence[Kernel]) -> None:
    """Moves every result. The old memory is left alone, since a module may have cached it."""
    operands = [_by_address(kernel.tensors) for kernel in kernels]
    results = [_by_address(kernel.results) for kernel in kernels]
    last_uses = {address: number for number, each in enumerate(operands) for address in each}
    places: dict[int, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)

    def release(address: int) -> None:
        place = places.pop(address)
        free[place.nbytes()].append(place)

    for number, kernel in enumerate(kernels):
        used = operands[number]
        moves = {address: places[address] for address in used if address in places}
        for address in moves if kernel.may_overwrite else ():
            layouts = {*map(_layout, used[address] + kernel.results)}
            if last_uses[address] == number and len(layouts) == 1:
                release(address)
        for address, (result, *_) in results[number].items():
            size = result.untyped_storage().nbytes()
            place = free[size].pop() if free[size] else UntypedStorage(size)
            places[address] = moves[address] = place
        for address, place in moves.items():
            for view in used[address]:
                view.set_(place, view.storage_offset(), view.shape, view.stride())
            if last_uses[address] == number and address in places:
                release(address)


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _by_address(tensors: list[Tensor]) -> dict[int, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in filter(torch.numel, tensors):
        groups[address_of(tensor)].append(tensor)
    return groups


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
