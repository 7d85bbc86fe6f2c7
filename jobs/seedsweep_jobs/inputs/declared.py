"""The inputs that the sweep file names, and that are therefore known before a run starts."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.values import fill
from seedsweep_jobs.inputs.project_files import (
    CodePatterns,
    is_below,
    is_reached,
    leading_text,
    named_paths,
    script_among,
)
from seedsweep_jobs.inputs.records import Input
from seedsweep_jobs.inputs.staleness import CurrentInputs, StalenessChecker


@dataclass
class DeclaredInputs:
    """For a model, which has no command, only `code` is set."""

    code: CodePatterns
    program: str = ""
    files: dict[str, str] = field(default_factory=dict)
    """The files that the command names, with their digests at the start of the run."""
    folders: set[str] = field(default_factory=set)
    script_folder: str = ""
    text: str = ""
    """The command, followed by the shell scripts that it runs."""
    variables: set[str] = field(default_factory=set)
    variables_set_by_sweep: set[str] = field(default_factory=set)
    score_files: list[str] = field(default_factory=list)
    project: list[Input] = field(default_factory=list)
    """The whole project at the start of the run, if it was already clear that it may count."""

    @classmethod
    def of(
        cls, experiment: PlannedExperiment, seed: int, staleness: StalenessChecker, within: str = ""
    ) -> "DeclaredInputs":
        """No path outside the folder `within` is looked at."""
        task, workspace = experiment.task, staleness.workspace
        declared = cls(staleness.code_patterns(experiment))
        if not isinstance(task, CommandTask):
            return declared
        values = {**task.params, "seed": seed}
        texts = [fill(word, values) for word in task.command]
        declared.program = texts[0]
        scores = (fill(metric.file, values) for metric in experiment.metrics if metric.file)
        declared.score_files = [workspace.path_of(name) for name in scores]
        words = [*texts, *(fill(each.value, values) for each in task.env)]
        named = named_paths(workspace.folder, words, within)
        declared.script_folder = os.path.dirname(script_among(named) or "")
        paths, start = list(named), str(workspace.folder)

        def add_scripts(text: str, folder: str) -> None:
            found = dict.fromkeys(_scripts_in(text, {start, folder}, within))
            paths.extend(path for path in found if path not in paths)

        if not declared.is_python:
            add_scripts(" ".join(texts), start)
        for path in paths:  # The list grows as scripts name further scripts.
            if declared.code.excludes(path) or declared.holds_scores(path):
                continue
            if os.path.isdir(path):
                declared.folders.add(path)
                continue
            declared.files[path] = workspace.digests.current(path)
            if not declared.is_python and not path.endswith(".py"):
                texts.append(text := leading_text(workspace.digests.first_bytes(path)))
                if path.endswith(".sh") or text.startswith("#!") or path not in named:
                    add_scripts(text, os.path.dirname(path))
        declared.text = " ".join(texts)
        declared.variables = {*re.findall(r"\$\{?([A-Za-z_]\w*)", declared.text)}
        declared.variables |= {each.name for each in task.env if each.value_from}
        declared.variables_set_by_sweep = {each.name for each in task.env if not each.value_from}
        return declared

    @property
    def is_python(self) -> bool:
        return bool(re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(self.program)))

    def holds_scores(self, path: str) -> bool:
        return any(is_below(path, each) or fnmatchcase(path, each) for each in self.score_files)

    def project_roots(self, folder: Path) -> list[str]:
        """The project is the sweep file's folder, the script's, and those named in the command."""
        if self.code.roots:
            return self.code.roots
        roots = {str(folder), *self.folders, self.script_folder} - {""}
        return sorted(r for r in roots if not any(is_reached(r, other) for other in roots - {r}))

    def whole_project(self, current: CurrentInputs, watched: bool) -> list[Input]:
        return [
            current.workspace.input("project", root, current.project(root, self.code, watched))
            for root in self.project_roots(current.workspace.folder)
        ]


def _scripts_in(text: str, folders: Iterable[str], within: str) -> Iterator[str]:
    """The files that a shell script sources, and the other scripts that it names.

    Where only the shell knows the folder, as in $(dirname $0)/env.sh, each of `folders` is tried.
    """
    text = os.path.expandvars(re.sub(r"(?m)(^|\s)#.*|[\"']", "", text))
    text = re.sub(r"(\$\([^()]*\)|`[^`]*`|\$\{[^}]*\}|\$\w+)/", "./", text)
    words = re.findall(r"(?m)(?:\bsource|(?:^|[;&|]|\bthen|\s-l?c)\s*\.)\s+([^\s;&|()]+)", text)
    words += (w for w in re.split(r"[\s=;&|()<]+", text) if w.endswith((".sh", ".py", ".env")))
    for folder in folders:
        yield from filter(os.path.isfile, named_paths(Path(folder), words, within))
