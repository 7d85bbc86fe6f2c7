"""Hints that end the message of a failed command by naming the likely mistake, if there is one."""

import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from seedsweep_core.errors import suggest
from seedsweep_core.spec import Metric
from seedsweep_core.values import fill
from seedsweep_jobs.scores.from_output import labelled_numbers

_VARIABLE = re.compile(r"(?:--?[\w-]+=|[\w.]+=)?(?:\$\{?(\w+)\}?|\{\{?(\w+)\}\}?)")
_OPERATORS = ("|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1")
_OPTION_AND_VALUE = re.compile(r"--?[A-Za-z][\w-]* \S+")
_NO_SHELL = "The command is not run by a shell"


def on_program(program: str) -> str:
    """Returns a hint for a program that could not be started."""
    if " " in program or "=" in program:
        return f". {_NO_SHELL}: give each word as an item of the list, and variables under `env`"
    if runner := {"py": "python", "sh": "bash"}.get(program.rpartition(".")[2]):
        return f". Put its interpreter first, as in [{runner}, {program}]"
    return ""


def on_exit(code: int, command: Sequence[str], values: Mapping[str, Any]) -> str:
    """Looks for shell syntax, which is not refused earlier because a program may want it."""
    if code == 128 + signal.SIGPIPE:
        return (
            ". A program wrote to a pipe that the next one, such as `head`, had closed. "
            "If that is intended, write it as `{ program || true; } | ...`"
        )
    placeholders = {name.lower(): name for name in values}
    for word in command[1:]:
        if word and not fill(word, values):
            return (
                f". It got an empty argument for {word}. To leave out a switch that is off, "
                "list both values under `matrix`, as in ['--augment', '']"
            )
        variable = _VARIABLE.fullmatch(word)
        if name := variable and placeholders.get((variable[1] or variable[2]).lower()):
            return f". It got '{word}' as text; write $({name}) for the value"
        if word in _OPERATORS:
            return f". {_NO_SHELL}, so it got '{word}' as text; use [sh, -c, '...']"
        if _OPTION_AND_VALUE.fullmatch(word):
            return f". It got '{word}' as one argument; put a comma between the two"
    return ""


def on_crashed_step(place: str) -> str:
    return (
        f" at {place}, and the shell continued. "
        "If that step may fail without harm to the score, add `|| true` to it"
    )


def on_no_match(metric: Metric, output: str) -> str:
    """Returns a hint for a label or a pattern that matched nothing."""
    if metric.label and not re.search(rf"{re.escape(metric.label)}\s*[:=]", output, re.IGNORECASE):
        words = r"[\W_]*".join(map(re.escape, re.findall(r"[^\W_]+", metric.label)))
        if found := re.search(rf"[\w/-]*{words}[^:=\n]*(?=[:=])", output, re.IGNORECASE):
            return f". Give all the words before the number, as in `label: {found[0].strip()}`"
        if labels := labelled_numbers(output):
            return f". {suggest(metric.label, labels).removesuffix('.')}"
    if metric.pattern:
        found = re.search(metric.pattern, output, re.IGNORECASE | re.MULTILINE)
        if found and not re.search(metric.pattern, output, re.MULTILINE):
            return ". It would match if upper and lower case were ignored"
    return ""
