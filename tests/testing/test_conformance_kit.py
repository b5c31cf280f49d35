"""The kit passes a sound exporter, and catches unsound ones."""

import math
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import ROOT
from trainer_sync.contract import History
from trainer_sync.testing import ExporterConformance, MemoryExporter, MemoryTracker
from trainer_sync.testing.bench import Bench, Killed


class TestMemory(ExporterConformance):
    @pytest.fixture
    def destination(self):
        return MemoryTracker().exporter


class Trusting(MemoryExporter):
    """Confirms nothing, so the engine does not notice the faults below and the kit has to."""

    def confirm(self, run_id, sent):
        pass


class DropsNan(Trusting):
    def append(self, run_id, history):
        kept = (r._replace(values={k: v for k, v in r.values.items() if not math.isnan(v)}) for r in history)
        super().append(run_id, History.from_records(kept))


class DoublesOnRetry(Trusting):
    """Keeps a write-ahead log, and replays it when a run is opened again."""

    def update(self, run_id, run, manifest):
        if manifest.writing:
            self.tracker.runs[run_id].records *= 2
        super().update(run_id, run, manifest)


class MergesKeys(Trusting):
    def append(self, run_id, history):
        merged = (r._replace(values={k.replace("@", "_"): v for k, v in r.values.items()}) for r in history)
        super().append(run_id, History.from_records(merged))


class HidesItsRuns(MemoryExporter):
    def find(self, project):
        return [replace(held, manifest=None) for held in super().find(project)]

    def lookup(self, wanted):
        return None


@pytest.mark.parametrize(
    ("unsound", "test", "arguments"),
    [
        (DropsNan, "test_exact_every_number_arrives_at_its_step", ()),
        (DoublesOnRetry, "test_crash_safe_the_same_command_finishes_the_job", ("append", 2, Killed)),
        (MergesKeys, "test_separated_two_keys_never_share_a_curve", ()),
        (Trusting, "test_confirmed_success_means_that_the_destination_has_the_points", ()),
        (HidesItsRuns, "test_incremental_a_grown_run_gets_only_its_new_points", ()),
    ],
)
def test_the_kit_catches(unsound, test, arguments, tmp_path):
    tracker = MemoryTracker()
    with pytest.raises(AssertionError):
        getattr(ExporterConformance(), test)(Bench(lambda: unsound(tracker), tmp_path / "run"), *arguments)


def test_the_kit_catches_a_plugin_that_makes_its_tables_whenever_it_opens_its_store(tmp_path):
    eager = runpy.run_path(ROOT / "tests/data/released/plainsql.py")["PlainSqlExporter"]
    bench = Bench(lambda: eager("runs.db"), tmp_path / "run")
    with pytest.raises(AssertionError):
        ExporterConformance().test_private_a_dry_run_verify_and_reading_as_a_source_change_no_byte(bench)


def test_the_memory_tracker_needs_no_pytest():
    program = (
        "import sys; sys.modules['pytest'] = None; from trainer_sync.testing import MemoryTracker; MemoryTracker()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
