"""Downloads from a publisher whose server breaks connections, and from mirrors."""

import hashlib
import http.server
import random
import threading

import pytest

from seedsweep_core.catalogue import Download
from seedsweep_core.errors import InputError
from seedsweep_core.store import open_store
from seedsweep_jobs.datasets import download
from seedsweep_jobs.datasets.finder import DataFinder

CONTENT = random.Random(0).randbytes(50_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Site(http.server.BaseHTTPRequestHandler):
    """Each request for a file takes the next of `mishaps`: a status, or a number of bytes."""

    def do_GET(self):
        site = self.server
        if self.path.startswith("/moved/"):
            return self.answer(302, {"Location": self.path.removeprefix("/moved")})
        content = site.files.get(self.path)
        kind, amount = site.mishaps.pop(0) if site.mishaps else ("cut", None)
        if content is None or kind == "status":
            return self.answer(amount if content else 404, {})
        if kind == "replace":
            content, amount = site.files.update({self.path: amount}) or amount, None
        version, wanted = f'"{hashlib.sha256(content).hexdigest()}"', self.headers["Range"]
        partial = site.ranges and wanted and self.headers["If-Range"] == version
        rest = content[int(wanted[6:-1]) :] if partial else content
        site.sent += len(rest[:amount])
        self.answer(206 if partial else 200, {"Content-Length": len(rest), "ETag": version})
        return self.wfile.write(rest[:amount])

    def answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0,) * len(download.PAUSES))
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.files, server.mishaps, server.ranges, server.sent = {"/a.tgz": CONTENT}, [], True, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetched(site, folder, sha256=SHA256):
    finder = DataFinder(open_store(folder / "store"), None, None, folder)
    return finder.download(Download(url=f"{site.url}/moved/a.tgz", sha256=sha256)).read_bytes()


@pytest.mark.parametrize("seed", range(3))
def test_no_byte_is_sent_twice_however_often_the_connection_breaks(site, tmp_path, seed):
    draw = random.Random(seed)
    for _ in range(15):
        site.mishaps += [("status", draw.choice([429, 502, 503]))] * draw.randrange(3)
        site.mishaps += [("cut", draw.randrange(1, 3000))]
    assert fetched(site, tmp_path) == CONTENT
    assert site.sent == len(CONTENT) and not site.mishaps


def test_it_starts_again_where_it_cannot_resume(site, tmp_path):
    site.ranges, site.mishaps = False, [("cut", 1000), ("cut", 500)]
    assert fetched(site, tmp_path) == CONTENT
    site.ranges, site.mishaps = True, [("cut", 1000), ("replace", CONTENT[::-1])]
    assert fetched(site, tmp_path, sha256=None) == CONTENT[::-1]


def test_it_shows_progress_and_gives_up_once_nothing_more_comes(
    site, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(download, "_REPORT_EVERY_SECONDS", 0)
    site.mishaps = [("cut", 1000), *[("status", 503)] * 50]
    with pytest.raises(InputError, match=r"cannot download .*503.*put a\.tgz at"):
        fetched(site, tmp_path)
    assert len(site.mishaps) == 50 - len(download.PAUSES)
    assert "Downloading a.tgz: 0.0 of 0.1 MB" in capsys.readouterr().err


def test_a_mirror_counts_only_under_the_publishers_checksum(site, tmp_path, monkeypatch):
    site.files = {"/a.tgz": b"the publisher's", "/wrong/a.tgz": b"other", "/good/a.tgz": CONTENT}
    mirrors = f"nonsense {site.url}/empty {site.url}/wrong/ {site.url}/good"
    monkeypatch.setenv(download.MIRRORS_VARIABLE, mirrors)
    assert fetched(site, tmp_path) == CONTENT
    assert fetched(site, tmp_path, sha256=None) == b"the publisher's"
