"""Data sets from an .npz with any arrays, from a function, and from a CSV table of samples."""

import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.project import sweep_of
from seedsweep_cli.cluster.bundle import gather
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.datasets.finder import DataFinder
from seedsweep_jobs.datasets.options import DataOptions
from seedsweep_jobs.datasets.preprocessing import Preprocessor
from seedsweep_jobs.datasets.readers.splits import split_of
from seedsweep_jobs.prepare.planner import OnCluster, make_plan
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot

ROWS = np.arange(60)


@pytest.fixture
def prepare(tmp_path):
    """Returns what was prepared, its staged arrays, and its split."""
    store = open_store(tmp_path / ".store")

    def prepared(location, content=None, named=True, **options):
        if isinstance(content, dict):
            np.savez(tmp_path / location, **content)
        elif content:
            (tmp_path / location).write_text(content, "utf-8", newline="")
        preprocessor = Preprocessor(DataFinder(store, tmp_path, None, tmp_path), write=True)
        data = preprocessor.dataset(location, DataOptions(**options), named)
        files = (store.root / layout.data_key(each) for each in (data.digest, data.split))
        return data, *(dict(np.load(file)) for file in files)

    return prepared


def order_of(split):
    return np.concatenate([split["train"], split["val"], split["test"]])


def test_any_arrays_keep_their_names_values_and_kinds(prepare):
    source = {
        "T": ROWS * 100.0,
        "tokens": np.stack([ROWS, ROWS + 1], 1).astype(np.uint16),
        "pixels": np.ones((60, 4, 4, 3), np.uint8),
        "mask": ROWS % 2 == 0,
        "site": np.where(ROWS < 9, "oslo", "bergen"),
    }
    data, arrays, split = prepare("a.npz", source | {"size": 3})
    assert (data.problem, data.borders) == ("own", (42, 48, 60))
    assert "needs arrays x and y" in str(arrays["needs_loss"])
    assert data.notes[0].endswith("so not size")
    kinds = dict(zip(source, [np.float32, np.int64, np.uint8, bool, np.int64], strict=True))
    for name, values in (source | {"site": ROWS < 9}).items():
        assert arrays[f"named/{name}"].dtype == kinds[name]
        np.testing.assert_array_equal(arrays[f"named/{name}"], values[order_of(split)])


def test_x_and_y_come_both_scaled_and_as_they_are(prepare):
    source = {"x": np.stack([ROWS, ROWS**2], 1) + 0.5, "y": ROWS % 3 + 1, "names": ["a", "b"]}
    plain, before, _ = prepare("a.npz", source, named=False)
    data, arrays, split = prepare("a.npz")
    assert (plain.problem, data.problem) == ("classify", "classify")
    assert arrays.keys() == {*before, "named/x", "named/y"}
    np.testing.assert_array_equal(arrays["inputs"], before["inputs"])
    np.testing.assert_array_equal(arrays["named/x"], source["x"][order_of(split)])
    np.testing.assert_array_equal(arrays["named/y"], split["classes"][arrays["targets"]])


def test_given_splits_are_kept_with_targets_per_token(prepare):
    tokens = ROWS[:, None] + np.arange(5)
    parts = {"train": tokens[:40], "valid": tokens[40:45], "test": tokens[45:]}
    source = {f"{n}_{split}": part + (n == "y") for split, part in parts.items() for n in "xy"}
    data, arrays, split = prepare("a.npz", source)
    assert (data.problem, data.borders) == ("own", (40, 45, 60))
    np.testing.assert_array_equal(arrays["named/y"], tokens + 1)
    np.testing.assert_array_equal(split["test"], np.arange(15))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": ROWS, "b": ROWS[:9]}, "a has 60 rows, b has 9"),
        ({"a_train": ROWS, "b_train": ROWS, "a_test": ROWS}, "has a_test, but no b_test"),
        ({"a_test": ROWS}, "no a_train"),
        ({"a_train": ROWS, "a_test": ROWS / 2}, "a_train and a_test differ"),
        ({"a": 1}, "no array with a row per sample"),
        ({"a": ROWS.astype("M8[D]")}, "save it as numbers"),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(prepare, source, message):
    with pytest.raises(InputError, match=message):
        prepare("a.npz", source)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(20, 200), st.none() | st.integers(1, 9), st.none() | st.integers(1, 9))
