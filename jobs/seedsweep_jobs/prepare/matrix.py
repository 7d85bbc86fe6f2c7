"""Expands `spec.experiments` into one named configuration per combination of matrix values."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import CommandTask, EngineTask
from seedsweep_core.spec import MAX_EXPERIMENTS, MAX_RUNS, Experiment, Metric, SweepSpec
from seedsweep_core.values import as_text
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs

OWN_FIELDS = ("model", "dataset", "framework")
FIXED_COLUMNS = ("experiment", "seed", "status", "seconds")
_RESERVED = (*FIXED_COLUMNS, "run_dir")
_PARAMETER_NAME = re.compile(r"[A-Za-z_][\w.-]*")


@dataclass
class Configuration:
    entry: int
    """Its position in `spec.experiments`."""
    spec: Experiment
    settings: dict[str, Any]
    """Everything that the file sets for it: `OWN_FIELDS`, `params` and its matrix values."""
    name: str

    @property
    def path(self) -> str:
        return f"spec.experiments[{self.entry}]"

    def path_of(self, setting: str) -> str:
        if setting in (self.spec.matrix or ()):
            return f"{self.path}.matrix.{setting}"
        own = setting in OWN_FIELDS and setting not in self.spec.params
        return f"{self.path}.{setting}" if own else f"{self.path}.params.{setting}"


@dataclass
class ExperimentDraft:
    """What `commands` or `models` makes of a configuration. The planner completes it."""

    task: EngineTask | CommandTask
    metrics: list[Metric]
    values: dict[str, Any]
    """Every setting that applies, including defaults."""
    inputs: FingerprintInputs
    own_code: list[str] | None
    """The words that may name the user's code and files. None for a built-in model."""
    notes: Sequence[str] = ()


@contextmanager
def errors_at(path: str) -> Iterator[None]:
    """Puts the path of a field of the sweep file before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def expand(spec: SweepSpec) -> list[Configuration]:
    count = sum(math.prod(map(len, (each.matrix or {}).values())) for each in spec.experiments)
    if count > MAX_EXPERIMENTS:
        raise InputError(
            f"spec.experiments: the matrices have {count:,} combinations, and the limit is "
            f"{MAX_EXPERIMENTS:,}; split the sweep"
        )
    expanded = [each for entry in enumerate(spec.experiments) for each in _configurations(*entry)]
    if (runs := len(expanded) * len(spec.seeds.values())) > MAX_RUNS:
        raise InputError(f"spec: {runs:,} runs, and the limit is {MAX_RUNS:,}; split the sweep")
    _make_names_unique(expanded)
    return expanded


def _configurations(entry: int, spec: Experiment) -> list[Configuration]:
    path, matrix = f"spec.experiments[{entry}]", spec.matrix or {}
    fixed = {name: value for name in OWN_FIELDS if (value := getattr(spec, name))}
    _check_matrix(path, spec)
    for name, times in Counter([*fixed, *spec.params, *matrix]).items():
        if times > 1:
            raise InputError(f"{path}: '{name}' is set in two places; keep one")
        if name in ("true", "false"):
            raise InputError(
                f"{path}: a parameter is called '{name}', which is how kubectl reads a name such "
                "as n or on; put the name in quotes"
            )
        if name in _RESERVED or not _PARAMETER_NAME.fullmatch(name):
            fix = "list seeds in spec.seeds" if name == "seed" else "choose another name"
            raise InputError(f"{path}: a parameter cannot be called '{name}'; {fix}")
    combinations = (zip(matrix, each, strict=True) for each in itertools.product(*matrix.values()))
    chosen = [fixed | spec.params | dict(each) for each in combinations]
    for position, rule in enumerate(spec.exclude):
        if not rule or not any(_matches(rule, each) for each in chosen):
            raise InputError(f"{path}.exclude[{position}]: it matches no combination of values")
    kept = [each for each in chosen if not any(_matches(rule, each) for rule in spec.exclude)]
    if not kept:
        raise InputError(f"{path}.exclude: it leaves the matrix empty; remove a rule")
    return [Configuration(entry, spec, each, _name(spec, each)) for each in kept]


def _check_matrix(path: str, spec: Experiment) -> None:
    if spec.matrix == {}:
        raise InputError(f"{path}.matrix: it is empty; list values, as in `lr: [0.1, 0.01]`")
    for name, values in (spec.matrix or {}).items():
        if not values:
            raise InputError(f"{path}.matrix.{name}: the list is empty; give a value or remove it")
        value, times = Counter(map(as_text, values)).most_common(1)[0]
        if times > 1:
            raise InputError(f"{path}.matrix.{name}: {value} is listed twice; remove one")
    known = [*(spec.matrix or ()), *spec.params, *OWN_FIELDS]
    for name in {name for rule in spec.exclude for name in rule}.difference(known):
        raise InputError(f"{path}.exclude: unknown parameter '{name}'. {suggest(name, known)}")


def _matches(rule: dict[str, Any], settings: dict[str, Any]) -> bool:
    return all(as_text(settings.get(name)) == as_text(value) for name, value in rule.items())


def _name(spec: Experiment, settings: dict[str, Any]) -> str:
    varied = list(spec.matrix or ())
    if spec.command:
        words = [spec.name or program_name(spec.command)]
    else:
        own = [name for name in OWN_FIELDS[:2] if name in (varied if spec.name else settings)]
        words = [spec.name] if spec.name else []
        words += [PurePosixPath(as_text(settings[name])).name for name in own]
        varied = [name for name in varied if name not in own]
    return " ".join([*words, *_assignments(settings, varied)])


def program_name(command: list[Any]) -> str:
    words = [PurePosixPath(as_text(word)) for word in command]
    scripts = (word for word in words if re.fullmatch(r"[\w-]+\.[A-Za-z]{1,3}", word.name))
    return next(scripts, words[0]).stem or "command"


def _assignments(settings: dict[str, Any], names: list[str]) -> list[str]:
    return [f"{name}={as_text(settings[name])}" for name in names if name in settings]


def _make_names_unique(configs: list[Configuration]) -> None:
    by_name = defaultdict(list)
    for config in configs:
        by_name[config.name].append(config)
    for group in by_name.values():
        names = sorted({name for config in group for name in config.settings})
        differing = [n for n in names if len({as_text(c.settings.get(n)) for c in group}) > 1]
        for config in group:
            config.name = " ".join([config.name, *_assignments(config.settings, differing)])
    seen: dict[str, Configuration] = {}
    for config in configs:
        if (other := seen.setdefault(config.name, config)) is not config:
            raise InputError(
                f"{config.path}: it has the same name as {other.path}, '{config.name}'; give one "
                "of them another `name`"
            )
