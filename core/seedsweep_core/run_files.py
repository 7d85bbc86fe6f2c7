"""What a run's record says of the files in its $(run_dir): which are kept, and why not the rest."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field

from seedsweep_core.documents import Part
from seedsweep_core.sizes import size_text
from seedsweep_core.user_text import printable

MAX_FILES = 1000
# S3 allows 1,024 bytes for the whole key.
MAX_NAME_BYTES = 700
_MAX_NAMED = 50
NOT_KEPT = "seedsweep: not kept: "
"""Begins the lines at the end of a run's log that name what was left out."""

Reason = Literal["store", "size", "unreadable", "name", "count", "link", "globs", "runs"]
# The ones that matter most come first.
_REASONS: dict[Reason, str] = {
    "store": "the store did not take it",
    "size": "over `keepFiles.maxSize`",
    "unreadable": "not readable as a file",
    "name": "the name is too long or has unsafe characters",
    "count": f"over {MAX_FILES:,} files",
    "link": "a symbolic link",
    "globs": "not in `keepFiles.globs`",
    "runs": "the run is not one of `keepFiles.runs`",
}


def is_safe_name(name: str) -> bool:
    """Whether a path can be a key, and stays inside the folder to which it is fetched."""
    return (
        printable(name) == name
        and not {"\\", "\n", "\t"} & {*name}
        and not {"", ".", ".."} & {*name.split("/")}
        and len(name.encode()) <= MAX_NAME_BYTES
    )


class LeftOut(Part):
    name: str
    size: int | None = None
    reason: Reason

    @property
    def is_a_loss(self) -> bool:
        """Whether the user may have wanted it. A link holds no data of its own."""
        return self.reason not in ("link", "globs", "runs")

    @property
    def why(self) -> str:
        return _REASONS[self.reason]

    def __str__(self) -> str:
        size = "" if self.size is None else f" ({size_text(self.size)})"
        return f"{self.name}{size}: {self.why}"


class KeptFiles(Part):
    prefix: str
    """The key prefix of this try, to which each name in `kept` is appended."""
    kept: dict[str, int] = Field(default_factory=dict)
    """Each file's size in bytes, by its path inside $(run_dir)."""
    left_out: list[LeftOut] = Field(default_factory=list)
    more_left_out: int = 0
    """How many were left out besides, at the least."""
    extreme_of: str = ""
    """The sweep that removes these files once the run is no longer its best or its worst."""

    def with_files(self, kept: Mapping[str, int], left_out: Iterable[LeftOut]) -> "KeptFiles":
        """Adds to those left out. Only the most important are named, so that records stay small."""
        reasons = [*_REASONS]
        named = sorted(
            [*self.left_out, *left_out],
            key=lambda each: (reasons.index(each.reason), -(each.size or 0), each.name),
        )
        more = self.more_left_out + len(named[_MAX_NAMED:])
        changes = {"kept": dict(kept), "left_out": named[:_MAX_NAMED], "more_left_out": more}
        return self.model_copy(update=changes)

    def lines_on_left_out(self) -> list[str]:
        more = [f"at least {self.more_left_out:,} more files"] * bool(self.more_left_out)
        return [*map(str, self.left_out), *more]
