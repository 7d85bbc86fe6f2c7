import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_core.errors import InputError
from seedsweep_core.tabular import json_documents, leaves, read_delimited


def read(text, wanted=None, needed=None):
    grid = read_delimited(io.StringIO(text, newline=""), "a.csv", wanted and wanted.__eq__)
    return grid.header, [cells for _, cells in grid.rows(needed)]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    title=st.sampled_from(["", "Results\n\n", "# lr=0.1, a=2, b=3, c=4, d=5\n", "sep=;\n"]),
    remarks=st.lists(
        st.sampled_from(["", "ok", "a; b; c", "x, y", "a|b", 'say "hi"', "two\nlines"]), min_size=1
    ),
    wanted=st.sampled_from([None, "acc"]),
)
def test_a_table_is_read_as_it_was_written(separator, mark, title, remarks, wanted):
    header = ["epoch", "acc", "remark"]
    rows = [[str(n), f"0{mark}9{n}", remark] for n, remark in enumerate(remarks)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    assert read(title + text.getvalue(), wanted) == (header, rows)


@pytest.mark.parametrize(
    ("text", "wanted", "header", "count"),
    [
        ("acc\n0,5\n0,7\n", None, ["acc"], 2),
        ("1,2\n3,4\n", None, ["column 1", "column 2"], 2),
        ("2020-01-01,1\n2020-01-02,2\n", None, ["column 1", "column 2"], 2),
        (",load\n2020-01-01,1\n2020-01-02,2\n", None, ["", "load"], 2),
        ("Load, 2020\n1,2,3\n4,5,6\n", None, ["column 1", "column 2", "column 3"], 2),
        ("0,1,\n.5,.6,\n", None, ["0", "1", ""], 1),
        (",0.0,1.0\n0,.5,.6\n", None, ["", "0.0", "1.0"], 1),
        ("0,1,2\n.5,.6,.7\n", None, ["0", "1", "2"], 1),
        (
            "date,a,b\n2020-01-01,oops,1\n2020-01-02,2,2\n2020-01-03,2,2\n",
            None,
            ["date", "a", "b"],
            3,
        ),
        ("epochs,10\nmodel,acc\na,1\nmodel,acc\nb,2\n", "acc", ["model", "acc"], 2),
        ("seed,metric,value\n0,acc,0.9\n1,acc,0.8\n", "acc", ["seed", "metric", "value"], 2),
        (
            "epoch,step,acc,loss,lr\n0,1,,,\n0,2,,,\n0,3,.9,,\n",
            "acc",
            ["epoch", "step", "acc", "loss", "lr"],
            3,
        ),
        ("epoch,acc\n", "acc", ["epoch", "acc"], 0),
        ("", None, [], 0),
    ],
)
def test_the_header_is_found(text, wanted, header, count):
    found, rows = read(text, wanted)
    assert (found, len(rows)) == (header, count)


def test_a_short_row_is_an_error_only_if_it_lacks_a_cell_that_is_needed():
    assert read("a,b\n1,2\n3\n", needed=1)[1] == [["1", "2"], ["3", ""]]
    with pytest.raises(InputError, match=r"a\.csv, line 3 has 1 cells"):
        read("a,b\n1,2\n3\n")


def test_json_documents_may_be_indented_or_one_a_line():
    text = '{\n "a": {"b": [1, 2]}\n}\n\n{"a": NaN}\n'
    (first_line, first), (second_line, _) = json_documents(text, "a.json")
    assert (first_line, second_line) == (1, 5)
    assert list(leaves(first, into_lists=True)) == [("a.b", 1), ("a.b", 2)]
    with pytest.raises(InputError, match="line 6: not JSON"):
        list(json_documents(text + '{"a":', "a.json"))
