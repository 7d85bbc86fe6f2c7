"""Has a pod's `train` container install the wheels. The runner only copies and hashes them."""

import shutil
import time
from pathlib import Path

from pydantic import ValidationError

from seedsweep_core.errors import InputError
from seedsweep_core.store import Store
from seedsweep_jobs.launch.base import Launcher
from seedsweep_jobs.launch.output import Output
from seedsweep_jobs.packages import in_image
from seedsweep_jobs.packages.environment import Environment, ImageContents


def install(store: Store, environment: Environment, launcher: Launcher, project: Path) -> Path:
    """Returns the folder that must lead the PATH of a process that is to have the packages."""
    started = time.monotonic()
    try:
        found = ImageContents.model_validate_json(_run(launcher, "describe")).digest
    except ValidationError:
        found = None
    if found != environment.image:
        raise InputError(
            "the training image has changed since the packages of requirements.txt were chosen "
            "for it. Run `seedsweep submit --upgrade`"
        )
    wheels, target = launcher.scratch / "wheels", launcher.scratch / "packages"
    wheels.mkdir()
    for wheel in environment.wheels:
        wheel.download(store, wheels)
    _run(launcher, "install", str(wheels), str(target), str(project))
    shutil.rmtree(wheels, ignore_errors=True)
    print(f"Installed requirements.txt in {time.monotonic() - started:.1f} s.", flush=True)
    return target / "bin"


def _run(launcher: Launcher, *arguments: str) -> str:
    process, printed = launcher.start(in_image.command(*arguments), {}), list[str]()
    output = Output(None, printed.append)
    output.follow(process, [process.stdout, process.stderr])
    if process.exit_code.result():
        raise InputError(f"cannot install the packages of requirements.txt:\n{output.tail}")
    return "".join(printed)
