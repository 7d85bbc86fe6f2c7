"""A SeedSweep object as the terminal commands read it."""

from pydantic import ValidationError

from seedsweep_cli.cluster.kubectl import Kubectl
from seedsweep_core.errors import InputError
from seedsweep_core.status import Status
from seedsweep_core.sweep_object import SweepObject


def find_sweep(kubectl: Kubectl, name: str) -> SweepObject | None:
    body = kubectl.sweep(name)
    return SweepObject(body) if body else None


def no_such_sweep(name: str) -> InputError:
    return InputError(
        f"there is no sweep '{name}' in this namespace; see `kubectl get seedsweeps`, or give -n"
    )


def current_status(sweep: SweepObject) -> Status:
    """Empty while the operator has yet to see the latest edit or retry."""
    try:
        return sweep.status if sweep.status.attempt == sweep.attempt else Status()
    except ValidationError:
        raise InputError(f"cannot read the status of {sweep.name}; upgrade seedsweep") from None
