"""What a pod keeps of $(run_dir), through its driver, here a child process."""

import os
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.driver import pod_launcher
from harness.project import shell, sweep_of
from seedsweep_core.errors import InputError, StoreError, StoreFull
from seedsweep_core.ledger import SeedGroup, read_runs
from seedsweep_core.records import RunLog
from seedsweep_core.run_files import MAX_FILES
from seedsweep_core.spec import KeepFiles
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.launch.base import Leftover
from seedsweep_jobs.launch.shared_folder import SharedFolder
from seedsweep_jobs.prepare.planner import OnMachine, make_plan
from seedsweep_jobs.reuse.rescoring import Rescorer
from seedsweep_jobs.runner import recorder
from seedsweep_jobs.runner.hooks import InputTracker
from seedsweep_jobs.runner.run_files import choose
from seedsweep_jobs.runner.run_logs import RunLogs
from seedsweep_jobs.runner.runner import Runner


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with pod_launcher(tmp_path_factory.mktemp("exchange")) as launcher:
        yield launcher


class Sweep:
    """Its script starts in $(run_dir)."""

    def __init__(self, pod, folder, script, store=FolderStore, seeds=1, run_dir=None, **keep):
        experiment = shell(f'cd "$1"; {script}', "$(run_dir)", runDir=run_dir)
        sweep = parse_sweep(sweep_of(experiment, seeds=seeds, keepFiles=keep))
        self.pod, self.store = pod, store(folder / "store")
        self.plan = make_plan(sweep, self.store, OnMachine(Workspace(folder)))
        self.fingerprint = self.plan.experiments[0].fingerprint

    def run(self, seeds=None, attempt="a"):
        """Each call is another pod."""
        runner = Runner(
            self.store, self.plan, attempt, self.pod, RunLogs(self.store), InputTracker()
        )
        runner.run([SeedGroup(fingerprint=self.fingerprint, seeds=seeds or self.plan.seeds)])
        return read_runs(self.store, self.plan, attempt)[0].records

    def stored(self, record):
        prefix = record.files.prefix
        return {key.removeprefix(prefix): self.store.get(key) for key in self.store.keys(prefix)}

    def seeds_with_files(self):
        return {int(key.split("/")[2]) for key in self.store.keys("files/")}

    def log(self):
        return RunLog.load(self.store, f"logs/{self.fingerprint}/0.json").since(0)


def reasons(record):
    return {each.name: each.reason for each in record.files.left_out}


ODD_FILES = r"""
mkdir -p 'a b/.c' && printf '\000\377\n\000' >'a b/.c/é*.bin' && : >-empty && echo x >..dots
echo x >'back\slash'; echo x >"$(printf 'not\377utf8')"; echo x >"$(printf 'two\nlines')"
ln -s "$OUTSIDE" folder-link; ln -s "$OUTSIDE/key" file-link; ln -s . loop; mkfifo pipe
head -c 2000 /dev/zero >large; echo score: 1
"""


@pytest.mark.parametrize("on_a_volume", [False, True])
def test_plain_files_are_kept_and_all_else_is_named(pod, tmp_path, on_a_volume):
    (tmp_path / "key").write_text("secret")
    script, volume = f"OUTSIDE={tmp_path}{ODD_FILES}", str(tmp_path / "[volume]")
    sweep = Sweep(pod, tmp_path, script, run_dir=volume if on_a_volume else None, maxSize="1Ki")
    [record] = sweep.run()
    assert record.files.prefix.startswith(f"files/{sweep.fingerprint}/0/")
    assert sweep.stored(record) == {"a b/.c/é*.bin": b"\0\xff\n\0", "-empty": b"", "..dots": b"x\n"}
    assert record.files.kept == {"a b/.c/é*.bin": 4, "-empty": 0, "..dots": 2}
    assert reasons(record) == {
        "large": "size",
        "pipe": "unreadable",
        **dict.fromkeys(["back\\slash", "not\ufffdutf8", "two lines"], "name"),
        **dict.fromkeys(["folder-link", "file-link", "loop"], "link"),
    }
    assert "score: 1\nseedsweep: not kept: large (2.0 KiB): over `keepFiles.maxSize`" in sweep.log()
    assert bool(record.run_dir and Path(record.run_dir, "large").exists()) == on_a_volume
    assert not [*pod.run_dirs.glob(f"{sweep.fingerprint}/*")]