def test_every_row_is_in_one_split(train, validation, test):
    count = train + (validation or 0) + (test or 0)
    split = split_of("a", [train, validation, test], np.arange(count) % 3)
    assert sorted(np.concatenate(split.rows)) == [*range(count)]
    assert split.rows[0].max() < train
    assert test is None or split.rows[2].tolist() == [*range(count - test, count)]


FUNCTIONS = """
    import numpy as np

    def data():
        print("reading")
        scale = float(open("scale.txt").read())
        return {"x": np.random.rand(60, 2) * scale, "y": np.arange(60) % 2}

    def by_split():
        return {"train": (np.ones((50, 2)), np.ones(50)), "test": {"x": [[2.0, 2]], "y": [3.0]}}

    def drawn():
        import torch
        return torch.rand(60, 2, requires_grad=True).bfloat16()

    def broken(): return 1 / 0
    def nothing(): pass
    def sized(n): pass
    def ragged(): return {"x": [[1], [1, 2]]}
"""


@pytest.fixture
def functions(tmp_path):
    (tmp_path / "mine.py").write_text(textwrap.dedent(FUNCTIONS))
    (tmp_path / "scale.txt").write_text("1")


def test_a_function_is_known_by_the_arrays_that_it_returns(prepare, functions, tmp_path):
    first = prepare("mine:data")[0]
    (tmp_path / "mine.py").write_text("# A comment.\n" + textwrap.dedent(FUNCTIONS))
    assert prepare("mine:data")[0] == first
    (tmp_path / "scale.txt").write_text("2")
    assert prepare("mine:data")[0].digest != first.digest
    data, arrays, _ = prepare("mine:by_split")
    assert (data.problem, data.borders, arrays["named/y"][-1]) == ("regress", (45, 50, 51), 3)


def test_torch_is_seeded_for_a_function(prepare, functions):
    import torch

    _, arrays, split = prepare("mine:drawn")
    expected = torch.rand(60, 2, generator=torch.Generator().manual_seed(0)).bfloat16().float()
    np.testing.assert_array_equal(arrays["named/x"], expected.numpy()[order_of(split)])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine:broken", r"(?s)mine.py.*ZeroDivisionError"),
        ("mine:nothing", "type NoneType. Return a dict"),
        ("mine:sized", "needs no arguments"),
        ("mine:ragged", "'x' has rows of different lengths"),
        ("mine:date", "Did you mean"),
        ("mien:data", "no module 'mien'"),
        ("mine.py:data", "as in mine:data"),
    ],
)
def test_a_function_that_gives_no_arrays_is_explained(prepare, functions, name, message):
    with pytest.raises(InputError, match=message):
        prepare(name)


def test_a_cluster_calls_no_function_and_uses_what_submit_sent(prepare, functions, tmp_path):
    sweep = parse_sweep(sweep_of({"model": "mine:Net", "dataset": "mine:data", "image": "mine"}))
    store, local = open_store(tmp_path / ".cluster"), prepare("mine:data")[0]
    with pytest.raises(InputError, match=r"does not call mine:data.*seedsweep submit"):
        make_plan(sweep, store, OnCluster("uid"))
    bundle = gather(sweep.spec, tmp_path)
    bundle.snapshot.upload(store, bundle.paths, bundle.arrays)
    code = UnpackedSnapshot(store, bundle.snapshot.digest, tmp_path / "code")
    (tmp_path / "code/mine.py").write_text("raise SystemExit('it ran')")
    plan = make_plan(sweep, store, OnCluster("uid", code=code))
    assert plan.experiments[0].task.data == local.digest


def table(**changed):
    columns = {
        "length": [f"{row / 7 + 1:.2f}" for row in ROWS],
        "colour": [("red", "blue", "")[row % 3] for row in ROWS],
        "count": [str(row % 5) for row in ROWS],
        "kind": [("cat", "dog")[row % 2] for row in ROWS],
    } | changed
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows), ""])


