"""Gathers what the shim and the kernel report, and credits each report to the right runs.

The shim knows which run it is in. The kernel does not, so an open that no shim accounts for is
credited to every run that is under way.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from seedsweep_core.errors import StoreError
from seedsweep_jobs.inputs.inotify import Activity, Inotify
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import Input, Inputs
from seedsweep_jobs.inputs.trace import Event, Tail, events_in
from seedsweep_jobs.inputs.workspace import (
    ABSENT,
    UNKNOWN,
    Made,
    Workspace,
    changed_at,
    size_in,
    without_ctime,
)

_LOOK_EVERY_SECONDS = 0.2
_SMALL_BYTES = 2**22


@dataclass(eq=False)
class Observed:
    """What one run, or one trainer, has done so far. Paths are absolute."""

    trace: Tail
    private: tuple[str, ...]
    """Folders that are its own, and hold no input."""
    started: int = field(default_factory=time.time_ns)
    owner: str = ""
    fingerprint: str = ""
    """Both as in `Made`; a trainer has neither."""
    leftovers: set[str] = field(default_factory=set)
    """Files that it read, which its own seed had made under another fingerprint."""
    files: dict[str, str] = field(default_factory=dict)
    """The digests of those that it read or looked for, before it wrote them."""
    borrowed: dict[str, tuple[Made, str]] = field(default_factory=dict)
    """Those that it read as another run had left them, and their stamps."""
    recent: dict[str, str] = field(default_factory=dict)
    """The stamps of those that had only just been written, by someone unknown."""
    rewritten: set[str] = field(default_factory=set)
    """Those that it borrowed, and then wrote."""
    written: set[str] = field(default_factory=set)
    listings: dict[str, Event] = field(default_factory=dict)
    mentions: dict[str, str] = field(default_factory=dict)
    reads: int = 0
    texts: dict[str, bytes] = field(default_factory=dict)
    noted: dict[str, set[str]] = field(default_factory=dict)
    """The subjects of the shim's other events, by their kind."""
    unexplained: Activity = field(default_factory=Activity)

    @property
    def progress(self) -> list[int]:
        """Changes whenever its inputs may have."""
        kept: list[Sized] = [self.files, self.listings, self.mentions, self.unexplained.opens]
        return [*map(len, [*kept, *self.noted.values()]), self.reads]

    def did(self, *kinds: str) -> set[str]:
        return set().union(*(self.noted.get(kind, ()) for kind in kinds))

    def owns(self, path: str) -> bool:
        return any(is_below(path, top) for top in self.private)


