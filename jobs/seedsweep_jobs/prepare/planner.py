"""Makes the plan. Every mistake that can be seen without training is reported here."""

import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import EngineTask, Plan, PlannedExperiment
from seedsweep_core.spec import Sweep, SweepSpec
from seedsweep_core.store import Store
from seedsweep_core.values import as_text, digest
from seedsweep_jobs.datasets.finder import DataFinder
from seedsweep_jobs.datasets.preprocessing import Preprocessor
from seedsweep_jobs.inputs.project_files import CodePatterns, module_file
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.commands import draft_command
from seedsweep_jobs.prepare.expectations import plan_gates, read_baselines
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.matrix import (
    FIXED_COLUMNS,
    Configuration,
    ExperimentDraft,
    errors_at,
    expand,
)
from seedsweep_jobs.prepare.models import draft_model
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot

MAX_PAIRS = 10_000

TRAINING_LIBRARIES = "seedsweep 0.2.0"
"""Stands for the chart's training images in fingerprints: the last release that moved a pin of
theirs. So an upgrade that moves none trains nothing again."""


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
    """The template from the Helm chart, which every training pod gets."""


def make_plan(sweep: Sweep, store: Store, site: OnMachine | OnCluster, write: bool = True) -> Plan:
    """With `write`, the data sets' arrays and the baselines are put in the store.

    The fingerprint of an experiment with the user's code is not final; see reuse/versions.py.
    """
    spec, configs = sweep.spec, expand(sweep.spec)
    folder = data_folder = snapshot = None
    if isinstance(site, OnMachine):
        folder, data_folder = site.workspace.folder, site.data_folder
    elif site.code:
        folder, snapshot = site.code.folder, site.code.name
    submitted = None if isinstance(site, OnMachine) else site.code.datasets if site.code else {}
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
        finder = DataFinder(store, folder, data_folder, Path(scratch), submitted)
        preprocessor = Preprocessor(finder, write=write)
        drafts = [
            draft_command(config) if config.spec.command else draft_model(config, preprocessor)
            for config in configs
        ]
        baselines = read_baselines(sweep, finder)
    if isinstance(site, OnCluster) and site.code and site.code.environment:
        for each in _with_packages(configs, drafts):
            each.inputs.packages = site.code.environment.digest
    named = {name: None for config in configs for name in config.settings}
    columns = sorted(named, key=lambda name: (name != "model", name != "dataset", name))
    _check_columns(spec, configs, drafts, columns)
    checked: set[object] = set()
    experiments: dict[str, PlannedExperiment] = {}
    for config, each in zip(configs, drafts, strict=True):
        experiment = _plan_experiment(spec, config, each, columns, site, checked)
        if (first := experiments.setdefault(experiment.fingerprint, experiment)) is not experiment:
            raise InputError(
                f"{config.path}: '{config.name}' is the same as '{first.name}'; remove one"
            )
    within = [name for name in ("dataset", "horizon") if name in columns] + spec.compare_within
    plan = Plan(
        name=sweep.metadata.name,
        seeds=spec.seeds.values(),
        experiments=list(experiments.values()),
        compare_within=list(dict.fromkeys(within)),
        notes=list(dict.fromkeys(note for each in drafts for note in each.notes)),
        snapshot=snapshot,
        until=spec.seeds.until,
        precision=spec.seeds.precision,
        keep_weights=spec.keep_weights,
        keep_predictions=spec.keep_predictions,
        keep_files=spec.keep_files,
    )
    _check_sweep_options(plan)
    gates = plan_gates(spec, plan.experiments, baselines, store if write else None)
    return plan.model_copy(update={"gates": gates})


def _with_packages(
    configs: list[Configuration], drafts: list[ExperimentDraft]
) -> list[ExperimentDraft]:
    """Built-in models get them only beside the user's modules, whose trainers they share."""
    in_default_image = [
        each
        for config, each in zip(configs, drafts, strict=True)
        if not config.spec.image
        and (each.task.kind == "command" or each.task.framework == "pytorch")
    ]
    shared = any(each.own_code and each.task.kind == "engine" for each in in_default_image)
    return [each for each in in_default_image if shared or each.own_code]


def _check_sweep_options(plan: Plan) -> None:
    if plan.keep_weights and not any(isinstance(e.task, EngineTask) for e in plan.experiments):
        raise InputError(
            "spec.keepWeights: this is for models; a command should save its weights in $(run_dir)"
        )
    if plan.until != "ranked":
        return
    path = "spec.seeds.until"
    if any(each.varies_one_source for each in plan.experiments):
        raise InputError(f"{path}: runs with `seed_varies` cannot be ranked; remove `until`")
    pairs = sum(math.comb(len(group), 2) for group in plan.rivals())
    if not pairs:
        raise InputError(
            f"{path}: a ranking needs two experiments with the same metric, data set and "
            "horizon; add one, or use `until: precise` with a `precision`"
        )
    if pairs > MAX_PAIRS:
        raise InputError(
            f"{path}: there are {pairs:,} pairs to rank, and the limit is {MAX_PAIRS:,}; "
            "split the sweep, or narrow it with compareWithin"
        )


