"""Drafts an experiment that runs a command, and catches mistakes that would waste every run."""

import re
from collections import Counter

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import CommandTask
from seedsweep_core.values import as_text, digest, fill, placeholders
from seedsweep_jobs.launch.shells import is_shell
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import Configuration, ExperimentDraft

# Increase this when the same output or files could be read as another score.
SCORE_READER_REVISION = 2
_SWITCH = re.compile(r"(--?|\+\+?|~)[A-Za-z]")  # Hydra's begin with + or ~.


def draft_command(config: Configuration) -> ExperimentDraft:
    spec = config.spec
    command = [as_text(word) for word in spec.command or ()]
    if any("\0" in text for text in [*command, *(variable.value for variable in spec.env)]):
        raise InputError(f"{config.path}: an argument or a variable contains a NUL character")
    if not spec.metrics:
        raise InputError(
            f"{config.path}.metrics: a command needs at least one metric, as in "
            "[{name: accuracy, goal: max, label: test acc}]"
        )
    name, times = Counter(metric.name for metric in spec.metrics).most_common(1)[0]
    if times > 1:
        raise InputError(f"{config.path}.metrics: '{name}' is named twice; rename one")
    _check_placeholders(config, command)
    command = _without_switches_that_are_off(config, command)
    inputs = FingerprintInputs(
        command=as_text(command),
        score_readers=str(SCORE_READER_REVISION),
        parameters={name: as_text(value) for name, value in config.settings.items()},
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
            params=config.settings,
            env=spec.env,
            timeout=spec.timeout,
            retries=spec.retries,
            runs_per_gpu=spec.runs_per_gpu,
            run_dir=spec.run_dir,
            warm_start=spec.warm_start,
        ),
        metrics=spec.metrics,
        values=config.settings,
        inputs=inputs,
        own_code=[fill(text, config.settings) for text in [*command, *(v.value for v in spec.env)]],
    )


def _without_switches_that_are_off(config: Configuration, command: list[str]) -> list[str]:
    """In `augment: ['--augment', '']`, the empty value stands for no argument."""
    if is_shell(command[0]):  # A shell script finds its arguments by position.
        return command
    off = {
        f"$({name})"
        for name, values in (config.spec.matrix or {}).items()
        if config.settings[name] == ""
        and all(_SWITCH.match(as_text(value)) for value in values if value != "")
    }
    return [command[0], *(word for word in command[1:] if word not in off)]


def _check_placeholders(config: Configuration, command: list[str]) -> None:
    spec, known = config.spec, [*config.settings, "seed", "run_dir"]
    texts = {
        "command": command,
        "env": [variable.value for variable in spec.env],
        "metrics": [metric.file or "" for metric in spec.metrics],
    }
    used = {field: set().union(*map(placeholders, each)) for field, each in texts.items()}
    if is_shell(command[0]):
        used["command"] &= {*known}  # Any other $(...) is the shell's own syntax.
    for field, names in used.items():
        for name in sorted(names.difference(known)):
            raise InputError(
                f"{config.path}.{field}: $({name}) is not a parameter. {suggest(name, known)} To "
                f"pass this text unchanged, write $$({name})."
            )
    for name, values in (spec.matrix or {}).items():
        if len(values) > 1 and name not in set().union(*used.values()):
            raise InputError(
                f"{config.path}.matrix.{name}: the command never gets this parameter, so every "
                f"value would train the same thing; add $({name}) to `command` or `env`"
            )
