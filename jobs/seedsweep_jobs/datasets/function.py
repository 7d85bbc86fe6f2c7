"""Calls the function of `dataset: package.module:function`, in a process of its own.

It is called each time that a plan is made, and the arrays that it returns identify the data. So a
change to its code, or to a file that it reads, gives new runs exactly if it changes the arrays.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from seedsweep_core.errors import InputError

FUNCTION = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
# The working folder is added to sys.path only later, so that no file there shadows our imports.
_PROGRAM = (
    "import sys; del sys.path[0]; import seedsweep_jobs.datasets.function_process as p; p.main()"
)
_SHOWN_LINES = 20


def call_function(function: str, folder: Path, scratch: Path) -> Path:
    """Runs it in `folder`, and returns a new .npz file below `scratch` with its arrays."""
    file = Path(tempfile.mkdtemp(dir=scratch), "arrays.npz").absolute()
    with tempfile.TemporaryFile() as printed:  # A pipe would wait for workers that it leaves.
        status = subprocess.call(
            [sys.executable, "-B", "-u", "-c", _PROGRAM, function, str(file)],
            cwd=folder,
            env={**os.environ, "PYTHONHASHSEED": "0"},  # It decides the order of `set(text)`.
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
        )
        if not status and file.exists():
            return file
        if (refusal := file.with_suffix(".txt")).exists():
            raise InputError(refusal.read_text("utf-8"))
        printed.seek(max(0, printed.tell() - 10_000))
        lines = printed.read().decode(errors="replace").splitlines()[-_SHOWN_LINES:]
    raise InputError("\n".join([f"{function} returned no data (exit status {status})", *lines]))
