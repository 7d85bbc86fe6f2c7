"""Starts NVIDIA's driver, which can take seconds, while the framework is being imported."""

import ctypes
import os
from concurrent.futures import Future, ThreadPoolExecutor

_NO_DEVICE = 100  # As when CUDA_VISIBLE_DEVICES is empty, which is a choice and no fault.


def start_driver() -> Future[str | None]:
    """Gives the driver's error, if it is there and cannot start. The framework starts it too."""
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
