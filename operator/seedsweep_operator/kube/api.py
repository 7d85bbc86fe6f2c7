"""Sends JSON requests to the Kubernetes API server with the `kubernetes` package's client.

Objects stay plain dicts. The package's typed classes, such as `BatchV1Api`, would take another
100 MiB to import, and would drop the fields of a podTemplate that they do not know.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration

from seedsweep_core.sweep_object import API_VERSION, PLURAL, Manifest

_API_ROOTS = {
    PLURAL: f"apis/{API_VERSION}",
    "jobs": "apis/batch/v1",
    "pods": "api/v1",
    "events": "api/v1",
}
_PAGE_SIZE = 100
_CONNECT_AND_READ_SECONDS = (5, 30)


@dataclass(frozen=True)
class Credentials:
    server: str
    folder: Path
    """The service account's folder, which holds `ca.crt` and `token`."""

    @property
    def ca_file(self) -> str:
        return str(self.folder / "ca.crt")

    def token(self) -> str:
        """The file is read for each request, because the kubelet rotates the token."""
        return (self.folder / "token").read_text().strip()


class ApiError(Exception):
    """The API server answered with an error. A status of 0 means that it did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.transient = status in (0, 401, 429, 503, 504)
        """Whether the server is only busy or restarting."""


class Api:
    def __init__(self, credentials: Credentials) -> None:
        configuration = Configuration(
            host=credentials.server,
            ssl_ca_cert=credentials.ca_file,
            retries=urllib3.Retry(1, allowed_methods=["GET"]),
            connection_pool_maxsize=16,
            proxy="",  # an HTTPS_PROXY in the chart's store.env is meant for the store only
        )
        self._credentials = credentials
        self._client = ApiClient(configuration)
        self._client.user_agent = "seedsweep-operator"

    def call(
        self,
        method: str,
        namespace: str,
        path: str,
        body: Any = None,
        ignore: tuple[int, ...] = (),
        **query: str,
    ) -> Any:
        """Returns the response's JSON, or None if its HTTP status is one of `ignore`."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        authorization = f"Bearer {self._credentials.token()}"
        request = self._client.param_serialize(
            method,
            f"/{_API_ROOTS[path.partition('/')[0]]}/namespaces/{namespace}/{path}",
            query_params=list(query.items()),
            header_params={"Content-Type": content_type, "Authorization": authorization},
            body=body,
        )
        try:
            response = self._client.call_api(*request, _request_timeout=_CONNECT_AND_READ_SECONDS)
            content = response.response.data
        except (urllib3.exceptions.HTTPError, ApiException) as error:
            raise ApiError(0, f"cannot reach the API server: {error}") from None
        if response.status in ignore:
            return None
        if response.status >= HTTPStatus.BAD_REQUEST:
            text = json.loads(content).get("message") if content.startswith(b"{") else content[:200]
            raise ApiError(response.status, str(text))
        return json.loads(content)

    def list(self, namespace: str, kind: str, **query: str) -> Iterator[Manifest]:
        query["limit"] = str(_PAGE_SIZE)
        while True:
            page = self.call("GET", namespace, kind, None, (), **query)
            yield from page["items"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]
