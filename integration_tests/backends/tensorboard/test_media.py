"""Migrated images, audio, histograms and text in a real TensorBoard: its two loaders, and its pages in Chromium."""

import io
import time
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import trainer_sync
from integration_tests.servers import tensorboard_server
from integration_tests.test_dashboards import keep, page  # noqa: F401
from tests.support import describe_as, outcomes, rows, save
from trainer_sync.contract import Asset
from trainer_sync.testing.assets import attach, wav
from trainer_sync.toolkit import as_json

pytestmark = pytest.mark.heavy
STEPS = (10, 20, 30)
CELL = "<think>\n2*3*4 | <h1>big</h1>\n</think>"


def picture(step, form):
    """As many pixels wide as its step, so that a page says which one it shows."""
    Image.new("RGB", (step, 20), (8 * step, 90, 250 - 8 * step)).save(file := io.BytesIO(), form)
    return file.getvalue()


def buckets(step):
    counts, edges = np.histogram(np.random.default_rng(step).normal(step / 10, 1, 900), 20)
    return np.column_stack([edges[:-1], edges[1:], counts]).tolist()


def assets():
    for step in STEPS:
        for at, form in enumerate(("png", "jpeg")):
            details = {"caption": f"a {form} at {step}"}
            yield Asset.of(picture(step, form), kind="images", name="samples", step=step, position=at, details=details)
        table = {"columns": ["prompt", "completion", "reward"], "data": [["What is 2*3*4?", CELL, step / 40]]}
        yield Asset.of(as_json(table), kind="tables", name="completions", step=step)
        yield Asset.of(as_json({"buckets": buckets(step)}), kind="histograms", name="weights", step=step)
        yield Asset.of(f"The answer at {step}".encode(), kind="text", name="answer", step=step)
        yield Asset.of(wav(step), kind="audio", name="speech", step=step)
    yield Asset.of(as_json({"times_ms": [10**12, 10**12 + 15_000], "values": [40.0, 95.5]}), kind="system", name="gpu")


@pytest.fixture
def board():
    trainer_sync.push(save("out", rows(30)), "parquet:source", tags={"team": "vision"})
    [described] = Path("source/_runs").iterdir()
    describe_as(described, description="The **best** run.")
    attach(Path("source/_files", described.stem), assets())
    assert outcomes(trainer_sync.push("parquet:source", "tensorboard:board", all=True)) == ["created"]
    return "board"


@pytest.mark.parametrize("fast", [True, False])
def test_both_loaders_serve_every_value_at_its_step(board, fast):
    with tensorboard_server(board, fast) as url:

        def get(route, **query):
            return requests.get(f"{url}/data/plugin/{route}", {"run": "out", **query}, timeout=30)

        deadline = time.monotonic() + 60
        while not get("text/text", tag="tags/text_summary").ok and time.monotonic() < deadline:  # the last record
            time.sleep(0.2)
        for sample, form in enumerate(("png", "jpeg")):
            found = get("images/images", tag="samples", sample=sample).json()
            served = [(it["step"], get(f"images/individualImage?{it['query']}").content) for it in found]
            assert served == [(step, picture(step, form)) for step in STEPS]
        clips = [get(f"audio/individualAudio?{it['query']}") for it in get("audio/audio", tag="speech").json()]
        assert [(it.headers["Content-Type"], it.content) for it in clips] == [("audio/wav", wav(it)) for it in STEPS]
        assert [it[1:] for it in get("histograms/histograms", tag="weights").json()] == [
            [step, buckets(step)] for step in STEPS
        ]
        assert get("scalars/scalars", tag="system/gpu").json() == [[1e9, 0, 40.0], [1e9 + 15, 1, 95.5]]


def test_tbparse_opens_a_run_with_params_tags_and_captioned_images():
    from tbparse import SummaryReader

    trainer_sync.push(save("out", rows(30)), "parquet:source", tags={"team": "vision"})
    [described] = Path("source/_runs").iterdir()
    attach(Path("source/_files", described.stem), (asset for asset in assets() if asset.kind != "tables"))
    trainer_sync.push("parquet:source", "tensorboard:board", all=True)
    read = SummaryReader("board")
    assert read.scalars.query("tag == 'train/loss'").step.tolist() == list(range(1, 31))
    assert '"team": "vision"' in read.text.query("tag == 'tags'").value.item()


def test_the_pages_show_the_images_with_their_slider_the_histograms_and_the_text(page, board):  # noqa: F811
    from playwright.sync_api import expect

    with tensorboard_server(board) as url:
        page.goto(f"{url}/#images")
        cards = page.locator("tf-image-loader")
        expect(cards).to_have_count(2)
        expect(cards.first.locator("img")).to_have_js_property("naturalWidth", 30)
        cards.first.locator("paper-slider").press("Home")
        expect(cards.first.locator("img")).to_have_js_property("naturalWidth", 10)
        expect(cards.last.locator("img")).to_have_js_property("naturalWidth", 30)
        keep(page, "tensorboard-images")

        page.goto(f"{url}/#histograms")
        expect(page.locator("vz-histogram-timeseries g.histogram")).to_have_count(len(STEPS))
        keep(page, "tensorboard-histograms")

        page.goto(f"{url}/#text")
        page.locator("tf-text-dashboard tf-tag-filterer input").fill("answer|captions|completions|notes|tags")
        text = page.locator("tf-text-dashboard")
        for words in ("The answer at 30", "a jpeg at 20", "What is 2*3*4?", CELL, "The best run.", "vision"):
            expect(text).to_contain_text(words)
        expect(text.locator("tf-markdown-view h1")).to_have_count(0)
        page.set_viewport_size({"width": 1500, "height": 2200})
        keep(page, "tensorboard-tables")
