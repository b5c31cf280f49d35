"""What following leaves in a real store."""

import pytest

import trainer_sync
from tests.support import curves_of, outcomes, rows, save
from trainer_sync.testing.polls import Polls


def follow(to, last):
    def training():
        for step in range(6, last + 1):
            save("out", rows(step))
            yield

    assert outcomes(trainer_sync.push(save("out", rows(5)), to, watch=True, stop=Polls(training()))) == ["created"]


@pytest.mark.parametrize(("kind", "files"), [("parquet", "*.parquet"), ("tensorboard", "*tfevents*")])
def test_many_small_increments_share_a_file(new_tracker, tmp_path, kind, files):
    tracker = new_tracker(kind)
    follow(tracker.to, 30)
    assert len(list(tmp_path.rglob(files))) == 1
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(30))]


def test_a_parquet_part_that_has_grown_large_is_left_as_it_is(new_tracker, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer_sync.backends.parquet.archive._SMALL_PART_BYTES", 3200)
    tracker = new_tracker("parquet")
    follow(tracker.to, 40)
    assert 1 < len(list(tmp_path.rglob("*.parquet"))) < 10
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(40))]


@pytest.mark.heavy
def test_in_an_object_store_an_event_file_is_replaced_by_a_longer_one(bucket, new_tracker):
    follow("tensorboard:s3://bucket/logs", 12)
    assert len(bucket.glob("bucket/logs/out/*tfevents*")) == 1
    tracker = new_tracker("tensorboard")
    bucket.get("bucket/logs/out", f"{tracker.folder}/out", recursive=True)
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(12))]
