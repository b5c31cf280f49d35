"""`--join` on a real job that was killed twice, read back with each destination's own reader."""

import csv
import io
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import trainer_sync
from tests.attempts import Scenario
from tests.support import outcomes
from trainer_sync import registry
from trainer_sync.backends.mlflow.tags import MANIFEST

pytestmark = pytest.mark.slow

SOURCES = ["mlflow:sqlite:///job/mlflow.db", "wandb-offline:job/wandb", "tensorboard:job/outputs"]
RESULTS = ("train/loss", "train/grad_norm", "train/learning_rate", "eval/loss")


def single(points):
    """Event files have only float32."""
    return [(int(step), float(np.float32(float(value)))) for step, value in points]


def results(curves):
    return {name: single(curves.get(name, ())) for name in RESULTS}


def abandoned(tracker, project):
    """The points in the tables of all runs."""
    points = {}
    with closing(registry.open_exporter(tracker.to)) as exporter, tempfile.TemporaryDirectory() as folder:
        for held in exporter.find(project):
            if "trainer-sync/abandoned.csv" in exporter.files(held.id):
                table = exporter.download(held.id, "trainer-sync/abandoned.csv", Path(folder)).read_text()
                for row in csv.DictReader(io.StringIO(table)):
                    points.setdefault(row["metric"], []).append((row["step"], row["value"]))
    return {name: sorted(curve) for name, curve in results(points).items()}


def push_and_check(source, tracker, truth):
    report = trainer_sync.push(source, tracker.to, join=True, **tracker.options)
    assert len(outcomes(report)) == len(truth)
    seen = tracker.runs()
    assert sorted((results(run.curves) for run in seen), key=repr) == sorted(
        (results(job["curves"]) for job in truth.values()), key=repr
    )
    dead = {name: sorted(curve) for name, curve in results(truth["job"]["abandoned"]).items()}
    assert abandoned(tracker, report.runs[0].project) == dead
    assert trainer_sync.verify(source, tracker.to, join=True, **tracker.options).ok
    return sorted((sorted(run.curves.items()) for run in seen), key=repr)


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite", "parquet", "trackio", "server", "wandb-offline"])
@pytest.mark.parametrize("source", SOURCES)
def test_the_fragments_make_one_run_whenever_they_are_pushed(source, kind, new_tracker):
    scenario, followed = Scenario("fragments", "job"), new_tracker(kind)
    for number in (1, 2, 3):
        truth = scenario.advance_to(number)
        after_each = push_and_check(source, followed, truth)
    assert set(outcomes(trainer_sync.push(source, followed.to, join=True, **followed.options))) == {"unchanged"}
    at_once = new_tracker(kind)
    assert push_and_check(source, at_once, truth) == after_each


@pytest.mark.parametrize("source", SOURCES)
def test_a_joined_copy_has_everything_and_can_be_removed(source, new_tracker):
    scenario, tracker = Scenario("fragments", "job"), new_tracker("parquet")
    for number in (1, 2, 3):
        scenario.advance_to(number)
        if number == 2:
            assert outcomes(trainer_sync.push(source, tracker.to, join=True, dry_run=True)) == ["extended", "created"]
        trainer_sync.push(source, tracker.to, join=True, all=True)
    verified = trainer_sync.verify(source, tracker.to, join=True, all=True)
    assert outcomes(verified) == ["identical", "identical"]
    assert outcomes(trainer_sync.remove(source, tracker.to, join=True)) == ["removed", "removed"]
    assert tracker.runs() == []


@pytest.mark.parametrize("source", SOURCES)
def test_a_push_with_the_flag_after_one_without_it_makes_the_first_copy_whole(source, new_tracker):
    truth, tracker = Scenario("fragments", "job").advance_to(3), new_tracker("sqlite")
    assert outcomes(trainer_sync.push(source, tracker.to, **tracker.options)) == ["created"] * 4
    before = [results(run.curves) for run in tracker.runs()]
    report = trainer_sync.push(source, tracker.to, join=True, **tracker.options)
    assert sorted(outcomes(report)) == ["extended", "unchanged"]
    assert [results(run.curves) for run in tracker.runs()] == [results(truth["job"]["curves"]), *before[1:]]


def _labels(run):
    """Without the manifest, to which a push may add a stamp."""
    return {name: value for name, value in run.raw.data.tags.items() if not name.startswith(MANIFEST)}


@pytest.mark.parametrize("source", SOURCES)
def test_a_push_without_the_flag_leaves_a_joined_copy_as_it_is(source, new_tracker):
    Scenario("fragments", "job").advance_to(3)
    tracker = new_tracker("sqlite")
    trainer_sync.push(source, tracker.to, join=True, **tracker.options)
    before = [(run.curves, _labels(run), run.raw.info.status) for run in tracker.runs()]
    report = trainer_sync.push(source, tracker.to, **tracker.options)
    assert sorted(outcomes(report)) == ["created", "created", "unchanged", "unchanged"]
    assert [(run.curves, _labels(run), run.raw.info.status) for run in tracker.runs()[:2]] == before


@pytest.mark.parametrize("kind", ["trackio", "wandb"])
def test_fragments_are_joined_out_of_any_tracker(kind, new_tracker):
    truth, between = Scenario("fragments", "job").advance_to(3), new_tracker(kind)
    assert outcomes(trainer_sync.push(SOURCES[0], between.to, **between.options)) == ["created"] * 4
    push_and_check(between.to, new_tracker("parquet"), truth)
