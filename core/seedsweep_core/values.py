"""Free-form values in a sweep file, in the one form that survives kubectl.

kubectl turns `1.0` into `1`, sorts keys and drops nulls. Doing the same to every value gives a
file the same names, arguments and fingerprints on a laptop as on a cluster.
"""

import hashlib
import json
import math
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from seedsweep_core.errors import InputError

INT64_MAX = 2**63 - 1
PLACEHOLDER = re.compile(r"\$(\$?)\(([A-Za-z_][\w.-]*)\)")


def canonical(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) <= INT64_MAX:
        return int(value)
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value) if value[key] is not None}
    return value


def _kept_by_the_api(value: Any) -> Any:
    if value is None:
        raise ValueError("a value is empty; remove it, or quote it to pass it as text")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number; quote it to pass it as text")
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _kept_by_the_api(item)
    return value


Value = Annotated[Any, AfterValidator(_kept_by_the_api)]


def as_text(value: Any) -> str:
    """A value as it appears in a command's argument or an experiment's name."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def placeholders(text: str) -> set[str]:
    return {name for escaped, name in PLACEHOLDER.findall(text) if not escaped}


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace each `$(name)` once. As in Kubernetes, `$$(name)` and unknown names stay text."""

    def replace(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        return as_text(values[name]) if name in values and not escaped else f"$({name})"

    return PLACEHOLDER.sub(replace, text)


def digest(value: Any) -> str:
    """A short stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def metric_and_goal(text: str) -> tuple[str, Literal["min", "max"]]:
    """Reads `NAME:min` or `NAME:max`."""
    name, _, goal = text.rpartition(":")
    name, goal = name.strip(), goal.strip().lower()
    if name and goal in ("min", "max"):
        return name, "min" if goal == "min" else "max"
    low, high = (shlex.quote(f"{name or text}:{goal}") for goal in ("min", "max"))
    raise InputError(
        f"The goal of '{text}' is unknown. Give --metric {low} if lower is better, "
        f"or --metric {high} if higher is."
    )


def file_name(text: str) -> str:
    """A user's name in characters that are safe in any path."""
    return re.sub(r"[^A-Za-z0-9_=.-]+", "-", text).strip("-.=")[:80] or "unnamed"
