"""What a runner needs of the place where training happens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from seedsweep_jobs.launch.secrets import Secrets

# Every process inherits this variable, so a launch's descendants can be found however they detach.
MARK = "SEEDSWEEP_LAUNCH"
MAX_FILE_BYTES = 256 * 2**20
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Interrupted(Exception):
    """Training was stopped from outside, which is no failure of any run."""


@dataclass(frozen=True)
class Process:
    stdin: IO[bytes] | None
    stdout: IO[bytes]
    stderr: IO[bytes]
    exit_code: Future[int]
    """128 + n after signal n, as in a shell; raises Interrupted if the launcher was stopped."""
    kill: Callable[[], None]
    """Ends the process and all that it started."""
    mask: Callable[[str], str]
    """Removes the launcher's secrets from what it printed."""


@dataclass(frozen=True)
class Slot:
    """Room for one run of a command."""

    threads: int
    visible_gpus: str | None = None
    """None leaves CUDA_VISIBLE_DEVICES alone."""
    device: str = ""


class Files(Protocol):
    """The files that a launcher's processes see."""

    def stamps(self, path: str, is_glob: bool = False) -> dict[str, str]: ...

    def read(self, path: str) -> bytes: ...


class Launcher(ABC):
    scratch: Path
    """A folder that the runner and its processes both see under this path."""
    private: Path
    """A folder of the runner's own."""
    python: str
    """The interpreter that has the engine."""
    cpus: int
    run_dirs: Path
    """Holds each $(run_dir) unless the experiment names a place."""
    repeats_runs = True
    """Whether a model's determinism check is made here, along with its other runs."""
    secrets: Secrets
    trainer_variables: Callable[[], Mapping[str, str]] = dict
    """Gives those that the next trainer needs besides its own."""

    @abstractmethod
    def mask_variables(self, variables: Collection[str]) -> None:
        """Adds to `secrets` the values that processes have for these variables."""

    @abstractmethod
    def start(
        self, argv: Sequence[str], env: Mapping[str, str], with_stdin: bool = False
    ) -> Process:
        """With `with_stdin`, the process has a stdin. Raises Interrupted once stopped."""

    @abstractmethod
    def stop(self) -> None:
        """End every process. Safe to call twice and from any thread."""

    @abstractmethod
    def may_have_gpus(self) -> bool: ...

    @abstractmethod
    def likely_gpus(self) -> int:
        """How many trainers will probably get a GPU, known before the framework counts them."""

    @abstractmethod
    def slots(self, gpus: int | None, runs_per_gpu: int) -> list[Slot]: ...

    @abstractmethod
    def trainer_devices(self, found: int, cuda_build: bool) -> list[str]:
        """A torch device for each trainer, given how many GPUs torch found."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def release_folder(self, path: str) -> str:
        """Removes an ended run's $(run_dir) if nobody could see it later, or gives its path."""

    @abstractmethod
    def stamps(self, path: str, is_glob: bool = False) -> dict[str, str]:
        """Each file at or below a path, with text that changes when it is written, or with ''.

        The files' paths begin as the given one does.
        """

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Up to one byte more than MAX_FILE_BYTES."""