class Monitor:
    """Its users hold `lock`."""

    def __init__(self, workspace: Workspace, now_and_then: Callable[[], None]) -> None:
        self.lock = threading.RLock()
        self.notices = Inotify()
        self.running: list[Observed] = []
        self.writers: dict[str, Observed] = {}
        """Of the workspace's `being_made`."""
        self.appeared: set[str] = set()
        """Files that some process created while we watched."""
        self.last_write = 0.0
        """When the kernel last reported a write that no shim had."""
        self._workspace, self._now_and_then = workspace, now_and_then
        self._seen: set[str] = set()
        self._claimed: set[str] = set()
        self._released: dict[str, tuple[Made, int]] = {}
        """Until when a file was in runs' hands. Of its states till then, we recorded only one."""
        self._writes_due: Counter[str] = Counter()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._look_until_closed, daemon=True)
        self._thread.start()

    def follow(self, trace: Path, private: tuple[str, ...]) -> Observed:
        self.look()
        self.running.append(observed := Observed(Tail(trace), private))
        return observed

    def look(self) -> None:
        # The kernel first: a shim reports just before the open, and so is never behind it.
        activity = self.notices.take()
        self._workspace.refresh()
        activity.opens.subtract(self._workspace.own_opens)
        self._workspace.own_opens.clear()
        events = [(each, run) for run in self.running for each in events_in(run.trace.more())]
        for event, run in sorted(events, key=lambda pair: pair[0].time):
            activity.opens[event.path] -= event.opens
            if not run.owns(event.path):
                self._take_in(event, run)
        self.appeared |= activity.created - self._seen - _read_first(activity)
        self._seen |= activity.first.keys()
        writes = activity.writes - self._writes_due
        self._writes_due -= activity.writes
        for path in writes:  # So it is no longer as a run left it.
            if self._may_be_another_shards(path):
                continue
            self._workspace.being_made.pop(path, None)
            self.writers.pop(path, None)
            self._released.pop(path, None)
            self.last_write = time.monotonic()
            self._workspace.touched(path)
        activity.opens, activity.writes = +activity.opens, writes
        for run in self.running:
            _add(run.unexplained, activity)

    def _may_be_another_shards(self, path: str) -> bool:
        """Shards that start together each make the cache that they did not find."""
        run = self.writers.get(path)
        is_cache = run and run.files.get(path) == ABSENT and path not in run.rewritten
        return bool(is_cache and self._workspace.is_shared())

    def settle_recent_reads(self, run: Observed) -> None:
        """Another shard says only after a moment that a file is the work of its run."""
        recent = {path: stamp for path, stamp in run.recent.items() if path not in run.written}
        if recent and self._workspace.is_shared():
            age = (time.time_ns() - max(map(changed_at, recent.values()))) / 1e9
            time.sleep(max(2 * _LOOK_EVERY_SECONDS - max(age, 0), 0))
            self._workspace.refresh()
            for path, stamp in recent.items():
                if made := self._workspace.output(path, stamp):
                    run.borrowed[path] = made, stamp
                    run.files.pop(path, None)

    def claim(self, run: Observed, path: str, created: bool, guessed: bool = False) -> None:
        """Notes that a run writes a file. It is `guessed` if only the kernel has said so."""
        workspace = self._workspace
        if path in run.borrowed:
            run.files[path] = run.borrowed.pop(path)[0].origin
            run.rewritten.add(path)
        if run.files.get(path) == UNKNOWN:  # Too large to copy, and the open itself has touched it.
            run.files[path] = workspace.digest(path)
        made = Made("", run.files.get(path, ABSENT), created or workspace.was_created(path))
        before = workspace.ever_made(path)
        if before and guessed and path in self._claimed and path not in run.files:
            made = made._replace(owner=before.owner, fingerprint=before.fingerprint)
        elif (created and path not in self.writers) or (before and before.owner == run.owner):
            # What is made from a leftover is one too.
            fingerprint = "" if run.leftovers else run.fingerprint
            made = made._replace(owner=run.owner, fingerprint=fingerprint)
        workspace.being_made[path] = made
        self._claimed.add(path)
        self.writers[path] = run
        run.written.add(path)

    def record_made(self, run: Observed, paths: set[str], inputs: Inputs | None) -> None:
        """For later runs, in this sweep and in others."""
        workspace, made = self._workspace, {}
        for path in paths & workspace.being_made.keys():
            if self.writers[path] is run and (stamp := workspace.stamp(path)) is not None:
                made[path] = workspace.being_made[path]._replace(stamp=without_ctime(stamp))
                if inputs and stamp and path in run.files and size_in(stamp) < _SMALL_BYTES:
                    made[path] = made[path]._replace(digest=workspace.digest(path))
        if made and inputs:
            with suppress(StoreError):  # The folder may be read-only.
                name = workspace.library.put(Inputs(read=_without_projects(inputs)))
                made = {path: each._replace(inputs=name) for path, each in made.items()}
        workspace.note_made(made)

    def release(self, run: Observed) -> None:
        self.running.remove(run)
        for path in run.written:
            if self.writers.get(path) is run:
                other = next((each for each in self.running if path in each.written), None)
                if other:
                    self.writers[path] = other
                else:
                    made = self._workspace.being_made.pop(path)
                    del self.writers[path], self._writes_due[path]
                    if path in run.files:
                        self._released[path] = (
                            self._workspace.ever_made(path) or made,
                            time.time_ns(),
                        )

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self.look()
        self.notices.close()

    def _look_until_closed(self) -> None:
        while not self._closed.wait(_LOOK_EVERY_SECONDS):
            with self.lock:
                self.look()
                self._now_and_then()

    def _take_in(self, event: Event, run: Observed) -> None:
        path = event.path
        if event.kind in ("write", "create"):
            self._writes_due[path] += 1
            self.claim(run, path, created=event.kind == "create")
        elif event.kind == "read" and path not in run.written:
            self._read(event, run)
        elif event.kind == "missing" and path not in run.written:
            run.files.setdefault(path, ABSENT)
            run.noted.setdefault("missed", set()).add(path)
        elif event.kind == "found" and run.files.get(path) == ABSENT and path not in run.written:
            del run.files[path]  # It has waited for the file.
        elif event.kind == "list":
            run.listings.setdefault(path, event)
        elif event.kind == "mention":
            run.mentions.setdefault(path, event.stamp)
        else:
            run.noted.setdefault(event.kind, set()).add(path)

    def _read(self, event: Event, run: Observed) -> None:
        path, workspace = event.path, self._workspace
        run.reads += 1
        if event.content:
            run.texts[path] = event.content
        if not is_below(path, str(workspace.folder)):
            self.notices.watch_one(os.path.dirname(path))
        last, until = self._released.get(path, (None, 0))
        if made := last if changed_at(event.stamp) < until else workspace.output(path, event.stamp):
            run.borrowed.setdefault(path, (made, event.stamp))
            if made.owner != run.owner:
                workspace.share(path)
            elif made.fingerprint != run.fingerprint:
                run.leftovers.add(path)
            return
        if changed_at(event.stamp) > run.started - 10**9:
            run.recent[path] = event.stamp
        found = workspace.digest_at(path, event.stamp, event.content)
        if run.files.setdefault(path, found) not in (found, ABSENT):  # C may have written it.
            run.files[path] = UNKNOWN


def _add(seen: Activity, more: Activity) -> None:
    """`first` and `reread` also have the opens that were explained, which must not count."""
    for path, opens in more.opens.items():
        reads = opens - more.writes[path] + more.moves[path]
        seen.reread[path] += reads if seen.writes[path] else min(more.reread[path], opens)
    seen.opens.update(more.opens)
    seen.writes.update(more.writes)
    seen.searched |= more.searched
    seen.complete &= more.complete
    for path, how in more.first.items():
        if how == "read" and seen.opens[path] > seen.writes[path] - more.moves[path]:
            seen.first.setdefault(path, "read")
        elif more.writes[path] or how == "written":
            seen.first.setdefault(path, "written")


def _without_projects(inputs: Inputs) -> list[Input]:
    return [each for each in inputs.all() if each.kind != "project"]


def _read_first(activity: Activity) -> set[str]:
    return {path for path in activity.created if activity.first[path] == "read"}
