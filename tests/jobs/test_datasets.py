import functools
import gzip
import hashlib
import http.server
import re
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness.project import series_text
from harness.s3 import s3_server, s3_url  # noqa: F401
from seedsweep_core import layout
from seedsweep_core.catalogue import Dataset, Download, catalogue
from seedsweep_core.errors import InputError
from seedsweep_core.store import open_store
from seedsweep_jobs.datasets.finder import DataFinder
from seedsweep_jobs.datasets.options import TABLE_HINT, DataOptions
from seedsweep_jobs.datasets.preprocessing import Preprocessor

CLEAN = series_text(300)
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def prepare(tmp_path):
    store = open_store(tmp_path / ".store")

    def prepared(location, content=None, **options):
        if content is not None:
            (tmp_path / location).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        preprocessor = Preprocessor(DataFinder(store, tmp_path, None, tmp_path), write=True)
        result = preprocessor.dataset(location, DataOptions(**options))
        return result, dict(np.load(store.root / layout.data_key(result.digest)))

    return prepared


def test_a_series_is_scaled_by_its_training_rows_alone(prepare, tmp_path):
    prepared, arrays = prepare("a.csv", CLEAN)
    values = np.loadtxt(ROWS, delimiter=",", usecols=(1, 2))
    assert (prepared.borders, prepared.notes) == ((210, 240, 300), [])
    expected = (values - values[:210].mean(0)) / values[:210].std(0)
    np.testing.assert_allclose(arrays["series"], expected, atol=1e-6)
    with np.load(tmp_path / ".store" / layout.data_key(prepared.scaling)) as scaling:
        np.testing.assert_allclose((values - scaling["mean"]) / scaling["scale"], expected)


SAVED_OTHERWISE = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "exponents": re.sub(r"-?\d+\.\d+", lambda number: f"{float(number[0]):.5E}", CLEAN),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "title and empty rows": "Load, 2020\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n",
    "no header": "\n".join(ROWS),
    "no times": "\n".join(line.partition(",")[2] for line in CLEAN.splitlines()),
    "numbered columns": "\n".join(["date,0,1", *ROWS]),
    "row counter": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "upper-case header": "\n".join([HEADER.upper(), *ROWS]),
    "comments": "\n".join(["# site: Oslo, roof, north", HEADER, *ROWS[:9], "# moved", *ROWS[9:]]),
    "units row": "\n".join([HEADER, ",kW,-", *ROWS]),
    "newest first": "\n".join([HEADER, *ROWS[::-1]]),
    "time zone": CLEAN.replace(":00,", ":00+05:00,"),
    "day first": re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3/\2/\1", CLEAN),
    "date and time apart": CLEAN.replace(" ", ",").replace("date", "date,time"),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_series_saved_otherwise_is_the_same_data(prepare, form):
    prepared, clean = prepare("b.csv", SAVED_OTHERWISE[form])[0], prepare("a.csv", CLEAN)[0]
    notes = [f"b.csv has no dates. {TABLE_HINT}"] * (form == "no times")
    assert (prepared.values_digest, prepared.notes) == (clean.values_digest, notes)
    assert (prepared.digest == clean.digest) == (form != "no times")


@pytest.mark.parametrize("remark", ["", "nan", "reset; see log; 2 tries", '"a|b, c"', "Oslo"])
def test_a_column_of_remarks_is_set_aside(prepare, remark):
    rows = [f"{row},{remark if number % 7 else ''}" for number, row in enumerate(ROWS)]
    prepared = prepare("b.csv", "\n".join([f"{HEADER},remarks", *rows]))[0]
    assert prepared.digest == prepare("a.csv", CLEAN)[0].digest
    assert prepared.notes == ["b.csv: the column 'remarks' has no numbers, so it is ignored"]


@pytest.mark.parametrize("form", ['"{:,.1f}"', "{:.1f}"])
@pytest.mark.parametrize("marks", [",.", ".,"])
def test_one_channel_is_read_with_either_decimal_mark_and_thousands(prepare, form, marks):
    values = np.random.default_rng(0).uniform(0, 5000, 100).round(1)
    text = "\n".join(["LOAD", *map(form.format, values)]).translate(str.maketrans(",.", marks))
    expected = (values - values[:70].mean()) / values[:70].std()
    for number, options in enumerate([{}, {"columns": ["load"]}]):
        series = prepare(f"{number}.csv", text, **options)[1]["series"]
        np.testing.assert_allclose(series, expected[:, None], atol=1e-6)


@pytest.mark.parametrize("titles", ["ts", "Time (s)", "unix_time", "id,Timestamp", "frame"])
def test_a_clock_of_numbers_is_no_channel(prepare, titles):
    def line(number, row):
        clock = 1_600_000_000 + 60 * number + (number > 9 and titles != "frame")
        return f"{f'{number},' * titles.count(',')}{clock},{row.partition(',')[2]}"

    text = "\n".join([f"{titles},load,heat", *map(line, range(len(ROWS)), ROWS)])
    assert prepare("b.csv", text)[0].values_digest == prepare("a.csv", CLEAN)[0].values_digest


