"""Data that Trackio, neptune-exporter and Aim wrote, and real Trackio in a process of its own.

tests/data/trackers.tar.xz has a real Trainer's runs as logged by Trackio 0.47.0, Trackio 0.2.9 and Aim 3.29.1, and
made-up runs that went through the converters and the writer of neptune-exporter (commit 8d3f44a, which is not on PyPI).
Each folder's expected.json was noted from what was sent to the library, not read from its store.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import trainer_sync
from integration_tests.trackers import Seen
from tests.support import ROOT, notes, tidy

AXIS = "train/global_step"
QUIET = """
import functools, trackio
trackio.init = functools.partial(trackio.init, auto_log_cpu=False, auto_log_gpu=False)
"""
_READ = """
import json
from trackio.sqlite_storage import SQLiteStorage as store
print(json.dumps([
    run | {"project": project, "rows": store.get_logs(project, run["name"], run_id=run["id"]),
           "system": store.get_system_logs(project, run["name"], run_id=run["id"]),
           "console": trackio.console.read_console_output(project, run["name"], run["id"])["text"],
           "config": store.get_run_config(project, run["name"], run_id=run["id"]) or {}}
    for project in store.get_projects() for run in store.get_run_records(project)
]))
"""


def sample(kind):
    """Unpacks a sample into the working directory, and returns its folder."""
    with tarfile.open(ROOT / "tests/data/trackers.tar.xz") as archive:
        archive.extractall("samples", [it for it in archive if it.name.split("/")[0] == kind], filter="data")
    return Path("samples", kind)


def bare_sample(kind):
    """Without our own notes on it, which are stray files."""
    folder = sample(kind)
    (folder / "expected.json").unlink()
    return folder


def sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def left_behind(source, **options):
    """How many of each kind an archive lacks after a push of all."""
    trainer_sync.push(source, "parquet:whole", all=True, **options)
    report = trainer_sync.verify(source, "parquet:whole", all=True, **options)
    [verdict] = report.verdicts
    assert verdict.everything == report.ok == (not verdict.missing)
    print(notes(report))
    return verdict.missing


class Trackio:
    def __init__(self, folder):
        self.folder, self.to, self.options = Path(folder).absolute(), f"trackio:{Path(folder).absolute()}", {}
        # It reaches no hub, since HF_HUB_OFFLINE is set for all tests.
        self.env = os.environ | {"TRACKIO_DIR": str(self.folder), "TRACKIO_RECORD_PROVENANCE": "0"}

    def sdk(self, program, **env):
        result = subprocess.run(
            [sys.executable, "-c", QUIET + program], env=self.env | env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def runs(self):
        return [self._seen(run) for run in json.loads(self.sdk(_READ))]

    @staticmethod
    def _seen(run):
        curves = {}
        for row in run["rows"]:
            for name, value in row.items():
                if name not in (AXIS, "step") and isinstance(value, int | float):
                    curves.setdefault(name, []).append((row.get(AXIS, row["step"]), value))
        return Seen(run["name"], tidy(curves), run["config"], run)
