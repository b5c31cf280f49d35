"""The page of `show --out report.html`: its size, what it keeps, and how soon Chromium has drawn it."""

import shutil
import time
from pathlib import Path

import numpy as np

import trainer_sync
from benchmarks.harness import Cost, Megabytes, make_tree, median, ours

_DRAWN = "() => charts.every((chart) => chart.isInView === false || chart.card.ariaBusy === 'false')"
_LINES = """(chart) => chart.lines.map(
    (line) => [runs[line.run].label, line.stretch, Array.from(line.x), Array.from(line.values[0][0])])"""


def _opened(browser, path):
    """The tab, and the time from the request until the charts in view are on the screen."""
    tab = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
    began = time.perf_counter()
    tab.goto(path.resolve().as_uri())
    tab.wait_for_function(_DRAWN)
    tab.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return tab, Cost(time.perf_counter() - began, 0)


def _assert_extremes_are_kept(tab):
    """In the first chart, of every run."""
    metric = tab.evaluate("() => charts[0].metric")
    for name, stretch, x, y in tab.evaluate(f"() => ({_LINES})(charts[0])"):
        steps, values = trainer_sync.read(f"tree/{name}")[0].history.curve(metric)
        kept = dict(zip(x, y, strict=True))
        for start in range(0, len(values), stretch):
            part = values[start : start + stretch]
            for at in (part.argmin(), part.argmax()):
                assert np.isclose(kept[steps[start + at]], part[at], rtol=1e-8, atol=0)


def page():
    from playwright.sync_api import sync_playwright

    make_tree("tree", 200, 10_000)
    path = Path("report.html")
    table, written = ours("show", "tree"), ours("show", "tree", "--out", path)
    yield "a page of 200 runs of 10,000 rows, with 15 metrics / their table in the terminal", table, written, None
    states = sum(state.stat().st_size for state in Path("tree").glob("*/*.json"))
    sizes = Cost(table.seconds, states / 1e6), Cost(written.seconds, path.stat().st_size / 1e6)
    yield "the same, with the size of the page / of the states", *sizes, Megabytes(15)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        costs = []
        for at in range(5):
            tab, cost = _opened(browser, path)
            costs.append(cost)
            if at == 0:
                _assert_extremes_are_kept(tab)
            tab.close()
    yield "drawing that page in Chromium, without a GPU / a limit of 3 s", Cost(3, 0), median(costs), 1
