"""An experiment's `code` field, with which the user says which files count."""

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
    """An experiment's `code`: patterns as in .gitignore, which may also begin with ../ or /."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self.patterns = tuple(patterns)
        self._folder = folder
        self._adding = [each for each in patterns if not each.startswith("!")]
        removing = [each[1:] for each in patterns if each.startswith("!")]
        self._added = _spec(tuple(self._absolute(each, str(folder)) for each in self._adding))
        self._removed = _spec(tuple(self._absolute(each, "") for each in removing))
        self.roots = sorted({self._top(each) for each in self._adding})
        """The folders in which patterns add files. With any, only those files count."""

    def removes(self, path: str) -> bool:
        return bool(self._removed and self._removed.match_file(path))

    def counts(self, path: str) -> bool:
        return not self.removes(path) and (not self._added or self._added.match_file(path))

    def matches(self) -> Iterator[str]:
        return (path for top in self.roots for path in files_below(top) if self.counts(path))

    def check(self) -> None:
        for pattern in self._adding:
            if not any(CodePatterns(self._folder, [pattern]).matches()):
                raise InputError(
                    f"'{pattern}' matches no file; paths start at the sweep file's folder"
                )

    def _top(self, pattern: str) -> str:
        if "/" not in pattern.rstrip("/") and not pattern.startswith("."):
            return str(self._folder)  # It matches at any depth.
        fixed = re.split(r"[*?\[]", self._rooted(pattern), maxsplit=1)[0]
        path = os.path.normpath(self._folder / fixed)
        return path if os.path.isdir(path) else os.path.dirname(path)

    def _rooted(self, pattern: str) -> str:
        """A leading slash means the sweep file's folder, unless the path is there as it stands."""
        first = "/" + pattern.lstrip("/").partition("/")[0]
        outside = os.path.lexists(first) and not os.path.lexists(f"{self._folder}{first}")
        return pattern if outside else pattern.lstrip("/")

    def _absolute(self, pattern: str, anywhere_below: str) -> str:
        if "/" not in pattern.rstrip("/") and pattern.strip("./"):
            return f"{_escaped(anywhere_below)}/**/{pattern}"
        return os.path.normpath(os.path.join(_escaped(str(self._folder)), self._rooted(pattern)))


def _escaped(path: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", path)


@cache
def _spec(patterns: tuple[str, ...]) -> "GitIgnoreSpec | None":
    if not patterns:
        return None
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(str(error)) from None
