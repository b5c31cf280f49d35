"""A W&B run's images, tables and system metrics in MLflow's own pages. Set SCREENSHOTS to a folder to keep pictures."""

import re
import shutil

import pytest

from integration_tests.servers import eventually
from integration_tests.test_dashboards import keep, page  # noqa: F401
from integration_tests.trackers import WandbOffline
from integration_tests.wandb_rich import SAMPLE, expected, sha
from tests.support import migrate

pytestmark = pytest.mark.heavy
BYTES = "async image => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]"


@pytest.fixture
def url(new_tracker):
    return migrate(WandbOffline(shutil.copytree(SAMPLE, "rich")), new_tracker("server"), all=True).runs[0].url


def drawn(page, selector, count):  # noqa: F811
    loaded = "[...document.querySelectorAll(selector)].filter(image => image.naturalWidth == 24).length >= count"
    page.wait_for_function(f"([selector, count]) => {loaded}", arg=[selector, count])


def test_mlflow_draws_each_image_at_its_step(url, page):  # noqa: F811
    page.set_viewport_size({"width": 1900, "height": 2400})  # only the charts in view are drawn
    page.goto(f"{url}/model-metrics")
    logged = {each["key"]: [value["sha256"] for value in each["values"]] for each in expected("image")}
    for key, step, hash in (
        ("samples/generated", 14, logged["samples/generated"][0]),
        ("val grid/1", 28, logged["val grid"][4]),
    ):
        card = page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text=key).first
        card.get_by_role("spinbutton").fill(str(step))
        card.get_by_role("spinbutton").blur()
        eventually(lambda: sha(bytes(card.locator("img").first.evaluate(BYTES))) == hash)  # noqa: B023
    drawn(page, "[data-testid=experiment-view-compare-runs-card] img", 3)  # with the JPEG, which has only one step
    keep(page, "mlflow-images")


def test_mlflow_shows_the_system_metrics_and_the_tables(url, page):  # noqa: F811
    from playwright.sync_api import expect

    page.set_viewport_size({"width": 1900, "height": 2400})
    page.goto(f"{url}/system-metrics")
    expect(page.get_by_text(re.compile("gpu_0_utilization_percentage")).first).to_be_visible()
    expect(page.locator(".js-plotly-plot:has(.js-line)")).to_have_count(4)
    keep(page, "mlflow-system")

    page.set_viewport_size({"width": 1900, "height": 700})
    page.goto(f"{url}/artifacts/trainer-sync/tables/completions.json")
    expect(page.get_by_role("columnheader", name="accuracy_reward")).to_be_visible()
    expect(page.get_by_text("What is 302 + 122?").first).to_be_visible()
    keep(page, "mlflow-table")
    page.goto(f"{url}/artifacts/trainer-sync/tables/eval/predictions.json")
    page.reload()  # the page does not follow the address from one file to another
    expect(page.get_by_text("digit 177")).to_be_visible()
    drawn(page, "[role=cell] img", 2)
    keep(page, "mlflow-table-images")
