"""What format 1 stored stays readable, and its runs stay recognisable."""

import tarfile

import pytest

import trainer_sync
from tests.support import ROOT, curves_in, log_history, outcomes, save, unsigned

# Pushed from `run`, which has a renamed key, a list, an ending and a final score.
STORES = ["tensorboard:board", "parquet:archive", "wandb-offline:offline", "mlflow:mlflow.db"]


@pytest.fixture(autouse=True)
def unpacked(isolated):
    with tarfile.open(ROOT / "tests/data/format-1.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize("store", STORES)
def test_a_stored_run_opens_whole_and_is_known_by_its_manifest_alone(store, monkeypatch):
    [source], [stored] = trainer_sync.read("run"), trainer_sync.read(store)
    assert unsigned(curves_in(stored)) == unsigned(curves_in(source))
    assert (stored.scores, stored.texts) == (source.scores, source.texts)
    assert outcomes(trainer_sync.verify("run", store)) == ["identical"]
    monkeypatch.setattr(
        "trainer_sync.pipeline.commands.transfer._stored", lambda *_: pytest.fail("a digest has changed")
    )
    assert outcomes(trainer_sync.push("run", store)) == ["unchanged"]


# A later MLflow may refuse to write to that database until the user upgrades it.
@pytest.mark.parametrize("store", STORES[:-1])
def test_a_job_that_trains_on_from_a_stored_runs_end_in_another_folder_leaves_it_as_it_is(store):
    [before] = trainer_sync.read("run")
    save("run", [*log_history("run"), {"step": 99, "epoch": 9.9, "loss": 0.5}])
    assert outcomes(trainer_sync.push("run", store)) == ["created"]
    held = sorted(trainer_sync.read(store), key=lambda run: run.history.highest_step)
    assert [unsigned(curves_in(run)) for run in held] == [
        unsigned(curves_in(run)) for run in (before, *trainer_sync.read("run"))
    ]
