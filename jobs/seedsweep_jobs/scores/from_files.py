"""Reads a metric from the files that one try of a command wrote, and from no others.

Values that an earlier try left count only for the steps before the one at which this try resumed.
"""

import glob
import heapq
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from seedsweep_core.errors import suggest
from seedsweep_core.score_files import (
    NoScore,
    NotInFile,
    Point,
    Scalar,
    points_in_file,
    scalars_in_events,
)
from seedsweep_core.spec import Metric
from seedsweep_core.values import as_text, fill
from seedsweep_jobs.launch.base import MAX_FILE_BYTES, Files
from seedsweep_jobs.scores.series import Series

_WILDCARD = re.compile(r"[*?]")


class FileReader:
    """Call `remember` before the command starts. Otherwise `series` reads all that is there."""

    def __init__(
        self, files: Files, metric: Metric, values: Mapping[str, Any], result_file: str = ""
    ) -> None:
        """`values` fill the placeholders, and include `seed` and `run_dir`."""
        self._files, self._metric, self._run_dir = files, metric, values["run_dir"]
        # Messages show the unfilled path, so that equal failures of seeds can be grouped.
        self._shown = metric.file or ("$(run_dir)" if metric.tag else "$SEEDSWEEP_RESULT")
        self._glob, fixed = "", self._shown
        if wildcard := _WILDCARD.search(self._shown):
            escaped = {name: glob.escape(as_text(value)) for name, value in values.items()}
            self._glob = fill(self._shown, escaped)
            fixed = self._shown[: self._shown.rfind("/", 0, wildcard.start()) + 1]
        self._is_result_file = not (metric.file or metric.tag)
        self.path = result_file if self._is_result_file else fill(fixed, values) or "."
        """The file, or the folder below which the files are."""
        own = PurePosixPath(os.path.normpath(self.path)).is_relative_to
        self.is_shared = not (self._is_result_file or own(os.path.normpath(self._run_dir)))
        self._earlier: dict[str, tuple[str, bytes]] = {}

    def remember(self) -> None:
        """Records which files exist before the command starts, and what they contain."""
        for file, stamp in ({} if self._is_result_file else self._stamps()).items():
            # Each run starts a new event file, so those of other runs need not be read.
            unread = self._metric.tag and self.is_shared and stamp
            self._earlier[file] = stamp, b"" if unread else self._files.read(file)

    def series(self) -> Series:
        metric, written = self._metric, {}
        for file, stamp in self._stamps().items():
            if not stamp or stamp != self._earlier.get(file, ("",))[0]:
                content = self._files.read(file)
                if len(content) > MAX_FILE_BYTES:
                    raise NoScore(f"{self._shown} is larger than {MAX_FILE_BYTES // 2**20} MiB")
                # An image without `stat` has no stamps, and only the content can show a change.
                if stamp or ("", content) != self._earlier.get(file):
                    written[file] = content
        if not written:
            what = f"TensorBoard events under {self._shown}" if metric.tag else self._shown
            raise NoScore(f"{metric.name}: the command did not write {what}{self._hint()}")
        earlier, new = self._events(written, metric.tag) if metric.tag else self._tables(written)
        return self._resumed(earlier, new)

    def _stamps(self) -> dict[str, str]:
        if not self._glob:
            stamps = self._files.stamps(self.path)
        else:  # A POSIX shell has no `**`, so list everything below it and match the rest here.
            top, _, rest = self._glob.partition("**/")
            stamps = self._files.stamps(top or ".", is_glob=True)
            if rest := rest.strip("/"):
                stamps = {file: stamp for file, stamp in stamps.items() if _ends_in(file, rest)}
        is_events = {file: "tfevents" in file.rpartition("/")[2] for file in stamps}
        return {f: stamp for f, stamp in stamps.items() if is_events[f] == bool(self._metric.tag)}

    def _hint(self) -> str:
        """Ends the message about a missing file by saying where the score may be instead."""
        if self._is_result_file:
            return "; give the metric a `label`, a `file` or a `tag`"
        if self._earlier:
            return f"; what is there was left by an earlier {'run' if self.is_shared else 'try'}"
        left = sorted(self._files.stamps(self._run_dir))[:3]
        names = [f"$(run_dir){file.rpartition(self._run_dir)[2]}" for file in left]
        return f"; it wrote {', '.join(names)}" if names else ""

    def _tables(self, written: dict[str, bytes]) -> tuple[list[Point], list[Point]]:
        """Reads JSON or CSV files, and returns the values of earlier tries and of this one."""
        key, found, errors = self._metric.key or self._metric.name, {}, []
        for file, content in written.items():
            try:
                found[file] = self._added(file, content, key)
            except NotInFile as error:
                errors.append(error)
        if not found:
            raise errors[0]
        if len(found) > 1:
            names = ", ".join(sorted(map(self._relative, found))[:5])
            raise NoScore(
                f"'{key}' is in several files that match {self._shown} ({names}); name one"
            )
        ((file, (earlier, new)),) = found.items()
        if self.is_shared:
            return [], new
        # An earlier try may have written another file, as Lightning does in version_0.
        for other in sorted(self._earlier.keys() - written.keys()):
            with suppress(NoScore):
                points = points_in_file(self._shown, self._earlier[other][1], key)
                earlier = [each for each in points if each.step is not None] + earlier
        return earlier, new

    def _added(self, file: str, content: bytes, key: str) -> tuple[list[Point], list[Point]]:
        """Returns the values that the file kept from before this try, and the new ones."""
        name, before, known = self._shown, self._earlier.get(file, ("", b""))[1], []
        with suppress(NoScore):
            known = points_in_file(name, before, key)
        added = content[len(before) :] if before and content.startswith(before) else b""
        if added.strip() and (before[-1:] in b"\n}]" or added[:1] in b"\r\n"):
            header = b"" if before.lstrip()[:1] in b"[{" else before.partition(b"\n")[0] + b"\n"
            return known, points_in_file(name, header + added, key)
        points = points_in_file(name, content, key)
        values = [each.value for each in points[: len(known)]]
        if self.is_shared and repr(values) == repr([each.value for each in known]):
            return known, points[len(known) :] or points  # The run rewrote the old values.
        return [], points

    def _events(self, written: dict[str, bytes], tag: str) -> tuple[list[Point], list[Point]]:
        by_tag_path: defaultdict[tuple[str, str], list[list[Scalar]]] = defaultdict(list)
        known = set()
        for file, content in sorted(written.items()):
            scalars = list(scalars_in_events(self._shown, content))
            known |= {each.tag for each in scalars}
            folder = str(PurePosixPath(file).parent)
            for name in {each.tag for each in scalars if self._tag_matches(tag, folder, each.tag)}:
                by_tag_path[folder, name].append([each for each in scalars if each.tag == name])
        if not by_tag_path:
            raise NoScore(f"no TensorBoard tag '{tag}' under {self._shown}. {suggest(tag, known)}")
        if len(by_tag_path) > 1:
            names = sorted(os.path.normpath(f"{self._relative(f)}/{n}") for f, n in by_tag_path)
            if any(a.endswith(f"/{b}") for a in names for b in names):
                names = [f"./{name}" for name in names]
            raise NoScore(f"the tag '{tag}' is in several places; name one of {names}")
        (per_file,) = by_tag_path.values()
        earlier = [
            each
            for file, (_, content) in self._earlier.items()
            if not (self.is_shared or file in written)
            for each in scalars_in_events(self._shown, content)
            if self._tag_matches(tag, str(PurePosixPath(file).parent), each.tag)
        ]
        new = heapq.merge(*per_file, key=lambda each: each.time)
        earlier.sort(key=lambda each: each.time)
        return [each.point for each in earlier], [each.point for each in new]

    def _tag_matches(self, tag: str, folder: str, name: str) -> bool:
        """A tag may start with the last folders of its path, or with `./` and its whole path."""
        if tag.startswith("./"):
            return tag[2:] == os.path.normpath(f"{self._relative(folder)}/{name}")
        return tag == name or (tag.endswith(f"/{name}") and f"/{folder}/{name}".endswith(f"/{tag}"))

    def _relative(self, file: str) -> str:
        """Returns the file's path relative to `self.path`, which is the same for every seed."""
        return os.path.relpath(file, self.path)

    def _resumed(self, earlier: list[Point], new: list[Point]) -> Series:
        metric, start = self._metric, new[0].step
        if start is not None:
            kept = {each.step: each for each in earlier if each.step is not None}
            new = [each for step, each in sorted(kept.items()) if step < start] + new
        series = Series(metric, (each.value for each in new))
        if start is None and earlier:
            both = Series(metric, (each.value for each in earlier + new))
            if repr(both.score()) != repr(series.score()):
                raise NoScore(
                    f"{metric.name}: {self._shown} has values of an earlier try, and nothing shows "
                    "whether this one resumed it or began again; log `epoch` or `step` with each"
                )
        return series


def _ends_in(file: str, pattern: str) -> bool:
    """Whether the pattern matches the end of the file's path, or of a folder above it."""
    path = PurePosixPath(file)
    return any(each.match(pattern) for each in (path, *path.parents))
