"""Makes S3 clients that suit AWS and other servers, and puts their errors into words."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import boto3
import botocore.session
from boto3.exceptions import S3UploadFailedError
from botocore import exceptions
from botocore.config import Config

from seedsweep_core.errors import StoreError
from seedsweep_core.store.base import StoreRefusal
from seedsweep_core.store.mounted_keys import KEYS_VARIABLE, MountedKeys

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONNECTIONS = 16

# SeaweedFS holds writes for up to half a minute after it starts.
_LONG_TIMEOUTS = Config(
    connect_timeout=5, read_timeout=60, retries={"mode": "standard", "total_max_attempts": 5}
)
_SHORT_TIMEOUTS = Config(
    connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2}
)
# Several other servers reject the checksums that boto3 sends by default.
_OLDER_CHECKSUMS = Config(
    request_checksum_calculation="when_required", response_checksum_validation="when_required"
)
_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")

_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (on a cluster, the store's Secret)"
_REGION = "Set the bucket's region (AWS_DEFAULT_REGION, or the chart's store.region)"
_FIXES = {
    "AccessDenied": "Check the credentials, and that they may read, write, delete and list there",
    "AuthorizationHeaderMalformed": _REGION,
    "ExpiredToken": "Renew the credentials",
    "InvalidAccessKeyId": _KEYS,
    "InvalidIdentityToken": "Check that IAM knows the cluster's OIDC provider",
    "NoSuchBucket": "Create the bucket, or correct its name",
    "PermanentRedirect": _REGION,
    "RequestTimeTooSkewed": "Set this machine's clock",
    "SignatureDoesNotMatch": _KEYS,
}
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
)

_session_lock = threading.Lock()


def connect(endpoint: str | None, untrusted: bool) -> "S3Client":
    config = (_SHORT_TIMEOUTS if untrusted else _LONG_TIMEOUTS).merge(
        Config(max_pool_connections=CONNECTIONS)
    )
    settings = frozenset(
        item for item in os.environ.items() if item[0].startswith(("AWS_", KEYS_VARIABLE))
    )
    with _session_lock:  # Clients are safe across threads, but sessions are not.
        session = _session(settings)
        client = session.client("s3", endpoint_url=endpoint, config=config.merge(_OLDER_CHECKSUMS))
        # Only a client knows its endpoint, which may come from a variable or a profile.
        if (urlsplit(client.meta.endpoint_url).hostname or "").endswith(_AWS_DOMAINS):
            return session.client("s3", endpoint_url=endpoint, config=config)
        return client


@lru_cache(maxsize=1)
def _session(_settings: frozenset[tuple[str, str]]) -> boto3.Session:
    """One for all stores while the variables stay the same, as each takes megabytes."""
    core = botocore.session.get_session()
    # Parsing the time of each key is most of the cost of a listing, and few callers read it.
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    if folder := os.environ.get(KEYS_VARIABLE):
        core.get_component("credential_provider").providers.insert(0, MountedKeys(Path(folder)))
    return boto3.Session(botocore_session=core)


def status_of(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def code_of(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def explain(url: str, error: BaseException) -> StoreError:
    """A StoreRefusal if someone has to fix a setting, and a plain StoreError for an outage."""
    if isinstance(error, S3UploadFailedError) and error.__context__:
        error = error.__context__
    if isinstance(error, exceptions.ClientError):
        fix = _FIXES.get(code_of(error), _FIXES["AccessDenied"] if status_of(error) == 403 else "")
        if error.operation_name == "AssumeRoleWithWebIdentity" and status_of(error) == 403:
            fix = "Check that the role's trust policy names this service account"
        if fix:
            return StoreRefusal(f"{url} refused a request: {error}. {fix}")
        return StoreError(f"{url} failed a request: {error}")
    if isinstance(error, _NO_CREDENTIALS):
        return StoreRefusal(f"no credentials for {url}: {error}. {_KEYS}, or the role")
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        fix = "Name its authority's certificate in AWS_CA_BUNDLE, or the chart's store.caBundle"
        return StoreRefusal(f"the certificate of {url} is not trusted: {error}. {fix}")
    return StoreError(f"cannot reach {url}: {error}")
