"""A command that fails by one of the usual slips says how to mend it."""

from types import SimpleNamespace

import pytest

from harness.project import SCORE
from seedsweep_core.plan import CommandTask
from seedsweep_core.spec import Metric
from seedsweep_jobs.launch.base import Slot
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.runner.commands.run import run_command


@pytest.fixture(scope="module")
def failure_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "train.py").write_text("")
    launcher = LocalLauncher(folder, folder / "run-dirs")

    def run(command, metric=SCORE):
        task = CommandTask(
            command=command,
            params={"lr": 0.1, "switch": ""},
            env=[],
            timeout=None,
            retries=0,
            runs_per_gpu=1,
            run_dir=None,
        )
        experiment = SimpleNamespace(task=task, metrics=[Metric(**metric)], fingerprint="f")
        return run_command(launcher, experiment, 7, Slot(1), repeat=False).failure.message

    yield run
    launcher.close()


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (["train.py"], "'train.py'. Put its interpreter first, as in [python, train.py]"),
        (
            ["./train.py"],
            "denied: './train.py'. Put its interpreter first, as in [python, ./train.py]",
        ),
        (["python train.py $(seed)"], "as an item of the list, and variables under `env`"),
        (["absent"], "No such file or directory: 'absent'"),
        (["false", "--seed", "$SEED"], "It got '$SEED' as text; write $(seed) for the value"),
        (["false", "--lr=${lr}"], "write $(lr) for the value"),
        (["false", "{seed}"], "write $(seed) for the value"),
        (["false", "--seed $(seed)"], "put a comma between the two"),
        (["false", "$(switch)"], "under `matrix`, as in ['--augment', '']"),
        (["false", "|", "tee"], "so it got '|' as text; use [sh, -c, '...']"),
        (["sh", "-c", "echo $SEED | false", "$(seed)", "$HOME"], "exited with code 1"),
        (["echo", "Score: 1"], "It would match if upper and lower case were ignored"),
        (["echo", "score: high"], "which is not a number"),
        (["echo", "loss: 1"], "matched nothing in the output"),
    ],
)
def test_a_slip_in_the_command(failure_of, command, ending):
    assert failure_of(command).endswith(ending)


def test_a_file_that_is_elsewhere_is_named(failure_of):
    metric = {"name": "score", "goal": "max", "file": "r.json"}
    message = failure_of(["touch", "$(run_dir)/r.json"], metric)
    assert message == "score: the command did not write r.json; it wrote $(run_dir)/r.json"


def test_a_label_that_lacks_words_gets_them(failure_of):
    metric = {"name": "score", "goal": "max", "label": "test acc"}
    message = failure_of(["echo", "epoch 3, Test_Accuracy (top-1): 0.9"], metric)
    assert message.endswith("as in `label: Test_Accuracy (top-1)`")


def test_a_mistyped_label_gets_the_nearest_that_was_printed(failure_of):
    metric = {"name": "score", "goal": "max", "label": "test accuracy"}
    message = failure_of(["printf", r"loss: 0.1\ntest acc: 0.9\n"], metric)
    assert message.endswith("matched nothing in the output. Did you mean 'test acc'?")