def test_the_calendar_is_the_studys(prepare):
    times = pd.date_range("2019-12-20 00:07", periods=400, freq="1457min")
    _, arrays = prepare("a.csv", pd.DataFrame({"date": times, "a": range(400)}).to_csv(index=False))
    parts = times.minute, times.hour, times.day_of_week, times.day - 1, times.day_of_year - 1
    expected = np.stack(parts, 1) / [59, 23, 6, 30, 365] - 0.5
    np.testing.assert_allclose(arrays["calendar"], expected, atol=1e-6)


def edited(line, text):
    return "\n".join([HEADER, *ROWS[: line - 2], text, *ROWS[line - 1 :]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (edited(70, "2020-01-03 20:00:00,,1"), "line 70, column 'load': a value is missing"),
        (edited(2, "2020-01-01 00:00:00,,"), "line 2, column 'load': a value is missing"),
        (edited(70, "2020-01-03 20:00:00,1,NaN"), "line 70, column 'heat': a value is missing"),
        (edited(70, "2020-01-03 20:00:00,1"), "line 70, column 'heat': a value is missing"),
        (edited(70, "2019-01-03 20:00:00,1,1"), "line 70: 2019.* is out of order"),
        (CLEAN.replace("\n", " kW\n"), "line 2, column 'heat kW': .* name the columns"),
        (edited(70, "2020-01-03 20:00:00,1,1,1"), "line 70 has 4 cells"),
        ("a,kind\n" + "0.5,setosa\n" * 60, "line 2, column 'kind': .* name the columns"),
        (
            f"{HEADER},late\n" + "\n".join(ROWS) + ",0.5",
            "line 2, column 'late': a value is missing",
        ),
        ("a\tb\n" + "1,234\t2\n" * 60, "'1,234' can be read in two ways"),
        ("\n".join([HEADER, *(r for row in ROWS for r in (row, row))]), "several series"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "Total,150,151", "line 302: 'Total' is not a time"),
        ("", "no rows of numbers"),
        ("\n".join([HEADER, *ROWS[:4]]), "has 4 rows"),
    ],
    ids=range(15),
)
def test_a_broken_series_is_refused_with_the_place(prepare, content, message):
    with pytest.raises(InputError, match=message):
        prepare("a.csv", content)


def test_columns_can_be_chosen_and_gaps_in_time_are_named(prepare):
    text = "\n".join([HEADER, *ROWS[:50], *ROWS[60:], ""]).replace("\n", ",Oslo\n")
    prepared, arrays = prepare("a.csv.gz", gzip.compress(text.encode()), columns=["heat"])
    assert arrays["series"].shape == (290, 1)
    assert "the first at line 52" in prepared.notes[0]


