"""A sweep file on this machine: its store, its plan, and which stored runs count for it."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from seedsweep_cli.local.history import LocalHistory
from seedsweep_cli.terminal import first_few, say
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import Tally, read_tallies, read_tally
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.spec import SweepSpec
from seedsweep_core.store import FolderStore, open_store
from seedsweep_core.store.holds import hold
from seedsweep_core.sweep_file import SweepSource
from seedsweep_core.upkeep.needs import Needs
from seedsweep_jobs.inputs.project_files import STORE_MARKER
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.expectations import baseline_files
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.planner import OnMachine, make_plan
from seedsweep_jobs.reuse.versions import (
    ChosenVersion,
    StoredVersion,
    Version,
    Versions,
    inputs_as_if_read_now,
)

_OF_FIRST_RELEASE = "seedsweep 0.2.0 did not record what its runs read"


@dataclass(frozen=True)
class RunOptions:
    """The options of `seedsweep run`, by the same names."""

    store: str | None = None
    data: Path | None = None
    out: Path | None = None
    """Where the caller will write the outputs, which must not replace a baseline."""
    workers: int | None = None
    shard: tuple[int, int] | None = None
    keep_runs: bool = False
    again: bool = False
    baseline: str | None = None


class LocalSweep:
    def __init__(
        self,
        source: SweepSource,
        options: RunOptions,
        to_run: bool,
        before_planning: Callable[["LocalSweep", SweepSpec], None] = lambda *_: None,
        holds: ExitStack | None = None,
    ) -> None:
        """Without `to_run`, nothing is written to the store.

        Until `holds` is closed, `gc` and `delete` spare what the sweep needs.
        """
        sweep, keep, again = source.sweep, options.keep_runs, options.again
        self._command_is = source.command_is
        if options.data and not options.data.is_dir():
            raise InputError(f"--data: {options.data} is not a folder")
        self.workspace = workspace = Workspace(source.folder)
        self.store = open_store(options.store or workspace.state.root)
        home = self.store if isinstance(self.store, FolderStore) else workspace.state
        self.run_dirs = home.root / "run-dirs"
        self.attempt = uuid.uuid4().hex[:12]  # A new attempt retries the runs that failed.
        if to_run and not self.store.exists(STORE_MARKER):
            self.store.put(STORE_MARKER, b"Runs of seedsweep are kept here.\n")
        if to_run and workspace.state.root.exists():
            workspace.make_state_folder()
        held = holds and holds.enter_context(hold(self.store, lambda text: say(text, stderr=True)))
        self.history = LocalHistory(self.store, sweep.metadata.name, workspace.folder)
        try:
            before_planning(self, sweep.spec)
            self.plan = plan = make_plan(
                sweep, self.store, OnMachine(workspace, options.data), to_run
            )
        except InputError as error:
            raise source.blamed(error) from None
        self._baselines = [
            folder / Path(file).expanduser()
            for file in baseline_files(sweep.spec)
            for folder in filter(None, [workspace.folder, options.data])
        ]
        self.staleness = StalenessChecker(workspace, self.store)
        self._keep, self._again = keep, again
        if any(each.task.kind == "command" for each in plan.experiments):
            workspace.ignore_own_logs(remember=to_run)
        self.versions = Versions(self.store, self.staleness, workspace.folder)
        self.chosen = self.store.map(lambda each: self._choose(each, keep), plan.experiments)
        for chosen in self.chosen if to_run else ():
            self.versions.save(chosen, plan.name)
        if to_run:
            workspace.save()
        experiments = [each.experiment for each in self.chosen]
        notes = [*plan.notes, *self._notes_on_kept_runs()]
        self.plan = plan.model_copy(update={"experiments": experiments, "notes": notes})
        if held:
            held.narrow(Needs.of(self.plan).model_dump_json().encode())

    def check_outputs_spare_baselines(self, out: Path) -> None:
        """Otherwise a second run would be compared with the first one's results, and pass."""
        if (results := out / "results.csv").resolve() in map(Path.resolve, self._baselines):
            raise InputError(
                f"{results} is a baseline of this sweep, and its outputs would replace it; "
                "keep a copy elsewhere as the baseline, or give another --out"
            )

    @cached_property
    def stored(self) -> dict[str, frozenset[int]]:
        """By fingerprint, the seeds that needed no training when this command began."""
        tallies: dict[str, Tally] = read_tallies(self.store, self.plan, self.attempt)
        chosen = {each.experiment.fingerprint: each for each in self.chosen}
        return {name: each.done.union(chosen[name].copies) for name, each in tallies.items()}

    def changes(self) -> list[str]:
        """Sentences that say why seeds that were stored before must be trained again."""
        affected = defaultdict(list)
        for now in self.plan.experiments:
            lacking = sorted(set(self.plan.seeds) - self.stored[now.fingerprint])
            # A pending experiment's fingerprint is not known yet.
            if self._again or _inputs(now).pending or not lacking:
                continue
            if self.stored[now.fingerprint] and self.history.has_planned(now):
                continue  # As after a change is undone: these seeds were never trained like this.
            before = self.history.last_with_runs(now.name)
            if before and read_tally(self.store, before.fingerprint, lacking, self.attempt).done:
                affected[self._why(before, now)].append(now.name)
        return [f"New runs for {_names(names)}: {why}" for why, names in affected.items()]

    def _choose(self, experiment: PlannedExperiment, keep: bool) -> ChosenVersion:
        chosen = self.versions.choose(experiment, self.plan.seeds, self._again)
        if not keep or experiment.code is None:
            return chosen
        before = self.history.last_with_runs(experiment.name, unless=chosen.experiment.fingerprint)
        # An engine's revision changes when the old one could be wrong, so its runs are not kept.
        if before and _inputs(before).engine == _inputs(experiment).engine:
            kept = first_few(self._differences(before, experiment))
            version = Version(
                fingerprint=before.fingerprint, ingredients=before.ingredients, kept=kept
            )
            inputs = inputs_as_if_read_now(
                self.staleness, experiment, self.versions.inputs_of(before)
            )
            self.versions.find_runs_to_copy(
                chosen, [StoredVersion(version, inputs)], self.plan.seeds
            )
        return chosen

    def _why(self, before: PlannedExperiment, now: PlannedExperiment) -> str:
        found = self._differences(before, now)
        if found == [_OF_FIRST_RELEASE] and not self._keep and self._choose(now, keep=True).copies:
            return f"{found[0]}. If nothing has changed since, `run --keep-runs` adopts them"
        if found == [_OF_FIRST_RELEASE]:
            return "seedsweep 0.2.0 may have misread their scores, and kept no log to read again"
        same_metrics = now.model_copy(
            update={"ingredients": replace(_inputs(now), metrics=_inputs(before).metrics).stored()}
        )
        if found and not self._differences(before, same_metrics):
            return f"{first_few(found)}, and the stored logs and files do not give its score"
        return first_few(found) or "the sweep was since run with --again"

    def _differences(self, before: PlannedExperiment, now: PlannedExperiment) -> list[str]:
        if _inputs(before).engine != _inputs(now).engine:
            return ["this release of seedsweep trains it differently"]
        if now.code is not None and before.version is None:
            return [_OF_FIRST_RELEASE]
        patterns = self.staleness.code_patterns(now)
        in_files = self.staleness.changes(self.versions.inputs_of(before), patterns)
        return [*in_files, *_inputs(now).changes_since(_inputs(before), self._command_is)]

    def _notes_on_kept_runs(self) -> list[str]:
        kept = defaultdict(list)
        for each in (each for each in self.chosen if each.kept):
            kept[each.kept].append(each.experiment.name)
        return [
            f"Runs of {_names(names)} were kept with --keep-runs, although {why}."
            for why, names in kept.items()
        ]


def _inputs(experiment: PlannedExperiment) -> FingerprintInputs:
    return FingerprintInputs.from_stored(experiment.ingredients)


def _names(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} experiments"
