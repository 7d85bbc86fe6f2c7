"""Sets up a device so that training is reproducible, and describes it for the runs' records."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.utils.deterministic

from seedsweep_jobs.trainer.common.host import host_versions, processor_model
from seedsweep_jobs.trainer.common.loop import OutOfMemory
from seedsweep_jobs.trainer.common.streams import as_integer
from seedsweep_jobs.trainer.torch_engine.cpu.matmul import matmul_library, use_onednn

# The CPU's allocator, cuBLAS and cuDNN raise a plain RuntimeError when memory runs out.
_NO_MEMORY = "out of memory|can't allocate memory|not enough memory|STATUS_ALLOC_FAILED"


def use_device(name: str) -> torch.device:
    """Takes `cpu` or `cuda:N`. One thread is used, so that results do not depend on the cores."""
    device = torch.device(name)
    torch.set_num_threads(1)
    require_deterministic_kernels(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    # Its checks read values, which a stacked step cannot, and would make a diverged run an error.
    torch.distributions.Distribution.set_default_validate_args(False)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    use_onednn(device.type == "cpu")  # This also resets a precision set by a user's import.
    return device


def require_deterministic_kernels(required: bool) -> None:
    # Unlike use_deterministic_algorithms, this does not spend a second importing the compiler.
    torch.set_deterministic_debug_mode("error" if required else "warn")


def seed_globals(source: np.random.SeedSequence, device: torch.device) -> None:
    """Seeds the global generators of Python, NumPy and torch."""
    number = as_integer(source)
    random.seed(number)
    np.random.seed(number % 2**32)
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(number)


@contextmanager
def memory_for(width: int) -> Iterator[None]:
    """Turns any error about a lack of memory into `OutOfMemory`, for a pack of this width."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)):
            raise OutOfMemory(error, width) from error
        raise


def device_model(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{processor_model()} ({torch.backends.cpu.get_cpu_capability()})"


def versions(device: torch.device) -> dict[str, str | int | None]:
    on_gpu = device.type == "cuda"
    return {
        **host_versions(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda if on_gpu else None,
        "cudnn": torch.backends.cudnn.version() if on_gpu else None,
        "matrix_products": None if on_gpu else matmul_library(),
        "threads": torch.get_num_threads(),
    }
