"""Resolves a cell that names a command, and catches what would waste a whole sweep."""

import re
from collections import Counter

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import CommandTask
from seedsweep_core.values import as_text, digest, fill, placeholders
from seedsweep_jobs.launch.shells import is_shell
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import Configuration, ExperimentDraft

# Raise it when the same output or files could give another score. 0.2.0 had no such ingredient.
SCORE_READER_REVISION = 2
_SWITCH = re.compile(r"(--?|\+\+?|~)[A-Za-z]")  # Hydra's begin with + or ~.


def draft_command(cell: Configuration) -> ExperimentDraft:
    spec = cell.spec
    command = [as_text(word) for word in spec.command or ()]
    if any("\0" in text for text in [*command, *(variable.value for variable in spec.env)]):
        raise InputError(f"{cell.place}: an argument or a variable holds a NUL character")
    _check_metrics(cell)
    _check_placeholders(cell, command)
    command = _without_switches_that_are_off(cell, command)
    inputs = FingerprintInputs(
        command=as_text(command),
        score_readers=str(SCORE_READER_REVISION),
        parameters={name: as_text(value) for name, value in cell.settings.items()},
        variables={each.name: digest(each.model_dump(exclude_defaults=True)) for each in spec.env},
        metrics={
            metric.name: metric.model_dump_json(
                exclude_defaults=True, exclude=None if metric.take == "best" else {"goal"}
            )
            for metric in spec.metrics
        },
    )
    return ExperimentDraft(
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
        inputs=inputs,
        own_code=[fill(text, cell.settings) for text in [*command, *(v.value for v in spec.env)]],
    )


def _without_switches_that_are_off(cell: Configuration, command: list[str]) -> list[str]:
    """In `augment: ['--augment', '']`, the empty value stands for no argument."""
    if is_shell(command[0]):  # It knows its arguments by their places, and drops empty ones itself.
        return command
    off = {
        f"$({name})"
        for name, values in (cell.spec.matrix or {}).items()
        if cell.settings[name] == ""
        and all(_SWITCH.match(as_text(value)) for value in values if value != "")
    }
    return [command[0], *(word for word in command[1:] if word not in off)]


def _check_metrics(cell: Configuration) -> None:
    if not cell.spec.metrics:
        raise InputError(
            f"{cell.place}.metrics: a command needs one, as in "
            "[{name: accuracy, goal: max, label: test acc}]"
        )
    name, times = Counter(metric.name for metric in cell.spec.metrics).most_common(1)[0]
    if times > 1:
        raise InputError(f"{cell.place}.metrics: '{name}' is named twice; rename one")


def _check_placeholders(cell: Configuration, command: list[str]) -> None:
    spec, known = cell.spec, [*cell.settings, "seed", "run_dir"]
    texts = {
        "command": command,
        "env": [variable.value for variable in spec.env],
        "metrics": [metric.file or "" for metric in spec.metrics],
    }
    used = {field: set().union(*map(placeholders, each)) for field, each in texts.items()}
    if is_shell(command[0]):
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
