"""What the Kubernetes client sends, and how it handles a server that misbehaves."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from harness.api_server import ApiServer
from seedsweep_operator.kube import api as api_module
from seedsweep_operator.kube.api import Api, ApiError, Credentials


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("account")) as server:
        yield server
        server.shutdown()


def client(server, *answers):
    server.script, server.received = list(answers), []
    return Api(Credentials(server.url, server.folder))


@pytest.mark.parametrize(
    ("method", "content_type"),
    [("POST", "json"), ("PUT", "json"), ("DELETE", "json"), ("PATCH", "merge-patch+json")],
)
def test_a_body_arrives_unchanged(server, method, content_type):
    body = {"spec": {"unknownField": "é", "removed": None, "empty": {}}}
    assert client(server, (200, body)).call(method, "lab", "jobs/a", body, dryRun="All") == body
    [(verb, path, headers, sent)] = server.received
    assert (verb, path) == (method, "/apis/batch/v1/namespaces/lab/jobs/a?dryRun=All")
    assert (headers["Content-Type"], json.loads(sent)) == (f"application/{content_type}", body)
    assert headers["User-Agent"] == "seedsweep-operator"


def test_a_list_is_read_page_by_page(server):
    pages = [{"items": [1], "metadata": {"continue": "a+/="}}, {"items": [2], "metadata": {}}]
    api = client(server, *((200, page) for page in pages))
    assert list(api.list("lab", "pods", labelSelector="a/b=c")) == [1, 2]
    query = dict(parse_qsl(urlsplit(server.received[1][1]).query))
    assert query == {"labelSelector": "a/b=c", "limit": "100", "continue": "a+/="}


def test_an_error_has_the_servers_own_message_unless_it_is_ignored(server):
    api = client(server, (404, {}), (422, {"message": "spec: Invalid value"}))
    assert api.call("GET", "lab", "jobs/a", ignore=(404,)) is None
    with pytest.raises(ApiError, match=r"^spec: Invalid value$") as raised:
        api.call("POST", "lab", "jobs", {"a": 1})
    assert (raised.value.status, raised.value.transient) == (422, False)


@pytest.mark.parametrize("fault", ["hang", "hang up"])
@pytest.mark.parametrize(("method", "tries"), [("GET", 2), ("POST", 1)])
def test_only_a_read_is_tried_again_and_no_request_hangs(server, monkeypatch, fault, method, tries):
    monkeypatch.setattr(api_module, "_CONNECT_AND_READ_SECONDS", (5, 0.5))
    with pytest.raises(ApiError, match="cannot reach the API server") as raised:
        client(server, fault, fault, fault).call(method, "lab", "jobs")
    assert (raised.value.transient, len(server.received)) == (True, tries)


def test_a_proxy_that_is_set_for_the_store_is_not_used(server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)  # which is no proxy, and refuses CONNECT
    monkeypatch.setenv("no_proxy", "")
    assert client(server, (200, {"a": 1})).call("GET", "lab", "jobs") == {"a": 1}
