"""The training pod: our runner, which talks to the store, beside the container that trains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from kubernetes.utils import parse_quantity

from seedsweep_core.driver import driver_command
from seedsweep_core.errors import InputError
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.spec import Experiment, Framework, SweepSpec
from seedsweep_core.sweep_object import Manifest, SweepObject
from seedsweep_core.values import digest
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.pod_template import (
    RUNNER,
    TRAIN,
    containers,
    merge,
    user_template,
)
from seedsweep_operator.settings import Settings

EXCHANGE = "/seedsweep"
_HOME = "/home/seedsweep"
_LABEL_VALUE = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class PodShape:
    """What the pods of several experiments must have in common to share a Job."""

    image: str | None
    """None means the chart's image, so that upgrading the chart makes no running Job obsolete."""
    gpus: int
    template: Manifest
    framework: Framework = "pytorch"
    """Chooses among the chart's images if `image` is None."""

    @cached_property
    def digest(self) -> str:
        # The digest is in Jobs' names, so it must not change across an upgrade during a sweep.
        framework = [] if self.framework == "pytorch" else [self.framework]
        return digest([self.image, self.gpus, self.template, *framework])


def framework_of(experiment: PlannedExperiment) -> Framework:
    return experiment.task.framework if experiment.task.kind == "engine" else "pytorch"


def shape_of(
    settings: Settings,
    spec: SweepSpec,
    experiment: Experiment,
    image: str | None,
    framework: Framework = "pytorch",
) -> PodShape:
    template = user_template(settings, spec, experiment)
    limit = containers(template)[TRAIN]["resources"]["limits"].get(
        _gpu_resource(settings, template)
    )
    choices = (limit, experiment.gpus, spec.gpus, settings.gpus)
    gpus = int(_amount(next(each for each in choices if each is not None)))
    return PodShape(image, gpus, template, "pytorch" if image else framework)


def _gpu_resource(settings: Settings, template: Manifest) -> str:
    """A template that asks for a slice of a GPU gets it in place of the chart's kind."""
    limits = containers(template)[TRAIN]["resources"]["limits"]
    asked = (name for name in limits if pods.is_nvidia_gpu(name) and _amount(limits[name]))
    return next(asked, settings.gpu_resource)


def training_pod(
    settings: Settings,
    sweep: SweepObject,
    shape: PodShape,
    assignment_key: str,
    avoided: Sequence[str] = (),
) -> Manifest:
    resources = _resources(settings, shape)
    cpus = resources["limits"].get("cpu", resources["requests"].get("cpu", 1))
    options = ["--assignment", assignment_key, "--exchange", EXCHANGE]
    options += ["--gpus", str(shape.gpus), "--cpus", str(max(1, int(_amount(cpus))))]
    options += ["--masked", " ".join(_secret_variables(shape.template))]
    if not shape.image and shape.framework == "pytorch":
        options.append("--default-image")  # The one for which a requirements.txt is installed.
    runner = pods.control_pod(settings, sweep, RUNNER, "seedsweep_jobs", "run", *options)
    layers = [runner, _train_container(settings, shape)]
    if shape.gpus:
        layers.append(pods.gpu_toleration(settings, _gpu_resource(settings, shape.template)))
        if settings.runtime_class_name:
            layers.append({"spec": {"runtimeClassName": settings.runtime_class_name}})
    template = merge(*layers, _avoiding(avoided), shape.template)
    containers(template)[TRAIN]["resources"] = resources
    return pods.withhold_role(pods.allow_chosen_root(template), _role_holders(settings, template))


def _secret_variables(template: Manifest) -> list[str]:
    variables = containers(template)[TRAIN].get("env") or []
    return [each["name"] for each in variables if "secretKeyRef" in (each.get("valueFrom") or {})]


def _role_holders(settings: Settings, template: Manifest) -> list[str]:
    """The containers that get the pod's cloud role. User code never gets the store's role."""
    if settings.store_secret and template["spec"]["serviceAccountName"] != settings.service_account:
        return [name for name in containers(template) if name != RUNNER]
    return [RUNNER]


def _train_container(settings: Settings, shape: PodShape) -> Manifest:
    exchange = {"name": "seedsweep-exchange", "mountPath": EXCHANGE}
    fields = {"NODE_NAME": "spec.nodeName", "POD_NAME": "metadata.name"}
    place = [{"name": k, "valueFrom": {"fieldRef": {"fieldPath": v}}} for k, v in fields.items()]
    runner = {"name": RUNNER, "env": place, "volumeMounts": [exchange]}
    ours = settings.torch_image if shape.framework == "pytorch" else settings.tensorflow_image
    train = pods.container(TRAIN, shape.image or ours, driver_command(EXCHANGE), {})
    environment = {"HOME": _HOME, "USER": "seedsweep"}
    if not shape.gpus:
        environment["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images ask for all of a node's GPUs
    train["env"] = pods.variables(environment)
    train["volumeMounts"] = [
        exchange,
        {"name": "seedsweep-home", "mountPath": _HOME},
        {"name": "seedsweep-shm", "mountPath": "/dev/shm"},
    ]
    volumes = [
        {"name": "seedsweep-exchange", "emptyDir": {}},
        {"name": "seedsweep-home", "emptyDir": {}},
        {"name": "seedsweep-shm", "emptyDir": {"medium": "Memory"}},
    ]
    return {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": RUNNER}},
        "spec": {
            "containers": [runner, train],
            "volumes": volumes,
            "terminationGracePeriodSeconds": settings.grace_seconds,
        },
    }


def _resources(settings: Settings, shape: PodShape) -> Manifest:
    """The chart's default for a resource applies only if the sweep does not name it."""
    chosen: Manifest = containers(shape.template)[TRAIN]["resources"]
    named = {*chosen["requests"], *chosen["limits"]}
    defaults = {
        side: {name: amount for name, amount in amounts.items() if name not in named}
        for side, amounts in settings.resources[TRAIN].items()
    }
    gpus = {"limits": {_gpu_resource(settings, shape.template): shape.gpus}} if shape.gpus else {}
    return merge(defaults, gpus, chosen)


def _avoiding(nodes: Sequence[str]) -> Manifest:
    """It is only a wish, so that a sweep also ends where there is no other node."""
    # The names come from the store, and Kubernetes refuses a Job with an invalid label value.
    if not (names := [node for node in nodes if _LABEL_VALUE.fullmatch(node)]):
        return {}
    # Karpenter before 1.5 adds no node for a pod that uses `matchFields` here.
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": names}
    preference = {"weight": 100, "preference": {"matchExpressions": [elsewhere]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    return {"spec": {"affinity": affinity}}


def _amount(quantity: object) -> Decimal:
    try:
        amount: Decimal = parse_quantity(str(quantity))  # type: ignore[no-untyped-call]
        if amount.is_finite():
            return amount
    except (ValueError, ArithmeticError):
        pass
    raise InputError(f"podTemplate: {quantity!r} is not a quantity, such as 2 or 500m")
