"""`seedsweep.sweep`: a sweep of a Python function, from a script or a notebook.

Each run is a command that calls the function in a process of its own, so the store, the reuse of
runs and warm starts are those of `seedsweep run`.
"""

import inspect
import itertools
import linecache
import marshal
import math
import numbers
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import IO, Any

import cloudpickle
from rich.console import Console

from seedsweep_analysis import Analysis
from seedsweep_cli.local.run import run_sweep
from seedsweep_cli.local.sweep import RunOptions
from seedsweep_cli.terminal import say
from seedsweep_cli.terminal.summary import print_summary
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.spec import Goal
from seedsweep_core.sweep_file import SweepSource, sweep_document, sweep_name_for
from seedsweep_core.values import digest, metric_and_goal
from seedsweep_jobs import call_function
from seedsweep_jobs.function_digest import NOT_COPYABLE, Digester, SessionValue

_NO_REPORT = 'For the full report, give seedsweep.sweep a folder, as in out="results".'
Values = Iterable[Any] | Mapping[str, Any]
_LONGEST_LABEL = 60
_FIELDS = [
    "timeout",
    "retries",
    "env",
    "code",
    "gpus",
    "runs_per_gpu",
    "check_determinism",
    "warm_start",
]


def sweep(
    function: Callable[..., Any],
    seeds: int | Iterable[int] = 10,
    matrix: Mapping[str, Values] | None = None,
    metrics: str | Sequence[str] | Mapping[str, Goal] = (),
    *,
    name: str | None = None,
    workers: int | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    keep_runs: bool = False,
    again: bool = False,
    baseline: str | None = None,
    **fields: Any,
) -> Analysis:
    """Call `function(seed, **settings)` for every seed and every combination in `matrix`.

    The function returns a dict of scores, or one number. `metrics` names the scores and says
    which way is better, as in "acc:max". Runs that are stored already are not trained again,
    unless the function, a global variable that it uses or a file that it read has changed.
    `fields` are further fields of an experiment in a sweep file, such as `timeout` or `gpus`.
    """
    if call_function.PAYLOAD_VARIABLE in os.environ:
        raise InputError(
            "seedsweep.sweep was called while another one runs. Put the call under "
            '`if __name__ == "__main__":`, so that importing its module starts no sweep.'
        )
    if not callable(function):
        raise InputError(f"give seedsweep.sweep the function itself, not {function!r:.60}")
    scores = _metrics(metrics)
    title = getattr(getattr(function, "func", function), "__name__", "function").strip("<>")
    for field in (field for field in fields if field not in _FIELDS):
        known = [*inspect.signature(sweep).parameters][:-1] + _FIELDS
        raise InputError(f"seedsweep.sweep has no argument '{field}'. {suggest(field, known)}")
    if "seed" in (matrix or ()):
        raise InputError("`seed` cannot be in `matrix`; give the seeds as `seeds=[1, 2]`")
    session_values: list[SessionValue] = []
    of_function, calls, experiments = _digest(function, session_values), {}, []
    for labels, settings in _combinations(matrix or {}):
        _check_arguments(function, title, settings)
        key = digest([of_function, _digest(sorted(settings.items()), session_values)])
        calls[key] = settings
        command = [sys.executable, "-m", call_function.__name__, key, "$(seed)"]
        experiment = {"name": title, "command": command, "params": labels, "metrics": scores}
        experiments.append({_camel_case(k): v for k, v in fields.items()} | experiment)
    wanted = {"count": int(seeds)} if isinstance(seeds, int) else {"list": [*map(int, seeds)]}
    document = sweep_document(name or sweep_name_for(title), wanted, experiments)
    source = SweepSource.of_document(document, command_is="the function or a value that it uses")
    options = RunOptions(
        store=str(store) if store else None,
        workers=workers,
        keep_runs=keep_runs,
        again=again,
        baseline=baseline,
    )
    with _payload(
        call_function.Payload(function, calls, [each["name"] for each in scores], session_values)
    ):
        analysis = run_sweep(source, options).analysis
    assert analysis, "only a shard ends without an analysis"
    if out:
        analysis.write(out)
    if "ipykernel" not in sys.modules:  # A notebook shows the report itself.
        print_summary(analysis, Console(stderr=True))
        where = f"Report: {Path(out, 'report.html').absolute()}" if out else _NO_REPORT
        say(f"\n{where}", stderr=True)
    return analysis


