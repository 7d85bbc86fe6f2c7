"""What a run's record says about the machine, whatever the framework."""

import platform
import re
from functools import cache
from pathlib import Path

import numpy as np


@cache
def processor_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    return named[1] if named else platform.machine()


def host_versions() -> dict[str, str]:
    return {"python": platform.python_version(), "numpy": np.__version__}
