"""The runner stores checkpoints now and then, and leaves none behind."""

import io

import pytest

from harness.polling import wait_for
from seedsweep_core.errors import StoreError
from seedsweep_core.store import open_store
from seedsweep_jobs.runner import checkpoints as module


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def keeper(store, tmp_path):
    (tmp_path / "own").mkdir()
    return module.Checkpoints(store, tmp_path / "own", may_save=lambda: True)


def give(keeper, seed, content, size=None):
    keeper.receive(("f", seed), io.BytesIO(content), size or len(content))


def test_the_latest_whole_one_is_stored_without_a_stop(keeper, store, monkeypatch, tmp_path):
    monkeypatch.setattr(module, "SAVE_EVERY_SECONDS", 0.01)
    give(keeper, 1, b"old")
    give(keeper, 1, b"new")
    give(keeper, 1, b"cut", size=10)
    with keeper:
        assert wait_for("it", lambda: store.get("checkpoints/f/1.npz"), every=0.01) == b"new"
        keeper.discard(("f", 1))
    assert store.keys("checkpoints/") == [*(tmp_path / "own").iterdir()] == []


def test_one_is_kept_while_the_store_is_down(keeper, store, monkeypatch):
    def refuse(*_):
        raise StoreError("down")

    give(keeper, 1, b"state")
    with monkeypatch.context() as outage:
        outage.setattr(store, "upload", refuse)
        keeper.save()
    keeper.save()
    assert store.get("checkpoints/f/1.npz") == b"state"


def test_those_of_runs_that_others_finished_are_removed(keeper, store):
    for key in ("checkpoints/f/1.npz", "checkpoints/f/2.npz", "runs/f/1.json", "runs/f/3.json"):
        store.put(key, b"")
    keeper.survey("f")
    give(keeper, 3, b"late")
    keeper.save()
    assert store.keys("checkpoints/") == ["checkpoints/f/2.npz"]