def test_an_npz_is_split_by_class_and_scaled_by_its_training_part(prepare, tmp_path):
    labels = np.array(["cat"] * 160 + ["dog"] * 40)
    np.savez(tmp_path / "a.npz", X=np.c_[np.arange(200.0), np.ones(200)], y=labels)
    prepared, arrays = prepare("a.npz")
    assert (prepared.problem, prepared.borders) == ("classify", (140, 160, 200))
    assert [part.mean() for part in np.split(arrays["targets"], [140, 160])] == [0.2] * 3
    assert len(np.unique(arrays["inputs"][:, 0])) == 200
    np.testing.assert_allclose(arrays["inputs"][:140].mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(arrays["inputs"][:140].std(0), [1, 0], atol=1e-6)


def test_an_npz_keeps_its_test_set(prepare, shared):
    prepared, arrays = prepare(str(shared / "data/cifar10-sample.npz"))
    with np.load(shared / "data/cifar10-sample.npz") as given:
        assert np.array_equal(arrays["inputs"][16000:], given["x_test"].transpose(0, 3, 1, 2))
    assert prepared.borders == (14400, 16000, 21000)
    np.testing.assert_allclose(arrays["mean"].ravel() / 255, [0.4914, 0.4822, 0.4465], atol=0.005)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": [1]}, "needs arrays x and y"),
        ({"x": [[1.0]] * 9, "y": [1] * 8}, "x has 9 rows, y has 8"),
        ({"x": [[1.0], [np.nan]], "y": [1, 0]}, r"x\[1, 0\] is not a finite number"),
        ({"x": [[1.0]] * 9, "y": [[1, 0]] * 9}, "not one class per sample"),
        ({"x": np.array([{}] * 9), "y": [1] * 9}, "plain arrays"),
        ({"x": [[1.0]] * 2, "y": [1, 0]}, "too few samples"),
        ({"x": np.zeros((0, 2)), "y": []}, "too few samples"),
    ],
)
def test_a_broken_npz_is_refused(prepare, tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        prepare("a.npz")


def test_images_are_read_from_a_folder_or_s3(prepare, tmp_path, s3_url):  # noqa: F811
    bucket = open_store(s3_url)
    for number in range(20):
        name = f"{'ab'[number % 2]}/{number}.{('png', 'JPG', 'bmp')[number % 3]}"
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (9 + number, 7), 200 * (number % 2)).save(tmp_path / "pets" / name)
        bucket.upload(f"pets/{name}", tmp_path / "pets" / name)
    (tmp_path / "pets/a/.DS_Store").write_text("x")
    prepared, arrays = prepare("pets", image_size=8)
    assert arrays["inputs"].shape == (20, 3, 8, 8)
    assert np.array_equal(arrays["inputs"][:, 0, 0, 0] > 100, arrays["targets"])
    assert prepare(f"{s3_url}/pets/", image_size=8)[0].digest == prepared.digest
    (tmp_path / "pets/b/cut.png").write_bytes((tmp_path / "pets/a/0.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"pets/b/cut\.png is not a readable image"):
        prepare("pets")


def draw(folder, pixels, suffix="png"):
    """Two classes of ten images, of which one has `pixels` turned round."""
    for number in range(20):
        (place := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[:: (-1) ** number]).save(place / f"{number}.{suffix}")


RAMP = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
BYTES = (255 * RAMP).astype(np.uint8)


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_on_a_transparent_ground_are_seen(prepare, tmp_path, ink):
    draw(tmp_path / "signs", np.dstack([*[np.full_like(BYTES, ink)] * 3, BYTES]))
    assert set(prepare("signs", image_size=8)[1]["inputs"].flat) >= {ink, 128}


@pytest.mark.parametrize("pixels", [RAMP, (6e4 * RAMP).astype("i4"), (1023 * RAMP).astype("u2")])
def test_images_that_eight_bits_would_blank_are_refused(prepare, tmp_path, pixels):
    draw(tmp_path / "scans", pixels, "tif")
    with pytest.raises(InputError, match=r"as floats in an \.npz"):
        prepare("scans")


def test_splits_under_other_names_are_not_taken_for_classes_nor_dropped_unsaid(prepare, tmp_path):
    for split in ("cats/seg_train", "cats/seg_test", "dogs/train", "dogs/eval"):
        draw(tmp_path / split, BYTES)
    with pytest.raises(InputError, match="'seg_test' looks like a split"):
        prepare("cats")
    assert prepare("dogs")[0].notes == ["dogs/eval is not a split, so it is ignored"]


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/Load.csv"
        sha256 = hashlib.sha256(CLEAN.encode()).hexdigest()
        dataset = Dataset(files=[Download(url=url, sha256=sha256)], samples=(210, 30, 60))
        monkeypatch.setitem(catalogue().datasets, "load", dataset)
        yield tmp_path / "site/Load.csv"
        server.shutdown()


def test_a_named_data_set_is_downloaded_once_and_checked(prepare, publisher):
    with pytest.raises(InputError, match=r"cannot download .*404.*give --data"):
        prepare("load")
    publisher.write_text(CLEAN + "\n")
    with pytest.raises(InputError, match="published checksum"):
        prepare("load")
    publisher.write_text(CLEAN)
    first, _ = prepare("load")
    publisher.unlink()
    assert prepare("load")[0] == first
    assert prepare("load", columns=["heat"])[1]["series"].shape == (300, 1)


@pytest.mark.parametrize(
    ("name", "borders"),
    [
        ("etth1", (8640, 11520, 14400)),
        ("etth2", (8640, 11520, 14400)),
        ("ettm1", (34560, 46080, 57600)),
        ("ettm2", (34560, 46080, 57600)),
        ("weather", (36887, 42157, 52696)),
    ],
)
def test_the_catalogue_has_the_studys_files_and_splits(shared, tmp_path, name, borders):
    finder = DataFinder(open_store(tmp_path), None, shared / "data/forecasting", tmp_path)
    assert Preprocessor(finder, write=False).dataset(name, DataOptions()).borders == borders
    assert catalogue().datasets[name].ends == borders
    (published,) = catalogue().datasets[name].files
    file = finder.find_published(published)
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    assert hashlib.sha256(content).hexdigest() == published.sha256


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [{"index": False}, {}, {"index_label": "index"}, {"index": False, "sep": ";", "decimal": ","}],
)
def test_the_header_that_pandas_gives_unnamed_columns_is_no_row(prepare, width, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (100, width)).round(2))
    named = prepare("a.csv", frame.add_prefix("c").to_csv(index=False))[0]
    assert prepare("b.csv", frame.to_csv(**options))[0].values_digest == named.values_digest


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["5,11", "-4,9", "6"], "'5,11' could be one number or several"),
        (["1,234.5", "2,034.25"], "could be one number or several"),
        (["0", "3", "7"], "line 1: '0' could be the first values"),
        (["0\t1", "3\t0.5"], "could be the first values"),
    ],
)
def test_a_series_that_only_a_header_would_settle_is_refused(prepare, rows, message):
    with pytest.raises(InputError, match=message):
        prepare("a.csv", "\n".join([rows[0], *rows[1:] * 50]))


@pytest.mark.parametrize("rows", [["0", "0.5", "2"], ['"5,1"', '"4,9"'], ["0.5,1", "0.7,3"]])
def test_a_series_needs_no_header_where_its_numbers_are_clear(prepare, rows):
    assert prepare("a.csv", "\n".join(rows * 30))[0].borders[2] == 30 * len(rows)
