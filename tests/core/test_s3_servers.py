"""The S3 store on servers that differ from AWS, and with each way of getting credentials."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.polling import wait_for
from harness.project import project, shell  # noqa: F401
from harness.s3 import s3_server, s3_url  # noqa: F401
from harness.s3_proxy import proxy, self_signed
from seedsweep_core.errors import StoreError
from seedsweep_core.store import StoreRefusal, open_store, s3, s3_client

# ruff: noqa: F811


@pytest.mark.parametrize(
    "habit", ["ignores", "refuses-501", "refuses-400", "conflicts-once", "hides-missing"]
)
def test_the_first_write_stays(s3_server, s3_url, habit):
    with proxy(s3_server, habit) as server:
        store = open_store(s3_url, server.url)
        for key in ("one", "one-more", "on"):
            assert store.get(key) is None
            assert store.put_if_absent(key, b"first")
            assert not open_store(s3_url, server.url).put_if_absent(key, b"second")
            assert store.get(key) == b"first"


@pytest.mark.parametrize("habit", ["ignores", "refuses-501"])
def test_a_race_leaves_one_whole_write_that_stays(s3_server, s3_url, habit):
    contents = [bytes([number]) * 100_000 for number in range(4)]
    with proxy(s3_server, habit) as server, ThreadPoolExecutor(4) as pool:
        store = open_store(s3_url, server.url)
        won = list(pool.map(lambda content: store.put_if_absent("runs/0", content), contents))
        kept = store.get("runs/0")
        assert won[contents.index(kept)]
        assert not store.put_if_absent("runs/0", b"late")
        assert (store.keys("runs/"), store.get("runs/0")) == (["runs/0"], kept)


def test_a_write_whose_answer_is_lost_is_stored_once(s3_server, s3_url):
    with proxy(s3_server, "loses-an-answer") as server:
        store = open_store(s3_url, server.url)
        store.put_if_absent("runs/0", b"first")
        assert not server.habits
        assert (store.keys("runs/"), store.get("runs/0")) == (["runs/0"], b"first")


def test_two_runners_on_an_old_server_count_each_run_once(s3_server, s3_url, project):
    experiment = shell('echo "score: $$"', checkDeterminism=False)
    with proxy(s3_server, "ignores", "no-checksums") as server:
        # Such a server cannot settle a race for an experiment's first fingerprint.
        project.sweep(experiment, seeds=1)
        project.run("--store", s3_url, AWS_ENDPOINT_URL=server.url)
        project.sweep(experiment, seeds=6)
        options = ("--store", s3_url, "--out", project.folder.parent / "other")
        other = project.start(*options, AWS_ENDPOINT_URL=server.url)
        project.run("--store", s3_url, AWS_ENDPOINT_URL=server.url)
        output = other.communicate()[0]
    assert other.returncode == 0, output
    assert project.column("seed", int) == list(range(6))
    assert len(open_store(s3_url).keys("runs/")) == 6


@pytest.mark.parametrize("named_in", ["variable", "profile"])
def test_another_server_gets_no_newer_checksums(s3_server, s3_url, tmp_path, monkeypatch, named_in):
    large = tmp_path / "large"
    large.write_bytes(os.urandom(9 * 2**20))  # goes up in parts
    with proxy(s3_server, "no-checksums") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        if named_in == "profile":
            (tmp_path / "config").write_text(f"[default]\nendpoint_url = {server.url}")
            monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
            monkeypatch.delenv("AWS_ENDPOINT_URL")
        store = open_store(s3_url)
        assert store.put_if_absent("small", b"x")
        store.upload("large", large)
        store.download("large", tmp_path / "back")
        assert server.last_access_key
    assert (tmp_path / "back").read_bytes() == large.read_bytes()


def test_aws_keeps_its_checksums(s3_server, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config = s3_client.connect(None, untrusted=False).meta.config  # makes no request
    assert config.request_checksum_calculation == "when_supported"


def test_a_private_authority_is_trusted_only_by_its_bundle(
    s3_server, s3_url, tmp_path, monkeypatch
):
    certificate, key = self_signed(tmp_path)
    with proxy(s3_server, "no-checksums", tls=(certificate, key)) as server:
        with pytest.raises(StoreRefusal, match=r"not trusted.*store\.caBundle"):
            open_store(s3_url, server.url, untrusted=True).get("a")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert open_store(s3_url, server.url).put_if_absent("a", b"x")


@pytest.mark.parametrize("source", ["irsa", "pod-identity", "secret"])
def test_rotated_credentials_are_read_again(s3_server, s3_url, tmp_path, monkeypatch, source):
    token = tmp_path / "AWS_ACCESS_KEY_ID"
    (tmp_path / "AWS_SECRET_ACCESS_KEY").write_text("secret\n")
    with proxy(s3_server) as server:
        variables = {
            "irsa": {
                "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/lab",
                "AWS_WEB_IDENTITY_TOKEN_FILE": token,
                "AWS_ENDPOINT_URL_STS": server.url,
            },
            "pod-identity": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{server.url}/pod-identity",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token,
            },
            "secret": {"SEEDSWEEP_STORE_KEYS": tmp_path},
        }
        for name, value in variables[source].items():
            monkeypatch.setenv(name, str(value))
        if source != "secret":  # whose pod also has the keys that it started with
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
            monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        token.write_text("first")
        store = open_store(s3_url, server.url)
        store.put("a", b"x")
        assert server.last_access_key == "first"
        token.write_text("second")
        wait_for("the new key", lambda: store.get("a") and server.last_access_key == "second", 30)


def test_each_refusal_names_its_fix(s3_server, s3_url, tmp_path, monkeypatch):
    with pytest.raises(StoreRefusal, match="Create the bucket"):
        open_store("s3://no-such-bucket").get("a")
    (tmp_path / "file").touch()
    with proxy(s3_server, "read-only") as server, pytest.raises(StoreRefusal, match="may read, w"):
        open_store(s3_url, server.url).upload("a", tmp_path / "file")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreRefusal, match="Check AWS_ACCESS_KEY_ID"):
        open_store(s3_url).exists("a")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StoreRefusal, match="no credentials"):
        open_store(s3_url).get("a")


def test_a_server_that_is_down_is_no_refusal(s3_url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = open_store(s3_url, f"http://127.0.0.1:{closed.getsockname()[1]}", untrusted=True)
        with pytest.raises(StoreError, match="cannot reach") as failure:
            store.get("a")
    assert not isinstance(failure.value, StoreRefusal)


def test_an_untrusted_store_refuses_what_would_fill_its_memory(s3_url, monkeypatch):
    monkeypatch.setattr(s3, "MAX_UNTRUSTED_BYTES", 2)
    monkeypatch.setattr(s3, "MAX_UNTRUSTED_KEYS", 1)
    store = open_store(s3_url, untrusted=True)
    store.put("a/small", b"xx")
    assert (store.get("a/small"), store.keys("a/")) == (b"xx", ["a/small"])
    store.put("a/large", b"xxx")
    with pytest.raises(StoreError, match="a/large is too large"):
        store.get("a/large")
    with pytest.raises(StoreError, match="has over 1 keys"):
        store.keys("a/")


@pytest.mark.parametrize("before", [0, 5, 11, 12])
def test_emptied_folders_hide_no_entry(s3_url, monkeypatch, before):
    monkeypatch.setattr(s3, "PAGE_KEYS", 12)
    store = open_store(s3_url)
    kept = [f"sweeps/a/heartbeats/{n:02}" for n in range(before)]
    kept += ["sweeps/a/revisions/1", "sweeps/b/revisions/1", "sweeps/z/revisions/1"]
    emptied = [f"sweeps/{name}/i{n}/x" for name in "ab" for n in range(5)]
    emptied += [f"sweeps/c{n}/x" for n in range(15)]
    store.map(lambda key: store.put(key, b""), kept + emptied)
    store.delete_many(emptied)
    assert sorted(each.key for each in store.entries("sweeps/")) == kept
