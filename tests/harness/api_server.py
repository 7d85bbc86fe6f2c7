"""An API server on loopback with what a real one cannot be made to do: go silent, or drop a token.

It holds sweeps and their statuses, and no Jobs.
"""

import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from harness import tools

_SERVED = {
    "/api/v1": "Namespace",
    "/apis/apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "/apis/batch/v1": "Job",
    "/apis/seedsweep.dev/v1alpha1": "SeedSweep",
}


def _discovery(path):
    if kind := _SERVED.get(path):
        names = {"name": f"{kind.lower()}s", "singularName": kind.lower(), "kind": kind}
        return {"resources": [names | {"namespaced": True, "verbs": ["list", "watch"]}]}
    groups = []
    for _, _, name, version in (each.split("/") for each in _SERVED if "/apis/" in each):
        versions = [{"version": version}]
        groups.append({"name": name, "versions": versions, "preferredVersion": versions[0]})
    return {"/api": {"versions": ["v1"]}, "/apis": {"groups": groups}}.get(path)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, code, body):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def _watch(self, namespace, kind):
        """It sends what is there when it starts, and then nothing, not even an end."""
        self.send_response(200)
        self.end_headers()
        for sweep in self.server.held(namespace, kind):
            self.wfile.write(json.dumps({"type": "MODIFIED", "object": sweep}).encode() + b"\n")
        self.server.watches.append(kind)
        with suppress(OSError):
            self.rfile.read(1)

    def _follow(self, answer):
        if answer == "hang":
            with suppress(OSError):
                self.rfile.read(1)
        elif answer != "hang up":
            self._answer(*answer)

    def _handle(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Bearer {server.token}":
            return self._answer(401, {"kind": "Status", "code": 401, "message": "Unauthorized"})
        if found := _discovery(url.path):
            return self._answer(200, found)
        namespace, kind, name, *_ = [*url.path.partition("/namespaces/")[2].split("/"), "", ""]
        if "watch" in parse_qs(url.query):
            return self._watch(namespace, kind)
        server.requests.append((self.command, kind))
        if server.script:
            server.received.append((self.command, self.path, self.headers, body))
            return self._follow(server.script.pop(0))
        if self.command == "PUT":
            server.sweeps[namespace, name] = json.loads(body)
        items = {"metadata": {"resourceVersion": "1"}, "items": server.held(namespace, kind)}
        return self._answer(200, server.sweeps[namespace, name] if name else items)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = _handle


class ApiServer(ThreadingHTTPServer):
    def __init__(self, folder):
        """`folder` becomes a service account's."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"https://127.0.0.1:{self.server_port}"
        self.sweeps, self.watches, self.requests = {}, [], []
        self.script, self.received = [], []
        """The next answers ("hang", "hang up", or a code and a body), and the requests they met."""
        self.rotate("first")
        files = ("-keyout", folder / "key", "-out", folder / "ca.crt")
        subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
        tools.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "ca.crt", folder / "key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def rotate(self, token):
        (self.folder / "next").write_text(token)
        (self.folder / "next").replace(self.folder / "token")
        self.token = token

    def held(self, namespace, kind):
        sweeps = self.sweeps.copy().items() if kind == "seedsweeps" else ()
        return [sweep for (space, _), sweep in sweeps if space == namespace]
