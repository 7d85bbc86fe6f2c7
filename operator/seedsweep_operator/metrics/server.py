"""Serves the metrics, which hold every namespace's scores, only to those who may read them."""

import hmac
import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

# `kubectl port-forward` arrives from these, and the API server has checked its user's rights.
# The rest of 127.0.0.0/8 is left out, since Istio's sidecar forwards anybody from 127.0.0.6.
_FORWARDED = ("127.0.0.1", "::ffff:127.0.0.1", "::1")
_REFUSAL = b"Send the token in the Secret seedsweep-metrics as a bearer token.\n"


class _Handler(WSGIRequestHandler):
    timeout = 60  # A client that sends nothing must not keep its thread for good.

    def log_message(self, *_: Any, **__: Any) -> None:
        """A line for each scrape would bury the operator's log."""


class _BothFamilies(ThreadingWSGIServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


def _has_token(header: str, file: Path) -> bool:
    """The file is read each time, so that a replaced Secret needs no restart."""
    try:
        token = file.read_bytes().strip()
    except OSError:
        return False
    return bool(token) and hmac.compare_digest(header.encode(), b"Bearer " + token)


def serve_metrics(
    address: str, port: int, token_file: Path | None, registry: CollectorRegistry = REGISTRY
) -> ThreadingWSGIServer:
    """An empty address means all, in IPv4 and IPv6. Without a token file, anybody may read."""
    metrics = make_wsgi_app(registry)

    def guarded(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        if (
            token_file is None
            or request["REMOTE_ADDR"] in _FORWARDED
            or _has_token(request.get("HTTP_AUTHORIZATION", ""), token_file)
        ):
            answer: Iterable[bytes] = metrics(request, respond)
            return answer
        respond("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
        return [_REFUSAL]

    ipv6 = ":" in address if address else socket.has_dualstack_ipv6()
    server = (_BothFamilies if ipv6 else ThreadingWSGIServer)((address, port), _Handler)
    server.set_app(guarded)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
