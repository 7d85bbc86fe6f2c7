"""Two base classes through which other code follows a runner. Worker threads call them."""

from collections.abc import Mapping

from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunRecord


class Observer:
    """Is told how the runs are going, so that it can show progress and keep logs."""

    def ending(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None:
        """A run has ended, and its record is about to be stored."""

    def ended(self, experiment: PlannedExperiment, record: RunRecord, repeat: bool) -> None: ...

    def begun(self, worker: int, runs: float) -> None:
        """Gives the progress of a worker's unfinished runs: two that are half done make 1."""

    def printed(self, experiment: PlannedExperiment, seed: int, text: str) -> None:
        """A command has printed these whole lines."""

    def note(self, experiment: PlannedExperiment, text: str) -> None: ...


class InputTracker:
    """Finds out which files runs read. This base, for code in an image, tracks nothing."""

    def trainer_variables(self) -> Mapping[str, str]:
        """Environment variables for a trainer process that is about to start."""
        return {}

    def model_run_started(self, experiment: PlannedExperiment) -> None: ...

    def command_starting(
        self, experiment: PlannedExperiment, seed: int, repeat: bool, run_dir: str
    ) -> Mapping[str, str] | None:
        """Returns environment variables for the command, or None to stop its experiment."""
        return {}

    def record_to_store(
        self, experiment: PlannedExperiment, record: RunRecord, repeat: bool
    ) -> RunRecord:
        """The record may get another fingerprint, if what the run read has changed."""
        return record

    def may_checkpoint(self) -> bool:
        return True

    def close(self) -> None: ...
