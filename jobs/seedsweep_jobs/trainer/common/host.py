"""Describes the machine and starts NVIDIA's driver, without importing a framework."""

import ctypes
import os
import platform
import re
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

_NO_DEVICE = 100  # CUDA's code when CUDA_VISIBLE_DEVICES is empty, which is not a fault.


@cache
def processor_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    return named[1] if named else platform.machine()


def host_versions() -> dict[str, str]:
    return {"python": platform.python_version(), "numpy": np.__version__}


def start_driver() -> Future[str | None]:
    """Starts the driver in the background, as that can take seconds. Its result is any error."""
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # As torch would, before the same call.
    return ThreadPoolExecutor(1).submit(_initialise)


def _initialise() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if (code := driver.cuInit(0)) in (0, _NO_DEVICE):
        return None
    words = ctypes.c_char_p()
    driver.cuGetErrorString(code, ctypes.byref(words))
    return f"CUDA error {code}: {(words.value or b'unknown').decode(errors='replace')}"
