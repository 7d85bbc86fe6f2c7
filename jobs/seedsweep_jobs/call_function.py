"""One run of `seedsweep.sweep`: `python -m seedsweep_jobs.call_function KEY SEED`.

It calls the user's function, and writes the scores where every command may write its own.
"""

import inspect
import json
import linecache
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from seedsweep_jobs.function_digest import SessionValue

PAYLOAD_VARIABLE = "SEEDSWEEP_FUNCTION"
"""Names a file with three pickles: the caller's `sys.path`, the fields of a `Payload`, and the
lines of each notebook cell or script that its code comes from."""


class Payload(NamedTuple):
    function: Callable[..., Any]
    calls: dict[str, dict[str, Any]]
    """The function's settings, by the key in each experiment's command."""
    metrics: list[str]
    session_values: list["SessionValue"]


def arguments_for(
    function: Callable[..., Any], seed: int, settings: dict[str, Any]
) -> tuple[list[int], dict[str, Any]]:
    """The seed goes to the parameter called `seed`, or else to a first one with no default."""
    parameters = inspect.signature(function).parameters
    for first in list(parameters.values())[:1]:
        is_required = first.default is first.empty and first.kind < first.KEYWORD_ONLY
        if is_required and (first.name == "seed" or "seed" not in parameters):
            return [seed], settings
    return [], {"seed": seed, **settings}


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


def _restore(values: "list[SessionValue]") -> None:
    """Replaces only what differs from a fresh import, so that other objects keep their identity."""
    from seedsweep_jobs.function_digest import NOT_COPYABLE, Digester

    digester = Digester()
    for owner, name, value, digest in values:
        with suppress(KeyError, *NOT_COPYABLE):
            if digester.digest(vars(owner)[name]) == digest:
                continue
        setattr(owner, name, value)


def main(key: str, seed: str) -> None:
    with Path(os.environ[PAYLOAD_VARIABLE]).open("rb") as file:
        sys.path[:] = pickle.load(file)
        function, calls, metrics, session_values = Payload(*pickle.load(file))
        # A traceback that read a script's lines from disk would make all of it an input of the run.
        for name, lines in pickle.load(file).items():
            linecache.cache[name] = (0, None, lines, name)
    if session_values:
        _restore(session_values)
    del sys.argv[1:]  # They would confuse a function that parses the command line.
    arguments, keywords = arguments_for(function, int(seed), calls[key])
    try:
        returned = function(*arguments, **keywords)
    except Exception as error:
        users_frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, users_frames)
        sys.exit(1)
    scores = _scores(returned, metrics)
    for name in metrics:
        if name not in scores and name.partition(".")[0] not in scores:
            sys.exit(f"The function returned no '{name}'. Its keys are: {', '.join(scores)}.")
    Path(os.environ["SEEDSWEEP_RESULT"]).write_text(json.dumps(scores, default=_as_json))


if __name__ == "__main__":
    main(*sys.argv[1:])
