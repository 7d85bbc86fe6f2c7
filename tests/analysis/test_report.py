"""The report in headless Chromium, offline."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness.browser import chromium, offline_page
from seedsweep_analysis import analyze
from seedsweep_analysis.report import page as report_page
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


def many(models, datasets=1, seeds=30):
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
        for seed in range(seeds)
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


@pytest.mark.parametrize("width", [1200, 390])
@pytest.mark.parametrize(("models", "datasets"), [(1, 1), (4, 50), (200, 1)])
def test_the_page_stays_short_and_never_scrolls_sideways(opened, models, datasets, width):
    with opened(many(models, datasets), width=width) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.documentElement.scrollHeight") < 9000
        assert len(page.locator(".findings").inner_text()) < 1500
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


def test_the_table_filters_by_metric_and_says_how_many_rows_match(opened):
    runs = many(2, 3).runs.assign(mse=lambda runs: runs.mae**2)
    runs.loc[runs.dataset == "set0", ["acc", "mae", "mse"]] = runs.assign(acc=runs.mae)[["acc"]]
    metrics = {"acc": "max", "mae": "min", "mse": "min"}
    with opened(analyze(runs[["model", "dataset", "seed", *metrics]], metrics)) as page:

        def shown():
            cells = page.locator("#experiments tbody tr:visible td:nth-child(2)")
            return sorted(cells.all_inner_texts()), page.inner_text("#matches")

        assert shown() == (["acc"] * 2 + ["mae"] * 4, "Showing 6 of 6 experiments")
        page.select_option("#metric", "mse")
        assert shown() == (["mse"] * 4, "Showing 4 of 6 experiments")
        page.fill("#filter", "set0")
        assert shown() == ([], "Showing 0 of 6 experiments")


@pytest.mark.parametrize("datasets", [1, 4])
def test_the_recommendation_leads_and_every_link_opens_what_it_names(opened, datasets):
    with opened(many(3, datasets)) as page:
        assert page.locator("h2").first.inner_text() == "Recommendation"
        assert "net0" in page.inner_text("#recommendation")
        assert page.locator("#recommendation .evidence").count()
        assert page.locator("#findings .evidence").count()
        for link in page.locator(".evidence, nav a").all():
            link.click()
            target = page.locator(link.get_attribute("href"))
            assert target.locator("p, figure, dl").first.is_visible()
        ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
        links = page.eval_on_selector_all("a", "all => all.map(each => each.hash.slice(1))")
        assert len(ids) == len(set(ids)) and set(links) <= set(ids)


def test_links_stay_within_the_frame_of_a_notebook(browser, tmp_path):
    (tmp_path / "notebook.html").write_text(many(2)._repr_html_(), encoding="utf-8")
    with offline_page(browser, tmp_path / "notebook.html") as page:
        report = page.frame_locator("iframe")
        report.locator("nav >> text=For a paper").click()
        report.locator("#paper table").wait_for(timeout=5000)
        assert page.frames[1].url == "about:srcdoc"


LABELS = """plots => plots.map(plot => [plot, ...plot.querySelectorAll("text")].map(each => {
    const { left, right, top, bottom } = each.getBoundingClientRect();
    return { left, right, top, bottom, text: each.textContent };
}))"""


@pytest.mark.parametrize("datasets", [1, 3])
def test_on_a_phone_labels_keep_their_size_stay_in_their_plot_and_do_not_collide(opened, datasets):
    runs = many(3, datasets).runs[["model", "dataset", "seed", "mae"]]
    runs["model"] = "an_encoder_with_a_long_name_" + runs.model + "_trained_with_cosine_decay"
    with opened(analyze(runs, "mae:min"), width=390) as page:
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        plots = page.eval_on_selector_all("figure > svg", LABELS)
    assert len(plots) > 6
    for plot, *labels in plots:
        for place, a in enumerate(labels):
            assert a["bottom"] - a["top"] >= 12, a
            assert plot["left"] - 1 <= a["left"] and a["right"] <= plot["right"] + 8, a
            for b in labels[:place]:
                across = min(a["right"], b["right"]) - max(a["left"], b["left"])
                down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
                assert across < 1 or down < 3, (a, b)


@pytest.mark.parametrize(("scheme", "dark"), [("light", False), ("dark", True)])
def test_text_and_marks_stand_out_in_both_themes(opened, scheme, dark):
    def luminance(colour):
        shares = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return ((shares + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]

    with opened(many(3, 2)) as page:
        page.emulate_media(color_scheme=scheme)

        def colours(selector, part):
            script = f"all => all.map(each => getComputedStyle(each).{part})"
            return [*map(luminance, set(page.eval_on_selector_all(selector, script)))]

        (ground,) = colours("body", "backgroundColor")
        assert (ground < 0.1) == dark
        texts = colours("p, dd, td, a, span", "color") + colours("text", "fill")
        for found, least in (texts, 4.5), (colours(".dots", "stroke"), 2.9):
            assert found
            for each in found:
                assert (max(each, ground) + 0.05) / (min(each, ground) + 0.05) >= least


def test_print_shows_everything_that_is_folded(opened):
    with opened(many(2, 5)) as page:
        plots = page.locator("figure > svg")
        assert plots.locator("visible=true").count() < plots.count() / 2
        page.emulate_media(media="print", color_scheme="dark")
        assert plots.evaluate_all("all => all.every(each => each.checkVisibility())")
        assert page.locator("nav").is_hidden()
        ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert ground == "rgb(255, 255, 255)"


def test_a_lead_that_one_bad_seed_would_undo_is_not_called_close_beside_its_small_p():
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 20))
    scores = {"risky": [*noise[0, 1:], 4], "steady": noise[1] + 0.75}
    rows = [(model, seed, x) for model, each in scores.items() for seed, x in enumerate(each)]
    analysis = analyze(pd.DataFrame(rows, columns=["model", "seed", "mae"]), "mae:min")
    assert analysis.compare("risky", "steady").p < 0.05
    assert 'data-label="Verdict">A leads, but not yet safely<' in html_of(analysis)


def html_of(analysis):
    return report_page.render(analysis, analysis.findings)


def test_the_page_stops_growing_with_the_number_of_seeds():
    few, lots = (html_of(many(2, seeds=seeds)) for seeds in (2000, 20_000))
    assert len(lots) < 1.5 * len(few) < 250_000
    assert "dots that would be covered are not drawn" in lots


@pytest.mark.parametrize("shape", [lambda n: (n, 1), lambda n: (1, n), lambda n: (2, n // 2)])
def test_the_page_stops_growing_with_the_number_of_experiments_and_says_so(monkeypatch, shape):
    monkeypatch.setattr(report_page, "MOST_IN_DETAIL", 10)
    monkeypatch.setattr(report_page, "MOST_ROWS", 20)
    few, lots = (html_of(many(*shape(count), seeds=5)) for count in (220, 440))
    assert len(lots) < 1.05 * len(few)
    assert "leaves out 430 more experiments" in lots and "leaves out 420 more experiments" in lots


def test_plots_beyond_the_limit_leave_the_page_but_are_still_saved(monkeypatch):
    analysis = many(3)
    everything = report_page.plots_of(analysis)
    monkeypatch.setattr(report_page, "MOST_PLOT_BYTES", 30_000)
    html = html_of(analysis)
    left_out = html.count("leaves out a plot")
    assert 0 < left_out == len(everything) - html.count("<svg xmlns") < len(everything)
    assert report_page.plots_of(analysis) == everything


def test_plots_and_tables_can_be_saved(opened):
    with opened(many(2)) as page:
        with page.expect_download() as plot:
            page.click("[data-file^=group] >> text=SVG")
        assert (
            ElementTree.parse(plot.value.path()).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        )
        with page.expect_download() as picture:
            page.click("[data-file^=group] >> text=PNG")
        pixels = np.array(Image.open(picture.value.path()))
        assert pixels.shape[1] == 1080 and 0.02 < (pixels[..., :3] < 200).any(-1).mean() < 0.5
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
