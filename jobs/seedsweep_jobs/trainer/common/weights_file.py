"""Writes the safetensors format, since a trainer has only its framework and NumPy."""

import json
from collections.abc import Mapping
from typing import NamedTuple

_TYPES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "complex64": "C64",
}
_ALIGNMENT = 8


class RawTensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    content: bytes


def encode(tensors: Mapping[str, RawTensor]) -> bytes:
    """Wide types come first, so that each tensor is aligned when the file is mapped to memory."""
    ordered = sorted(tensors.items(), key=lambda item: -_width(item[1].dtype))
    header, start = {}, 0
    for name, (dtype, shape, content) in ordered:
        offsets = [start, start := start + len(content)]
        header[name] = {"dtype": _TYPES[dtype], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return b"".join([len(text).to_bytes(8, "little"), text, *(each.content for _, each in ordered)])


def _width(dtype: str) -> int:
    if dtype not in _TYPES:
        raise TypeError(f"safetensors has no type {dtype}")
    return int("".join(filter(str.isdigit, dtype)) or 8)
