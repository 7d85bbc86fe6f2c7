"""Shows how far a sweep is, and how long it has left: as a bar, or as lines in a log."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from textwrap import indent

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from seedsweep_cli.terminal import say
from seedsweep_core.errors import StoreError
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_jobs.runner.run_logs import RunLogs

LOG_EVERY_SECONDS = 5
MOST_LOG_PAUSE_SECONDS = 120
MOST_FAILURES_SHOWN = 10


class Progress(RunLogs):
    def __init__(self, store: Store, on_result: Callable[[], None]) -> None:
        super().__init__(store)
        self._runs, self._on_result = 0, on_result
        self._ended: Counter[str] = Counter()
        self._begun: dict[int, float] = {}
        self._said: set[str] = set()
        self._failures_shown = 0
        self._lock = threading.RLock()
        self._started = self._logged = time.monotonic()
        console = Console(stderr=True, force_jupyter=False)  # Its widgets may be missing.
        self._interactive = console.is_interactive
        self.display = Live(console=console, get_renderable=self._bar, transient=True)

    def expect(self, runs: int) -> None:
        """So many more runs are to be trained."""
        self._runs += runs

    def ending(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        super().ending(experiment, record, repeat)
        if record.fingerprint == experiment.fingerprint:
            self._on_result()

    def printed(self, experiment: PlannedExperiment, seed: int, text: str) -> None:
        super().printed(experiment, seed, text)
        if time.monotonic() > self._started + LOG_EVERY_SECONDS:  # For `logs --follow`.
            with suppress(StoreError):
                self._on_result()

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        with self._lock:
            self._ended[record.status] += not repeat
            failure = record.failure
            if failure and self._failures_shown < MOST_FAILURES_SHOWN:
                kind = f"{experiment.entry} {failure.message}"
                if kind not in self._said:
                    self._said.add(kind)
                    self._failures_shown += 1
                    text = f"{experiment.name}, seed {record.seed} failed: {failure.message}"
                    say(f"{text}\n{indent(failure.log_tail, '  | ')}".rstrip(), stderr=True)
            self._log()

    def begun(self, worker: int, runs: float) -> None:
        with self._lock:
            self._begun[worker] = runs
            self._log()

    def note(self, experiment: PlannedExperiment, text: str) -> None:
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                say(f"{experiment.name}: {text}", stderr=True)

    def _done(self) -> float:
        return min(self._ended.total() + sum(self._begun.values()), self._runs)

    def _line(self) -> str:
        parts = [f"{self._ended.total()}/{self._runs} runs"]
        parts += [f"{self._ended[bad]} {bad}" for bad in ("diverged", "failed") if self._ended[bad]]
        if done := self._done():
            left = (time.monotonic() - self._started) * (self._runs - done) / done
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return ", ".join(parts)

    def _bar(self) -> Table:
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(self._runs, self._done(), width=30), self._line())
        return row if self._interactive else Table.grid()

    def _log(self) -> None:
        now = time.monotonic()
        pause = min(max((now - self._started) / 10, LOG_EVERY_SECONDS), MOST_LOG_PAUSE_SECONDS)
        if not self._interactive and now - self._logged >= pause:
            self._logged = now
            say(self._line(), stderr=True)
