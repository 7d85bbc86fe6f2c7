"""Who gets the operator's metrics. Other loopback addresses stand in for other pods."""

import http.client
import socket

import pytest
from prometheus_client import CollectorRegistry, Gauge

from seedsweep_operator.metrics.server import serve_metrics


@pytest.fixture
def serve():
    servers = []

    def started(address, token_file):
        Gauge("seedsweep_score", "A score.", registry=(registry := CollectorRegistry()))
        servers.append(serve_metrics(address, 0, token_file, registry))
        return servers[-1].server_port

    yield started
    for server in servers:
        server.shutdown()
        server.server_close()


def reads(port, source="127.0.0.6", header=None):
    host = "::1" if ":" in source else "127.0.0.1"
    connection = http.client.HTTPConnection(host, port, source_address=(source, 0))
    connection.request("GET", "/metrics", headers={"Authorization": header} if header else {})
    answer = connection.getresponse()
    shown = b"seedsweep_score" in answer.read()
    connection.close()
    assert answer.status == (200 if shown else 401)
    return shown


def test_only_the_present_token_or_a_forwarded_port_gives_the_scores(serve, tmp_path):
    port = serve("127.0.0.1", token := tmp_path / "token")
    assert not reads(port, header="Bearer ")
    token.write_text("")
    assert not reads(port, header="Bearer ")
    token.write_text("first\n")
    assert reads(port, header="Bearer first") and reads(port, "127.0.0.1")
    assert not any(reads(port, header=h) for h in (None, "first", "Bearer firs", "Bearer é"))
    token.write_text("second")
    assert reads(port, header="Bearer second") and not reads(port, header="Bearer first")


def test_public_metrics_need_no_token(serve):
    assert reads(serve("127.0.0.1", None))


def test_by_default_it_answers_in_each_family_that_the_machine_has(serve, tmp_path):
    port = serve("", tmp_path / "token")
    assert reads(port, "127.0.0.1") and not reads(port)
    assert not socket.has_dualstack_ipv6() or reads(port, "::1")
