"""Sets a process up so that the same work gives the same bits, and says what it runs on."""

import platform
import re
from pathlib import Path

import numpy as np
import torch
import torch.utils.deterministic


def use_device(name: str) -> torch.device:
    """`cpu` or `cuda:N`. One thread, so that the machine's size changes no result."""
    device = torch.device(name)
    torch.set_num_threads(1)
    require_deterministic_kernels(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def require_deterministic_kernels(required: bool) -> None:
    # Unlike use_deterministic_algorithms, this does not spend a second importing the compiler.
    torch.set_deterministic_debug_mode("error" if required else "warn")


def device_model(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    model = named[1] if named else platform.machine()
    return f"{model} ({torch.backends.cpu.get_cpu_capability()})"


def versions(device: torch.device) -> dict[str, str | int | None]:
    on_gpu = device.type == "cuda"
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "cuda": torch.version.cuda if on_gpu else None,
        "cudnn": torch.backends.cudnn.version() if on_gpu else None,
        "threads": torch.get_num_threads(),
    }
