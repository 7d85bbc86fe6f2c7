import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness.s3 import s3_server, s3_url  # noqa: F401
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.records import RunRecord
from seedsweep_core.store import holds, open_store
from seedsweep_core.store.proxy import ProxyStore


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    in_s3 = request.param == "s3"
    return open_store(request.getfixturevalue("s3_url") if in_s3 else tmp_path / "store")


@contextmanager
def through_the_courier(store):
    command, pipe = [sys.executable, "-m", "seedsweep.courier"], subprocess.PIPE
    variables = os.environ | {"SEEDSWEEP_STORE": store.url}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables) as courier:
        yield ProxyStore(courier.stdin, courier.stdout, lambda: "the courier has ended")


def test_keys_hold_their_bytes(store, tmp_path):
    assert (store.get("a/b"), store.exists("a/b"), store.keys("a/")) == (None, False, [])
    for key in ("a/b", "a/c/ü d", "ab/c"):
        store.put(key, b"old")
        store.put(key, key.encode())
    assert store.keys("a/") == ["a/b", "a/c/ü d"]
    assert store.map(store.get, ["a/b", "a/x"]) == [b"a/b", None]
    (tmp_path / "up").write_bytes(bytes(range(256)) * 40_000)
    store.upload("big", tmp_path / "up")
    store.download("big", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == (tmp_path / "up").read_bytes()
    with through_the_courier(store) as proxy:
        with pytest.raises(StoreError):
            proxy.download("absent", tmp_path / "down")
        blocks = list(proxy.blocks("big"))
    assert b"".join(blocks) == (tmp_path / "up").read_bytes() and max(map(len, blocks)) <= 2**20


def test_deleting_below_a_prefix_spares_its_neighbours(store):
    for key in ("a/b", "a/c/d", "ab/c"):
        store.put(key, b"x")
    store.delete_below("a/")
    assert (store.keys("a/"), store.keys("ab/")) == ([], ["ab/c"])


def test_of_racing_writers_one_wins(store):
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda n: store.put_if_absent("run", b"%d" % n), range(4)))
    assert sum(won) == 1
    assert not store.put_if_absent("run", b"late")
    assert store.get("run") == b"%d" % won.index(True)


def test_listing_goes_past_a_page(store):
    keys = [f"many/{number:04}" for number in range(1010)]
    store.map(lambda key: store.put(key, b"x"), keys)
    assert store.keys("many/") == keys
    with through_the_courier(store) as proxy:
        entries = sorted(proxy.entries(""))
        assert [(each.key, each.size) for each in entries] == [(key, 1) for key in keys]
        assert all(abs(each.modified - time.time()) < 600 for each in entries)
        proxy.delete_many(keys[1:50])
        assert proxy.get_many(keys[:52]) == [b"x", *[None] * 49, b"x", b"x"]
        with pytest.raises(StoreError, match="not a key inside"):
            proxy.entries("../")
        assert proxy.exists(keys[0])


def test_a_collector_gives_way_to_a_sweep_that_starts(store):
    def start():
        with holds.hold(store, waiting.put) as lease:
            with pytest.raises(holds.StoreBusy), holds.turn(store, patience=0):
                pass
            lease.narrow(b"its needs")
            with holds.turn(store, patience=0) as turn:
                return turn.may_remove()

    waiting = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        with holds.turn(store, patience=0) as turn:
            started = pool.submit(start)
            assert "Waiting for" in waiting.get(timeout=60)
            assert not turn.may_remove() and not started.done()
        assert started.result()
    assert not store.keys("holds/")


def test_the_keys_of_killed_processes_stop_counting(tmp_path):
    store = open_store(tmp_path)
    for kind, seconds in holds.LASTS_SECONDS.items():
        store.put(key := f"holds/{kind}-killed", b"")
        os.utime(tmp_path / key, (time.time() - seconds - 1,) * 2)
    with holds.hold(store, pytest.fail):
        pass
    with holds.turn(store, patience=0) as turn:
        assert turn.may_remove()


@pytest.mark.parametrize("key", ["../a", "/a", "a/../../b", "a//b", "a\\..\\..\\b"])
def test_no_key_leaves_the_store(store, key):
    with pytest.raises(ValueError, match="not a key inside"):
        store.put(key, b"")


def test_damaged_and_newer_records_are_named(store):
    store.put("damaged", b'{"seed": 1, "sta')
    store.put("newer", b'{"format": 2}')
    with pytest.raises(StoreError, match="damaged is damaged"):
        RunRecord.load(store, "damaged")
    with pytest.raises(StoreError, match="format 2; upgrade"):
        RunRecord.load(store, "newer")


def test_a_record_of_format_1_opens(store):
    store.put(
        "run",
        b'{"format":1,"seed":9223372036854775807,"status":"diverged","metrics":{"mae":null},'
        b'"series":{"val_loss":[0.1,null]},"seconds":1.5,"best_epoch":1,"parameters":9312,'
        b'"device":"cpu","environment":{"threads":1},"failure":null,"fingerprint":"f",'
        b'"host":"h","finished_at":"2027-01-02T10:00:00+00:00"}',
    )
    record = RunRecord.load(store, "run")
    assert (record.seed, record.series["val_loss"]) == (2**63 - 1, [0.1, None])


def test_refused_credentials_are_explained(s3_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="refused a request"):
        open_store(s3_url).keys("runs/")


@pytest.mark.parametrize("url", ["gs://bucket/x", "s3://", "s3:///x"])
def test_a_wrong_url_is_refused(url):
    with pytest.raises(InputError, match="s3://bucket/prefix"):
        open_store(url)
