"""Decides for each run of a command whether it starts warm or plainly.

The first run of each experiment is plain and observed. Once two seeds of a program have been, a
server makes the imports on which all observed runs agree, and repeats one of those runs as a proof.
An import that turns out to be unsafe is left to the runs, together with all that follow it.
"""

import itertools
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import mean

from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.records import Outcome
from seedsweep_core.user_text import printable
from seedsweep_core.values import placeholders
from seedsweep_jobs.inputs.trace import SHIM
from seedsweep_jobs.launch.base import MARK, Launcher, Process, Slot
from seedsweep_jobs.warm import in_program
from seedsweep_jobs.warm.client import VARIABLE, Departure, InputChanged, Server
from seedsweep_jobs.warm.observations import (
    Limit,
    Observation,
    Step,
    first_difference,
    first_problem,
    read_observation,
)

NOTE_SECONDS = 0.2  # Imports that take less are not worth a note.
MIN_SHARE = 0.05  # Of a run's time.
MIN_TOTAL_SECONDS = 0.5  # Saving less in all is not worth repeating a seed.
COST_IN_RUNS = 1  # The server's imports and the proof together make up one plain run.
MAX_SERVERS = 4  # Each holds its packages in memory.
MAX_STARTS = 4  # Of the servers for one program.
_FEW_RUNS = "too few runs remain to gain from a warm start"
_OBSERVED = "the first runs show what the program imports"
_PER_RUN = {"seed", "run_dir"}
_READ_AT_START = re.compile(r"(PYTHON|LD_|LC_|MALLOC_|GLIBC_).*|PATH|HOME|LANG|TZ")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")

Prove = Callable[[PlannedExperiment, int, "Start"], Outcome | None]


