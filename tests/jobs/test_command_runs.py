"""One run of a command, on this machine and through the driver of a pod, here a child process."""

import json
import os
import struct
import sys
from types import SimpleNamespace

import pytest
from tensorboardX.proto.event_pb2 import Event

from harness.driver import pod_launcher
from harness.project import shell, sweep_of
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import CommandTask
from seedsweep_core.spec import EnvVar, Metric
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.launch.base import Slot
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.prepare.planner import OnMachine, make_plan
from seedsweep_jobs.runner.commands.run import run_command
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.runner import Runner
from seedsweep_jobs.scores.from_files import FileReader

SECRETS = {"TOKEN": "hf_a/b+c'd9", "KEY": "-----BEGIN-----\nMIIEvQIBADAN\n", "OFFSET": "7"}


@pytest.fixture(scope="module", params=["local", "pod"])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my [project]")
    if request.param == "local":
        with pytest.MonkeyPatch.context() as patch:
            for name, value in SECRETS.items():
                patch.setenv(name, value)
            launcher = LocalLauncher(folder, folder / "run-dirs")
        yield launcher, folder
        launcher.close()
        return
    with pod_launcher(folder, **SECRETS) as launcher:
        yield launcher, folder


@pytest.fixture
def run(place, tmp_path):
    """A text is a shell script, which starts in $(run_dir)."""

    def run(command, metric=None, seed=0, retries=0, env=(), printed=None):
        if isinstance(command, str):
            command = ["sh", "-c", f'cd "$1"\n{command}', "sh", "$(run_dir)"]
        task = CommandTask(
            command=command,
            params={},
            env=list(env),
            timeout=None,
            retries=retries,
            runs_per_gpu=1,
            run_dir=f"{tmp_path}/[runs]",
        )
        metric = Metric(**{"name": "acc", "goal": "max"} | (metric or {"label": "acc"}))
        experiment = SimpleNamespace(task=task, metrics=[metric], fingerprint="f")
        return run_command(place[0], experiment, seed, Slot(1), False, printed)

    return run


def result(outcome):
    return outcome.failure.message if outcome.failure else outcome.metrics["acc"]


def tries(first, second):
    return f"if [ -e tried ]; then {second}; else : >tried; {first}; exit 1; fi"


CRASH = "(echo acc: 0.1; exit 3) 2>&1 | cat"


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", CRASH],
        ["/bin/bash", "--norc", "-o", "nounset", "-ec", CRASH],
        ["env", "A=1", "sh", "-c", CRASH],
        ["sh", "crash.sh"],
        ["./crash.sh"],
    ],
)
def test_a_pipe_hides_no_crash(run, place, command):
    script = place[1] / "crash.sh"
    script.write_text(f"#!/usr/bin/env bash\n{CRASH}\n")
    script.chmod(0o755)
    assert result(run(command)) == "the command exited with code 3"


@pytest.fixture
def scripts(place):
    """`dies` gives a score and raises, as Python would; `inner.sh` pipes it."""
    dies = "echo acc: 0.1; echo 'Traceback (most recent call last):' >&2; exit 1"
    for name, text in {"dies": dies, "inner.sh": "./dies 2>&1 | tee /dev/null"}.items():
        (place[1] / name).write_text(f"#!/bin/bash\n{text}\n")
        (place[1] / name).chmod(0o755)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "script",
    [
        "bash inner.sh",
        "sh inner.sh; echo done",
        "./inner.sh\necho exit $?",
        "for each in 1 2; do ./dies; done; echo acc: 1",
        "train() { ./dies; echo done; }; train",
        "echo acc: 0.1; sh -c 'kill -9 $$'; echo done",
        f"'{sys.executable}' -Sc 'print(\"acc: 0.1\"); raise MemoryError'; echo done",
    ],
)
def test_a_later_step_or_an_inner_script_hides_no_crash(run, scripts, shell, script):
    failure = run([shell, "-c", script]).failure
    assert failure.exit_code in (1, 137) and "failed-step" not in failure.log_tail
    assert script == "bash inner.sh" or "add `|| true`" in failure.message


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "script",
    [
        "./dies || echo acc: 1; echo done",
        "echo acc: 1; ./dies >/dev/null || true; echo done",
        "if ! bash inner.sh; then echo acc: 1; fi",
        "./dies; if [ $? -ne 0 ]; then echo acc: 1; fi",
        "./dies; code=$?; echo acc: $code",
        "mkdir .; echo | grep x; false; echo acc: $?",
        "set -eu; bash -c 'false; echo acc: 1$UNSET'",
    ],
)
def test_a_failure_that_is_handled_or_no_crash_does_no_harm(run, scripts, shell, script):
    assert result(run([shell, "-c", script])) == 1


