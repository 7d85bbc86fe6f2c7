"""Resolves a cell that names a command, and catches what would waste a whole sweep."""

from collections import Counter

from seedsweep.errors import InputError, suggest
from seedsweep.plan import CommandTask
from seedsweep.values import as_text, digest, fill, placeholders
from seedsweep_jobs.prepare.matrix import Cell
from seedsweep_jobs.prepare.resolved import Resolved

_SHELLS = ("sh", "bash", "dash", "zsh", "ash")


def resolve_command(cell: Cell) -> Resolved:
    spec = cell.spec
    command = [as_text(word) for word in spec.command or ()]
    if any("\0" in text for text in [*command, *(variable.value for variable in spec.env)]):
        raise InputError(f"{cell.place}: an argument or a variable holds a NUL character")
    _check_metrics(cell)
    _check_placeholders(cell, command)
    ingredients = {
        "command": as_text(command),
        **{f"parameter {name}": as_text(value) for name, value in cell.settings.items()},
        **{
            f"variable {each.name}": digest(each.model_dump(exclude_defaults=True))
            for each in spec.env
        },
        **{
            f"metric {metric.name}": metric.model_dump_json(
                exclude_defaults=True, exclude=None if metric.take == "best" else {"goal"}
            )
            for metric in spec.metrics
        },
    }
    return Resolved(
        task=CommandTask(
            command=command,
            params=cell.settings,
            env=spec.env,
            timeout=spec.timeout,
            retries=spec.retries,
            runs_per_gpu=spec.runs_per_gpu,
            run_dir=spec.run_dir,
        ),
        metrics=spec.metrics,
        values=cell.settings,
        ingredients=ingredients,
        own_code=[fill(text, cell.settings) for text in [*command, *(v.value for v in spec.env)]],
    )


def _check_metrics(cell: Cell) -> None:
    if not cell.spec.metrics:
        raise InputError(
            f"{cell.place}.metrics: a command needs one, as in "
            r"[{name: accuracy, goal: max, pattern: 'test acc: (\S+)'}]"
        )
    name, times = Counter(metric.name for metric in cell.spec.metrics).most_common(1)[0]
    if times > 1:
        raise InputError(f"{cell.place}.metrics: '{name}' is named twice; rename one")


def _check_placeholders(cell: Cell, command: list[str]) -> None:
    spec, known = cell.spec, [*cell.settings, "seed", "run_dir"]
    texts = {
        "command": command,
        "env": [variable.value for variable in spec.env],
        "metrics": [metric.file or "" for metric in spec.metrics],
    }
    used = {field: set().union(*map(placeholders, each)) for field, each in texts.items()}
    if command[0].rpartition("/")[2] in _SHELLS:
        used["command"] &= {*known}  # The rest is the shell's own $(command).
    for field, names in used.items():
        for name in sorted(names.difference(known)):
            raise InputError(
                f"{cell.place}.{field}: $({name}) is no parameter. {suggest(name, known)} "
                f"For the text itself, write $$({name})."
            )
    for name, values in (spec.matrix or {}).items():
        if len(values) > 1 and name not in set().union(*used.values()):
            raise InputError(
                f"{cell.place}.matrix.{name}: the command never gets it, so every value would "
                f"train the same thing; add $({name}) to `command` or `env`"
            )
