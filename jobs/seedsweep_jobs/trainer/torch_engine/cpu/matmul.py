"""Chooses the library that computes matrix products on a CPU. The choice is global.

torch uses MKL, which leaves AVX-512 unused on AMD processors. oneDNN is twice as fast there, but
takes ten microseconds to set a product up.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from seedsweep_jobs.trainer.common.host import processor_model
from seedsweep_jobs.trainer.torch_engine.internals import CPU_ATTENTION, KernelWatcher

MIN_ONEDNN_OPERATIONS = 2e6  # A smaller product is faster without oneDNN.
MAX_UNFUSED_LENGTH = 256

_aten = torch.ops.aten
_PRODUCTS = {_aten.mm.default, _aten.bmm.default, _aten.addmm.default, _aten.baddbmm.default}


class MatmulProfile(KernelWatcher):
    """Counts the matrix products of one forward pass, and their operations."""

    def __init__(
        self, run: Callable[[dict[str, Tensor]], object], batch: dict[str, Tensor]
    ) -> None:
        super().__init__()
        self.products = self.operations = self.longest_attention = 0
        first = next(iter(batch.values()))
        self._samples, self._on_cpu = len(first), first.is_cpu
        torch.backends.cuda.enable_flash_sdp(True)  # Despite its name, also the CPU's switch.
        if self._on_cpu and onednn_is_faster():
            with suppress(Exception), self:  # Any error is raised again by the inspection.
                run(batch)
        # Unfused attention is faster on short sequences, but would fill memory on long ones.
        torch.backends.cuda.enable_flash_sdp(not 0 < self.longest_attention <= MAX_UNFUSED_LENGTH)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PRODUCTS:
            self.products += 1
            self.operations += 2 * args[-2].numel() * args[-1].shape[-1]
        elif func is CPU_ATTENTION:
            lengths = (each.shape[-2] for each in args[:2])
            self.longest_attention = max(self.longest_attention, *lengths)
        return func(*args, **(kwargs or {}))

    def choose_library(self, samples: int) -> None:
        """Chooses for steps that have this many samples in all lanes together."""
        operations = self.operations * samples / self._samples
        use_onednn(self._on_cpu and operations >= self.products * MIN_ONEDNN_OPERATIONS)


def use_onednn(wanted: bool) -> None:
    """Never ask for oneDNN when training on a GPU, where the same switch would allow TF32."""
    torch.set_float32_matmul_precision("medium" if wanted and onednn_is_faster() else "highest")


def matmul_library() -> str:
    # get_float32_matmul_precision raises an error once a module has allowed TF32.
    switch: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    return "onednn" if switch.fp32_precision == "bf16" else "default"


@cache
def onednn_is_faster() -> bool:
    """Whether oneDNN is faster on this processor, and still computes in full float32.

    The only switch to oneDNN also permits bfloat16, which it should use only on Intel's AMX units.
    """
    if "AMD" not in processor_model() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    torch.set_float32_matmul_precision("medium")
    exact = True
    for lanes, rows, inner, columns in ((1, 40, 7, 64), (4, 224, 96, 96), (1, 256, 512, 256)):
        values = torch.full((lanes, rows, inner), 1 + 2**-23)
        first_only = torch.zeros(lanes, inner, columns)
        first_only[:, 0] = 1
        results = (values @ first_only, values[0] @ first_only[0], first_only.mT @ values.mT)
        exact &= all(bool((each == values[0, 0, 0]).all()) for each in results)
    torch.set_float32_matmul_precision("highest")
    return exact
