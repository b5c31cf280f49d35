"""Trains a small network at three learning rates with five seeds each, and photographs the page as docs/report.png.

Needs the `html` extra, playwright and Chromium.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

STEPS = 1500


def spirals(random, count):
    labels = random.integers(0, 2, count)
    radius = random.uniform(0.2, 2, count)
    angle = 3 * radius + np.pi * labels + random.normal(0, 0.7, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), np.ones(count)], 1), labels


def forward(inputs, labels, first, second):
    hidden = np.tanh(inputs @ first)
    logits = hidden @ second
    return hidden, logits, np.logaddexp(0, logits * (1 - 2 * labels)).mean()


def train(rate, seed):
    random = np.random.default_rng(seed)
    first, second = random.normal(0, 1.5, (3, 32)), random.normal(0, 0.1, 32)
    held_out = spirals(np.random.default_rng(99), 2000)
    for step in range(1, STEPS + 1):
        inputs, labels = spirals(random, 128)
        hidden, logits, loss = forward(inputs, labels, first, second)
        error = (1 / (1 + np.exp(-logits)) - labels) / len(labels)
        first -= rate * inputs.T @ (np.outer(error, second) * (1 - hidden**2))
        second -= rate * hidden.T @ error
        if step % 20 == 0:
            yield {"step": step, "loss": loss}
        if step % 50 == 0:
            _, logits, loss = forward(*held_out, first, second)
            yield {"step": step, "eval_loss": loss, "eval_accuracy": ((logits > 0) == held_out[1]).mean()}


def save_sweep(folder):
    for rate in (0.03, 0.1, 0.5):
        for seed in range(5):
            run = Path(folder, f"lr{rate}-seed{seed}")
            run.mkdir(parents=True)
            state = {"global_step": STEPS, "max_steps": STEPS, "log_history": list(train(rate, seed))}
            (run / "trainer_state.json").write_text(json.dumps(state))
            (run / "config.json").write_text(json.dumps({"learning_rate": rate, "seed": seed}))


def photograph(page):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1320, "height": 598}, offline=True)
        tab.goto(page.as_uri())
        tab.wait_for_timeout(5000)
        tab.locator(".plot").nth(1).hover(position={"x": 150, "y": 100})
        tab.wait_for_timeout(2000)
        return Image.open(io.BytesIO(tab.screenshot()))


with tempfile.TemporaryDirectory() as folder:
    save_sweep(Path(folder, "sweep"))
    command = ["show", "sweep", "--over", "seed", "--out", "report.html"]
    subprocess.run([sys.executable, "-m", "trainer_sync", *command], cwd=folder, check=True)
    picture = photograph(Path(folder, "report.html")).quantize(method=Image.Quantize.MAXCOVERAGE)
    picture.save(Path(__file__).with_name("report.png"), optimize=True)