def test_bash_still_reads_its_own_startup_file(run, tmp_path):
    (tmp_path / "startup").write_text("score=1")
    env = [EnvVar(name="BASH_ENV", value=f"{tmp_path}/startup")]
    assert result(run(["bash", "-c", ":; echo acc: $score"], env=env)) == 1


def test_a_sound_pipe_runs_as_before(run):
    assert result(run(r"{ yes || true; } | head -1; echo 'a\nacc: 0.5' | sed 1d")) == 0.5
    assert "`{ program || true; } | ...`" in result(run("echo acc: 1; yes | head -1"))


def test_a_pipe_is_refused_where_no_shell_could_see_a_crash(run, tmp_path):
    (tmp_path / "sh").write_text('#!/bin/sh\ncase "$*" in *pipefail*) exit 2;; esac; /bin/sh "$@"')
    (tmp_path / "sh").chmod(0o755)
    path = [EnvVar(name="PATH", value=str(tmp_path))]
    assert (
        "has no pipefail option" in run([f"{tmp_path}/sh", "-c", CRASH], env=path).failure.log_tail
    )
    assert result(run([f"{tmp_path}/sh", "-c", "false || echo acc: 1"], env=path)) == 1


BAR = """
import time, tqdm
bar = tqdm.tqdm(total=4, mininterval=0)
for step in range(3):
    bar.update()
    bar.set_postfix(acc=0.99 - step / 10, refresh={refresh})
time.sleep(0.02)
print("acc=0.5")
time.sleep(0.02)
"""


@pytest.mark.parametrize(("refresh", "merge"), [(True, ""), (False, ""), (True, "2>&1")])
def test_a_bar_that_is_left_open_is_not_the_score(run, refresh, merge):
    command = ["sh", "-c", f'"$0" -c "$1" {merge}', sys.executable, BAR.format(refresh=refresh)]
    assert result(run(command, {"label": "acc", "take": "best"})) == 0.5


def test_a_status_line_that_never_ends_is_not_the_score(run):
    assert result(run(r"printf '\racc: 1' >&2; echo acc: 2")) == 2
    assert result(run(r"printf 'acc: 1\r' >&2; echo acc: 2")) == 2
    assert result(run(r"printf '\racc: 1\racc: 3' >&2")) == 3


def test_a_file_of_a_crashed_try_is_not_the_retrys(run):
    outcome = run(tries("""echo '{"acc": 9}' >r""", ":"), {"file": "$(run_dir)/r"}, retries=1)
    assert result(outcome).endswith("what is there was left by an earlier try")


@pytest.mark.parametrize(
    ("first", "second", "best"),
    [
        (r"epoch,acc\n0,1\n1,9\n", r"'0,2\n1,3\n' >>", 3),
        (r"epoch,acc\n0,9\n1,8\n", r"'epoch,acc\n1,3\n' >>", 9),
        (r"epoch,acc\n0,1\n1,9\n", r"'1,3\n' >>", 3),
        (r'{"step": 0, "acc": 9}\n', r"""'{"step": 0, "acc": 3}' >>""", 3),
        ('{"acc": [9]}', """'{"acc": [9, 3]}' >""", 9),
        (r"acc\n1\n", "3 >>", 3),
        (r"acc\n9\n", "3 >>", "nothing shows whether this one resumed it"),
    ],
)
def test_an_earlier_try_counts_up_to_where_it_was_resumed(run, first, second, best):
    script = tries(f"printf '{first}' >log", f"sleep 0.01; printf {second}log")
    found = result(run(script, {"file": "$(run_dir)/log", "take": "best"}, retries=1))
    assert best in found if isinstance(best, str) else found == best


@pytest.mark.parametrize(
    ("earlier", "content", "values"),
    [
        ("acc\n0.9", "acc\n0.925", [0.925]),
        ("acc\n0.9", "acc\n0.9\n0.5", [0.5]),
        ("acc\n0.9\n", "acc\n0.9\n", [0.9]),
        ("step,acc\n0,0.9\n", "step,acc\n0,0.9\n1,0.5\n", [0.5]),
        ('{"acc": 1}', '{"acc": 1}{"acc": 2}', [2]),
        ('[{"acc": 9}]', '[{"acc": 9}, {"acc": 5}]', [5]),
        ('[{"acc": 9}]', '[{"acc": 8}, {"acc": 5}]', [8, 5]),
    ],
)
def test_a_run_gets_only_what_it_added_to_a_shared_file(place, earlier, content, values):
    launcher, folder = place
    (folder / "shared").write_text(earlier)
    os.utime(folder / "shared", (0, 0))
    found = FileReader(launcher, Metric(name="acc", goal="max", file="shared"), {"run_dir": "/r"})
    found.remember()
    (folder / "shared").write_text(content)
    series = found.series()
    assert (series.values or [series.score()]) == values


def version(folder, number, table):
    return f"mkdir -p {folder}/version_{number}; printf '{table}' >{folder}/version_{number}/m.csv"


