"""A sweep spelled on the command line, with no file."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_cli import one_line
from seedsweep_cli.main import main
from seedsweep_core.sweep_file import load_sweep
from seedsweep_core.values import as_text
from seedsweep_jobs.scores.from_output import labelled_numbers

SCRIPT = """
import sys
seed, lr = int(sys.argv[1]), float(sys.argv[2])
for epoch in range(3):
    print(f"epoch {epoch} loss {1 / (epoch + 1):.3f}")
print(f"test acc: {lr + seed / 100}")
"""
TRAIN = ["--", sys.executable, "Train_Net.py", "{seed}", "{lr}"]


@pytest.fixture
def run(project, monkeypatch, capsys):
    project.write("Train_Net.py", SCRIPT)
    monkeypatch.chdir(project.folder)

    def run(*words, expect=0, verb="run"):
        status = main([verb, *["--out", "out"] * (verb == "run"), *words])
        output = "".join(capsys.readouterr())
        assert status == expect, output
        return output

    return run


def test_the_saved_file_has_the_same_runs(run, project):
    options = ["-n", "2", "--metric", "test acc:max", "--vary", "lr=0.1,5e-1"]
    run(*options, "--save", "sweep.yaml", *TRAIN)
    assert project.column("test acc") == pytest.approx([0.1, 0.11, 0.5, 0.51])
    assert project.column("experiment", str)[::2] == ["Train_Net lr=0.1", "Train_Net lr=5e-1"]
    assert "train-net: 4 runs, 4 stored" in run("sweep.yaml")
    assert "4 stored" in run(*options, "--save", "sweep.yaml", *TRAIN)
    saved = Path("sweep.yaml").read_text()
    assert "exists and differs" in run(
        *options, "-n", "3", "--save", "sweep.yaml", *TRAIN, expect=2
    )
    assert Path("sweep.yaml").read_text() == saved


def test_without_a_metric_it_offers_the_numbers_and_stores_nothing(run):
    output = run("--vary", "lr=0.25", *TRAIN, expect=2)
    offered = [line.split() for line in output.partition("LAST VALUE\n")[2].splitlines()[:3]]
    assert offered == [["epoch", "2"], ["loss", "0.333"], ["test", "acc", "0.25"]]
    assert "--metric 'test acc:max'" in output
    assert not Path(".seedsweep").exists()


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("{'eval_loss': 0.5, 'eval_accuracy': '0.75'}", {"eval_loss": 0.5, "eval_accuracy": 0.75}),
        ("│   test_acc   │   0.91   │", {"test_acc": 0.91}),
        ("\r3/3 - 0s - accuracy: 0.8 - val/loss: 2e-3", {"accuracy": 0.8, "val/loss": 0.002}),
        ("Final test accuracy is tensor(0.9)", {"Final test accuracy": 0.9}),
        ("done at 12:30, saved to /tmp/x3", {}),
    ],
)
def test_labels_as_frameworks_print_them(printed, expected):
    assert labelled_numbers(printed + "\n") == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metric", "a:max", *TRAIN], "--vary lr=A,B"),
        (["--metric", "a", "--", "echo", "{seed}"], "a:min"),
        (["--metric", "a:max", "--vary", "x=1,2", "--", "echo", "{seed}"], "has no {x}"),
        (["--metric", "a:max", "--vary", "seed=1,2", "--", "echo"], "with -n"),
        (["--metric", "a:max", "--vary", "lr", *TRAIN], "as in lr=0.1,0.01"),
        (["--metric", "a:max", "--vary", "lr=1", "--vary", "lr=2", *TRAIN], "given twice"),
        (["--metric", "a:max", "-n", "0", "--", "echo"], "at least one seed"),
        (["--metric", "a:max", "--save", "../s.yaml", "--", "echo"], "in this folder"),
        (["sweep.yaml", "-n", "3"], "--seeds is for a sweep with no file"),
        (["sweep.yaml", "--", "echo"], "not both"),
        (["--", "sh", "-c", "exit 7"], "exited with code 7"),
        (["--", "echo", "hello"], "no labelled number"),
        (["--"], "no command"),
        (["-n", "3", "python", "train.py", "--seed", "{seed}"], "put `--` before your command"),
        ([], "give a sweep file"),
    ],
)
def test_mistakes_are_named(run, words, message):
    assert message in run(*words, expect=2)


def test_only_known_names_in_braces_are_replaced():
    words = ["${seed}", "{{seed}}", '{"a": 1}', "out/{seed}-{lr}", "print(f'{x}')"]
    assert one_line._with_placeholders(words, ["seed", "lr"]) == [
        *("${seed}", "{seed}", '{"a": 1}', "out/$(seed)-$(lr)", "print(f'{x}')")
    ]
    assert one_line._varied("x=[8,8],(1,2),,3") == ("x", ["[8,8]", "(1,2)", "", 3])


WORDS = st.sampled_from(["1.0", "1e-3", "007", "no", "y", "True", "null", "~", "1_0", "-0", "NaN"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(WORDS | st.floats().map(repr) | st.text("01.e-ny: #'\"é", min_size=1).map(str.strip))
def test_a_value_reaches_the_command_as_typed_also_from_the_saved_file(tmp_path_factory, text):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("saved"))
        words = ["--metric", "a:max", "--vary", f"x={text},other", "--save", "s.yaml"]
        assert main(["submit", "--dry-run", *words, "--", "echo", "{seed}", "{x}"]) == 0
        assert as_text(load_sweep(Path("s.yaml")).spec.experiments[0].matrix["x"][0]) == text


def test_submit_tells_seeds_from_the_namespace(run):
    words = ["-n", "team", "-n", "7", "--metric", "test acc:max", "--vary", "lr=1", "--image", "py"]
    output = run(*words, "--dry-run", "-o", "json", "--save", "s.yaml", *TRAIN, verb="submit")
    assert [*json.JSONDecoder().raw_decode(output)[0]["files"]] == ["Train_Net.py"]
    spec = load_sweep(Path("s.yaml")).spec
    assert (spec.seeds.count, spec.experiments[0].image) == (7, "py")