def _check_columns(
    spec: SweepSpec, configs: list[Configuration], drafts: list[ExperimentDraft], columns: list[str]
) -> None:
    for name in spec.compare_within:
        if name not in columns:
            raise InputError(f"spec.compareWithin: no parameter '{name}'. {suggest(name, columns)}")
    goals: dict[str, str] = {}
    for config, each in zip(configs, drafts, strict=True):
        for metric in each.metrics:
            path = f"{config.path}.metrics: '{metric.name}'"
            if metric.name in columns or metric.name in FIXED_COLUMNS:
                raise InputError(f"{path} is already a column of the results; rename it")
            if goals.setdefault(metric.name, metric.goal) != metric.goal:
                raise InputError(f"{path} has the opposite goal in an earlier experiment")


def _plan_experiment(
    spec: SweepSpec,
    config: Configuration,
    draft: ExperimentDraft,
    columns: list[str],
    site: OnMachine | OnCluster,
    checked: set[object],
) -> PlannedExperiment:
    inputs, image = draft.inputs, config.spec.image
    gpus = spec.gpus if config.spec.gpus is None else config.spec.gpus
    if isinstance(site, OnCluster) and image:
        image = site.images.get(image, image)
    if config.spec.command and gpus and gpus > 1:
        inputs.gpus = str(gpus)
    code = None
    if draft.own_code is not None:
        if isinstance(site, OnCluster):
            _add_cluster_inputs(inputs, spec, config, image, site)
        if isinstance(site, OnMachine) or site.code:
            code = _checked_code(config, draft.own_code, site, checked)
        if adding := [pattern for pattern in code or () if not pattern.startswith("!")]:
            inputs.code = as_text(adding)
    check, ingredients = config.spec.check_determinism, inputs.stored()
    return PlannedExperiment(
        name=config.name,
        factors={name: draft.values[name] for name in columns if name in draft.values},
        metrics=draft.metrics,
        named_metrics=len({metric.name for metric in config.spec.metrics}),
        task=draft.task,
        fingerprint=digest(ingredients),
        ingredients=ingredients,
        code=code,
        check_determinism=not config.spec.command if check is None else check,
        entry=config.entry,
        gpus=gpus,
        image=image,
    )


def _checked_code(
    config: Configuration, words: list[str], site: OnMachine | OnCluster, checked: set[object]
) -> list[str]:
    patterns = config.spec.code or []
    if isinstance(site, OnMachine):
        folder = site.workspace.folder
        if not config.spec.command:
            with errors_at(config.path_of("model")):
                module_file(folder, words[0])
    else:
        assert site.code
        folder = site.code.folder
        patterns = [each for each in patterns if site.code.may_contain(each)]
    if (key := tuple(patterns)) not in checked:
        checked.add(key)
        with errors_at(f"{config.path}.code"):
            CodePatterns(folder, patterns).check()
    return patterns


def _add_cluster_inputs(
    inputs: FingerprintInputs,
    spec: SweepSpec,
    config: Configuration,
    image: str | None,
    site: OnCluster,
) -> None:
    if not image and not site.code:
        raise InputError(
            f"{config.path}.image: on a cluster, name the image that holds your code, "
            "or send the code with `seedsweep submit`"
        )
    templates = (site.pod_template, spec.pod_template, config.spec.pod_template)
    readable = [part for template in templates for part in _pod_inputs(template.get("spec", {}))]
    inputs.image = image.rpartition("@")[2] if image else TRAINING_LIBRARIES
    inputs.snapshot = site.code.name if site.code else None
    # With another runDir, the files of stored runs would not be where the sweep says.
    inputs.run_dir = config.spec.run_dir or None
    inputs.pod_template = digest(readable) if readable else None
    text = as_text(readable)
    unhashable = any(f'"{word}"' in text for word in ("volumeMounts", "envFrom", "valueFrom"))
    if unhashable or any(variable.value_from for variable in config.spec.env):
        inputs.sweep_object = site.uid


def _pod_inputs(pod: Any) -> list[Any]:
    """The parts of a pod that a program can read. Where the pod is scheduled changes no score."""
    if not isinstance(pod, dict):
        raise InputError("podTemplate.spec: should be a mapping, as in a pod")
    readable = ("env", "envFrom", "volumeMounts", "workingDir")
    containers = [each for each in pod.get("containers") or () if isinstance(each, dict)]
    parts = [{key: each[key] for key in readable if key in each} for each in containers]
    return [part for part in [*parts, pod.get("volumes"), pod.get("initContainers")] if part]