def test_the_runner_itself_follows_no_link(tmp_path):
    shared, private = tmp_path / "shared", tmp_path / "private"
    for folder in (shared, private):
        folder.mkdir()
        (folder / "key").write_text(folder.name)
    (shared / "folder").symlink_to(private)
    (shared / "file").symlink_to(private / "key")
    os.mkfifo(shared / "pipe")
    folder = SharedFolder(shared)
    with folder.open(f"{shared}/key") as file:
        assert file.read() == b"shared"
    for path in ("folder/key", "file", "pipe", "../private/key", private / "key", "."):
        with pytest.raises(OSError):
            folder.open(str(shared / path))
    with pytest.raises(OSError):
        next(folder.walk(f"{shared}/folder"))


def test_each_try_has_its_own_files_and_the_record_comes_last(pod, tmp_path):
    class Ordered(FolderStore):
        def upload(self, key, file):
            assert not self.keys("runs/")
            super().upload(key, file)

    script = f"[ -e {tmp_path}/fixed ] || {{ echo 1 >dump; exit 1; }}; echo 2 >model; echo score: 1"
    sweep = Sweep(pod, tmp_path, script, Ordered)
    [failed] = sweep.run()
    (tmp_path / "fixed").touch()
    [ok] = sweep.run(attempt="b")
    assert (failed.status, sweep.stored(failed)) == ("failed", {"dump": b"1\n"})
    assert (ok.status, sweep.stored(ok)) == ("ok", {"model": b"2\n"})


BY_SEED = """echo $SEED >model
case $SEED in 0) exit 1 ;; 1) echo score: nan ;; *) echo score: $((SEED * 7 % 11)) ;; esac"""


@pytest.mark.parametrize(
    ("runs", "kept"), [("all", {0, 1, 2}), ("failed", {0, 1}), ("none", set())]
)
def test_runs_are_chosen_by_their_outcome(pod, tmp_path, runs, kept):
    sweep = Sweep(pod, tmp_path, BY_SEED, seeds=3, runs=runs)
    records = sweep.run()
    assert sweep.seeds_with_files() == kept
    assert all(reasons(each) == {"model": "runs"} for each in records if each.seed not in kept)


@pytest.mark.parametrize("case", range(3))
def test_only_the_extremes_remain_however_pods_share_the_seeds(pod, tmp_path, case):
    sweep = Sweep(pod, tmp_path, BY_SEED, seeds=12, runs="extremes")
    seeds, pods = random.Random(case).sample(range(12), 12), (1, 3, 12)[case]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sweep.run, [seeds[n::pods] for n in range(pods)]))
    assert sweep.seeds_with_files() == {0, 1, 11, 3}  # Their scores are 0 and 10.


def test_extremes_spares_what_another_setting_kept(pod, tmp_path):
    first = Sweep(pod, tmp_path, BY_SEED, seeds=[2, 4, 6])
    first.run()
    second = Sweep(pod, tmp_path, BY_SEED, seeds=[2, 4, 6, 7, 11, 3], runs="extremes", maxSize=99)
    assert second.fingerprint == first.fingerprint
    second.run()
    assert second.seeds_with_files() == {2, 4, 6, 11, 3}


def test_a_large_file_is_never_in_memory(pod, tmp_path):
    sweep = Sweep(pod, tmp_path, "head -c 30000000 /dev/zero >model; echo score: 1")
    tracemalloc.start()
    try:
        [record] = sweep.run()
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert (sweep.store.root / record.files.prefix / "model").stat().st_size == 30_000_000


def test_files_outlast_an_outage(pod, tmp_path, monkeypatch):
    class Restarting(FolderStore):
        outages = 3

        def upload(self, key, file):
            self.outages -= 1
            if self.outages >= 0:
                raise StoreError("cannot reach it")
            super().upload(key, file)

    monkeypatch.setattr(recorder, "RETRY_PAUSES", [0] * 8)
    sweep = Sweep(pod, tmp_path, "echo 1 >model; echo score: 1", Restarting)
    assert sweep.stored(*sweep.run()) == {"model": b"1\n"}


