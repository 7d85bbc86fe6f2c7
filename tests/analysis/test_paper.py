"""The table and the plot files for a paper."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from harness import tools
from seedsweep_analysis import analyze
from seedsweep_analysis.formatting import shortened
from seedsweep_analysis.report import paper

NOISE = np.random.default_rng(0).normal(size=10)


def table(scores, **columns):
    rows = [(model, seed, x) for model, each in scores.items() for seed, x in enumerate(each)]
    return pd.DataFrame(rows, columns=["model", "seed", "loss"]).assign(**columns)


def analysed(scores):
    return analyze(table(scores), "loss:min")


def on_tasks(tasks):
    runs = pd.concat(table(scores, dataset=name) for name, scores in tasks.items())
    return analyze(runs, "loss:min", missing="diverged")


def cells(analysis):
    (only,) = paper.tables(analysis.groups, analysis.name)
    return [[f"*{text}" if bold else text for text, bold in row] for row in only.rows]


def test_the_papers_table_has_methods_by_data_sets():
    runs = pd.concat(
        table({"ours": [1, 2, 3] * 4, "base": [shift, shift + 0.2] * 4}, dataset=name)
        for name, shift in (("cola", 0.5), ("rte", 7))
    )
    groups = analyze(runs, "loss:min").groups
    assert paper.markdown(groups).splitlines()[2:] == [
        "| Method | cola | rte |",
        "| --- | --- | --- |",
        "| base | **0.60 ± 0.11** | 7.10 ± 0.11 |",
        "| ours | 2.00 ± 0.85 (n=12) | **2.00 ± 0.85 (n=12)** |",
    ]
    assert r"ours & 2.00 $\pm$ 0.85 (n=12) & \textbf{2.00 $\pm$ 0.85 (n=12)} \\" in paper.latex(
        groups
    )


def test_names_stay_text_in_latex_and_markdown():
    name = r"\input{x} 5% a_b & $c^^5c|<i>[l](u)*"
    groups = analysed({name: [1, 2], "base": [3, 4]}).groups
    assert (
        r"model=\textbackslash{}input\{x\} 5\% a\_b \& \$c\textasciicircum{}\textasciicircum{}5c"
        r"\textbar{}\textless{}i\textgreater{}{[}l{]}(u){*} & "
    ) in paper.latex(groups)
    page = ElementTree.fromstring(
        f"<r>{MarkdownIt().enable('table').render(paper.markdown(groups))}</r>"
    )
    assert page.find(".//td").text == f"model={name}"


def test_all_tasks_share_one_table_one_order_and_equal_decimals():
    tasks = {
        f"set{i}": {"good": 1 + NOISE / 10 ** (i % 3), "poor": 5 + NOISE / 10} for i in range(7)
    }
    analysis = on_tasks({"first": {"good": 9 + NOISE, "poor": NOISE / 10}, **tasks})
    header, *rows = cells(analysis)
    assert header == ["Method", "first", *tasks]
    assert [row[0] for row in rows] == ["good", "poor"]
    assert [cell.startswith("*") for cell in rows[1][1:]] == [True] + [False] * 7
    assert {len(digits) for digits in re.findall(r"\.(\d+)", str(rows))} == {3}
    text = paper.latex(analysis.groups, "My sweep")
    assert text.count("10 seeds") == 1 and "n=" not in text
    assert text.count("\\label") == text.count("\\label{tab:my-sweep-loss}") == 1


def test_tasks_on_unlike_scales_keep_their_own_decimals():
    analysis = on_tasks({"big": {"net": [2e4, 3e4]}, "tiny": {"net": [2e-4, 3e-4]}})
    assert cells(analysis)[1] == ["net", "25000 ± 7071", "0.000250 ± 0.000071"]


def test_many_tasks_become_the_rows():
    rows = cells(on_tasks({f"set{i}": {"aaa": NOISE, "bbb": NOISE + 9} for i in range(12)}))
    assert rows[0] == ["Task", "aaa", "bbb"] and len(rows) == 13


def test_three_seeds_support_no_bold():
    analysis = analysed({"aaa": [1, 1.1, 1.2], "bbb": [5, 5.2, 5.3]})
    assert "*" not in str(cells(analysis))
    assert "Nothing is bold" in paper.markdown(analysis.groups)


@pytest.mark.parametrize("columns", [["model"], [], ["model", "experiment"]])
def test_one_model_on_several_data_sets_gives_a_row(columns):
    runs = pd.concat(
        table({"net": NOISE + i}, dataset=name, experiment=f"net-on-{name}")
        for i, name in enumerate(["cola", "mrpc", "rte"])
    )
    header, row = cells(analyze(runs[[*columns, "dataset", "seed", "loss"]], "loss:min"))
    assert header == ["Method", "cola", "mrpc", "rte"]
    assert row[0] == ("net" if columns else "scores") and all("±" in cell for cell in row[1:])


def test_methods_that_share_their_tasks_stay_together():
    tasks = {"one": {"aaa": NOISE, "bbb": NOISE + 1}, "two": {"ccc": NOISE, "ddd": NOISE + 1}}
    analysis = on_tasks(tasks)
    assert [row[0] for row in cells(analysis)[1:]] == ["aaa", "bbb", "ccc", "ddd"]
    assert "not run on a task" in paper.markdown(analysis.groups)


def test_different_models_on_different_data_sets_keep_their_own_rows():
    rows = cells(on_tasks({"cola": {"aaa": NOISE}, "rte": {"bbb": NOISE}}))
    assert [row[0] for row in rows] == ["Method", "aaa", "bbb"]


@pytest.mark.parametrize(
    ("template", "middles", "expected"),
    [
        ("net lr={}", ["0.1", "0.01"], ["net lr=0.1", "net lr=0.01"]),
        (
            "transformer depth=12 lr={} warmup=1000 decay=0.1",
            ["1e-3", "1e-4"],
            ["lr=1e-3", "lr=1e-4"],
        ),
        ("runs/ablation_of_the_encoder_{}_final_second_try", ["resnet-50", "resnet-101"], None),
        (
            "transformer depth=12 warmup=1000 decay=0.1{}",
            ["", " ema"],
            ["decay=0.1", "decay=0.1 ema"],
        ),
    ],
)
def test_long_names_lose_their_shared_part(template, middles, expected):
    assert shortened(map(template.format, middles)) == (expected or middles)


@given(st.lists(st.text("ab1 _/-=", min_size=1, max_size=12), max_size=6))
def test_shortened_names_are_as_distinct_as_the_names(names):
    short = shortened(names, most=3)
    assert all(short) and len(short) == len(names)
    assert len(set(zip(names, short, strict=True))) == len(set(short)) == len(set(names))


def test_each_plot_is_saved_in_three_formats_with_its_title_and_key(tmp_path):
    analysed({"ours": NOISE, "base": NOISE + 1}).write_paper(tmp_path)
    files = sorted(tmp_path.glob("*.svg"))
    assert len(files) >= 5
    for file in files:
        svg = ElementTree.parse(file).getroot()
        assert svg.get("aria-label") in " ".join(svg.itertext())
        assert "".join(svg.find("*[@class='key']").itertext())
        # A page without a font would have the marks, but no labels.
        assert re.match(rb"%PDF.*/FontFile", file.with_suffix(".pdf").read_bytes(), re.DOTALL)
        pixels = np.array(Image.open(file.with_suffix(".png")))
        assert pixels.shape[1] == 1080 and (pixels[..., 3] == 255).all()
        assert (pixels[:45, :, :3] < 100).any(), "the title is missing"


def test_the_latex_compiles_and_fits_the_page(tmp_path):
    try:
        tools.install_debian_packages("texlive-latex-recommended")
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))
    awkward = [r"\input{x} 5% a_b & $c^^5c|<i>[l]*~#", "[first] --flag", "β=0.9 λ≤2 Müller"]
    analyses = [
        analysed({name: NOISE + i for i, name in enumerate(awkward)}),
        on_tasks({f"set_{i}": {"aaa": NOISE, "bbb": [*NOISE, math.nan]} for i in range(8)}),
        on_tasks({"one": {"aaa": [math.nan] * 3, "bbb": [1e300, 1]}, "two": {"ccc": [-1e-12]}}),
        analysed({f"net{i}": NOISE[:2] + i for i in range(70)}),
    ]
    tables = [paper.latex(each.groups, f"sweep_{i}") for i, each in enumerate(analyses)]
    packages = sorted({name for each in tables for name in re.findall(r"\\usepackage{.*}", each)})
    references = [rf"\ref{{tab:sweep-{i}-loss}}" for i in range(len(tables))]
    lines = [r"\documentclass{article}", *packages, r"\begin{document}", *references, ""]
    lines += [*(f"{each}\n\\clearpage" for each in tables), r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(lines), encoding="utf-8")
    for _ in range(2):  # The second pass resolves the references.
        log = tools.run("pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex", cwd=tmp_path)
    assert not re.search("undefined|Overfull|too large|multiply", log), log
    assert (tmp_path / "paper.pdf").stat().st_size > 10_000
