"""Requests to the Kubernetes API in JSON.

The official client's classes would cost 20 MiB, and drop the fields that they do not know.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from seedsweep_core.sweep_object import API_VERSION, PLURAL, Manifest

_ROOTS = {
    PLURAL: f"apis/{API_VERSION}",
    "jobs": "apis/batch/v1",
    "pods": "api/v1",
    "events": "api/v1",
}
_PAGE = 100
_CONNECTIONS = 16


@dataclass(frozen=True)
class Access:
    server: str
    folder: Path
    """A service account's, with `ca.crt` and `token`."""

    @property
    def authority(self) -> str:
        return str(self.folder / "ca.crt")

    def token(self) -> str:
        """Read each time, because the kubelet replaces it."""
        return (self.folder / "token").read_text().strip()


class ApiError(Exception):
    """The API server has answered with an error or, with status 0, not at all."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.passing = status in (0, 401, 429, 503, 504)
        """The server is busy or restarting."""


class Api:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._http = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            ca_certs=access.authority,
            timeout=urllib3.Timeout(connect=5, read=30),
            retries=urllib3.Retry(1, allowed_methods=["GET"]),
        )

    def call(
        self,
        method: str,
        namespace: str,
        path: str,
        body: Any = None,
        unless: tuple[int, ...] = (),
        **query: str,
    ) -> Any:
        """The response's JSON, or None if its status is one of `unless`."""
        root = _ROOTS[path.partition("/")[0]]
        url = f"{self._access.server}/{root}/namespaces/{namespace}/{path}?{urlencode(query)}"
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {
            "Authorization": f"Bearer {self._access.token()}",
            "Content-Type": form,
            "User-Agent": "seedsweep-operator",
        }
        try:
            response = self._http.request(method, url, json=body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"cannot reach the API server: {error}") from None
        if response.status in unless:
            return None
        if response.status >= HTTPStatus.BAD_REQUEST:
            is_status = response.data.startswith(b"{")
            text = response.json().get("message") if is_status else response.data[:200]
            raise ApiError(response.status, str(text))
        return response.json()

    def list(self, namespace: str, kind: str, **query: str) -> Iterator[Manifest]:
        query["limit"] = str(_PAGE)
        while True:
            page = self.call("GET", namespace, kind, None, (), **query)
            yield from page["items"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]
