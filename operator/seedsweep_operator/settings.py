"""The administrator's settings, which the chart writes from its values."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from seedsweep_core.sweep_object import Manifest


class StoreAddress(BaseModel):
    url: str
    endpoint: str | None = None
    """None for AWS."""


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    stores: dict[str, StoreAddress]
    """For each namespace that may hold sweeps."""
    store_env: dict[str, str]
    """The region and so on, as AWS_* variables."""
    store_secret: str | None
    """A Secret in each of those namespaces with its AWS_* credentials, unless a role gives them."""
    store_ca_bundle: str | None = None
    """A ConfigMap in each of those namespaces, whose `ca.crt` vouches for the store's server."""
    service_account: str
    control_image: str
    torch_image: str
    tensorflow_image: str = "seedsweep-tensorflow"
    pull_secrets: list[str]
    gpus: int
    gpu_resource: str
    runtime_class_name: str | None = None
    """For pods with a GPU, where the default runtime would give them no device."""
    resources: dict[str, Manifest]
    """By container: prepare, runner, train and analysis."""
    pod_template: Manifest
    """Lies under every sweep's."""
    grace_seconds: int = 120
    """How long a training pod that is told to stop has to store its checkpoint."""
    step_placement: Manifest = {}
    """Fields of the pod's spec for prepare and analysis, such as a node selector."""
    job_labels: dict[str, str] = {}
    """For every Job, such as Kueue's queue. A sweep's own labels of Kueue win."""
