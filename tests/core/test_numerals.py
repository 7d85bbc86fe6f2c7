import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_core.numerals import (
    NUMBER,
    AmbiguousNumber,
    UnreadableNumber,
    parse_number,
    read_column,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7.5e-05", 7.5e-05),
        ("1.e-05", 1e-05),
        ("−.35", -0.35),
        ("1,234.5", 1234.5),
        ("1 234 567", 1234567),
        ("91.3 %", 0.913),
        ("-Infinity", -math.inf),
        ("tensor(0.91, device='cuda:0', grad_fn=<MeanBackward0>)", 0.91),
        ("np.float64(0.91)", 0.91),
        ("array([0.91], dtype=float32)", 0.91),
        ("[0.91]", 0.91),
        *((text, None) for text in ("0,91", "1.2.3", "(0.5)", "[1, 2]", "tensor([1, 2])", "1_0")),
    ],
)
def test_a_cell(text, value):
    assert parse_number(text) == value


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("loss=-0.35, lr=7.5e-05, ppl 1,234.5 (91.3 %)", ["-0.35", "7.5e-05", "1,234.5", "91.3 %"]),
        ("info: nano epoch-3 loss: -nan, inf.", ["3", "-nan", "inf"]),
        ("3,0.91,0.85", ["3", "0.91", "0.85"]),
        ("1,2,3", ["1", "2", "3"]),
        ("v1.2.3 gives 0,91.", ["1.2.3", "0,91"]),
        ("done...5 of 0.9.", ["5", "0.9"]),
    ],
)
def test_numbers_in_a_line_are_found_whole(line, found):
    assert NUMBER.findall(line) == found


@settings(derandomize=True, max_examples=200)
@given(st.floats(allow_nan=False), st.sampled_from(["", "e", ".3E", ",.2f", "+g", ".0f"]))
def test_whatever_python_prints_is_read_back(value, form):
    text = format(value, form)
    assert NUMBER.findall(f"loss: {text}, next") == [text]
    assert parse_number(text) == float(text.replace(",", ""))


def test_a_column_settles_its_decimal_mark():
    assert read_column(["1,234", "NA", "0,5"]) == [1.234, None, 0.5]
    assert read_column(["1,234", "0.5"]) == [1234, 0.5]
    assert read_column(["1.234", "2"]) == [1.234, 2]
    assert read_column(["1.234", "0,5"]) == [1234, 0.5]
    assert read_column(["1,234"], ",") == [1.234]
    with pytest.raises(AmbiguousNumber):
        read_column(["1,234", "nan"])
    with pytest.raises(UnreadableNumber, match="all with %"):
        read_column(["91%", "92"])
