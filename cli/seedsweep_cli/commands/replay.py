"""`seedsweep replay`: trains one stored run again on this machine, and compares the two.

What runs always comes from the sweep file and the code beside it. A store supplies only records,
since others may be able to write to it. The replay adds no run to any store.
"""

import argparse
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from seedsweep_analysis.replay import Replay
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.sweep import experiment_of
from seedsweep_cli.local.sweep import LocalSweep, RunOptions
from seedsweep_cli.local.training import check_runnable, training
from seedsweep_cli.options import (
    KUBECTL_OPTIONS,
    add_cluster_arguments,
    add_experiment_argument,
    add_out_argument,
    add_sweep_arguments,
    choose_experiment,
    output_folder,
)
from seedsweep_cli.terminal import first_few, say, say_json
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import ExperimentRuns, SeedGroup, read_runs
from seedsweep_core.messages import load_plan
from seedsweep_core.plan import CommandTask, EngineTask, Plan, PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import FolderStore, Store
from seedsweep_core.sweep_file import SweepSource
from seedsweep_core.values import file_name
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.reuse.local_tracker import LocalTracker
from seedsweep_jobs.reuse.versions import ChosenVersion, Versions

EXIT_DIFFERS = 3
_WEIGHTS_FILE, _SCALING_FILE = "weights.safetensors", "scaling.npz"
_PREDICTIONS_FILE = "predictions.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser)
    add = parser.add_argument
    add("--seed", type=_seed, default="worst", metavar="N", help="a seed, best, or worst (default)")
    add_experiment_argument(parser)
    add_out_argument(parser)
    add("--cluster", action="store_true", help="replay a run that trained on the cluster")
    add_cluster_arguments(parser, name=False)


def _seed(text: str) -> int | str:
    if not text.isdecimal() and text not in ("best", "worst"):
        raise argparse.ArgumentTypeError(f"'{text}' is not a seed's number, best or worst")
    return int(text) if text.isdecimal() else text


def main(args: argparse.Namespace) -> int:
    if not args.cluster and any(getattr(args, name) for name in KUBECTL_OPTIONS):
        raise InputError("--namespace, --context and --kubeconfig can only be used with --cluster")
    sweep = LocalSweep(
        SweepSource.of_file(args.file), RunOptions(args.store, args.data), to_run=True
    )
    planned = choose_experiment(sweep.plan, args.experiment)
    results = output_folder(args.out, sweep.plan.name)
    if args.cluster:
        runs, experiment, notes = _from_cluster(args, sweep.plan.name, planned)
    else:
        (runs, experiment), notes = _read(sweep.store, sweep.plan, planned), []
    if not experiment.losses:
        why = "" if args.cluster else "".join(f"{line}. " for line in sweep.changes())
        raise InputError(
            f"{planned.name} has no stored run. {why}Run the sweep first, or give --store or "
            "--cluster if its runs are elsewhere"
        )
    seed = _choose_seed(experiment, args.seed)
    stored = next(record for record in runs.records if record.seed == seed)
    out = results / f"replay-{file_name(planned.name)}-seed-{stored.seed}"
    say(f"{planned.name}: training seed {seed} again", stderr=True)
    # Otherwise an earlier replay's report could be mistaken for this one's, or be resumed from.
    shutil.rmtree(out / "run-dirs", ignore_errors=True)
    for name in ("report.html", "summary.json", _WEIGHTS_FILE, _SCALING_FILE, _PREDICTIONS_FILE):
        FolderStore(out).delete(name)
    again = _train(sweep, planned, stored.seed, out)
    if again.status == "failed":  # The progress display has said why.
        return 1
    found = Replay(experiment, stored, again, notes)
    for name, content in found.outputs().items():
        FolderStore(out).put(name, content)
    _conclude(found, planned, out.absolute(), as_json=bool(args.output))
    return 0 if found.identical else EXIT_DIFFERS


def _read(
    store: Store, plan: Plan, planned: PlannedExperiment
) -> tuple[ExperimentRuns, Experiment]:
    alone = plan.model_copy(update={"experiments": [planned]})
    [runs] = read_runs(store, alone, attempt="replay")
    return runs, experiment_of(runs, alone)


