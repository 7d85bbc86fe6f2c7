"""Everything that is known about one run, and how much of the run the shim could see."""

import os
from functools import cached_property

import seedsweep_core
import seedsweep_jobs
from seedsweep_jobs.inputs.current import program_path
from seedsweep_jobs.inputs.digests import Stamp
from seedsweep_jobs.inputs.monitor import Monitor, Observation
from seedsweep_jobs.inputs.project_files import folders_above
from seedsweep_jobs.inputs.records import CombinedInputs, Input, Kind
from seedsweep_jobs.inputs.run_inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.staleness import StalenessChecker

_OUR_FOLDERS = tuple(f"{package.__path__[0]}/" for package in (seedsweep_core, seedsweep_jobs))


class Evidence:
    def __init__(
        self,
        staleness: StalenessChecker,
        monitor: Monitor,
        run: Observation,
        declared: DeclaredInputs,
        earlier: CombinedInputs,
    ) -> None:
        self.staleness, self.monitor, self.run, self.declared = staleness, monitor, run, declared
        self.workspace, self.root = staleness.workspace, str(staleness.workspace.folder)
        self.earlier = earlier
        """What the experiment's earlier runs read."""
        self.ran_python = bool(run.reported("python"))
        self.wrapped = bool(declared.program) and not (declared.is_python or self._ran_as_script())
        """Whether the command is some other program than Python, such as a shell or `uv run`."""
        self.partly_unseen = bool(
            not self.ran_python or self.wrapped or run.reported("native", "child")
        )
        """Whether the run may have opened files that the shim could not see."""

    def _ran_as_script(self) -> bool:
        """Whether the command's program is itself a Python script, like torchrun or ./train.py."""
        program = self.declared.program
        path = self.workspace.path_of(program) if "/" in program else program_path(program)
        return os.path.realpath(path or "") in self.run.reported("script")

    def current(self, kind: Kind, path: str) -> Input:
        return self.staleness.current.input(kind, self.workspace.name_of(path), self.declared.code)

    def is_binary(self, path: str) -> bool:
        """People edit text, so a binary file was most likely opened or written by a run."""
        return b"\0" in self.workspace.digests.first_bytes(path)

    def changed_during_run(self, stamp: Stamp | None) -> bool:
        return not stamp or stamp.ctime >= self.run.started

    @cached_property
    def output_folders(self) -> set[str]:
        folders = {*map(os.path.dirname, self.run.written), *self.run.private_folders}
        return folders.union(*map(folders_above, folders))


def is_seedsweep_source(path: str) -> bool:
    """These are not inputs, because the engine's revision in the fingerprint covers them."""
    return f"{path}/".startswith(_OUR_FOLDERS)
