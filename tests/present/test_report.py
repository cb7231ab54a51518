import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splat_densify.present.report.charts import rates_chart
from splat_densify.present.report.maps import Scale, error_map, mark
from splat_densify.present.report.markup import tag
from splat_densify.present.report.page import write_report
from splat_densify.train.config import TrainConfig
from splat_densify.train.events import Preview, Progress
from splat_densify.train.run import train
from tests.present.rigs import facing
from tests.present.screens import screen

AWKWARD = '"><u id=odd>&amp; 庭 $\\x$ \udcff'
NOWHERE = np.zeros((0, 3))
MEASURE = """
const all = (selector) => [...document.querySelectorAll(selector)];
all("details").forEach((details) => (details.open = true));
const lines = (element) => {
  const range = document.createRange();
  range.selectNodeContents(element);
  return range.getClientRects().length;
};
return {
  page: document.documentElement.scrollWidth,
  advice: document.querySelector(".advice").offsetTop,
  picture: Math.min(...all("img").map((image) => image.width)),
  "photo to render": all('img[alt^="Render"]')[0].y - all('img[alt^="Photo"]')[0].y,
  "number lines": Math.max(...all(".key span, td").map(lines)),
  labels: all(".chart text").map((t) => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a),
};
"""


def test_the_page_loads_whole_and_fits_the_window(browser, tiny_run):
    browser.get((tiny_run / "report.html").as_uri())
    images = browser.execute_script("return [...document.images].map(i => [i.alt, i.src, i.naturalWidth])")
    assert all(source.startswith("data:image/") and width for _, source, width in images)
    maps = {"Photo", "Render", "Error", "Depth", "Score", "Threshold", "Added", "Recycled"}
    assert {alt.partition(":")[0] for alt, _, _ in images} == maps | {"Chart"}
    charts = {chart.get_attribute("aria-label") for chart in browser.find_elements("class name", "chart")}
    assert charts == {f"Chart: {name}" for name in ("PSNR", "Loss", "Gaussians", "Learning rates")}
    psnr = json.loads((tiny_run / "metrics.json").read_text())["psnr"]
    assert f"{psnr:.2f} dB" in browser.find_element("tag name", "header").text
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []


def test_names_stay_text(browser, scored):
    started, finished = scored
    preview = replace(finished.previews[0], name=AWKWARD, score=None)
    finished = replace(finished, previews=(preview,), history=(), added=NOWHERE, recycled=NOWHERE)
    browser.get(write_report(replace(started, notes=(AWKWARD,)), finished, None, {"alpha": AWKWARD}).as_uri())
    shown = AWKWARD.replace("\udcff", "\\udcff")
    assert browser.find_elements("id", "odd") == []
    assert browser.find_element("tag name", "body").text.count(shown) == 4
    assert browser.find_element("tag name", "img").get_attribute("alt") == f"Photo: {shown}"


def test_only_tags_pass_unescaped():
    assert tag("p", "<b>", tag("i", "&"), title='"') == '<p title="&quot;">&lt;b&gt;<i>&amp;</i></p>'


def test_the_worst_photo_comes_first_and_all_are_listed(scored, tiny_dataset):
    page, scores = write_report(*scored, cap=500).read_text("utf-8"), scored[1].metrics["photos"]
    ranked = sorted(scores, key=lambda name: scores[name]["psnr"])
    labelled = re.findall(r">([\w ]+)</mark><b>(.*?)<", page)
    assert labelled == [*zip(("Worst", "Second worst", "Median"), ranked, strict=False), ("Best", ranked[4])]
    assert re.findall(r"<tr><th>(view.*?)<", page) == ranked
    assert "4 of 5" in page and "<h1>my run</h1>" in page and "--strategy score" in page
    data = re.search(r'src="data:image/\w+;base64,([^"]+)"', page)[1]
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), float)
    errors = {path.name: np.abs(shown - Image.open(path)).mean() for path in tiny_dataset.glob("images/*")}
    assert errors.pop(ranked[0]) < 6 < min(errors.values())


