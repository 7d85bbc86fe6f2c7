"""Makes the plan. Every mistake that can be seen without training is reported here."""

import math
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import EngineTask, Plan, PlannedExperiment
from seedsweep_core.spec import Sweep, SweepSpec
from seedsweep_core.store import Store
from seedsweep_core.values import as_text, digest
from seedsweep_jobs.datasets.finder import DataFinder
from seedsweep_jobs.datasets.preprocessing import Preprocessor
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.project_files import module_file
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.commands import draft_command
from seedsweep_jobs.prepare.expectations import read_baselines, resolve_gates
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import FIXED_COLUMNS, Configuration, ExperimentDraft, expand
from seedsweep_jobs.prepare.models import draft_model
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot

MAX_PAIRS = 10_000
_NEVER_COMPARED = ("dataset", "horizon")


@dataclass(frozen=True)
class OnMachine:
    workspace: Workspace
    data_folder: Path | None = None


@dataclass(frozen=True)
class OnCluster:
    uid: str
    images: dict[str, str] = field(default_factory=dict)
    code: UnpackedSnapshot | None = None
    pod_template: dict[str, Any] = field(default_factory=dict)
    """The chart's."""


def make_plan(sweep: Sweep, store: Store, site: OnMachine | OnCluster, stage: bool = True) -> Plan:
    """With `stage`, the data sets' arrays are put in the store for trainers.

    An experiment that has `code` still needs its version, and the fingerprint that goes with that;
    see inputs/versions.py.
    """
    spec, cells = sweep.spec, expand(sweep.spec)
    folder = data_folder = snapshot = None
    if isinstance(site, OnMachine):
        folder, data_folder = site.workspace.folder, site.data_folder
    elif site.code:
        folder, snapshot = site.code.folder, site.code.name
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
        finder = DataFinder(store, folder, data_folder, Path(scratch))
        preprocessor = Preprocessor(finder, write=stage)
        resolved = [
            draft_command(cell) if cell.spec.command else draft_model(cell, preprocessor)
            for cell in cells
        ]
        baselines = read_baselines(sweep, finder)
    named = {name: None for cell in cells for name in cell.settings}
    columns = sorted(named, key=lambda name: (name != "model", name != "dataset", name))
    _check_columns(spec, cells, resolved, columns)
    checked: set[object] = set()
    experiments: dict[str, PlannedExperiment] = {}
    for cell, each in zip(cells, resolved, strict=True):
        experiment = _plan_cell(spec, cell, each, columns, site, checked)
        if (twin := experiments.setdefault(experiment.fingerprint, experiment)) is not experiment:
            raise InputError(
                f"{cell.place}: '{cell.name}' trains just what '{twin.name}' does; remove one"
            )
    within = [name for name in _NEVER_COMPARED if name in columns] + spec.compare_within
    plan = Plan(
        name=sweep.metadata.name,
        seeds=spec.seeds.values(),
        experiments=list(experiments.values()),
        compare_within=list(dict.fromkeys(within)),
        notes=list(dict.fromkeys(note for each in resolved for note in each.notes)),
        snapshot=snapshot,
        until=spec.seeds.until,
        precision=spec.seeds.precision,
        keep_weights=spec.keep_weights,
    )
    _check_sweep_options(plan)
    gates = resolve_gates(spec, plan.experiments, baselines, store if stage else None)
    return plan.model_copy(update={"gates": gates})


def _check_sweep_options(plan: Plan) -> None:
    if plan.keep_weights and not any(isinstance(e.task, EngineTask) for e in plan.experiments):
        raise InputError(
            "spec.keepWeights: this is for models; a command saves its own in $(run_dir)"
        )
    if plan.until != "ranked":
        return
    place = "spec.seeds.until"
    if any(each.varies_one_source for each in plan.experiments):
        raise InputError(f"{place}: runs with `seed_varies` are not ranked; use a fixed count")
    pairs = sum(math.comb(len(group), 2) for group in plan.rivals())
    if not pairs:
        raise InputError(
            f"{place}: a ranking needs two experiments with the same metric, data set and "
            "horizon; add one, or use `until: precise` with a `precision`"
        )
    if pairs > MAX_PAIRS:
        raise InputError(
            f"{place}: there are {pairs:,} pairs to rank, and the limit is {MAX_PAIRS:,}; "
            "split the sweep, or narrow it with compareWithin"
        )


