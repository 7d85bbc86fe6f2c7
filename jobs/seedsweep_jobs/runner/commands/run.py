"""Runs a user's command for one seed, with retries, and reads its scores into an outcome."""

import math
import os
import shlex
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.records import Failure, Outcome
from seedsweep_core.score_files import NoScore
from seedsweep_core.spec import Metric
from seedsweep_core.values import fill
from seedsweep_jobs.launch.base import THREAD_VARIABLES, Launcher, Slot
from seedsweep_jobs.launch.output import Output, describe_exit
from seedsweep_jobs.launch.shells import with_crash_detection
from seedsweep_jobs.runner.commands import error_hints
from seedsweep_jobs.scores.from_files import FileReader
from seedsweep_jobs.scores.from_output import OutputReader
from seedsweep_jobs.warm.client import Departure
from seedsweep_jobs.warm.starts import Start

MAX_MESSAGE = 500
START_OF_TRY = "seedsweep: running "
_MAX_RESULT_BYTES = 10_000
# Runs that write their scores to one path take turns.
_PATH_LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def run_command(
    launcher: Launcher,
    experiment: PlannedExperiment,
    seed: int,
    slot: Slot,
    repeat: bool,
    printed: Callable[[str], None] | None = None,
    variables: Mapping[str, str] | None = None,
    ended: Callable[[Outcome], None] = lambda _: None,
    start: Start | None = None,
) -> Outcome:
    """`printed` gets whole lines of output as they come. `variables` override the environment.

    `ended` is called after the last try, while its $(run_dir) is still there.
    """
    task = experiment.task
    assert isinstance(task, CommandTask)
    start = start or Start(launcher, "")
    run_dir = run_dir_of(launcher, experiment, seed, repeat) + "-warm" * start.is_proof

    def one_try() -> Outcome:
        attempt = _Try(launcher, task, experiment.metrics, seed, run_dir, printed)
        try:
            return attempt.run(slot, variables or {}, start)
        except Departure as departure:
            if departure.had_started:
                launcher.remove_folder(run_dir)
            start.fall_back(departure)
            if start.is_proof:
                return Outcome(seed=seed, status="failed")
            if printed:
                printed(f"seedsweep: this run starts again plainly, since {departure}\n")
            return one_try()

    for retries in range(task.retries + 1):  # noqa: B007
        outcome = one_try()
        if not outcome.failure:
            break
        if printed:
            printed(f"seedsweep: {outcome.failure.message}\n")
    ended(outcome)
    if start.is_proof:
        launcher.remove_folder(run_dir)
    kept = launcher.release_folder(run_dir)
    return outcome.model_copy(update={"retries": retries, "run_dir": kept})


def run_dir_of(launcher: Launcher, experiment: PlannedExperiment, seed: int, repeat: bool) -> str:
    assert isinstance(experiment.task, CommandTask)
    name = f"{seed}-repeat" if repeat else seed
    return f"{experiment.task.run_dir or launcher.run_dirs}/{experiment.fingerprint}/{name}"


