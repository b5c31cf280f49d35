"""The page of `show --out report.html`, in headless Chromium with no network."""

import math
import shutil
from pathlib import Path

import pytest

from tests.compare.test_show import show
from tests.support import save

pytestmark = pytest.mark.heavy

MARKUP = '</script><img src=x onerror="alert(1)"><!-- $$x$$ &amp; @y $title'


@pytest.fixture
def opened():
    """Opens the page of `tree`. Any request, dialog, warning or error fails the test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab = browser.new_page(viewport={"width": 1500, "height": 950}, offline=True)
        tab.set_default_timeout(60_000)
        tab.on("console", lambda message: message.type in ("warning", "error") and faults.append(message.text))
        tab.on("request", lambda request: request.url.endswith("/report.html") or faults.append(request.url))
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())

        def open_page(*options):
            assert show("tree", "--out", "report.html", *options).exit_code == 0
            tab.goto(Path("report.html").resolve().as_uri())
            return tab

        yield open_page
        browser.close()
    assert faults == []


def drawn(tab, source="curves"):
    """What Bokeh has of the first chart, once it is drawn: each line's values, in the table's first order."""
    tab.wait_for_function("() => charts[0].card.ariaBusy === 'false'")
    return tab.evaluate("(name) => charts[0].sources[name].data.y.map((y) => Array.from(y)).reverse()", source)


def pixel(tab, x, y):
    script = """([x, y]) => {
        const { frame, el } = charts[0].view;
        const box = el.getBoundingClientRect();
        return [box.left + frame.x_scale.compute(x), box.top + frame.y_scale.compute(y)];
    }"""
    return tab.evaluate(script, [x, y])


def save_run(name, losses, metric="eval_loss", **params):
    history = [{"step": 10 * at, metric: loss} for at, loss in enumerate(losses, 1)]
    save(f"tree/{name}", history, side={"config.json": params})


def test_a_reader_sorts_hides_zooms_smooths_and_points(opened):
    from playwright.sync_api import expect

    save_run("a", [4, 1, 1], lr=0.01)
    save_run("b", [8, 0, math.nan], lr=2e-5)
    save_run("c", [16, 12, 10], lr=0.003)
    tab = opened()
    assert drawn(tab) == [[4, 1, 1], [8, 0], [16, 12, 10]]
    assert tab.evaluate("() => charts[0].sources.gaps.data.x") == [30]

    for heading, order in (("lr", "bca"), ("lr", "acb"), ("eval/loss last", "acb"), ("eval/loss last", "cab")):
        tab.locator("thead").get_by_text(heading, exact=True).click()
        expect(tab.locator("tbody .run")).to_have_text(list(order))

    tab.mouse.move(*pixel(tab, 19, 6))
    expect(tab.locator(".value b")).to_have_text(["12", "0", "1"])

    tab.locator("tbody").get_by_label("c", exact=True).uncheck()
    assert drawn(tab) == [[4, 1, 1], [8, 0]]
    tab.wait_for_function("() => charts[0].figure.y_range.end < 10")

    tab.mouse.move(*pixel(tab, 15, 6))
    tab.mouse.down()
    tab.mouse.move(*pixel(tab, 25, 2), steps=5)
    tab.mouse.up()
    tab.wait_for_function("() => Math.abs(charts[0].figure.x_range.start - 15) < 0.5")
    tab.mouse.dblclick(*pixel(tab, 20, 4))
    tab.wait_for_function("() => charts[0].figure.x_range.start < 10")

    tab.get_by_label("log scale").check()
    assert drawn(tab)[1] == [8]
    assert tab.evaluate("() => charts[0].sources.lone.data.y") == [8]
    assert tab.evaluate("() => charts[0].figure.y_scale.type") == "LogScale"
    expect(tab.locator(".warning")).to_have_count(2)

    tab.get_by_label("Smoothing").select_option("0.6")
    assert drawn(tab)[1] == pytest.approx([8, 3])
    tab.get_by_role("button", name="None").click()
    expect(tab.locator(".empty")).to_be_visible()
    tab.get_by_role("searchbox").fill("0.003")
    assert drawn(tab, "logged") == [[16, 12, 10]]


def test_markup_stays_text_and_a_mean_has_its_band(opened):
    from playwright.sync_api import expect

    save_run("a", [1, 2], f"eval_{MARKUP}_loss", seed=1, note=MARKUP)
    save_run("b", [3, 4], f"eval_{MARKUP}_loss", seed=2, note=MARKUP)
    save_run("c", [math.inf], f"eval_{MARKUP}_loss", seed=1, note="plain")
    tab = opened("--over", "seed")
    [band] = drawn(tab, "bands")
    assert band == pytest.approx([2 - 2**0.5, 3 - 2**0.5, 3 + 2**0.5, 2 + 2**0.5])
    tab.mouse.move(*pixel(tab, 12, 2))
    for place in ("h2", "thead", "tbody", "#legend", ".value"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    assert tab.locator("img").count() == 0
