"""Starts driver.sh, the shell script that runs commands in a pod's `train` container."""

from importlib.resources import files


def driver_command(exchange: str) -> list[str]:
    """The command of a pod's `train` container, escaped for the kubelet's `$$` rewriting."""
    script = files("seedsweep_core").joinpath("driver.sh").read_text()
    return ["/bin/sh", "-c", script.replace("$", "$$"), "seedsweep-driver", exchange]
