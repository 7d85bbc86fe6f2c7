"""Scores in printed text, and in the bytes of a file."""

import io
import math
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from seedsweep_core.score_files import NoScore, points_in_file
from seedsweep_core.spec import Metric
from seedsweep_jobs.scores.from_output import OutputReader

SOURCES = [
    {"label": "acc"},
    {"pattern": r"acc: (\S+)"},
    {"pattern": r"acc: ([0-9.]+)"},
    {"pattern": r"(?i)ACC:\s*(?P<acc>\d+\.\d+)"},
]


def scanned(text, **fields):
    source = {} if "label" in fields else {"pattern": r"acc: (\S+)"}
    scores = OutputReader(Metric(**{"name": "a", "goal": "max"} | source | fields))
    scores.scan(text)
    return scores.series()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("printed", "value"),
    [
        ("0.91", 0.91),
        ("9.1e-01,", 0.91),
        ("1e-05", 1e-5),
        ("1", 1),
        ("-0.35", -0.35),
        ("1,234.5", 1234.5),
        ("91.3%", 0.913),
        ("91.3 %", 0.913),
        ("0.91.", 0.91),
        ("tensor(0.91, device='cuda:0')", 0.91),
        ("np.float64(0.91)", 0.91),
        ("-inf", -math.inf),
        ("NaN", math.nan),
    ],
)
def test_numbers_as_programs_print_them(source, printed, value):
    assert repr(scanned(f"acc: 0.5\nacc: {printed}\n", **source).score()) == repr(float(value))


@given(
    st.floats(-1e9, 1e9),
    st.sampled_from(["{!r}", "{:.3e}", "{:,.2f}", "{:g}", "{:+.4f}"]),
    st.sampled_from(["", ", lr: 0.1", " loss: 2", ")"]),
    st.sampled_from(SOURCES),
)
def test_any_source_gives_the_whole_of_any_number(value, style, rest, source):
    text = style.format(value)
    score = scanned(f"acc: 0.5\nepoch 3 acc: {text}{rest}\n", **source).score()
    assert score == float(text.replace(",", ""))


@pytest.mark.parametrize(
    ("pattern", "line", "value"),
    [
        (r"acc: ([0-9.]+)%", "acc: 91.3%", 91.3),
        (r"acc: ([0-9.]+) ?%", "acc: -1.5 %", -1.5),
        (r"acc \(%\): ([0-9.]+)", "acc (%): 91.3 %", 91.3),
        (r"loss=([0-9.]+),", "loss=7.5e-05, lr=1", 7.5e-5),
        (r"loss=([0-9.]+),", "loss=1,234.5, lr=1", 1234.5),
        (r"loss.*([0-9.]+)", "loss: -0.125", -0.125),
        (r"loss.*?(\d+\.\d+)", "loss nan lr 0.1", math.nan),
        (r"loss.*?(\d+\.\d+)", "loss at epoch 3, top-5: 0.25", 0.25),
        (r"best-([0-9.]+)\.ckpt", "best-0.93.ckpt", 0.93),
        (r"^\d+,([0-9.]+)", "3,100.5", 100.5),
        (r"^(\d+),", "5,10", 5),
        (r"correct: (\d+)/", "correct: 93/100", 93),
        (r"took ([0-9.]+)", "took 1.5s", 1.5),
        (r"(?:val|test) [(]?acc[)]? ((?:\d|\.)+)", "test (acc) -2e3", -2000),
        (r"acc(?<=(\d)acc)", "7acc", 7),
    ],
)
def test_what_a_pattern_spells_outside_its_group_is_kept(pattern, line, value):
    assert repr(scanned(f"{line}\n", pattern=pattern).score()) == repr(float(value))


@pytest.mark.parametrize("source", SOURCES[:2])
@pytest.mark.parametrize("printed", ["0,91", "3/4", "done", "0.9.1", "1.2k", "0:59"])
def test_anything_else_is_no_score_and_no_earlier_value_stands_in(source, printed):
    with pytest.raises(NoScore, match="not a number"):
        scanned(f"acc: 0.5\nacc: {printed}\n", **source).score()


def test_a_digit_pattern_takes_no_piece_of_a_decimal_comma():
    with pytest.raises(NoScore, match="'0,91', which is not a number"):
        scanned("acc: 0,91\n", pattern="acc: ([0-9.]+)").score()