class Start:
    """A plain start of one run's process, for each of the run's tries."""

    is_warm = is_proof = False

    def __init__(self, launcher: Launcher, plain_because: str) -> None:
        self.launcher, self.plain_because = launcher, plain_because

    def launch(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return self.launcher.start(argv, env)

    def fall_back(self, departure: Departure) -> None:
        """Makes the next launch a plain one."""

    def ended(self, outcome: Outcome) -> None: ...


class _ObservedStart(Start):
    leftover: str | None

    def __init__(self, starts: "WarmStarts", experiment: PlannedExperiment, is_first: bool) -> None:
        super().__init__(starts.launcher, _OBSERVED)
        self._starts, self.experiment = starts, experiment
        self.is_first = is_first
        """Whether it began before any run had ended, and so may have had to fill a cache."""

    def launch(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        self.argv, self.env = list(argv), self._starts.with_shim(env)
        self.per_run = self._starts.per_run_variables(self.experiment, env)
        self._file = self._starts.new_path()
        private = [f"{self.launcher.scratch}/", f"/{self.experiment.fingerprint}/"]
        with self._file.open("x") as file:
            file.write(ascii((sorted(self.per_run), private)))
        return super().launch(argv, {**self.env, VARIABLE: f"observer:{self._file}"})

    def ended(self, outcome: Outcome) -> None:
        if outcome.status != "failed":
            self.outcome, log = outcome, b""
            with suppress(OSError):
                log = self.launcher.read(f"{self._file}.log")
            self._starts.learn(self, read_observation(log))


class _WarmStart(Start):
    def __init__(
        self, starts: "WarmStarts", program: "_Program", server: Server, is_proof: bool = False
    ) -> None:
        super().__init__(starts.launcher, "")
        self._starts, self._program, self._server = starts, program, server
        self.is_warm, self.is_proof = True, is_proof

    def launch(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        if not self.is_warm:
            return super().launch(argv, env)
        return self._server.start(argv, self._starts.with_shim(env))

    def fall_back(self, departure: Departure) -> None:
        self.is_warm, self.plain_because = False, self._starts.for_users(str(departure))
        self._starts.departed(self._program, self._server, departure)


@dataclass(eq=False)
class _Program:
    """A script or module with one interpreter and environment. Experiments may share it."""

    command: list[str]
    """Up to the script's name."""
    runs: list[_ObservedStart] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    """Those that are safe, as far as is known."""
    import_seconds: float = 0
    """Of all steps, safe or not."""
    limited_because: str = ""
    server: Server | None = None
    starts: int = 0
    ready_at: float | None = None
    """When the server that is being prepared is expected to have been proved."""

    @property
    def saved_seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def run_seconds(self) -> float:
        return mean(run.outcome.seconds for run in self.runs)

    @property
    def run_to_repeat(self) -> _ObservedStart | None:
        """It has another seed than the server, in case C code reads that at import."""
        others = (run for run in self.runs[::-1] if run.outcome.seed != self.runs[0].outcome.seed)
        return next((run for run in others if run.leftover == ""), None)

    @property
    def is_observed(self) -> bool:
        has_two_seeds = len({run.outcome.seed for run in self.runs}) > 1
        return bool(self.run_to_repeat) or (has_two_seeds and not self.runs[-1].is_first)

    def restrict(self, limit: Limit | None) -> None:
        if limit and limit.position < len(self.steps):
            self.steps, self.limited_because = self.steps[: limit.position], limit.reason
            self.stop_server()

    def stop_server(self) -> None:
        if self.server:
            self.server.retire()
        self.server = None


class WarmStarts:
    """Worker threads share this."""

    waiting: Sequence[tuple[str, Sized]] = ()
    """The seeds that have yet to start, with their experiment's fingerprint."""
    slots: Sequence[Slot] = ()

    def __init__(self, launcher: Launcher, note: Callable[[PlannedExperiment, str], None]) -> None:
        self.launcher, self._note = launcher, note
        self._changed = threading.Condition()
        self._programs: dict[object, _Program] = {}
        self._known: dict[str, _Program | str] = {}
        """For each experiment that has been observed: its program, or why its runs are plain."""
        self._said: set[str] = set()
        self._numbers = itertools.count()

    def choose(self, experiment: PlannedExperiment, repeat: bool, prove: Prove) -> Start:
        """This may first start a server and prove it, which takes about as long as a plain run."""
        assert isinstance(experiment.task, CommandTask)
        if not experiment.task.warm_start:
            return Start(self.launcher, "warmStart is false")
        if repeat:  # The children of one server have the same hash seed.
            return Start(self.launcher, "the determinism check needs a new process")
        while True:
            with self._changed:
                found = self._start_or_program(experiment)
            if isinstance(found, Start):
                return found
            try:
                self._prepare(experiment, found, prove)
            finally:
                with self._changed:
                    found.ready_at = None
                    self._changed.notify_all()

    def _start_or_program(self, experiment: PlannedExperiment) -> Start | _Program:
        """Returns a program if the caller is to prepare its server."""
        program = self._known.get(experiment.fingerprint)
        if isinstance(program, str):
            return Start(self.launcher, program)
        if not program or not program.is_observed:
            counts = itertools.accumulate(len(seeds) for _, seeds in self.waiting)
            if any(count > 2 for count in counts):
                return _ObservedStart(self, experiment, is_first=not program)
            return Start(self.launcher, _FEW_RUNS)
        if program.ready_at is not None:
            # Waiting pays while the server is due sooner than a plain run's imports would end.
            saved, due_in = program.saved_seconds, program.ready_at - time.monotonic()
            if abs(due_in) < saved and self._changed.wait(due_in + saved):
                return self._start_or_program(experiment)
            return Start(self.launcher, "its packages were still being imported")
        if program.server:
            return _WarmStart(self, program, program.server)
        if reason := self._reason_against(program):
            if program.import_seconds >= NOTE_SECONDS and reason != _FEW_RUNS:
                self._say(experiment, f"Each run starts a new Python, because {reason}.")
            return Start(self.launcher, self.for_users(reason))
        program.ready_at, program.starts = (
            time.monotonic() + program.run_seconds,
            program.starts + 1,
        )
        return program

    def _reason_against(self, program: _Program) -> str:
        saved, seconds = program.saved_seconds, program.run_seconds
        enough = MIN_SHARE * seconds
        if program.import_seconds < enough:
            return f"imports take only {program.import_seconds:.2g} s of a run's {seconds:.3g} s"
        if saved < enough or program.starts >= MAX_STARTS:
            return program.limited_because or "its packages could not be shared"
        # Each slot starts one more plain run while the server is prepared.
        runs = self._remaining(program) + 1 - len(self.slots)
        cost = max(MIN_TOTAL_SECONDS, COST_IN_RUNS * seconds)
        if runs * saved <= cost:
            return program.limited_because if runs * program.import_seconds > cost else _FEW_RUNS
        if not program.run_to_repeat:
            if not (leftover := program.runs[-1].leftover):
                return "the script ends without running Python's exit handlers"
            return (
                f"the script {leftover}, so no seed can be repeated to check a warm start. "
                "Writing such files to $(run_dir) allows warm starts"
            )
        busy = [each for each in self._programs.values() if each.server or each.ready_at]
        idle = [each for each in busy if each.server and not self._remaining(each)]
        if len(busy) - len(idle) >= MAX_SERVERS:
            return f"{MAX_SERVERS} other programs, or sets of variables, already start warm"
        if len(busy) >= MAX_SERVERS:
            idle[0].stop_server()
        return ""

    def _remaining(self, program: _Program) -> int:
        return sum(len(seeds) for name, seeds in self.waiting if self._known.get(name) is program)

    def _prepare(self, experiment: PlannedExperiment, program: _Program, prove: Prove) -> None:
        with self._changed:
            if not (plain := program.run_to_repeat):
                return
            first, steps = program.runs[0], program.steps
        arguments = first.argv[len(program.command) :]
        server = Server(self.launcher, self.new_path(), program.command, arguments, first.env)
        limit, proved = server.preload(steps, first.per_run), False
        if not limit:
            proved, limit = self._prove(program, server, plain, prove)
        with self._changed:
            program.restrict(limit)
            if not proved or program.steps is not steps:
                server.retire()
                return
            program.server = server
            if program.import_seconds - program.saved_seconds >= max(
                NOTE_SECONDS, plain.outcome.seconds / 4
            ):
                because = program.limited_because
                self._say(experiment, f"Each run repeats some imports, because {because}.")

    def _prove(
        self, program: _Program, server: Server, plain: _ObservedStart, prove: Prove
    ) -> tuple[bool, Limit | None]:
        """A score that differs between two warm runs is not deterministic, and proves nothing."""
        seed, expected = plain.outcome.seed, _scores(plain.outcome)
        wrong: dict[str, str] | None = None
        while wrong != {}:
            start = _WarmStart(self, program, server, is_proof=True)
            outcome = prove(plain.experiment, seed, start)
            if not outcome:
                return False, Limit(0, "the program's files were edited")
            if not start.is_warm:
                return False, None
            if outcome.failure:
                last_line = outcome.failure.log_tail.strip().splitlines()[-1:]
                error = ": ".join([outcome.failure.message, *last_line])
                return False, Limit(0, f"seed {seed} failed after a warm start ({error})")
            scores = _scores(outcome)
            if wrong is None:
                wrong = {name: each for name, each in scores.items() if each != expected[name]}
            elif any(scores[name] == each for name, each in wrong.items()):
                return False, Limit(0, f"seed {seed} had another score after a warm start")
            else:
                break
        return True, None

    def learn(self, run: _ObservedStart, seen: Observation | None) -> None:
        experiment = run.experiment
        with self._changed:
            if not seen:
                reason = "the command starts no Python that can be observed"
                self._known[experiment.fingerprint] = reason
                return
            seconds = sum(step.seconds for step in seen.steps)
            command = run.argv[: len(run.argv) - len(seen.arguments) + 1]
            if reason := _reason_not_to_fork(run, command, seen):
                self._known[experiment.fingerprint] = reason
                if seconds >= NOTE_SECONDS:
                    self._say(experiment, f"Each run starts a new Python, because {reason}.")
                return
            env = frozenset((k, "" if k in run.per_run else v) for k, v in run.env.items())
            program = self._programs.setdefault((*command, env), _Program(command))
            if program.runs:
                program.restrict(first_difference(program.steps, seen.steps))
            else:
                program.steps, program.import_seconds = seen.steps, seconds
                program.restrict(first_problem(seen.steps))
            run.leftover = seen.leftover
            program.runs.append(run)
            self._known[experiment.fingerprint] = program

    def departed(self, program: _Program, server: Server, departure: Departure) -> None:
        with self._changed:
            if program.steps is not server.steps or program.server not in (server, None):
                return  # Another run of this server has already told us.
            if departure.position is not None:
                program.restrict(Limit(departure.position, str(departure)))
                return
            program.stop_server()
            program.limited_because = str(departure)
            if isinstance(departure, InputChanged):  # What was observed may no longer hold.
                program.runs, program.steps = [], []
                self._known = {k: v for k, v in self._known.items() if v is not program}

    def per_run_variables(self, experiment: PlannedExperiment, env: Mapping[str, str]) -> set[str]:
        assert isinstance(experiment.task, CommandTask)
        names = {"SEED", MARK, *(name for name in env if name.startswith("SEEDSWEEP_"))}
        names |= {v.name for v in experiment.task.env if _PER_RUN & {*placeholders(v.value)}}
        if len({slot.visible_gpus for slot in self.slots}) > 1:
            names.add("CUDA_VISIBLE_DEVICES")
        return names

    def with_shim(self, env: Mapping[str, str]) -> dict[str, str]:
        """The shim loads our code. Runs of code in an image would not have it otherwise."""
        if "SEEDSWEEP_TRACE" in env:
            return dict(env)
        own = env.get("PYTHONPATH", self._python_path)
        with self._changed:
            folders = [str(self._folder / SHIM.parent.name), own]
        return {**env, "PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def new_path(self) -> Path:
        with self._changed:
            return self._folder / str(next(self._numbers))

    @cached_property
    def _python_path(self) -> str:
        return self.launcher.variables(["PYTHONPATH"])[0]

    @cached_property
    def _folder(self) -> Path:
        """Has copies of the code that runs in the user's Python, where a pod's runs can see it."""
        folder = self.launcher.scratch / f"warm-{os.urandom(8).hex()}"
        shutil.copytree(in_program.__path__[0], folder / "_seedsweep_warm")
        shutil.copytree(SHIM.parent, folder / SHIM.parent.name)
        return folder

    def for_users(self, text: str) -> str:
        return printable(self.launcher.secrets.mask(text))[:500]

    def _say(self, experiment: PlannedExperiment, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._note(experiment, self.for_users(text))


def _scores(outcome: Outcome) -> dict[str, str]:
    return {name: repr((each, outcome.series.get(name))) for name, each in outcome.metrics.items()}


def _reason_not_to_fork(run: _ObservedStart, command: list[str], seen: Observation) -> str:
    """`command` is what remains of the run's command without the arguments that Python got."""
    assert isinstance(run.experiment.task, CommandTask)
    program, script = Path(run.argv[0]).name, Path(seen.arguments[0]).name
    is_python = _PYTHON.fullmatch(program) or (program == script and len(command) == 1)
    if not is_python or run.argv[len(command) :] != seen.arguments[1:]:
        return f"the command starts Python through {program}"
    words = run.experiment.task.command[: len(command)]
    if any(_PER_RUN & {*placeholders(word)} for word in words):
        return "the script's name, or an option of Python, differs between runs"
    for name in sorted(filter(_READ_AT_START.fullmatch, run.per_run)):
        return f"{name} differs between runs, and is read as Python starts"
    return ""
