"""A pod's launcher, whose `train` container is a child process."""

import os
import subprocess
from contextlib import contextmanager
from importlib.resources import files

from seedsweep_jobs.launch.pod import PodLauncher


@contextmanager
def pod_launcher(folder, **variables):
    script = files("seedsweep_core").joinpath("driver.sh").read_text()
    # On its way out, the driver would signal other tests' processes, which a pod does not have.
    script = script.replace('signal KILL ""', ":").replace('signal TERM ""', ":")
    # A shell reads byte by byte, so it takes a second to search all processes of this machine.
    launched = "$(grep -ls SEEDSWEEP_LAUNCH= /proc/[0-9]*/environ | cut -d/ -f1-3)"
    script = script.replace("in /proc/[0-9]*;", f"in {launched};")
    umask, command = os.umask(0o22), ["/bin/sh", "-c", script, "driver", folder]
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables):
        launcher = PodLauncher(folder, gpus=0, cpus=1)
        os.umask(umask)
        try:
            yield launcher
        finally:
            launcher.release_driver()