@pytest.mark.parametrize(
    "text",
    [
        "Test Acc = 0.9",
        "test  acc 0.9",
        "INFO:root:test acc=0.9|",
        "The test acc is 90 %.",
        "{'test acc': 0.9, 'loss': 3}",
        "│   test acc   │   0.9   │",
        "test acc: [0.9]",
        "test acc: 0.9 ± 0.1",
        "test acc: 0.9, best test acc: 0.95",
        "test acc: 0.9\ntest acc did not improve from 0.95",
        "test acc: 0.9\nlatest acc: 1, test accuracy: 2, test acc@5: 3, my_test acc: 4",
    ],
)
def test_a_label_takes_the_number_that_follows_it(text):
    assert scanned(f"{text}\n", label="test acc").score() == 0.9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train acc: 0.99 val acc: 0.9", "`label: train acc` or `label: val acc`"),
        ("acc: [0.8, 0.9]", "not a number"),
        ("acc after 10 epochs: 0.9", "label 'acc' matched nothing"),
    ],
)
def test_a_label_that_is_unclear_gives_no_score(text, message):
    with pytest.raises(NoScore, match=message):
        scanned(f"{text}\n", label="acc").score()


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.integers(1, 9))
def test_last_best_and_mean(values, window):
    text = "".join(f"acc: {value!r}\n" for value in values)
    assert scanned(text).score() == values[-1]
    assert scanned(text, take="best").score() == max(values)
    assert scanned(text, take="best", goal="min").score() == min(values)
    mean = scanned(text, take="mean", window=window).score()
    assert mean == pytest.approx(sum(values[-window:]) / len(values[-window:]))


def test_a_good_early_value_does_not_hide_divergence():
    assert math.isnan(scanned("acc: 0.9\nacc: nan\n", take="best").score())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("\r[acc: 9]\r[acc: 1]\n\r[acc: 8]\r[acc: 2]\n", [1, 2]),
        ("\r[acc: 9]\r[acc: 8]\nacc: 1\n\r[acc: 7]\r[acc: 6]\nacc: 2\n", [1, 2]),
        ("batch 1\racc: 1\nbatch 1\racc: 1\nacc: 2\n", [1, 1, 2]),
        ("acc: 1\n\r[acc: 9]\r[acc: 8] acc: 2\n\r[acc: 8]\n", [1, 2]),
        ("acc: 1\n\r[acc: 8]\nacc: 2\n\r[acc: 3]\n", [1, 8, 2, 3]),
    ],
)
def test_progress_bars_in_one_stream(text, values):
    assert scanned(text, label="acc").values == values


BAR_SOURCES = [{"label": "acc"}, {"pattern": "acc[:=] ?([0-9.]+)"}]


@pytest.mark.parametrize("source", BAR_SOURCES)
@pytest.mark.parametrize("leave", [True, False])
@pytest.mark.parametrize(("late", "steps"), [(0.6, 2), (0.7, 2), (0.7, 0)])
@pytest.mark.parametrize("before", ["", "\n", "done\n", "\r", None])
def test_a_bar_that_closes_after_the_score_on_its_stream(source, leave, late, steps, before):
    with tqdm(total=2, file=(out := io.StringIO()), leave=leave) as bar:
        bar.set_postfix(acc=0.6)
        bar.set_postfix(acc=late, refresh=False)
        bar.update(steps)
        if before is None:
            bar.write("acc: 0.913", file=out)
        else:
            print(f"{before}acc: 0.913", file=out)
    assert scanned(f"{out.getvalue()}\n", **source).score() == 0.913


@pytest.mark.parametrize("source", BAR_SOURCES)
@pytest.mark.parametrize("leave", [True, False])
def test_a_bar_counts_with_the_value_at_which_it_ended(source, leave):
    print("acc: 0.1", file=(out := io.StringIO()))
    for last in (0.75, 0.25):
        with tqdm(total=2, file=out, leave=leave) as bar:
            bar.set_postfix(acc=1)
            bar.set_postfix(acc=last)
    scores = [
        scanned(f"{out.getvalue()}\n", take=t, **source).score() for t in ("last", "best", "mean")
    ]
    assert scores == [0.25, 0.75, 0.5]


def test_the_redraws_of_one_bar_are_no_series():
    text = "\r[acc: 3]\r[acc: 2]\n"
    assert scanned(text, label="acc").score() == 2
    with pytest.raises(NoScore, match="Print each epoch's value"):
        scanned(text, label="acc", take="best")


