"""Reads the imports that a plain run has reported, and finds those that are safe to make once."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from seedsweep_jobs.warm.in_program.settings import in_words


class Step(NamedTuple):
    """One import of a package or of the standard library; see in_program/steps.py."""

    name: str
    digests: dict[str, str]
    """Of the values in each module of a package that it loaded."""
    variables_set: str
    drawn: dict[str, int]
    """The state in which it left each global random generator that it changed."""
    problem: str
    """What it did that a warm start cannot repeat, as the end of a sentence."""
    seconds: float = 0
    by_user: bool = False
    """Whether the user's code asked for it. Packages also import parts of themselves on demand."""
    program: str = ""
    """sys.argv[0] at that time."""
    place: tuple[str, int, str] = ("", 1, "")
    """The file, line and module that asked for it."""
    needs: dict[Any, Any] = {}  # noqa: RUF012
    """The variables and other settings on which it depends."""
    context: dict[Any, Any] = {}  # noqa: RUF012
    """The settings that the script had changed since the step before."""


class Observation(NamedTuple):
    arguments: list[str]
    """sys.argv as Python started."""
    steps: list[Step]
    leftover: str | None
    """What a repeat of the seed would trip over. None if Python did not exit in the usual way."""


class Limit(NamedTuple):
    """Says that only the steps before `position` can be made once for all runs."""

    position: int
    reason: str


def read_observation(log: bytes) -> Observation | None:
    try:
        first, *others = map(ast.literal_eval, log.decode().splitlines())
        steps = [Step(**each) for each in others if "leftover" not in each]
        leftover = next((each["leftover"] for each in others if "leftover" in each), None)
        return Observation(first["arguments"], steps, leftover)
    except (ValueError, SyntaxError, TypeError, KeyError):
        return None


def limit_at(steps: Sequence[Step], position: int, problem: str) -> Limit:
    return Limit(position, f"the import of {steps[position].name} {problem}")


def first_problem(steps: Sequence[Step]) -> Limit | None:
    found = (limit_at(steps, n, step.problem) for n, step in enumerate(steps) if step.problem)
    return next(found, None)


def first_difference(steps: Sequence[Step], others: Sequence[Step]) -> Limit | None:
    """Compares the imports of packages in two plain runs."""
    theirs = (step for step in others if step.digests)
    for position, step in enumerate(steps):
        if not step.digests:
            continue
        other = next(theirs, None)
        if not other or other.name != step.name:
            return limit_at(steps, position, "is not made by every run")
        for name in step.needs.keys() | other.needs.keys():
            if step.needs.get(name) != other.needs.get(name):
                problem = f"depends on {in_words(name)}, which differs between runs"
                return limit_at(steps, position, problem)
        if problem := difference(step, other):
            return limit_at(steps, position, problem)
    return None


def difference(step: Step, again: Step) -> str:
    """How the same import went differently in another process, or '' if it did not."""
    if again.problem:
        return again.problem
    for name, state in step.drawn.items():
        if again.drawn.get(name) == state:
            return f"seeds the generator of {name}"
    for name, digest in sorted(step.digests.items()):
        if again.digests.get(name) != digest:
            return (
                f"leaves values in {name} that differ between processes, such as a time, a "
                "process id or something that the script has set"
            )
    return "sets a variable differently each time" * (step.variables_set != again.variables_set)
