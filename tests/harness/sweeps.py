"""Settings, sweeps and plans for tests of the operator's pure parts."""

from datetime import datetime, timezone

from seedsweep_core.catalogue import Recipe
from seedsweep_core.plan import CommandTask, EngineTask, Plan, PlannedExperiment
from seedsweep_core.spec import Metric
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.values import digest
from seedsweep_operator.settings import Settings

NOW = datetime(2026, 1, 1, tzinfo=timezone.utc)
SETTINGS = Settings(
    stores={"lab": {"url": "s3://results/lab", "endpoint": "http://store.invalid"}},
    storeEnv={},
    storeSecret="store-keys",
    serviceAccount="seedsweep",
    controlImage="control:1",
    torchImage="torch:1",
    pullSecrets=[],
    gpus=1,
    gpuResource="nvidia.com/gpu",
    resources={name: {} for name in ("prepare", "runner", "analysis")}
    | {"train": {"requests": {"cpu": "2", "memory": "2Gi"}}},
    podTemplate={},
)
MODEL = {"model": "nlinear", "dataset": "etth1"}


def sweep_object(*experiments, name="study", **spec):
    metadata = {"name": name, "namespace": "lab", "uid": "uid-1", "generation": 1}
    spec = {"seeds": {"count": 10}, "experiments": list(experiments or [MODEL])} | spec
    return SweepObject({"metadata": metadata, "spec": spec})


def plan_of(spec, images=None):
    """One planned experiment for each entry, as prepare gives for a sweep with no matrix."""
    experiments = []
    for entry, given in enumerate(spec.experiments):
        if given.command:
            settings = given.model_dump(by_alias=False, include=set(CommandTask.model_fields))
            task = CommandTask(**settings)
        else:
            task = EngineTask(factory="a:b", arguments=given.params, recipe=Recipe(), data="0")
        experiments.append(
            PlannedExperiment(
                name=given.name or f"experiment-{entry}",
                factors={},
                metrics=[Metric(name="score", goal="max")],
                task=task,
                fingerprint=digest([given.name, task.model_dump()]),
                ingredients={},
                check_determinism=bool(given.check_determinism),
                entry=entry,
                image=(images or {}).get(given.image),
            )
        )
    seeds = {"seeds": spec.seeds.values(), "until": spec.seeds.until}
    return Plan(name="study", experiments=experiments, compare_within=[], **seeds)