@pytest.mark.parametrize("source", SOURCES[:3])
@pytest.mark.parametrize("printed", ["9130/10000 (91%)", "91 / 100", "None", "N/A", "--", "0:59"])
def test_a_pattern_refuses_what_a_label_refuses(source, printed):
    with pytest.raises(NoScore, match="not a number"):
        scanned(f"acc: 0.5\nacc: {printed}\n", **source).score()


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (r"acc: (\d+)\/\d+", "acc: 91/100"),
        (r"acc: (\d+)\s*/", "acc: 91 / 100"),
        (r"acc: \d+/\d+ \((\d+)%", "acc: 910/1000 (91%)"),
        (r"acc (\d+)", "acc 91\nacc improved"),
        (r"acc: (\d+)", "acc: None\nacc: 91 / loss: 3"),
    ],
)
def test_a_pattern_may_spell_a_fraction(pattern, line):
    assert scanned(f"{line}\n", pattern=pattern).score() == 91


@pytest.mark.parametrize(
    "text",
    [
        "acc: 0.913\nbest acc: 0.95",
        "val acc: 0.913\ntrain acc: 0.95",
        "acc: 0.913\nEarly stop: acc 0.95 epochs without gain",
        "[val] epoch 3 acc: 0.913\n[train] epoch 3 acc: 0.95",
        "val Loss: 0.31 Acc: 0.913\ntrain Loss: 0.2 Acc: 0.95",
        "train loss 1 acc 0.913 | val loss 2 acc 0.95",
    ],
)
def test_each_choice_that_is_offered_for_different_wordings_works(text):
    with pytest.raises(NoScore, match="worded differently") as refusal:
        scanned(f"{text}\n", label="acc")
    offered = re.findall(r"`(\w+): '?(.*?)'?`", str(refusal.value))
    assert [scanned(f"{text}\n", **dict([each])).score() for each in offered] == [0.913, 0.95]


@pytest.mark.parametrize(
    "text",
    [
        "acc: 0.913\nacc 5: 0.99",
        "Epoch 1/9 loss: nan acc: 0.5\nEpoch 10/9 loss: 1e-05 acc: 0.6\nFinal acc: 0.913",
        "2027-01-04 09:59:59,120 INFO acc=0.5\n2027-01-04 10:00:00,003 INFO acc=0.913",
        "acc: 0.913\nbest acc: 0.913",
    ],
)
def test_counters_and_times_are_no_other_wording(text):
    assert scanned(f"{text}\n", label="acc").score() == 0.913


def values_in(content, key):
    return [point.value for point in points_in_file("f", content.encode(), key)]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ('{"loss": [3, 1.5]}', "loss"),
        ('[{"loss": 3}, {"other": 1}, {"loss": 1.5}]', "loss"),
        ('{"loss": 3}\r\n\r\n{"loss": 1.5}\r\n', "loss"),
        ('{"log": [{"eval/loss": 3}, {"eval/loss": 1.5}]}', "log.eval/loss"),
        ('{"loss": [null, 3, null, 1.5, null]}', "loss"),
        ("\ufeffepoch, loss\r\n0,3\r\n1,\r\n2, 1.5\r\n", "loss"),
        ("epoch,loss\n0,NA\n1,3\n2,NA\n3,1.5\n4,NA\n", "loss"),
        ("EPOCH,LOSS\n0,3\n1,1.5\n", "loss"),
        ("a;loss\n0,5;3,0\n1;1,5\n", "loss"),
        ("sep=;\nMy run\n\nepoch;loss\n0;3\nepoch;loss\n1;1,5\n", "loss"),
        ("epoch|loss\n0|3\n1|1.5\n", "loss"),
        ("note,loss\na;1,3\na;2,1.5\n", "loss"),
        ("epoch;loss\n0;3\n1;1,5\nDone\n", "loss"),
        ("loss\n3\n1.5\n", "loss"),
        ("epoch\tloss\n0\t3\n1\t1.5\n", "loss"),
    ],
)
def test_files_give_their_series(content, key):
    assert values_in(content, key) == [3, 1.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"eval_loss": 1}', "no 'eval_los'. Did you mean 'eval_loss'"),
        ("eval_loss,b\n1,2", "no 'eval_los'. Did you mean 'eval_loss'"),
        ('{"eval_los": 1', "not JSON"),
        ("eval_los,b\n1,2\n1,5,2\n1,2\n1,2", "3 cells"),
        ("eval_los,eval_los\n1,2", "several columns"),
        ("", "is empty"),
        ('# result\n{"eval_los": 1, "b": 2}\n', "comment .* before the JSON on line 2"),
        ('// result\r\n\r\n{"eval_los": 1}\r\n', "comment .* before the JSON on line 3"),
        ('/* result */ [{"eval_los": 1, "b": 2}]', "comment .* before the JSON on line 1"),
        ('```json\n{\n  "eval_los": 1,\n  "b": 2\n}\n```', "fence, before the JSON on line 2"),
        ('eval_loss,config\n1,"{""a"": 1}"', "Did you mean 'eval_loss'"),
        ('eval_los,b\n1,"a"b\n', "quotes"),
    ],
)
def test_a_file_without_the_score_says_so(content, message):
    with pytest.raises(NoScore, match=message):
        values_in(content, "eval_los")


