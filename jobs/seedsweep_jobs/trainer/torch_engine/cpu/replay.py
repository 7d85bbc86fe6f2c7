"""Makes a recorded list of kernels cheaper to replay, without changing any bit of its results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage


@dataclass(frozen=True)
class Kernel:
    call: Callable[[], Any]
    tensors: list[Tensor]
    """Every tensor that the call reads or writes."""
    results: list[Tensor]
    """The tensors whose memory this call is the first to fill."""
    changed: list[Tensor]
    """The existing tensors that the call writes to."""
    may_overwrite: bool
    """Whether its result can take the place of an operand that is laid out alike."""
    is_random: bool
    operation: Hashable
    """The operator and its arguments, with a placeholder for each of `tensors`."""


def without_repeats(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Drops what an earlier kernel has computed, as two derivatives of one output do."""
    changing = {address for kernel in kernels for address in _by_address(kernel.changed)}
    kept, writes = [], Counter[int]()
    earlier: dict[object, list[Tensor]] = {}
    moves: dict[int, UntypedStorage] = {}
    for kernel in kernels:
        for view in kernel.tensors:
            if (place := moves.get(address_of(view))) is not None:
                _move(view, place)
        results = _by_address(kernel.results).keys()
        writes.update(_by_address(kernel.changed).keys())
        if results and not (kernel.is_random or kernel.changed or results & changing):
            sources = (None if at in results else at for at in map(address_of, kernel.tensors))
            states = ((at, writes[at or 0]) for at in sources)
            key = kernel.operation, *states, *map(_layout, kernel.tensors)
            if (first := earlier.setdefault(key, kernel.results)) is not kernel.results:
                pairs = zip(kernel.results, first, strict=True)
                moves |= {address_of(a): b.untyped_storage() for a, b in pairs if a.numel()}
                continue
        kept.append(kernel)
    return kept


def without_unused(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Drops what nothing reads, such as the weights' gradients where an input's was asked for."""
    temporary = {address for kernel in kernels for address in _by_address(kernel.results)}
    kept, read = [], set[int]()
    for kernel in reversed(kernels):
        written = _by_address(kernel.results + kernel.changed).keys()
        if kernel.is_random or written & read or written - temporary:
            kept.append(kernel)
            read.update(_by_address(kernel.tensors))
    return kept[::-1]


def without_constants(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Drops what has the same result at every step, such as a mask. The recording computed it."""
    changing = {address for kernel in kernels for address in _by_address(kernel.changed)}
    kept, constant = [], set[int]()
    for kernel in kernels:
        results = _by_address(kernel.results).keys()
        varies = _by_address(kernel.tensors).keys() - results - constant
        if kernel.is_random or varies or results & changing:
            kept.append(kernel)
        else:
            constant.update(results)
    return kept


def share_memory(kernels: Sequence[Kernel]) -> None:
    """Moves each result into the memory of an earlier one, which is still in the CPU's cache.

    The results' original memory is left alone, since a module may have cached a tensor there.
    """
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
                _move(view, place)
            if last_uses[address] == number and address in places:
                release(address)


def _layout(view: Tensor) -> tuple[object, ...]:
    flags = view.is_conj(), view.is_neg()
    return view.dtype, view.storage_offset(), view.shape, view.stride(), *flags


def _move(view: Tensor, place: UntypedStorage) -> None:
    view.set_(place, view.storage_offset(), view.shape, view.stride())


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _by_address(tensors: list[Tensor]) -> dict[int, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in filter(torch.numel, tensors):
        groups[address_of(tensor)].append(tensor)
    return groups
