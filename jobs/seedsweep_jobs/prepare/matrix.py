"""Expands each entry of `spec.experiments` into its cells, and names them."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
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
    spec: Experiment
    settings: dict[str, Any]
    """All that the file gives for this cell: its own fields, parameters and matrix values."""
    name: str

    @property
    def place(self) -> str:
        return f"spec.experiments[{self.entry}]"

    def place_of(self, setting: str) -> str:
        if setting in (self.spec.matrix or ()):
            return f"{self.place}.matrix.{setting}"
        own = setting in OWN_FIELDS and setting not in self.spec.params
        return f"{self.place}.{setting}" if own else f"{self.place}.params.{setting}"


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


def expand(spec: SweepSpec) -> list[Configuration]:
    cells = sum(math.prod(map(len, (each.matrix or {}).values())) for each in spec.experiments)
    if cells > MAX_EXPERIMENTS:
        raise InputError(
            f"spec.experiments: the matrices have {cells:,} cells, and the limit is "
            f"{MAX_EXPERIMENTS:,}; split the sweep"
        )
    expanded = [cell for entry in enumerate(spec.experiments) for cell in _cells(*entry)]
    if (runs := len(expanded) * len(spec.seeds.values())) > MAX_RUNS:
        raise InputError(f"spec: {runs:,} runs, and the limit is {MAX_RUNS:,}; split the sweep")
    _tell_apart(expanded)
    return expanded


def _cells(entry: int, spec: Experiment) -> list[Configuration]:
    place, matrix = f"spec.experiments[{entry}]", spec.matrix or {}
    fixed = {name: value for name in OWN_FIELDS if (value := getattr(spec, name))}
    _check_matrix(place, spec)
    for name, times in Counter([*fixed, *spec.params, *matrix]).items():
        if times > 1:
            raise InputError(f"{place}: '{name}' is set in two places; keep one")
        if name in ("true", "false"):
            raise InputError(f"{place}: kubectl made '{name}' of a name such as n or on; quote it")
        if name in _RESERVED or not _PARAMETER_NAME.fullmatch(name):
            advice = "list seeds in spec.seeds" if name == "seed" else "choose another name"
            raise InputError(f"{place}: a parameter cannot be called '{name}'; {advice}")
    chosen = [dict(zip(matrix, each, strict=True)) for each in itertools.product(*matrix.values())]
    for position, rule in enumerate(spec.exclude):
        if not rule or not any(_matches(rule, fixed | spec.params | each) for each in chosen):
            raise InputError(f"{place}.exclude[{position}]: it matches no cell; check its values")
    cells = []
    for each in chosen:
        settings = fixed | spec.params | each
        if not any(_matches(rule, settings) for rule in spec.exclude):
            cells.append(Configuration(entry, spec, settings, _name(spec, settings)))
    if not cells:
        raise InputError(f"{place}.exclude: it leaves the matrix empty; exclude less")
    return cells


def _check_matrix(place: str, spec: Experiment) -> None:
    if spec.matrix == {}:
        raise InputError(f"{place}.matrix: it is empty; list values, as in `lr: [0.1, 0.01]`")
    for name, values in (spec.matrix or {}).items():
        if not values:
            raise InputError(f"{place}.matrix.{name}: the list is empty; give a value or remove it")
        value, times = Counter(map(as_text, values)).most_common(1)[0]
        if times > 1:
            raise InputError(f"{place}.matrix.{name}: {value} is listed twice; remove one")
    known = [*(spec.matrix or ()), *spec.params, *OWN_FIELDS]
    for name in {name for rule in spec.exclude for name in rule}.difference(known):
        raise InputError(f"{place}.exclude: unknown parameter '{name}'. {suggest(name, known)}")


def _matches(rule: dict[str, Any], settings: dict[str, Any]) -> bool:
    return all(as_text(settings.get(name)) == as_text(value) for name, value in rule.items())


def _name(spec: Experiment, settings: dict[str, Any]) -> str:
    varied = list(spec.matrix or ())
    if spec.command:
        words = [spec.name or _program_name(spec.command)]
    else:
        own = [name for name in OWN_FIELDS[:2] if name in (varied if spec.name else settings)]
        words = [spec.name] if spec.name else []
        words += [PurePosixPath(as_text(settings[name])).name for name in own]
        varied = [name for name in varied if name not in own]
    return " ".join([*words, *_assignments(settings, varied)])


def _program_name(command: list[Any]) -> str:
    words = [PurePosixPath(as_text(word)) for word in command]
    scripts = (word for word in words if re.fullmatch(r"[\w-]+\.[A-Za-z]{1,3}", word.name))
    return next(scripts, words[0]).stem or "command"


def _assignments(settings: dict[str, Any], names: list[str]) -> list[str]:
    return [f"{name}={as_text(settings[name])}" for name in names if name in settings]


def _tell_apart(cells: list[Configuration]) -> None:
    namesakes = defaultdict(list)
    for cell in cells:
        namesakes[cell.name].append(cell)
    for group in namesakes.values():
        names = sorted({name for cell in group for name in cell.settings})
        differing = [n for n in names if len({as_text(c.settings.get(n)) for c in group}) > 1]
        for cell in group:
            cell.name = " ".join([cell.name, *_assignments(cell.settings, differing)])
    seen: dict[str, Configuration] = {}
    for cell in cells:
        if (other := seen.setdefault(cell.name, cell)) is not cell:
            raise InputError(
                f"{cell.place}: it is called '{cell.name}', as is {other.place}; "
                "give one of them another `name`"
            )