@pytest.mark.parametrize(
    ("table", "last"),
    [
        ("epoch,loss\n1,0.5\n2,\n3,\n", "nan"),
        ("model,epoch,loss\na,1,0.5\na,2,\n", "nan"),
        ("time,epoch,loss\n10:00,1,0.5\n10:05,2,\n", "nan"),
        ('{"loss": [0.5, null]}', "nan"),
        ("epoch,loss\n1,0.5\n2,\n3,0.4\n4,\n", "0.4"),
        ("epoch,loss,test\n1,0.5,\n1,,0.9\n", "0.5"),
        ("epoch,loss,acc\n1,0.5,0.8\ntest,,0.9\n", "0.5"),
        ("split,loss,acc\ntrain,0.5,0.8\ntest,,0.9\n", "0.5"),
    ],
)
def test_an_empty_cell_is_nan_unless_the_log_is_sparse(table, last):
    assert repr(values_in(table, "loss")[-1]) == last


def test_a_column_that_was_never_filled_is_no_divergence():
    with pytest.raises(NoScore, match="'loss' is empty"):
        values_in("seed,loss\n1,\n", "loss")


@pytest.mark.parametrize("columns", [["acc"], ["acc", "loss"]])
@pytest.mark.parametrize("index", [True, False])
def test_a_last_row_of_nothing_but_nan_has_diverged(columns, index):
    table = pd.DataFrame(dict.fromkeys(columns, (0.9, math.nan))).to_csv(index=index)
    assert repr(values_in(table, "acc")) == "[0.9, nan]"
    assert values_in("acc\n0.9\n\n", "acc") == [0.9]


@pytest.mark.parametrize(
    "content",
    [
        "epoch,acc\n0,0.5\n1,0.9\nmean,0.7\n",
        ",acc\n0,0.5\n1,0.9\nAverage,0.7\n",
        "split,acc\nval,0.9\ntrain,0.7\n",
        "Epoch,phase,ACC\n0,val,0.1\n0,train,0.2\n1,val,0.9\n1,train,0.7\n",
        "step,split,acc\n1,val,0.9\n2,train,0.7\n",
        '{"split": "val", "acc": 0.9}\n{"split": "train", "acc": 0.7}',
        '[{"epoch": 1, "acc": 0.9}, {"epoch": "mean", "acc": 0.7}]',
    ],
)
def test_each_key_that_is_offered_for_rows_of_several_kinds_works(content):
    with pytest.raises(NoScore, match="rows of several kinds") as refusal:
        values_in(content, "acc")
    offered = re.findall(r"`key: (.*?)`", str(refusal.value))
    assert [values_in(content, key)[-1] for key in offered] == [0.9, 0.7]
    with pytest.raises(NoScore, match="has no"):
        values_in(content, "other.acc")


@pytest.mark.parametrize(
    "content",
    [
        "epoch,note,acc\n0,warm-up,0.5\n1,saved,0.9\n",
        "time,file,best,acc\n10:00,run9.pt,False,0.5\n10:01,run10.pt,True,0.9\n",
        "split,loss,acc\ntrain,1,\nval,2,0.9\n",
        '{"epoch": 0, "phase": "frozen", "acc": 0.5}\n{"epoch": 1, "phase": "all", "acc": 0.9}',
    ],
)
def test_remarks_make_no_other_kind_of_row(content):
    assert values_in(content, "acc")[-1] == 0.9
