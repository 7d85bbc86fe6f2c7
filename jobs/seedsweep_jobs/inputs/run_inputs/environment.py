"""Which packages, programs and environment variables are inputs of a run."""

import os
import re
from collections.abc import Iterator

from seedsweep_jobs.inputs.current import IGNORED_VARIABLES
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import Input
from seedsweep_jobs.inputs.run_inputs.evidence import Evidence

_OUR_PACKAGES = re.compile(r"/seedsweep(_core|_jobs)?(/|$)")


def environment_inputs(evidence: Evidence) -> Iterator[Input]:
    run, declared, current = evidence.run, evidence.declared, evidence.staleness.current
    for path in run.reported("package"):
        if not _OUR_PACKAGES.search(path) and not path.endswith(("-info", "/site-packages/")):
            name = evidence.workspace.name_of(path) if is_below(path, evidence.root) else path
            yield current.input("package", name, declared.code)
    pythons = map(os.path.basename, run.reported("python")) if evidence.wrapped else ()
    for name in {declared.program, *pythons}:
        if name and "/" not in name:
            yield current.input("program", name, declared.code)
    for name in _variables(evidence) - declared.variables_set_by_sweep:
        if not IGNORED_VARIABLES.fullmatch(name):
            yield current.input("variable", name, declared.code)


def _variables(evidence: Evidence) -> set[str]:
    """The variables that the user's code read, and other candidates that the user's files name.

    For example, Hydra reads NAME for the user if a config file has ${oc.env:NAME}.
    """
    run, command = evidence.run, os.fsencode(evidence.declared.text)
    names = evidence.declared.variables | run.reported("variable")
    candidates = run.reported("library-variable")
    if evidence.ran_python:
        names.add("PYTHONPATH")
    if run.reported("all-variables"):
        # Reads from a copy of os.environ cannot be seen, and may ask for what is not set yet.
        candidates.update(os.environ)
        code = b" ".join(
            [command, *(v for path, v in run.contents.items() if path.endswith(".py"))]
        )
        for quoted in re.findall(rb"[\"']([A-Z][A-Z\d_]+)[\"']", code):
            names |= {quoted.decode(), f"{quoted.decode()}*"}
    text = b" ".join([command, *run.contents.values()])
    return names | {name for name in candidates if _has_word(text, os.fsencode(name))}


def _has_word(text: bytes, word: bytes) -> bool:
    return word in text and bool(re.search(rb"\b%b\b" % re.escape(word), text))