def _from_cluster(
    args: argparse.Namespace, name: str, planned: PlannedExperiment
) -> tuple[ExperimentRuns, Experiment, list[str]]:
    from seedsweep_cli.cluster.kubectl import Kubectl, find_revision, find_sweep

    kubectl = Kubectl(args)
    sweep = find_sweep(kubectl, name)
    with kubectl.store() as store:
        plan = load_plan(
            store, sweep.plan_key if sweep else find_revision(store, name, None).plan_key
        )
        theirs = next((each for each in plan.experiments if each.name == planned.name), None)
        if theirs is None or _settings(theirs) != _settings(planned):
            raise InputError(
                f"the sweep {name} on the cluster has no '{planned.name}' with the parameters and "
                f"data of {args.file}; replay from the file that was submitted"
            )
        runs, experiment = _read(store, plan, theirs)
    unchecked = (
        "The replay ran the code on this machine, which was not compared with the cluster's."
    )
    return runs, experiment, [unchecked] * (theirs.fingerprint != planned.fingerprint)


def _settings(planned: PlannedExperiment) -> FingerprintInputs:
    """The fingerprint's inputs without users' code, which a cluster hashes differently."""
    inputs = FingerprintInputs.from_stored(planned.ingredients)
    inputs.image = inputs.snapshot = inputs.code = inputs.run_dir = None
    inputs.pod_template = inputs.sweep_object = None
    return inputs


def _choose_seed(experiment: Experiment, wanted: int | str) -> int | str:
    losses = experiment.losses
    if wanted in ("best", "worst"):
        return (min if wanted == "best" else max)(losses, key=losses.__getitem__)
    if wanted not in losses:
        stored = first_few([str(run.seed) for run in experiment.runs if run.seed in losses], 10)
        raise InputError(f"--seed: {experiment.name} has no stored seed {wanted}; it has {stored}")
    return wanted


def _train(sweep: LocalSweep, planned: PlannedExperiment, seed: int, out: Path) -> RunRecord:
    task, fingerprint = planned.task, planned.fingerprint
    if isinstance(task, CommandTask):  # The stored run's own folder stays as it is.
        task = task.model_copy(update={"run_dir": None})
    planned = planned.model_copy(update={"task": task, "check_determinism": False})
    changes = {"experiments": [planned], "seeds": [seed], "keep_weights": "all"}
    plan, groups = (
        sweep.plan.model_copy(update=changes),
        [SeedGroup(fingerprint=fingerprint, seeds=[seed])],
    )
    check_runnable(plan, groups)
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as folder:
        scratch = FolderStore(Path(folder))
        arrays = [task.data, task.weights, task.scaling] if task.kind == "engine" else []
        for digest in filter(None, arrays):
            file = scratch.root / layout.data_key(digest)
            file.parent.mkdir(exist_ok=True)
            sweep.store.download(layout.data_key(digest), file)
        # The sweep's version stays as it is, but what the replay writes is known as an output.
        tracker = LocalTracker(
            sweep.staleness, Versions(scratch, sweep.staleness), [ChosenVersion(planned)]
        )
        launcher = LocalLauncher(sweep.workspace.folder, out / "run-dirs")
        with closing(launcher), training(sweep, tracker, plan, scratch, launcher) as train:
            train(groups)
        weights = layout.weights_key(layout.weights_prefix(fingerprint), seed)
        if scratch.exists(weights):
            FolderStore(out).upload(_WEIGHTS_FILE, scratch.root / weights)
        predictions = layout.predictions_key(fingerprint, seed, ".npz")
        if task.kind == "engine" and scratch.exists(predictions):
            FolderStore(out).upload(_PREDICTIONS_FILE, scratch.root / predictions)
        if task.kind == "engine" and task.scaling:
            FolderStore(out).upload(_SCALING_FILE, scratch.root / layout.data_key(task.scaling))
        if not (records := read_runs(scratch, plan, sweep.attempt)[0].records):
            raise InputError(f"while the replay ran, {first_few(tracker.stopped[planned.name])}")
        return records[0]


def _conclude(found: Replay, planned: PlannedExperiment, out: Path, as_json: bool) -> None:
    files = {"Learning curves": out / "report.html"}
    if isinstance(planned.task, EngineTask):
        files |= {"Weights": out / _WEIGHTS_FILE, "Their inputs' scaling": out / _SCALING_FILE}
        files["Test predictions"] = out / _PREDICTIONS_FILE
    else:
        files["Its $(run_dir)"] = out / "run-dirs" / planned.fingerprint / str(found.stored.seed)
    files = {name: path for name, path in files.items() if path.exists()}
    if as_json:
        say_json(found.summary() | {"files": [*map(str, files.values())]})
    else:
        say("\n".join([*found.sentences, *(f"{name}: {path}" for name, path in files.items())]))
