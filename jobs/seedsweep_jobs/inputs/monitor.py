"""Collects the reports of the shim and the kernel, and attributes each to the right runs.

The shim knows which run it is in, but the kernel does not. So an open that no shim has reported,
such as one by C code, is attributed to every run that is under way.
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
from seedsweep_jobs.inputs.digests import LARGE_FILE_BYTES, Stamp, file_stamp
from seedsweep_jobs.inputs.inotify import Activity, Inotify
from seedsweep_jobs.inputs.project_files import is_below
from seedsweep_jobs.inputs.records import ABSENT, UNKNOWN, Inputs
from seedsweep_jobs.inputs.staleness import CurrentInputs
from seedsweep_jobs.inputs.trace import Event, EventKind, LineReader, events_in
from seedsweep_jobs.inputs.workspace import Output

_POLL_SECONDS = 0.2


@dataclass(eq=False)
class Observation:
    """What one run, or one trainer process, has done so far. Paths are absolute."""

    trace: LineReader
    private_folders: tuple[str, ...]
    """Folders such as $(run_dir), which hold no inputs."""
    started: int = field(default_factory=time.time_ns)
    owner: str = ""
    fingerprint: str = ""
    """This and `owner` are copied to the run's outputs. A trainer has neither."""
    files: dict[str, str] = field(default_factory=dict)
    """The digests of the files that it read or looked for, before any write of its own."""
    caches: dict[str, tuple[Output, Stamp]] = field(default_factory=dict)
    """Files that it read as another run had left them. They are not in `files`."""
    rewritten_caches: set[str] = field(default_factory=set)
    old_checkpoints: set[str] = field(default_factory=set)
    """Files that it read, which the same seed had written under another fingerprint."""
    just_written: dict[str, Stamp] = field(default_factory=dict)
    """Files that it read, which an unknown process had written only a moment before."""
    written: set[str] = field(default_factory=set)
    listings: dict[str, Event] = field(default_factory=dict)
    unwatched_paths: dict[str, Stamp] = field(default_factory=dict)
    imported_at: dict[str, int] = field(default_factory=dict)
    """When it first opened a file of each package."""
    read_count: int = 0
    contents: dict[str, bytes] = field(default_factory=dict)
    """Copies of the small files that it read."""
    other_events: dict[EventKind, set[str]] = field(default_factory=dict)
    unexplained: Activity = field(default_factory=Activity)
    """What the kernel reported while it ran, and no shim did."""

    @property
    def counts(self) -> list[int]:
        """These numbers change whenever its inputs may have."""
        kept: list[Sized] = [self.files, self.listings, self.unwatched_paths]
        kept += [self.unexplained.opens, *self.other_events.values()]
        return [*map(len, kept), self.read_count]

    def reported(self, *kinds: EventKind) -> set[str]:
        """The paths or names in the shim's events of these kinds."""
        return set().union(*(self.other_events.get(kind, ()) for kind in kinds))

    def is_private(self, path: str) -> bool:
        return any(is_below(path, folder) for folder in self.private_folders)


