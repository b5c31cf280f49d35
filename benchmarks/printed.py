"""Reading consoles whose rows print their step, and passing over files that are no logs."""

import json
from pathlib import Path

import numpy as np

from benchmarks.harness import baseline, make_run, median, ours

_MEGATRON = (
    " [2031-03-04 05:06:07] iteration {0:8}/ 9000000 | consumed samples: {1:12} | elapsed time per iteration (ms): "
    "{2:.1f} | learning rate: {3:.6E} | global batch size:   512 | lm loss: {4:.6E} | loss scale: 1.0 | grad norm: "
    "{5:.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
)
_LOOP = "2031-03-04 05:06:07,890 INFO step {0} | loss {4:.4f} | lr {3:.3e} | norm {5:.3f}\n"
_SAMPLE = "sample: " + "the cat sat on 3 mats, " * 100_000 + "\n"


def _write(path, form, size):
    """Returns the number of rows."""
    random, rows = np.random.default_rng(0), 0
    with Path(path).open("w") as file:
        while file.tell() < size:
            for speed, rate, loss, norm in random.random((1000 if len(form) < 1000 else 1, 4)).tolist():
                rows += 1
                file.write(form.format(rows, 512 * rows, 900 * speed, rate / 1e3, 2 + loss, norm))
    return rows


def _shown(path, points):
    cost = median([shown := ours("show", path, "--json"), ours("show", path, "--json"), ours("show", path, "--json")])
    assert shown.json["runs"][0]["points"] == points
    return cost


def printed_rows():
    forms = {"Megatron's": (_MEGATRON, 9), "a loop's": (_LOOP, 3), "2 MB lines among a loop's": (_LOOP + _SAMPLE, 3)}
    for name, (form, values) in forms.items():
        small = _shown("train.log", values * _write("train.log", form, 10**8))
        rows = _write("train.log", form, 10**9)
        lines, large = median(baseline("lines", "train.log") for _ in range(3)), _shown("train.log", values * rows)
        yield f"reading 1 GB of {name} rows, {rows:,} of them / a loop over its lines", lines, large, 1 / 10
        yield "the same / a tenth of it", small, large, 1 / 11


def look_alikes():
    make_run("tree/job", 100)
    alone = median(ours("show", "tree") for _ in range(5))
    Path("tree/other").mkdir()
    line = '10.0.0.7 - - [04/Mar/2031:05:06:07 +0000] "GET /step/{0} HTTP/1.1" 200 {1}\n'
    _write("tree/other/access.log", line, 10**9)
    _write("tree/other/payments.csv", "{0},TRANSFER,{2:.2f}\n", 10**8)
    _write("tree/other/corpus.jsonl", "{" + json.dumps({"step": 1, "text": "some words"}) + "}\n", 10**8)
    yield (
        "a run beside a 1 GB server log and two data sets / alone",
        alone,
        median(ours("show", "tree") for _ in range(5)),
        None,
    )
