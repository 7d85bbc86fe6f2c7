"""An experiment's `code` field, with which the user overrides which files count."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from seedsweep_core.errors import InputError
from seedsweep_jobs.inputs.project_files import files_below

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class CodePatterns:
    """Patterns as in .gitignore. As they may lead out of the folder, they match absolute paths."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self.patterns, self._folder = tuple(patterns), folder
        self._including = [each for each in patterns if not each.startswith("!")]
        excluding = [each[1:] for each in patterns if each.startswith("!")]
        self._included = _spec(tuple(self._absolute(each, str(folder)) for each in self._including))
        self._excluded = _spec(tuple(self._absolute(each, "") for each in excluding))
        self.roots = sorted({self._root(each) for each in self._including})
        """The folders in which patterns include files. If there are any, only those files count."""

    def excludes(self, path: str) -> bool:
        return bool(self._excluded and self._excluded.match_file(path))

    def excludes_variable(self, name: str) -> bool:
        return f"!${name}" in self.patterns

    def includes(self, path: str) -> bool:
        return not self.excludes(path) and (not self._included or self._included.match_file(path))

    def matches(self) -> Iterator[str]:
        return (path for root in self.roots for path in files_below(root) if self.includes(path))

    def check(self) -> None:
        for pattern in self._including:
            if not any(CodePatterns(self._folder, [pattern]).matches()):
                raise InputError(
                    f"'{pattern}' matches no file; paths start at the sweep file's folder"
                )

    def _root(self, pattern: str) -> str:
        if "/" not in pattern.rstrip("/") and not pattern.startswith("."):
            return str(self._folder)  # It matches at any depth.
        before_wildcard = re.split(r"[*?\[]", self._as_path(pattern), maxsplit=1)[0]
        path = os.path.normpath(self._folder / before_wildcard)
        return path if os.path.isdir(path) else os.path.dirname(path)

    def _as_path(self, pattern: str) -> str:
        """/data means data in the sweep file's folder, unless only the absolute path exists."""
        first = "/" + pattern.lstrip("/").partition("/")[0]
        is_absolute = os.path.lexists(first) and not os.path.lexists(f"{self._folder}{first}")
        return pattern if is_absolute else pattern.lstrip("/")

    def _absolute(self, pattern: str, anywhere_below: str) -> str:
        if "/" not in pattern.rstrip("/") and pattern.strip("./"):
            return f"{_escaped(anywhere_below)}/**/{pattern}"
        return os.path.normpath(os.path.join(_escaped(str(self._folder)), self._as_path(pattern)))


def _escaped(path: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", path)


@cache
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec | None":
    if not patterns:
        return None
    from pathspec import GitIgnoreSpec  # Most sweeps have no patterns, and start faster without it.

    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(str(error)) from None
