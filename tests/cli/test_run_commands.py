"""`seedsweep run` with users' own programs."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from harness.polling import wait_for
from harness.project import SCORE, is_alive, shell
from harness.tools import REPO


def from_file(path, **fields):
    return [{"name": "score", "goal": "max", "file": path, **fields}]


@pytest.mark.parametrize(
    ("example", "metric", "low", "high"),
    [
        ("sklearn", "accuracy", 0.85, 1),
        ("pytorch", "accuracy", 0.7, 1),
        ("keras", "val_mae", 35, 60),
    ],
)
def test_the_example_scripts(project, example, metric, low, high):
    shutil.copytree(REPO / "examples/scripts" / example, project.folder, dirs_exist_ok=True)
    assert "seedsweep" not in (project.folder / "train.py").read_text()
    sweep = (project.folder / "sweep.yaml").read_text()
    count = yaml.safe_load(sweep)["spec"]["seeds"]["count"]
    project.write("sweep.yaml", sweep.replace(f"count: {count}", "count: 2"))
    path = f"{sys.prefix}/bin:/usr/bin:/bin"  # Another `python` would give new runs.
    project.call("run", PATH=path)
    scores = project.column(metric)
    assert all(low < score <= high for score in scores)
    assert len(set(scores)) > 1
    assert " 0 to train" in project.call("plan", PATH=path)


def test_arguments_and_variables_arrive_as_they_are(project):
    awkward = "it's $HOME `id` $(seed) ;* é\n"
    project.write(
        "show.py",
        """
        import json, os, sys
        seen = [sys.argv[1:], os.environ["SEED"], os.environ["MINE"], os.environ["TOKEN"]]
        json.dump(seen, open(sys.argv[1] + "/seen", "w"))
        json.dump({"score": 1}, open(os.environ["SEEDSWEEP_RESULT"], "w"))
        """,
    )
    words = ["$(run_dir)", "--model=$(model)", "$(lr)", 10, 1.0, "$$(seed)", "s$(seed)", ""]
    env = [{"name": "MINE", "value": "$(lr)!"}, {"name": "TOKEN", "valueFrom": {"a": "b"}}]
    experiment = {
        "command": [sys.executable, "show.py", *words],
        "params": {"model": awkward, "lr": 1e-5},
        "env": env,
        "metrics": [{"name": "score", "goal": "max"}],
    }
    project.sweep(experiment, seeds=[2**62])
    assert "TOKEN has `valueFrom`" in project.run(expect=2)
    project.run(TOKEN="secret")
    (file,) = (project.folder / ".seedsweep/run-dirs").rglob("seen")
    arguments = [str(file.parent), f"--model={awkward}", "1e-05", "10", "1", "$(seed)", f"s{2**62}"]
    assert json.loads(file.read_text()) == [[*arguments, ""], str(2**62), "1e-05!", "secret"]


def test_tensorboard_scalars_of_both_frameworks(project):
    project.write(
        "log.py",
        """
        import sys, tensorboardX, tensorflow as tf
        writer = tensorboardX.SummaryWriter(sys.argv[1] + "/plain")
        for step, value in enumerate([0.25, 0.75, 0.5]):
            writer.add_scalar("test/acc", value, step)
            for name, offset in [("train", 10), ("validation", 20)]:
                with tf.summary.create_file_writer(f"{sys.argv[1]}/{name}").as_default():
                    tf.summary.scalar("loss", value + offset, step)
        writer.close()
        """,
    )
    metrics = [
        {"name": "acc", "goal": "max", "tag": "test/acc", "take": "best"},
        {"name": "loss", "goal": "min", "tag": "validation/loss"},
    ]
    command = [sys.executable, "log.py", "$(run_dir)"]
    unclear = {"name": "unclear", "command": command, "metrics": [metrics[1] | {"tag": "loss"}]}
    project.sweep({"command": command, "metrics": metrics}, unclear, seeds=1)
    assert "name one of ['train/loss', 'validation/loss']" in project.call("run", expect=1)
    (record,) = project.records()
    assert record["metrics"] == {"acc": 0.75, "loss": 20.5}
    assert record["series"]["acc"] == [0.25, 0.75, 0.5]


def test_seeds_that_write_one_file_never_get_each_others_score(project):
    overwrite = 'if [ $SEED != 3 ]; then echo "{\\"score\\": $SEED}" >r.json; fi; sleep 0.1'
    append = "[ -e log.csv ] || echo score >log.csv; echo $((9 - SEED)) >>log.csv; sleep 0.1"
    project.sweep(
        shell(overwrite, name="overwrite", metrics=from_file("r.json")),
        shell(append, name="append", metrics=from_file("log.csv", take="best")),
        seeds=5,
    )
    assert "did not write r.json" in project.call("run", "--workers", "4", expect=1)
    assert project.column("score") == [0, 1, 2, None, 4, 9, 8, 7, 6, 5]


def test_failures_explain_themselves_and_only_they_are_retried(project):
    script = """
        echo "$SEED" >>calls
        echo "score: $SEED"
        if [ $SEED = 1 ] && [ ! -e ../mended ]; then printf 'out of \\377luck\\n' >&2; exit 7; fi
        if [ $SEED = 2 ]; then echo "score: nan"; fi
    """
    project.sweep(shell(script, retries=1))
    output = project.call("run", expect=1)
    assert "seed 1 failed: the command exited with code 7" in output and "| out of" in output
    assert project.column("status", str) == ["ok", "failed", "diverged"]
    assert "out of \ufffdluck" in (project.out / "report.html").read_text()
    project.write("../mended", "")
    project.call("run")
    assert project.column("status", str) == ["ok", "ok", "diverged"]
    assert sorted((project.folder / "calls").read_text().split()) == ["0", "1", "1", "1", "2"]


def test_hopeless_experiments_stop_and_others_go_on(project):
    missing = {"name": "missing", "command": ["no-such-program"], "metrics": [SCORE]}
    project.sweep(
        shell("echo accuracy 0.9"), missing, shell("echo score: $SEED", name="b"), seeds=50
    )
    output = project.call("run", "--workers", "2", expect=1)
    assert "matched nothing in the output\n  | accuracy 0.9" in output
    assert "No such file or directory: 'no-such-program'" in output
    assert 10 <= len(project.records("failures")) <= 12
    assert project.column("score")[100:] == list(range(50))


def test_a_flood_of_output_does_no_harm(project):
    flood = "head -c 600000000 /dev/zero; yes epoch done | head -c 300000000 >&2"
    project.sweep(shell(f"{flood}; printf '\\r\\033[1mscore: 5\\033[0m'"), seeds=1)
    process, peak = project.start(), 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0 and project.column("score") == [5]
    assert peak < 300 * 2**20


LINGERS = "setsid sleep 300 & echo $! >>pids; (trap '' TERM; sleep 300) & echo $! >>pids;"


def lingering(project):
    return [pid for pid in map(int, (project.folder / "pids").read_text().split()) if is_alive(pid)]


def test_a_process_that_detaches_itself_ends_with_its_run(project):
    alive = "$(cat /proc/$(cat pid || echo none)/environ | wc -c)"
    detach = "setsid sleep 300 >/dev/null 2>&1 & echo $! >pid; sleep 1"
    project.sweep(shell(f"sleep 0.2; echo score: {alive}; {detach}"), seeds=2)
    project.run("--workers", "1")
    assert project.column("score") == [0, 0]


@pytest.mark.parametrize("ending", ["echo score: 1", "echo started; sleep 300"])
def test_an_exit_or_a_time_out_leaves_no_child(project, ending):
    project.sweep(shell(LINGERS + ending, timeout="2s"), seeds=1)
    output = project.run(expect=int("sleep" in ending))
    assert ("time limit of 2 s\n  | started" in output) == ("sleep" in ending)
    assert not lingering(project)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_leaves_no_child_and_no_failure_and_the_script_resumes(project, how):
    script = f'[ -e "$1/checkpoint" ] && exec echo score: 1; {LINGERS} : >"$1/checkpoint"; wait'
    project.sweep(shell(script, "$(run_dir)"), seeds=1)
    process = project.start()
    wait_for("the script to start", lambda: list(project.folder.rglob("checkpoint")), every=0.02)
    assert len(lingering(project)) == 2
    process.send_signal(how)
    process.communicate()
    wait_for("every child to end", lambda: not lingering(project), every=0.02)
    assert not project.records("failures")
    project.call("run")


def test_shards_fill_one_store(project):
    project.sweep(shell("echo $SEED >>calls; echo score: $SEED"), seeds=10)
    assert "6 runs of other shards" in project.call("run", "--shard", "0/3")
    for process in [project.start("--shard", f"{index}/3") for index in (1, 2)]:
        process.communicate()
        assert process.returncode == 0
    assert project.column("score") == list(range(10))
    assert len((project.folder / "calls").read_text().split()) == 10
    assert "0 to N - 1" in project.run("--shard", "3/3", expect=2)


def test_the_last_shard_reports_what_failed_in_another(project):
    project.sweep(shell('[ $SEED = 0 ] && [ -z "$SLURM_MENDED" ] && exit 1; echo score: $SEED'))
    project.call("run", "--shard", "0/2", expect=1)
    project.call("run", "--shard", "1/2")
    assert project.column("status", str) == ["failed", "ok", "ok"]
    project.call("report")
    assert project.column("status", str) == ["failed", "ok", "ok"]
    project.run("--shard", "0/2", SLURM_MENDED="1")
    assert project.column("score") == [0, 1, 2]


def test_an_ignored_seed_and_a_script_that_does_not_repeat_are_called_out(project):
    project.sweep(
        shell("echo score: 0.9", name="constant"),
        shell("echo score: $$", name="noisy", checkDeterminism=True),
        seeds=6,
    )
    output = project.call("run")
    assert "ignor" in output
    (repeat,) = project.records("repeats")
    assert f"{repeat['metrics']['score']:.0f}" in output.replace(",", "")
    assert "training is not deterministic" in output


def test_a_switch_that_is_off_is_no_argument_but_an_empty_value_is(project):
    count = [sys.executable, "-c", "import sys; print('Arguments =', len(sys.argv) - 1)"]
    experiment = {
        "command": [*count, "$(switch)", "--suffix", "$(suffix)"],
        "matrix": {"switch": ["--augment", ""], "suffix": ["v2", ""]},
        "metrics": [{"name": "score", "goal": "max", "label": "arguments"}],
    }
    project.sweep(experiment, seeds=1)
    project.call("run")
    scores = dict(zip(project.column("experiment", str), project.column("score"), strict=True))
    assert all(score == 2 + ("--augment" in name) for name, score in scores.items())
    assert len(scores) == 4


def test_a_secret_that_any_experiment_prints_is_kept_nowhere(project):
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    leak = 'echo "401 for $TOKEN" >&2; echo "score: $TOKEN"'
    project.sweep(shell(leak, name="a", env=env), shell(f"{leak}; exit 1", name="b"), seeds=1)
    output = project.run(expect=1, TOKEN="hunter2-hunter2")
    assert output.count("| 401 for ***") == 2 and "hunter2" not in output
    assert "401 for ***" in (project.out / "report.html").read_text()
    files = filter(Path.is_file, project.folder.rglob("*"))
    assert not [file for file in files if b"hunter2" in file.read_bytes()]


def test_ctrl_c_stops_a_sweep_whichever_thread_receives_it(project):
    """The kernel may pick a worker, and a command that is just starting gets it too."""
    script = ": >started; until [ -e stop ]; do sleep 0.01; done; kill -INT $$"
    project.sweep(shell(script), seeds=2)
    process = project.start("--workers", "1")
    wait_for("the script to start", (project.folder / "started").exists, every=0.02)
    (project.folder / "stop").touch()
    time.sleep(0.1)
    worker = next(each.id for each in psutil.Process(process.pid).threads()[1:])
    os.kill(worker, signal.SIGINT)  # Linux prefers the thread that is named.
    assert "Stopped." in process.communicate(timeout=20)[0]
    assert process.returncode == 130 and not project.records("failures")