@pytest.mark.parametrize(
    ("room", "kept"), [(9000, {"notes"}), (20_100, set()), (30_000, {"notes", "model"})]
)
def test_a_full_store_loses_files_and_not_the_score(pod, tmp_path, monkeypatch, room, kept):
    class Small(FolderStore):
        def _admit(self, size):
            if sum(each.size for each in self.entries("files/")) + size > room:
                raise StoreFull("no room")

        def upload(self, key, file):
            self._admit(file.stat().st_size)
            super().upload(key, file)

        def put_if_absent(self, key, content):
            self._admit(len(content))
            return super().put_if_absent(key, content)

    monkeypatch.setattr(recorder, "RETRY_PAUSES", [0 if not kept else 600])
    script = "echo 1 >notes; head -c 20000 /dev/zero >model; echo score: 1"
    sweep = Sweep(pod, tmp_path, script, Small)
    [record] = sweep.run()
    assert record.metrics == {"score": 1}
    assert sweep.stored(record).keys() == record.files.kept.keys() == kept
    assert reasons(record) == dict.fromkeys({"notes", "model"} - kept, "store")


def test_a_name_in_the_log_does_not_pass_for_a_score(pod, tmp_path):
    sweep = Sweep(pod, tmp_path, ": >acc=0.1.ckpt; echo acc 0.9; echo score: 1", runs="none")
    [record], [before] = sweep.run(), sweep.plan.experiments
    edited = shell(":", metrics=[{"name": "acc", "goal": "max", "label": "acc"}])
    plan = make_plan(parse_sweep(sweep_of(edited)), sweep.store, OnMachine(Workspace(tmp_path)))
    assert "acc=0.1" in sweep.log()
    again = Rescorer(sweep.store, None)(record, before.ingredients, plan.experiments[0])
    assert again.metrics == {"acc": 0.9}


def kept_of(found, **rules):
    return {file.name for file, why in choose(found, KeepFiles(**rules)).items() if not why}


@pytest.mark.parametrize(
    ("globs", "kept"),
    [
        (["*.ckpt"], {"a.ckpt", "tmp/b.ckpt"}),
        (["*.ckpt", "!tmp/**"], {"a.ckpt"}),
        (["*.ckpt", "!tmp/"], {"a.ckpt"}),
        (["!tmp/"], {"a.ckpt", "logs/0/events"}),
        (["!*.ckpt"], {"logs/0/events"}),
        (["logs/", "!events"], set()),
        (["logs"], {"logs/0/events"}),
    ],
)
def test_globs(globs, kept):
    found = [Leftover(name, "file", 1) for name in ("a.ckpt", "tmp/b.ckpt", "logs/0/events")]
    assert kept_of(found, globs=globs) == kept


def test_the_latest_checkpoint_is_kept_beside_a_crowd_of_small_files():
    checkpoints = [Leftover(f"{n}.ckpt", "file", 50_000 + n, modified=n) for n in range(9)]
    images = [Leftover(f"data/{n}.png", "file", 1) for n in range(3000)]
    kept = kept_of([*checkpoints, *images, Leftover("events", "file", 900)], maxSize=60_000)
    assert len(kept) == MAX_FILES
    assert {name for name in kept if "png" not in name} == {"8.ckpt", "events"}


def test_the_limit_holds_and_nothing_that_fits_is_left_out():
    for rng in map(random.Random, range(200)):
        sizes = {str(n): int(2 ** rng.uniform(0, 20)) for n in range(rng.randrange(1, 12))}
        found, limit = [Leftover(k, "file", v) for k, v in sizes.items()], rng.randrange(1, 2**19)
        kept = kept_of(found, maxSize=limit)
        room = limit - sum(sizes[name] for name in kept)
        assert room >= 0 and all(sizes[name] > room for name in sizes.keys() - kept)


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("none", "give its fields"),
        ({"maxSize": "lots"}, "'lots' is not a size"),
        ({"maxSize": 0}, "maxSize"),
        ({"globs": ["$(run_dir)/*.ckpt"]}, "has a placeholder"),
        ({"globs": ["!"]}, "globs"),
    ],
)
def test_a_wrong_setting_is_explained(keep, message):
    with pytest.raises(InputError, match=message):
        parse_sweep(sweep_of(shell(":"), keepFiles=keep))