@pytest.mark.parametrize("glob", ["logs/version_*/m.csv", "**/m.csv", "*/version_?/*.csv"])
def test_a_glob_finds_the_file_that_has_the_score(run, glob):
    script = version("logs", 0, r"loss\n1\n") + ";" + version("logs", 1, r"acc\n0.5\n")
    assert result(run(script, {"file": f"$(run_dir)/{glob}"})) == 0.5


def test_a_glob_gives_each_seed_its_own_file_or_names_the_rivals(run):
    metric = {"file": "logs/version_*/m.csv"}
    own = ["sh", "-c", version("logs", "$SEED", r"acc\n'$SEED'\n")]
    assert [result(run(own, metric, seed)) for seed in (10, 9)] == [10, 9]
    assert "left by an earlier run" in result(run("true", metric))
    both = ["sh", "-c", ";".join(version("logs", n, r"acc\n1\n") for n in (1, 2))]
    assert "(version_1/m.csv, version_2/m.csv); name one" in result(run(both, metric))


@pytest.fixture
def events(tmp_path):
    """Gives a shell command that puts a TensorBoard file of these steps and values in a folder."""
    times = iter(range(1, 100))

    def events(folder, *points):
        content = b""
        for step, value in points:
            summary = {"value": [{"tag": "acc", "simple_value": value}]}
            event = Event(wall_time=(time := next(times)), step=step, summary=summary)
            record = event.SerializeToString()
            content += struct.pack("<QI", len(record), 0) + record + bytes(4)
        file = tmp_path / f"events.out.tfevents.{100 - time}"  # So names say nothing of the order.
        file.write_bytes(content)
        return f"mkdir -p {folder}; cp '{file}' {folder}"

    return events


def test_tensorboard_values_count_in_the_order_of_their_writing(run, events):
    phases = events(".", (0, 1), (5, 2), (0, 3), (0, 4)) + ";" + events(".", (1, 5))
    assert run(phases, {"tag": "acc"}).series == {"acc": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize(("start", "series"), [(0, [4, 5]), (2, [1, 2, 4, 5])])
def test_tensorboard_values_of_a_crashed_try_count_only_if_resumed(run, events, start, series):
    crashed = events("version_0", (0, 1), (1, 2), (2, 9), (9, 9))
    script = tries(crashed, events("version_1", (start, 4), (start + 1, 5)))
    assert run(script, {"tag": "acc"}, retries=1).series == {"acc": series}


@pytest.mark.parametrize("folders", [["a/val", "b/val"], [".", "hparams"], ["a/val", "val"]])
def test_each_name_that_is_offered_for_a_tag_in_two_folders_works(run, events, folders):
    script = ";".join(events(folder, (0, number)) for number, folder in enumerate(folders))
    offered = result(run(script, {"tag": "acc"})).partition("name one of ")[2]
    tags = json.loads(offered.replace("'", '"'))
    assert [result(run(script, {"tag": tag}, seed)) for seed, tag in enumerate(tags, 1)] == [0, 1]


LEAK = """
import json, os, sys, urllib.parse
token = os.environ["TOKEN"]
print("key", os.environ["KEY"], repr(os.environ["KEY"]), json.dumps(token), repr(token + '"'))
print("url?t=" + urllib.parse.quote(token, safe=""), "offset 7, epoch 17", file=sys.stderr)
print("acc:", "x" * 480 + token)
"""


def test_secrets_are_masked_but_still_read(run, place):
    place[0].mask_variables(SECRETS)
    printed = []
    failure = run([sys.executable, "-c", LEAK], printed=printed.append).failure
    assert "offset ***, epoch 17" in failure.log_tail and "x***" in failure.message
    for text in (failure.message, failure.log_tail, "".join(printed)):
        assert "hf_" not in text and "MIIE" not in text
    assert "d9" not in run("echo $TOKEN; printf %03997d 0; exit 1").failure.log_tail
    assert result(run("echo acc: $OFFSET")) == 7


def test_predictions_are_stored_before_the_record_and_the_run_dir_goes(place, tmp_path):
    class Ordered(FolderStore):
        def put_if_absent(self, key, content):
            assert not key.startswith("runs/") or self.keys("predictions/")
            return super().put_if_absent(key, content)

    script = r'printf "PK\000\377" >"$1/predictions.npz"; echo score: 1'
    sweep = parse_sweep(sweep_of(shell(script, "$(run_dir)"), seeds=1, keepPredictions=True))
    plan = make_plan(sweep, store := Ordered(tmp_path), OnMachine(Workspace(tmp_path)))
    name = plan.experiments[0].fingerprint
    runner = Runner(store, plan, "a", place[0], Observer(), InputTracker())
    runner.run([SeedGroup(fingerprint=name, seeds=[0])])
    assert store.get(f"predictions/{name}/0.npz") == b"PK\0\xff"
    assert store.exists(f"runs/{name}/0.json")
