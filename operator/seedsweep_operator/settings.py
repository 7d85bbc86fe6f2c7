"""The administrator's settings, which the chart writes from its values."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from seedsweep_core.sweep_object import Manifest


class StoreAddress(BaseModel):
    url: str
    endpoint: str | None = None
    """The S3 server's URL, or None for AWS."""


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    stores: dict[str, StoreAddress]
    """The store of each namespace in which sweeps may run."""
    store_env: dict[str, str]
    """The region and so on, as AWS_* variables."""
    store_secret: str | None
    """The name of each namespace's Secret with AWS_* credentials, or None if a role gives them."""
    store_ca_bundle: str | None = None
    """The name of each namespace's ConfigMap with the store's CA certificate, as `ca.crt`."""
    service_account: str
    control_image: str
    torch_image: str
    tensorflow_image: str = "seedsweep-tensorflow"
    pull_secrets: list[str]
    gpus: int
    gpu_resource: str
    runtime_class_name: str | None = None
    """The runtime class of GPU pods, for clusters whose default runtime exposes no GPU."""
    resources: dict[str, Manifest]
    """Default requests and limits of the containers prepare, runner, train and analysis."""
    pod_template: Manifest
    """The base template, into which each sweep's podTemplate is merged."""
    grace_seconds: int = 120
    """How long a training pod that is told to stop has to store its checkpoint."""
    turn_seconds: int = 600
    """How long a training pod takes new runs before it gives up its GPUs."""
    step_placement: Manifest = {}
    """Fields of the pod's spec for prepare and analysis, such as a node selector."""
    job_labels: dict[str, str] = {}
    """Labels for every Job, such as Kueue's queue. A sweep's own Kueue labels override them."""