def test_a_table_has_text_features_and_text_targets(prepare):
    data, arrays, split = prepare("a.csv", table(), target_column="Kind")
    rows = order_of(split)
    assert (data.problem, data.borders) == ("classify", (42, 48, 60))
    assert split["classes"][arrays["targets"]].tolist() == [("cat", "dog")[r % 2] for r in rows]
    expected = np.column_stack([(rows / 7 + 1).round(2), *(rows % 3 == [[2], [1], [0]]), rows % 5])
    np.testing.assert_allclose(arrays["named/x"], expected, rtol=1e-6)
    training = expected[:42, [0, 4]]
    expected[:, [0, 4]] = (expected[:, [0, 4]] - training.mean(0)) / training.std(0)
    np.testing.assert_allclose(arrays["inputs"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffPets, 2020\r\n\r\n" + table().replace("\n", "\r\n"),
        table().replace(",", ";").replace(".", ","),
        "".join(f"{n - 1 if n else ''},{row}" for n, row in enumerate(table().splitlines(True))),
        table(empty=[""] * 60),
    ],
    ids=range(4),
)
def test_a_table_saved_otherwise_is_the_same_data(prepare, content):
    clean = prepare("a.csv", table(), target_column="kind")[0]
    assert prepare("b.csv", content, target_column="kind")[0].digest == clean.digest


def with_cell(row, cell, values=ROWS / 4):
    return [cell if place == row else value for place, value in enumerate(values)]


PETS = ["cat", "dog"] * 30
QUESTIONS = [
    ({"kind": ROWS % 4}, "could be classes or amounts", {"target_kind": "classes"}, 5),
    ({"kind": ROWS % 4}, "could be classes or amounts", {"target_kind": "numbers"}, 5),
    ({"kind": with_cell(3, "Dog", PETS)}, "both 'Dog' and 'dog'", {"target_kind": "classes"}, 5),
    ({"kind": with_cell(3, "dog.", PETS)}, "both 'dog' and 'dog.'", {"target_kind": "classes"}, 5),
    ({"kind": with_cell(3, "3+", ROWS % 3)}, "line 5.*'3\\+'", {"target_kind": "classes"}, 5),
    ({"age": with_cell(8, "NA")}, "line 10, column 'age'.*missing", {"fill_missing": True}, 7),
    ({"age": with_cell(8, "old")}, "line 10.*'old' is not", {"ignore_columns": ["age"]}, 5),
    ({"PatientId": ROWS // 2}, "that of an id", {"ignore_columns": ["PatientId"]}, 5),
    ({"no": ROWS[::-1]}, "as an id does", {"columns": ["no", "length"]}, 2),
    ({"who": [f"n{r}" for r in ROWS]}, "60 different", {"categorical_columns": ["who"]}, 65),
    ({"price": ["$5", "$10"] * 30}, "not plain numbers", {"categorical_columns": ["price"]}, 7),
]


@pytest.mark.parametrize(("columns", "question", "answer", "features"), QUESTIONS)
def test_a_table_asks_and_takes_the_answer(prepare, columns, question, answer, features):
    with pytest.raises(InputError, match=question) as error:
        prepare("a.csv", table(**columns), target_column="kind")
    assert all(parameter in str(error.value) for parameter in answer) or "old" in question
    data = prepare("a.csv", target_column="kind", **answer)[0]
    assert data.input_shape == (features,)
    assert (data.problem == "regress") == ("numbers" in answer.values())


def test_a_gap_is_filled_from_the_training_rows_alone(prepare):
    content = table(age=with_cell(8, ""), part=["train"] * 20 + ["test"] * 20 + ["val"] * 20)
    data, arrays, split = prepare("a.csv", content, target_column="length", fill_missing=True)
    assert (data.problem, split["test"].tolist()) == ("regress", [*range(20, 40)])
    np.testing.assert_allclose(arrays["named/x"][8, -2:], [(190 - 8) / 19 / 4, 1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (table(), {}, "read as a time series.*target_column"),
        (table(id=ROWS, age=with_cell(0, "")), {"target_column": "kind"}, "'id'.*\n.*'age'"),
        (table(), {"fill_missing": True}, "target_column"),
        (table(), {"target_column": "kid"}, "no column 'kid'.*kind"),
        (table(kind=with_cell(5, "", PETS)), {"target_column": "kind"}, "line 7.*target is miss"),
        (table(kind=["cat"] * 60), {"target_column": "kind"}, "every row has the target 'cat'"),
        (table().replace("count", "kind"), {"target_column": "kind"}, "two columns called"),
    ],
    ids=range(7),
)
def test_a_broken_table_is_refused(prepare, content, options, message):
    with pytest.raises(InputError, match=message):
        prepare("a.csv", content, **options)


def test_a_table_may_have_no_target_or_several(prepare):
    data, arrays, _ = prepare("a.csv", table(), target_column=[])
    assert (data.problem, arrays["named/x"].shape) == ("own", (60, 7))
    data, arrays, _ = prepare("a.csv", target_column=["length", "count"])
    assert (data.problem, arrays["targets"].shape) == ("regress", (60, 2))