def _metrics(given: str | Sequence[str] | Mapping[str, Goal]) -> list[dict[str, str]]:
    if isinstance(given, Mapping):
        given = [f"{name}:{goal}" for name, goal in given.items()]
    if not given:
        raise InputError(
            'say which score the function returns, as in metrics="acc:max" or metrics="loss:min"'
        )
    texts = [given] if isinstance(given, str) else given
    return [{"name": name, "goal": goal} for name, goal in map(metric_and_goal, texts)]


def _combinations(matrix: Mapping[str, Values]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each combination, the labels for the report and the values for the function."""
    for chosen in itertools.product(*itertools.starmap(_labelled, matrix.items())):
        yield (
            {name: label for name, (label, _) in zip(matrix, chosen, strict=True)},
            {name: value for name, (_, value) in zip(matrix, chosen, strict=True)},
        )


def _labelled(name: str, values: Values) -> list[tuple[Any, Any]]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"matrix['{name}'] must be a list of values, as in [{values!r:.40}]")
    pairs = [*values.items()] if isinstance(values, Mapping) else [(each, each) for each in values]
    pairs = [(_label(shown), value) for shown, value in pairs]
    if not pairs:
        raise InputError(f"matrix['{name}'] is empty; give it a value or remove it")
    if len({str(label) for label, _ in pairs}) < len(pairs):
        raise InputError(
            f"two values of matrix['{name}'] would have the same name in the report. Remove one, "
            'or name them with a dict, as in {"small": first, "large": second}.'
        )
    return pairs


def _label(value: Any) -> Any:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    text = getattr(value, "__name__", None) or repr(value)
    is_readable = len(text) <= _LONGEST_LABEL and " at 0x" not in text and "\n" not in text
    return text if is_readable else type(value).__name__


def _check_arguments(function: Callable[..., Any], title: str, settings: dict[str, Any]) -> None:
    arguments, keywords = call_function.arguments_for(function, 0, settings)
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        call = ", ".join(["seed", *(f"{name}=..." for name in settings)])
        raise InputError(
            f"each run calls {title}({call}), which would fail: {error}. The function needs a "
            "parameter called `seed`, and one for each name in `matrix`."
        ) from None


def _digest(value: Any, session_values: list[SessionValue]) -> str:
    """Adds to `session_values` what the value uses of the user's own modules."""
    digester = Digester()
    try:
        own = digester.digest(value)
    except NOT_COPYABLE as error:
        raise InputError(_cannot_copy(error)) from None
    session_values += (used := digester.session_values())
    return digest([own.hex(), *((each.name, each.digest.hex()) for each in used)])


def _cannot_copy(error: Exception) -> str:
    return f"the function or a value in `matrix` cannot be copied to another process: {error}"


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


class _PicklerWithSources(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps what a traceback needs. cloudpickle itself drops the names of cells and files."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        self.sources[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


@contextmanager
def _payload(payload: call_function.Payload) -> Iterator[None]:
    """Hands the function to runs in a file that is not one of their inputs; its digest is."""
    file = Path(STATE_FOLDER, "functions", f"{uuid.uuid4().hex}.pickle").absolute()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
            pickle.dump([os.fspath(each) for each in sys.path], stream)
            try:
                (pickler := _PicklerWithSources(stream)).dump(tuple(payload))
            except (TypeError, pickle.PicklingError) as error:
                raise InputError(_cannot_copy(error)) from None
            pickle.dump(pickler.sources, stream)
        os.environ[call_function.PAYLOAD_VARIABLE] = str(file)
        yield
    finally:
        os.environ.pop(call_function.PAYLOAD_VARIABLE, None)
        file.unlink(missing_ok=True)