class Monitor:
    """Polls in a thread of its own, and calls `after_poll` each time. Callers must hold `lock`."""

    def __init__(self, current: CurrentInputs, after_poll: Callable[[], None]) -> None:
        self.lock, self.inotify = threading.RLock(), Inotify()
        self.running: list[Observation] = []
        self.writers: dict[str, Observation] = {}
        """The run that writes each file of the workspace's `being_written`."""
        self.appeared: set[str] = set()
        """Files that some process created while we watched."""
        self.last_unexplained_write = 0.0
        self._current, self._workspace, self._after_poll = current, current.workspace, after_poll
        self._ever_accessed: set[str] = set()
        self._ever_written: set[str] = set()
        self._rewritten_until: dict[str, tuple[Output, int]] = {}
        """When runs stopped rewriting each file. Its record holds for all its earlier states."""
        self._expected_writes: Counter[str] = Counter()
        """Writes that a shim has reported, and the kernel has yet to."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_closed, daemon=True)
        self._thread.start()

    def follow(self, trace: Path, private_folders: tuple[str, ...]) -> Observation:
        self.poll()
        self.running.append(run := Observation(LineReader(trace), private_folders))
        return run

    def poll(self) -> None:
        # A shim reports just before it opens. With the kernel read first, no shim is behind it.
        activity, workspace = self.inotify.take(), self._workspace
        workspace.refresh()
        activity.opens.subtract(workspace.digests.own_opens)
        workspace.digests.own_opens.clear()
        events = [(each, run) for run in self.running for each in events_in(run.trace.new_lines())]
        for event, run in sorted(events, key=lambda pair: pair[0].time):
            activity.opens[event.path] -= event.opens
            if not run.is_private(event.path):
                self._on_event(event, run)
        new = activity.created - self._ever_accessed
        self.appeared |= {path for path in new if activity.first_access[path] == "written"}
        self._ever_accessed |= activity.first_access.keys()
        writes = activity.writes - self._expected_writes
        self._expected_writes -= activity.writes
        for path in writes:
            # Shards that start together all miss a cache, and then each of them writes it.
            by = self.writers.get(path)
            is_cache = by and by.files.get(path) == ABSENT and path not in by.rewritten_caches
            if not (is_cache and workspace.has_other_sweep()):  # It is no longer as a run left it.
                workspace.being_written.pop(path, None)
                self.writers.pop(path, None)
                self._rewritten_until.pop(path, None)
                self.last_unexplained_write = time.monotonic()
                self._current.forget_folders_above(path)
        activity.opens, activity.writes = +activity.opens, writes
        for run in self.running:
            _add_unexplained(run.unexplained, activity)

    def wait_for_other_shards(self, run: Observation) -> None:
        """Gives other shards a moment to record that their runs wrote files which this one read."""
        recent = {p: stamp for p, stamp in run.just_written.items() if p not in run.written}
        if recent and self._workspace.has_other_sweep():
            age = (time.time_ns() - max(stamp.ctime for stamp in recent.values())) / 1e9
            time.sleep(max(2 * _POLL_SECONDS - max(age, 0), 0))
            self._workspace.refresh()
            for path, stamp in recent.items():
                if output := self._workspace.output(path, stamp):
                    run.caches[path] = output, stamp
                    run.files.pop(path, None)

    def on_write(self, run: Observation, path: str, created: bool, by_c: bool = False) -> None:
        """Notes that a run writes a file. With `by_c`, no shim confirms that it was this run."""
        workspace = self._workspace
        if path in run.caches:
            run.files[path] = run.caches.pop(path)[0].original
            run.rewritten_caches.add(path)
        if run.files.get(path) == UNKNOWN:  # It was too large to copy, and the open touched it.
            run.files[path] = workspace.digests.current(path)
        output = Output("", run.files.get(path, ABSENT), created or workspace.was_created(path))
        before = workspace.last_output(path)
        if before and by_c and path in self._ever_written and path not in run.files:
            output = output._replace(owner=before.owner, fingerprint=before.fingerprint)
        elif (created and path not in self.writers) or (before and before.owner == run.owner):
            # What a run writes after it has read an old checkpoint is treated as one too.
            fingerprint = "" if run.old_checkpoints else run.fingerprint
            output = output._replace(owner=run.owner, fingerprint=fingerprint)
        workspace.being_written[path], self.writers[path] = output, run
        self._ever_written.add(path)
        run.written.add(path)

    def record_outputs(self, run: Observation, paths: set[str], inputs: Inputs | None) -> None:
        """Saves that the run wrote these files, and from which inputs, for all later runs."""
        workspace, outputs = self._workspace, {}
        for path in paths & workspace.being_written.keys():
            if self.writers[path] is run and (stamp := file_stamp(path)) is not None:
                output = workspace.being_written[path]._replace(size_and_time=stamp.size_and_time)
                if inputs and stamp and path in run.files and stamp.size < LARGE_FILE_BYTES:
                    output = output._replace(digest=workspace.digests.current(path))
                outputs[path] = output
        if outputs and inputs:
            with suppress(StoreError):  # The folder may be read-only.
                read = [each for each in inputs.all() if each.kind != "project"]
                name = workspace.writer_inputs.put(Inputs(read=read))
                outputs = {p: each._replace(writer_inputs=name) for p, each in outputs.items()}
        workspace.record_outputs(outputs)

    def finish(self, run: Observation, inputs: Inputs | None) -> None:
        """Records a run's outputs and stops following it."""
        self.record_outputs(run, run.written, inputs)
        self.running.remove(run)
        for path in [path for path in run.written if self.writers.get(path) is run]:
            if other := next((each for each in self.running if path in each.written), None):
                self.writers[path] = other
                continue
            output = self._workspace.being_written.pop(path)
            del self.writers[path], self._expected_writes[path]
            if path in run.files:
                output = self._workspace.last_output(path) or output
                self._rewritten_until[path] = output, time.time_ns()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self.poll()
        self.inotify.close()

    def _poll_until_closed(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            with self.lock:
                self.poll()
                self._after_poll()

    def _on_event(self, event: Event, run: Observation) -> None:
        kind, path = event.kind, event.path
        if kind in ("write", "create"):
            self._expected_writes[path] += 1
            self.on_write(run, path, created=kind == "create")
        elif kind == "read" and path not in run.written:
            self._on_read(event, run)
        elif kind == "found" and run.files.get(path) == ABSENT and path not in run.written:
            del run.files[path]  # The run was waiting for this file to appear.
        elif kind == "list":
            run.listings.setdefault(path, event)
        elif kind == "unwatched-path":
            run.unwatched_paths.setdefault(path, event.stamp)
        else:
            run.other_events.setdefault(kind, set()).add(path)
            if kind == "package":  # A warm run's packages were checked as it started.
                run.imported_at.setdefault(path, max(event.time, run.started))
            if kind == "missing" and path not in run.written:
                run.files.setdefault(path, ABSENT)

    def _on_read(self, event: Event, run: Observation) -> None:
        path, stamp, workspace = event.path, event.stamp, self._workspace
        run.read_count += 1
        if event.content:
            run.contents[path] = event.content
        if not is_below(path, str(workspace.folder)):
            self.inotify.watch_folder(os.path.dirname(path))
        rewritten, until = self._rewritten_until.get(path, (None, 0))
        if output := rewritten if stamp.ctime < until else workspace.output(path, stamp):
            run.caches.setdefault(path, (output, stamp))
            if output.owner != run.owner:
                workspace.clear_owner(path)
            elif output.fingerprint != run.fingerprint:
                run.old_checkpoints.add(path)
            return
        if stamp.ctime > run.started - 10**9:
            run.just_written[path] = stamp
        found = workspace.digests.at(path, stamp, event.content)
        # A file that was absent earlier is no conflict, since the run's C code may have written it.
        if run.files.setdefault(path, found) not in (found, ABSENT):
            run.files[path] = UNKNOWN


def _add_unexplained(total: Activity, new: Activity) -> None:
    """In `new`, only `opens` and `writes` are already free of what the shims have explained."""
    for path, opens in new.opens.items():
        reads = opens - new.writes[path] + new.moves[path]
        after_write = reads if total.writes[path] else min(new.reads_after_write[path], opens)
        total.reads_after_write[path] += after_write
    for path in +new.moves:
        if total.opens[path]:  # It may still have been open when it was replaced.
            total.first_access.setdefault(path, "read")
    total.opens.update(new.opens)
    total.writes.update(new.writes)
    total.listed_folders |= new.listed_folders
    total.complete &= new.complete
    for path, access in new.first_access.items():
        if access == "read" and total.opens[path] > total.writes[path] - new.moves[path]:
            total.first_access.setdefault(path, "read")
        elif new.writes[path] or access == "written":
            total.first_access.setdefault(path, "written")
