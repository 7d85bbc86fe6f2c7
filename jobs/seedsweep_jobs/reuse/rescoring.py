"""Reads the scores of new or changed metrics from a stored run's log and files."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from seedsweep_core import layout
from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.records import RunLog, RunRecord
from seedsweep_core.run_files import NOT_KEPT
from seedsweep_core.score_files import NoScore, points_in_file
from seedsweep_core.spec import Metric
from seedsweep_core.store import FolderStore, Store
from seedsweep_core.values import placeholders
from seedsweep_jobs.launch.local import LocalFiles
from seedsweep_jobs.launch.secrets import MASK
from seedsweep_jobs.launch.shells import may_hide_crash
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.runner.commands.run import START_OF_TRY
from seedsweep_jobs.scores.from_files import FileReader
from seedsweep_jobs.scores.from_output import OutputReader
from seedsweep_jobs.scores.series import Series

# Release 0.2.0 could misread `(\S+)` only if the code prints `91.3 %` or draws a progress bar.
_SPACED_PERCENT = re.compile(rb"\s%(%|\s*(\\n)?[\"'])|[\"']%[\"']")
_BAR = re.compile(rb"\\r|tqdm|progress|lightning|keras|transformers|ignite|fastai", re.IGNORECASE)


class Rescorer:
    def __init__(self, store: Store, folder: Path | None) -> None:
        """`folder` is where commands run. Without it, no file is read."""
        self._store, self._folder, self._files = store, folder, folder and LocalFiles(folder)

    def __call__(
        self, record: RunRecord, ingredients: dict[str, str], experiment: PlannedExperiment
    ) -> RunRecord | None:
        """Takes a run that was scored under `ingredients`. None means that it must train again."""
        task = experiment.task
        if not isinstance(task, CommandTask):
            return record
        was, now = map(FingerprintInputs.from_stored, (ingredients, experiment.ingredients))
        from_0_2_0 = was.score_readers is None
        # Release 0.2.0 did not notice a crash before a pipe, or in the middle of a script.
        if from_0_2_0 and (not self._files or may_hide_crash(task.command, self._files.read)):
            return None
        if from_0_2_0 and self._folder and not record.run_dir:  # 0.2.0 did not record it.
            home = self._store.root if isinstance(self._store, FolderStore) else layout.STATE_FOLDER
            top = task.run_dir or f"{home}/run-dirs"
            if (run_dir := self._folder / top / record.fingerprint / str(record.seed)).is_dir():
                record = record.model_copy(update={"run_dir": str(run_dir)})
        same_readers = was.score_readers == now.score_readers
        scores, series = {}, {}
        for metric in experiment.metrics:
            name = metric.name
            unchanged = was.metrics.get(name) == now.metrics[name]
            if unchanged and (same_readers or self._old_score_is_reliable(metric, record, was)):
                scores[name], series[name] = record.metrics[name], record.series.get(name, [])
                continue
            try:
                found = self._read_again(metric, record, experiment, was)
                scores[name], series[name] = found.score(), list(found.values)
            except (NoScore, OSError):
                return None
        finite = all(score is not None and math.isfinite(score) for score in scores.values())
        changes = {"metrics": scores, "series": {k: v for k, v in series.items() if v}}
        return record.model_copy(update=changes | {"status": "ok" if finite else "diverged"})

    def _read_again(
        self,
        metric: Metric,
        record: RunRecord,
        experiment: PlannedExperiment,
        was: FingerprintInputs,
    ) -> Series:
        if metric.is_printed:
            return self._in_log(metric, record)
        if not (metric.file or metric.tag):
            points = points_in_file("the result", record.result.encode(), metric.key or metric.name)
            return Series(metric, (each.value for each in points))
        if not self._files or record.retries:  # The files of several tries are mixed up.
            raise NoScore
        assert isinstance(experiment.task, CommandTask)
        run_dir = record.run_dir or os.devnull
        values = {**experiment.task.params, "seed": record.seed, "run_dir": run_dir}
        files = FileReader(self._files, metric, values)
        if files.is_shared:  # The file is still this run's if it gives a score that the run has.
            others = (e for e in experiment.metrics if e.file == metric.file and e is not metric)
            known = next((e for e in others if e.name in was.metrics), None)
            if "seed" not in placeholders(metric.file or "") or not known:
                raise NoScore
            score = FileReader(self._files, known, values).series().score()
            if score != record.metrics[known.name]:
                raise NoScore
        return files.series()

    def _in_log(self, metric: Metric, record: RunRecord) -> Series:
        key = layout.seed_key(layout.logs_prefix(record.fingerprint), record.seed)
        if (log := RunLog.find(self._store, key)) is None:
            raise NoScore
        whole = log.length == len(log.head) + len(log.tail)
        text = f"\n{log.head}{log.tail}" if whole else log.tail
        # A file's name, as `acc=0.93.ckpt`, must not pass for a score.
        lines = text.rpartition(f"\n{START_OF_TRY}")[2].partition(NOT_KEPT)[0].split("\n")[1:]
        # The log has lost the order of a progress bar's updates, and any text that was masked.
        unclear = {line for line in lines if "\r" in line or MASK in line}
        if _scan(metric, "\n".join(unclear).replace("\r", "")).count:
            raise NoScore
        found = _scan(metric, "\n".join(line for line in lines if line not in unclear))
        if not whole and metric.take != "last":
            raise NoScore
        return found if whole else Series(metric, [found.score()])

    def _old_score_is_reliable(
        self, metric: Metric, record: RunRecord, was: FingerprintInputs
    ) -> bool:
        """Whether 0.2.0, which kept no log, cannot have misread a score outside $(run_dir)."""
        score = record.metrics[metric.name]
        if was.score_readers or metric.tag:
            return False
        if not metric.pattern:
            in_run_dir = "run_dir" in placeholders(metric.file or "")
            return record.status == "ok" and not (metric.file and (in_run_dir or record.retries))
        if r"(\S+)" not in metric.pattern:
            return False
        risks = [_SPACED_PERCENT] * (abs(score or 0) > 1) + [_BAR] * (metric.name in record.series)
        sources = [(was.command or "").encode()]
        for name in was.files if risks else ():
            with suppress(OSError):
                if self._files and (name.endswith(".py") or name in (was.command or "")):
                    sources.append(self._files.read(name))
        return not any(risk.search(text) for risk in risks for text in sources)


def _scan(metric: Metric, text: str) -> Series:
    scanner = OutputReader(metric)
    scanner.scan(f"{text}\n")
    return scanner.series()
