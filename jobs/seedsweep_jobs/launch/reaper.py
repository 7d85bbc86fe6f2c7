"""A helper process that kills all launched processes when the launcher ends, even by `kill -9`."""

import os
import shutil
import sys
from contextlib import suppress


def kill_marked(variable: str, *prefixes: str) -> None:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable, "").startswith(prefixes):
                process.kill()


if __name__ == "__main__":
    os.read(0, 1)
    kill_marked(sys.argv[1], sys.argv[2])
    shutil.rmtree(sys.argv[3], ignore_errors=True)
