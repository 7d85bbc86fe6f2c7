"""One run of `seedsweep.sweep`: `python -m seedsweep_jobs.call_function KEY SEED`.

It calls the user's function, and writes the scores where every command may write its own.
"""

import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

PAYLOAD_VARIABLE = "SEEDSWEEP_FUNCTION"
"""Names a file with two pickles: the caller's `sys.path`, and the fields of a `Payload`."""


class Payload(NamedTuple):
    function: Callable[..., Any]
    calls: dict[str, dict[str, Any]]
    """The function's settings, by the key in each experiment's command."""
    metrics: list[str]


def arguments_for(
    function: Callable[..., Any], seed: int, settings: dict[str, Any]
) -> tuple[list[int], dict[str, Any]]:
    """The seed goes to the parameter called `seed`, or else to the first one."""
    parameter = inspect.signature(function).parameters.get("seed")
    by_name = parameter and parameter.kind is not parameter.POSITIONAL_ONLY
    return ([], {"seed": seed, **settings}) if by_name else ([seed], settings)


def _scores(returned: Any, metrics: list[str]) -> dict[str, Any]:
    if hasattr(returned, "to_dict"):  # A pandas Series.
        returned = returned.to_dict()
    if isinstance(returned, Mapping):
        return {str(name): value for name, value in returned.items()}
    if len(metrics) > 1 or not hasattr(returned, "__float__"):
        example = ", ".join(f"{name!r}: 0.9" for name in metrics)
        sys.exit(f"The function returned {returned!r:.80}. Return a dict, as in {{{example}}}.")
    return {metrics[0]: returned}


def _as_json(value: Any) -> Any:
    """Tensors and arrays become numbers or lists. Anything else, such as a model, is left out."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return float(value) if hasattr(value, "__float__") else f"<{type(value).__name__}>"


def main(key: str, seed: str) -> None:
    with Path(os.environ[PAYLOAD_VARIABLE]).open("rb") as file:
        sys.path[:] = pickle.load(file)
        function, calls, metrics = Payload(*pickle.load(file))
    del sys.argv[1:]  # They would confuse a function that parses the command line.
    arguments, keywords = arguments_for(function, int(seed), calls[key])
    scores = _scores(function(*arguments, **keywords), metrics)
    Path(os.environ["SEEDSWEEP_RESULT"]).write_text(json.dumps(scores, default=_as_json))


if __name__ == "__main__":
    main(*sys.argv[1:])