def _check_columns(
    spec: SweepSpec, cells: list[Configuration], resolved: list[ExperimentDraft], columns: list[str]
) -> None:
    for name in spec.compare_within:
        if name not in columns:
            raise InputError(f"spec.compareWithin: no parameter '{name}'. {suggest(name, columns)}")
    goals: dict[str, str] = {}
    for cell, each in zip(cells, resolved, strict=True):
        for metric in each.metrics:
            place = f"{cell.place}.metrics: '{metric.name}'"
            if metric.name in columns or metric.name in FIXED_COLUMNS:
                raise InputError(f"{place} is already a column of the results; rename it")
            if goals.setdefault(metric.name, metric.goal) != metric.goal:
                raise InputError(f"{place} has the other goal in an earlier experiment")


def _plan_cell(
    spec: SweepSpec,
    cell: Configuration,
    resolved: ExperimentDraft,
    columns: list[str],
    site: OnMachine | OnCluster,
    checked: set[object],
) -> PlannedExperiment:
    inputs, image = resolved.inputs, cell.spec.image
    gpus = spec.gpus if cell.spec.gpus is None else cell.spec.gpus
    if isinstance(site, OnCluster) and image:
        image = site.images.get(image, image)
    if cell.spec.command and gpus and gpus > 1:
        inputs.gpus = str(gpus)
    code = None
    if resolved.own_code is not None:
        if isinstance(site, OnCluster):
            _add_cluster_inputs(inputs, spec, cell, image, site)
        if isinstance(site, OnMachine) or site.code:
            code = _checked_code(cell, resolved.own_code, site, checked)
        if adding := [pattern for pattern in code or () if not pattern.startswith("!")]:
            inputs.code = as_text(adding)
    check, ingredients = cell.spec.check_determinism, inputs.stored()
    return PlannedExperiment(
        name=cell.name,
        factors={name: resolved.values[name] for name in columns if name in resolved.values},
        metrics=resolved.metrics,
        task=resolved.task,
        fingerprint=digest(ingredients),
        ingredients=ingredients,
        code=code,
        check_determinism=not cell.spec.command if check is None else check,
        entry=cell.entry,
        gpus=gpus,
        image=image,
    )


def _checked_code(
    cell: Configuration, words: list[str], site: OnMachine | OnCluster, checked: set[object]
) -> list[str]:
    patterns = cell.spec.code or []
    if isinstance(site, OnMachine):
        folder = site.workspace.folder
        try:
            if not cell.spec.command:
                module_file(folder, words[0])
        except InputError as error:
            raise InputError(f"{cell.place_of('model')}: {error}") from None
    else:
        assert site.code
        folder = site.code.folder
        patterns = [each for each in patterns if site.code.may_hold(each)]
    try:
        if (key := tuple(patterns)) not in checked:
            checked.add(key)
            CodePatterns(folder, patterns).check()
    except InputError as error:
        raise InputError(f"{cell.place}.code: {error}") from None
    return patterns


def _add_cluster_inputs(
    inputs: FingerprintInputs,
    spec: SweepSpec,
    cell: Configuration,
    image: str | None,
    site: OnCluster,
) -> None:
    if not image and not site.code:
        raise InputError(
            f"{cell.place}.image: on a cluster, name the image that holds your code, "
            "or send the code with `seedsweep submit`"
        )
    templates = (site.pod_template, spec.pod_template, cell.spec.pod_template)
    readable = [part for template in templates for part in _pod_inputs(template.get("spec", {}))]
    inputs.image = image.rpartition("@")[2] if image else _own_image()
    inputs.snapshot = site.code.name if site.code else None
    # With another runDir, the files of stored runs would not be where the sweep says.
    inputs.run_dir = cell.spec.run_dir or None
    inputs.pod_template = digest(readable) if readable else None
    unhashable = any(
        f'"{word}"' in as_text(readable) for word in ("volumeMounts", "envFrom", "valueFrom")
    )
    if unhashable or any(variable.value_from for variable in cell.spec.env):
        inputs.sweep_object = site.uid


@cache
def _own_image() -> str:
    """The chart's training image is of the same release as this one, and pins its libraries."""
    from importlib.metadata import version

    return f"seedsweep {version('seedsweep')}"


def _pod_inputs(pod: Any) -> list[Any]:
    """The parts of a pod that a program can read; where it is scheduled changes no score."""
    if not isinstance(pod, dict):
        raise InputError("podTemplate.spec: should be a mapping, as in a pod")
    readable = ("env", "envFrom", "volumeMounts", "workingDir")
    containers = [each for each in pod.get("containers") or () if isinstance(each, dict)]
    parts = [{key: each[key] for key in readable if key in each} for each in containers]
    return [part for part in [*parts, pod.get("volumes"), pod.get("initContainers")] if part]