@pytest.mark.parametrize(
    ("gain", "exposure", "shown"), [(0.1, False, False), (0.1, True, True), (2, False, True)]
)
def test_further_scores_show_when_they_matter(scored, gain, exposure, shown):
    started, finished = scored
    extra = {"psnr_corrected": finished.metrics["psnr"] + gain, "exposure": exposure}
    metrics = {**finished.metrics, **extra, **({"subject_psnr": 12.345} if exposure else {})}
    splats = replace(finished.splats, background=(255, 255, 255))
    finished = replace(finished, metrics=metrics, splats=splats, history=(), added=NOWHERE, recycled=NOWHERE)
    page = write_report(started, finished, cap=None).read_text("utf-8")
    assert ("Corrected PSNR" in page, "Subject PSNR</dt><dd>12.35" in page) == (shown, exposure)
    assert "in front of white" in page


def test_photos_that_may_have_been_trained_on_are_not_called_held_out(scored):
    started, finished = scored
    finished = replace(finished, metrics={**finished.metrics, "held_out": 0})
    page = write_report(started, finished, cap=None).read_text("utf-8").partition("<h2>The run")[0]
    assert "mean of 5 test photos" in page and not re.search("(?i)held.out|never saw", page)


def test_a_rate_keeps_its_colour_and_its_label_matches():
    def colors(**rates):
        chart, legend = rates_chart([Progress(step, 0.1, 5, 1, rates, None) for step in (1, 2)])
        lines = dict(re.findall(r'id="rate-(\w+)">\s*<path[^>]*stroke: (#\w+)', chart))
        assert re.findall(r'background: (#\w+)"></i>(\w+)', legend) == [
            (lines[name], name) for name in sorted(rates, key=rates.get, reverse=True)
        ]
        return lines

    first, second = colors(means=1e-4, sh0=1e-2), colors(head=1, means=1e-1, sh0=1e-3, new=1e-5)
    assert first.items() <= second.items() and len(set(second.values())) == 4


@pytest.mark.parametrize("width", [360, 450, 540, 1280])
def test_it_is_readable_at_any_width(browser, tiny_run, width):
    with screen(browser, width, 800, touch=width < 600):
        browser.get((tiny_run / "report.html").as_uri())
        found = browser.execute_script(MEASURE)
    assert found["page"] <= width and found["advice"] < 900
    assert found["picture"] >= 160 and found["number lines"] == 1 and found["photo to render"] == 0
    assert 11 <= min(found["labels"]) <= max(found["labels"]) <= 17


def test_errors_do_not_wrap_around_and_skip_masked_pixels():
    photo, render = np.full((1, 2, 3), 200, np.uint8), np.full((1, 2, 3), 10, np.uint8)
    preview = Preview(0, "a", photo, render, valid=np.array([[True, False]]), psnr=0, ssim=0)
    np.testing.assert_array_equal(error_map(preview), [[190, np.nan]])


@pytest.mark.parametrize("value", [0, 2e-4, np.nan])
def test_a_constant_map_gets_one_colour(value):
    values = (value * np.linspace(1, 1 + 1e-6, 16)).reshape(4, 4)
    assert len(np.unique(Scale.spanning("viridis", [values]).paint(values).reshape(-1, 3), axis=0)) == 1


def test_a_position_is_marked_where_the_camera_sees_it():
    up_and_right, behind = [1.02, 0, 0.48], [0, -9, 0]
    marked = mark(
        np.zeros((50, 50, 3), np.uint8), facing(np.eye(3))[0], np.array([up_and_right, behind]), "red"
    )
    assert np.argwhere(marked[..., 0]).tolist() == [[20, 35]]


def test_previews_are_on_the_runs_background(tiny_dataset, tmp_path):
    config = TrainConfig(dataset=tiny_dataset, out=tmp_path, steps=1, budget=20, background="white")
    *_, finished = train(config)
    for preview in finished.previews:
        assert preview.psnr == pytest.approx(finished.metrics["photos"][preview.name]["psnr"], abs=0.01)
