"""The administrator's settings, which the chart writes from its values."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Manifest = dict[str, Any]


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
    service_account: str
    control_image: str
    torch_image: str
    pull_secrets: list[str]
    gpus: int
    gpu_resource: str
    resources: dict[str, Manifest]
    """By container: prepare, runner, train and analysis."""
    pod_template: Manifest
    """Lies under every sweep's."""
