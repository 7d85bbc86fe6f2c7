"""Runs some kernels of a recorded step in NumPy, on the same memory.

NumPy starts a kernel in a quarter of torch's time, and a small product in far less than oneDNN's.
Its tanh is ten times as fast on an AMD processor. It computes a function's last values with the
same code as the others, and each lane's product by itself, so all lanes round alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedsweep_jobs.trainer.torch_engine.internals import is_zeros

MAX_PRODUCT_OPERATIONS = 2**17  # For each lane. Above this, oneDNN makes up for its slow start.
MAX_STRIDED_VALUES = 2**11  # torch is faster on more, if they do not lie in one row.

_aten = torch.ops.aten
# These may round otherwise than torch's, so their use must not depend on the number of lanes.
_FUNCTIONS = {
    getattr(_aten, name).default: getattr(np, name) for name in ("tanh", "exp", "log", "sin", "cos")
}
_ARITHMETIC = {
    **dict.fromkeys([_aten.add.Tensor, _aten.add_.Tensor, _aten.add.Scalar], np.add),
    **dict.fromkeys([_aten.sub.Tensor, _aten.sub_.Tensor, _aten.sub.Scalar], np.subtract),
    **dict.fromkeys([_aten.mul.Tensor, _aten.mul_.Tensor, _aten.mul.Scalar], np.multiply),
    **dict.fromkeys([_aten.div.Tensor, _aten.div.Scalar], np.divide),
    _aten.neg.default: np.negative,
    _aten.clone.default: np.positive,
}
_POWERS = {1: np.positive, 2: np.square}


@dataclass(frozen=True)
class NumpyCall:
    function: np.ufunc
    arguments: list[Any]
    """The operands, and then the place of the result."""

    @np.errstate(over="ignore")
    def bound(self) -> Callable[[], Any]:
        """A call on the memory that the tensors have now."""
        arrays = (
            each.numpy() if isinstance(each, Tensor) else np.array(each, np.float32)
            for each in self.arguments
        )
        return partial(self.function, *arrays)

    def __call__(self) -> None:
        with np.errstate(all="ignore"):
            self.bound()()


def is_function(func: Any, args: Any) -> bool:
    return func in _FUNCTIONS and _is_plain(args[0])


def is_small_product(func: Any, args: Any, lanes: int) -> bool:
    if func is not _aten.bmm.default or not all(map(_is_plain, args)):
        return False
    operations = 2 * args[0].numel() * args[1].shape[2]
    return operations <= lanes * MAX_PRODUCT_OPERATIONS and all(map(_suits_blas, args))


def numpy_call(
    func: Any, args: list[Any], kwargs: dict[str, Any], result: Tensor, lanes: int
) -> NumpyCall | None:
    if is_function(func, args):
        return NumpyCall(_FUNCTIONS[func], [*args, result])
    if is_small_product(func, args, lanes):
        return NumpyCall(np.matmul, [*args, result])
    function = _ARITHMETIC.get(func)
    if func is _aten.pow.Tensor_Scalar:
        function, args = _POWERS.get(args[1]), args[:1]
    elif func is _aten.rsub.Scalar and len(args) == 2:
        function, args = np.subtract, args[::-1]
    if not function or kwargs or len(args) != function.nin:
        return None
    tensors = [each for each in (*args, result) if not isinstance(each, int | float)]
    if not all(map(_is_plain, tensors)):
        return None
    in_one_row = all(each.shape == result.shape and each.is_contiguous() for each in tensors)
    is_faster = in_one_row or result.numel() <= MAX_STRIDED_VALUES
    return NumpyCall(function, [*args, result]) if is_faster else None


def _is_plain(value: Any) -> bool:
    is_float = isinstance(value, Tensor) and value.dtype == torch.float32
    return is_float and value.layout == torch.strided and not (value.is_neg() or is_zeros(value))


def _suits_blas(matrices: Tensor) -> bool:
    """Otherwise NumPy would multiply in a slow loop of its own."""
    (rows, columns), (down, across) = matrices.shape[1:], matrices.stride()[1:]
    if 1 in (rows, columns):
        return bool(across if rows == 1 else down)
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)