class _Try:
    def __init__(
        self,
        launcher: Launcher,
        task: CommandTask,
        metrics: list[Metric],
        seed: int,
        run_dir: str,
        printed: Callable[[str], None] | None,
    ) -> None:
        self._launcher, self._task, self._seed, self._run_dir = launcher, task, seed, run_dir
        self._values = {**task.params, "seed": seed, "run_dir": run_dir}
        self._result_file = launcher.scratch / f"result-{uuid.uuid4().hex}.json"
        self._startup_file = self._result_file.with_suffix(".bash")
        self._metrics, result = metrics, str(self._result_file)
        self._output_readers = {
            each.name: OutputReader(each) for each in metrics if each.is_printed
        }
        self._files = {
            each.name: FileReader(launcher, each, self._values, result)
            for each in metrics
            if not each.is_printed
        }
        self._printed = printed
        self._output = Output(self._scan, printed)
        self._exit_code: int | None = None

    def run(self, slot: Slot, variables: Mapping[str, str], start: Start) -> Outcome:
        shared = {os.path.normpath(each.path) for each in self._files.values() if each.is_shared}
        with ExitStack() as cleanup:
            for path in sorted(shared):
                cleanup.enter_context(_PATH_LOCKS[path])
            cleanup.callback(self._result_file.unlink, missing_ok=True)
            cleanup.callback(self._startup_file.unlink, missing_ok=True)
            started = time.perf_counter()
            found, failure, result = {}, None, b""
            try:
                for files in self._files.values():
                    files.remember()
                self._execute(slot, variables, start)
                found = {metric.name: self._read(metric) for metric in self._metrics}
                if self._result_file.exists():
                    with suppress(OSError):
                        result = self._launcher.read(str(self._result_file))
            except (NoScore, OSError) as error:
                # Mask before cutting, because a cut could leave half of a secret unmasked.
                message = self._launcher.secrets.mask(str(error))[:MAX_MESSAGE]
                failure = Failure(
                    message=message, exit_code=self._exit_code, log_tail=self._output.tail
                )
        threads = self._thread_variables(slot)["OMP_NUM_THREADS"]
        finite = all(math.isfinite(score) for score, _ in found.values())
        return Outcome(
            seed=self._seed,
            status="failed" if failure else "ok" if finite else "diverged",
            metrics={name: score for name, (score, _) in found.items()},
            series={name: list(values) for name, (_, values) in found.items() if values},
            seconds=time.perf_counter() - started,
            device=slot.device,
            environment={"threads": int(threads) if threads.isdecimal() else threads},
            result=self._launcher.secrets.mask(
                result.decode(errors="replace") if len(result) <= _MAX_RESULT_BYTES else ""
            ),
            failure=failure,
            warm=start.is_warm,
            plain_because=start.plain_because,
        )

    def _thread_variables(self, slot: Slot) -> dict[str, str]:
        """The user's own settings are kept, and their OMP_NUM_THREADS holds for the others too."""
        own = {var.name: fill(var.value, self._values) for var in self._task.env if var.value}
        given = self._launcher.thread_variables | own
        threads = given.get("OMP_NUM_THREADS", str(slot.threads))
        return {name: given.get(name, threads) for name in THREAD_VARIABLES}

    def _execute(self, slot: Slot, variables: Mapping[str, str], start: Start) -> None:
        task = self._task
        env = self._thread_variables(slot)
        env["PYTHONUNBUFFERED"] = "1"  # Otherwise a killed script's last output is lost.
        if slot.visible_gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = slot.visible_gpus
        env |= {"SEED": str(self._seed), "SEEDSWEEP_RESULT": str(self._result_file)}
        env |= {var.name: fill(var.value, self._values) for var in task.env if not var.value_from}
        env |= variables
        self._launcher.make_folder(self._run_dir)
        argv = [fill(word, self._values) for word in task.command]
        if self._printed:
            self._printed(f"{START_OF_TRY}{shlex.join(argv)}\n")
        try:
            argv = with_crash_detection(argv, self._launcher.read, self._startup_file)
            process = start.launch(argv, env)
        except OSError as error:
            program = task.command[0]
            raise NoScore(
                f"cannot start the command: {error.strerror}: '{program}'"
                + error_hints.on_program(program)
            ) from None
        self._output.follow(process, [process.stdout, process.stderr], task.timeout)
        self._exit_code = process.exit_code.result()
        if self._output.timed_out:
            raise NoScore(f"the command exceeded its time limit of {task.timeout:g} s")
        if self._exit_code:
            hint = error_hints.on_exit(self._exit_code, task.command, self._values)
            raise NoScore(f"the command {describe_exit(self._exit_code)}{hint}")
        if self._output.crashed_step:
            self._exit_code, place = self._output.crashed_step
            raise NoScore(
                f"a step {describe_exit(self._exit_code)}{error_hints.on_crashed_step(place)}"
            )

    def _scan(self, text: str, bar_is_open: bool) -> None:
        for reader in self._output_readers.values():
            reader.scan(text, bar_is_open)

    def _read(self, metric: Metric) -> tuple[float, list[float]]:
        """Returns the score, and the series of values that is stored with it."""
        series = (self._output_readers if metric.is_printed else self._files)[metric.name].series()
        try:
            return series.score(), series.values
        except NoScore as error:
            hint = "" if series.count else error_hints.on_no_match(metric, self._output.tail)
            raise NoScore(f"{error}{hint}") from None
