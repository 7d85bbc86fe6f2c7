"""The report in headless Chromium, offline."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from harness.browser import chromium, offline_page
from seedsweep_analysis import analyze
from seedsweep_core.records import Failure


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    def opened(analysis, **options):
        analysis.write(tmp_path)
        return offline_page(browser, tmp_path / "report.html", **options)

    return opened


def many(models, datasets=1):
    generator = np.random.default_rng(0)
    rows = [
        (
            f"net{model}",
            f"set{dataset}",
            seed,
            8 + model + generator.uniform(0, 2) + 9 * (seed == 7),
        )
        for model in range(models)
        for dataset in range(datasets)
        for seed in range(30)
    ]
    return analyze(pd.DataFrame(rows, columns=["model", "dataset", "seed", "mae"]), "mae:min")


def test_one_experiment_shows_findings_then_every_seed_and_the_fences(opened):
    with opened(many(1)) as page:
        assert page.locator("#findings").is_visible()
        density = page.locator("svg[aria-label^=Distribution]")
        assert density.is_visible() and page.locator("svg[aria-label^=Q-Q]").is_visible()
        assert density.locator(".dots").get_attribute("d").count("M") == 29
        assert density.locator("circle title").text_content().startswith("seed 7: ")
        fences = [
            each.bounding_box()["x"] for each in density.locator("svg [stroke-dasharray]").all()
        ]
        dots = density.locator(".dots").bounding_box()
        assert fences[0] < dots["x"] < fences[1] < density.locator("circle").bounding_box()["x"]


@pytest.mark.parametrize("width", [1200, 400])
@pytest.mark.parametrize(("models", "datasets"), [(1, 1), (4, 50), (200, 1)])
def test_the_page_stays_short_and_never_scrolls_sideways(opened, models, datasets, width):
    with opened(many(models, datasets), width=width) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.documentElement.scrollHeight") < 9000
        assert len(page.locator("#findings").inner_text()) < 1500
        assert page.locator("#experiments tbody tr").count() == models * datasets


def test_the_table_sorts_by_number_filters_and_leads_to_the_plots(opened):
    with opened(many(12, 8)) as page:
        names = page.locator("#experiments tbody tr:visible td:first-child")
        page.fill("#filter", "set5")
        page.click("#experiments th >> text=Mean")
        assert names.all_inner_texts() == [f"net{i} set5" for i in range(12)]
        page.click("#experiments th >> text=Mean")
        assert names.first.inner_text() == "net11 set5"
        plot = page.locator("svg[aria-label='Distribution of mae for net11 set5']")
        assert not plot.is_visible()
        names.first.locator("a").click()
        assert plot.is_visible()


def test_plots_and_tables_can_be_saved(opened):
    with opened(many(2)) as page:
        with page.expect_download() as plot:
            page.click("[data-file^=group] >> text=SVG")
        assert (
            ElementTree.parse(plot.value.path()).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        )
        page.click("nav >> text=For a paper")
        page.click("summary >> text=LaTeX")
        with page.expect_download() as table:
            page.click("[data-file='table.tex'] button")
        assert "\nnet0 & \\textbf{" in table.value.path().read_text()


def test_what_users_wrote_stays_text(opened, sweep):
    text = "\"'></title></svg></pre><img src=x onerror=alert(1)>{{7*7}}"
    scores = np.linspace(0, 1, 12).tolist()
    for name in (text, "plain"):
        sweep.add(name, scores, factors={text: text}, device=text, series={text: [1, 2]})
    sweep.record(text, 12, 0.5, device="other")
    sweep.record(text, 0, 0.1, repeat=True, host=text)
    failure = Failure(message=text, log_tail=f"\x1b[31m{text}\x00")
    sweep.record(text, 13, None, status="failed", failure=failure)
    with opened(sweep.analyse(within=[text])) as page:
        assert page.locator("img").count() == 0
        assert page.locator("#experiments a").first.inner_text() == text
        assert page.locator(".failure pre").inner_text() == f"{text}\ufffd"
