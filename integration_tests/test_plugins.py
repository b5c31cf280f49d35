"""Plugins as their authors ship them."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import ROOT, cli, rows, save

pytestmark = pytest.mark.slow


def test_the_example_plugin_installs_takes_a_push_and_passes_the_suite(tmp_path):
    example = ROOT / "examples/plugin"
    assert len((example / "plainsql.py").read_text().splitlines()) < 150
    install = ["pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site", example]
    subprocess.run([sys.executable, "-m", *install], check=True)
    env = {"PYTHONPATH": str(tmp_path / "site")}
    listed = [line.split() for line in cli("plugins", env=env).stdout.splitlines()]
    assert ["exporter", "plainsql", "trainer-sync-plainsql", "1.0", "ok"] in listed
    assert "1 created." in cli("push", ROOT / "examples/run", "--to", "plainsql:runs.db", env=env).stdout
    assert "1 created." in cli("push", "plainsql:runs.db", "--to", "tensorboard", env=env).stdout
    assert "1 identical." in cli("verify", ROOT / "examples/run", "--to", "tensorboard", env=env).stdout
    switch_off = ["verify", "plainsql:runs.db", "--to", "parquet:archive", "--all"]
    cli("push", "plainsql:runs.db", "--to", "parquet:archive", env=env)
    assert "Everything" in cli(*switch_off, env=env).stdout
    with closing(sqlite3.connect("runs.db")) as database:
        database.executescript("CREATE TABLE comments (text); INSERT INTO comments VALUES ('the best so far')")
    kept = cli(*switch_off, env=env)
    assert (kept.returncode, "comments" in kept.stdout) == (1, True)

    Path("test_it.py").write_bytes((example / "test_plainsql.py").read_bytes())
    suite = subprocess.run([sys.executable, "-m", "pytest", "-q"], env=os.environ | env, capture_output=True, text=True)
    assert (suite.returncode, "20 passed, 16 skipped" in suite.stdout) == (0, True), suite.stdout


def test_a_broken_plugin_and_one_that_claims_a_built_in_name_are_reported_and_harm_nothing(tmp_path):
    info = Path("site/aaa-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: aaa\nVersion: 1.0\n")
    points = "broken = aaa:Exporter\ntensorboard = aaa:Exporter\nwrong = json:loads\n"
    (info / "entry_points.txt").write_text(f"[trainer_sync.exporters]\n{points}")
    Path("site/aaa.py").write_text("print('noise')\nraise RuntimeError('no licence')\n")
    env = {"PYTHONPATH": str(tmp_path / "site")}

    found = json.loads(cli("plugins", "--json", env=env).stdout)["plugins"]
    problems = {plugin["name"]: plugin["problem"] for plugin in found if plugin["problem"]}
    assert problems.keys() == {"broken", "tensorboard", "wrong"}
    assert "no licence" in problems["broken"]
    assert "Ignored: the name belongs to trainer-sync" in problems["tensorboard"]
    assert "not a subclass of Exporter" in problems["wrong"]
    assert cli("push", save("out", rows(1)), "--to", "tensorboard", env=env).returncode == 0
    refused = cli("push", "out", "--to", "broken", env=env)
    assert (refused.returncode, "of aaa 1.0 cannot be loaded" in refused.stderr) == (2, True)
