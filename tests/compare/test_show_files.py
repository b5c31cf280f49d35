"""The page, the figures and the LaTeX table of `show --out`. The integration tests have the browser."""

import base64
import json
import math
import re
import sys
import zlib
from itertools import accumulate
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.compare.test_show import run, show
from tests.support import save
from trainer_sync.compare import page
from trainer_sync.compare.traces import Trace

SVG = "{http://www.w3.org/2000/svg}"


def written(name, *options):
    result = show("tree", "--out", name, *options)
    assert result.exit_code == 0, result.output
    return Path(name).read_text(encoding="utf-8")


def report(*options):
    return json.loads(re.search(r'id="report">(.*?)</script>', written("a.html", *options))[1])


def numbers(chart):
    planes = np.frombuffer(zlib.decompress(base64.b64decode(chart["packed"])), np.uint8)
    return planes.reshape(8, -1).T.copy().view("<f8").ravel()


def picture(*options):
    return ElementTree.fromstring(written("a.svg", *options))


def legend(*options):
    [group] = [it for it in picture(*options).iter(f"{SVG}g") if it.get("id") == "legend_1"]
    colours = re.findall(r"stroke: (#\w+)", " ".join(path.get("style") for path in group.iter(f"{SVG}path")))
    return dict(zip((text.text for text in group.iter(f"{SVG}text")), colours, strict=True))


def test_a_thinned_curve_keeps_each_stretchs_extremes_and_is_smoothed_from_all_its_points(monkeypatch):
    monkeypatch.setattr(page, "_PAGE_POINTS", 150)
    values = np.random.default_rng(0).lognormal(size=4567).tolist()
    save("tree/a", [{"step": step, "loss": value} for step, value in enumerate(values)])
    found = report("--smooth", "0.8")
    [chart] = found["charts"]
    x, *levels = numbers(chart).reshape(1 + len(found["weights"]), -1)
    steps, stretch = x.astype(int).tolist(), chart["lines"][0]["stretch"]
    stretches = [values[start : start + stretch] for start in range(0, len(values), stretch)]
    assert {values[step] for step in steps} == {values[0], values[-1], *map(min, stretches), *map(max, stretches)}
    assert 100 < len(steps) <= 152
    assert found["weights"] == [0, 0.6, 0.8, 0.9, 0.99]
    for weight, level in zip(found["weights"], levels, strict=True):
        sums = list(accumulate(values, lambda mean, it, w=weight: w * mean + (1 - w) * it, initial=0))
        assert level == pytest.approx([sums[step + 1] / (1 - weight ** (step + 1)) for step in steps], rel=1e-8)


def test_what_a_chart_cannot_draw_is_counted():
    x = np.array([math.nan, 1, 2, 3, 4, 5])
    trace = Trace.of(x, np.array([1, math.nan, -math.inf, 0, -1, 1e200]), None, (0,))
    assert (trace.unplaced, trace.not_finite, trace.not_positive) == (1, 2, 2)
    assert (trace.gaps.tolist(), trace.x.tolist(), trace.values.ravel().tolist()) == ([1, 2], [3, 4, 5], [0, -1, 1e200])


def test_the_ranking_metric_comes_first_and_the_page_names_what_is_beyond_its_limit(monkeypatch):
    history = [{"step": step, "epoch": step, "loss": 1 / step, "kl": step, "reward": step} for step in (1, 2)]
    save("tree/grpo", history)
    titles = [text.text for text in picture().iter(f"{SVG}text") if "/" in text.text]
    assert titles == ["train/reward", "train/loss"]
    assert [chart["metric"] for chart in report()["charts"]] == [*titles, "train/kl", "train/epoch"]
    assert [chart["metric"] for chart in report("--plot", "kl")["charts"]] == ["train/kl"]
    monkeypatch.setattr(page, "MOST_CHARTS", 2)
    assert "train/kl" in show("tree", "--out", "a.html").stdout
    assert "train/kl" in re.search('id="notes">(.*)', written("a.html"))[1]


def test_a_run_has_one_colour_whatever_is_asked_and_shares_it_with_none_in_its_figure():
    for at in range(9):
        run(f"run{at}", [at, at + 1], config={"lr": at})
    colours = {it["label"]: it["colour"] for it in report()["runs"]}
    assert len(set(colours.values())) == 9
    assert legend("--sort", "eval_loss:max", "--top", "3") == {name: colours[name] for name in ("run8", "run7", "run6")}
    # Among others, a run gives up its own colour only to one that has the same.
    alone = [report("--where", f"lr={at}")["runs"][0] for at in range(9)]
    assert {it["colour"] for it in alone} == {it["colour"] for it in alone if colours[it["label"]] == it["colour"]}
    for at in range(9, 14):
        run(f"run{at}", [at, at + 1], config={"lr": at})
    many = legend("--sort", "eval_loss:max")
    assert len(set(many.values())) == len(many) == 11
    assert legend("--sort", "eval_loss:max", "--top", "4").items() < many.items()


def test_a_mean_has_its_band_in_a_figure_and_on_the_page():
    run("a", [1, 5], config={"seed": 1})
    run("b", [3], config={"seed": 2})
    options = "--over", "seed", "--plot", "eval_loss"
    assert "PolyCollection" in written("a.svg", *options)
    [chart] = report(*options)["charts"]
    assert numbers(chart)[:6] == pytest.approx([10, 20, 2, 5, math.sqrt(2), math.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        ("[1] *a--b^^5c", r"{[}1] {*}a-{}-b\textasciicircum{}\textasciicircum{}5c"),
        ("é β 模", r"\'{e} $\beta$ \unicodechar{6A21}{模}"),
    ],
)
def test_a_latex_table_has_names_as_text_and_numbers_to_the_right(name, latex):
    run("a", [-0.5], config={"title": name})
    lines = written("a.tex", "--name", "{params[title]}", "--columns", "eval_loss:best").splitlines()
    assert lines[-7:-2] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"name & eval/loss best \\",
        r"\midrule",
        rf"{latex} & $-$0.5 \\",
    ]


def test_no_file_has_a_secret():
    token = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"
    for name in ("a", token):
        run(name, [1, 2], config={"note": f"with {name}"}, metric=f"eval_{name}_loss")
    for name in ("a.html", "a.tex", "a.svg"):
        assert token[3:] not in written(name, "--plot", "*")


def test_a_pdf_embeds_truetype_and_is_the_same_each_time():
    run("a", [1, 2])
    assert show("tree", "--out", "a.pdf").exit_code == 0
    content = Path("a.pdf").read_bytes()
    assert (b"/FontFile2" in content, b"/Type3" in content, b"/CreationDate" in content) == (True, False, False)


def test_a_page_without_bokeh_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    assert 'pip install ".[html]"' in show(run("a", [1]), "--out", "a.html").stderr
