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
    monkeypatch.setattr("trainer_sync.sync.transfer.Transfer.read", lambda *_: pytest.fail("a digest has changed"))
    assert outcomes(trainer_sync.push("run", store)) == ["unchanged"]


# A later MLflow may refuse to write to that database until the user upgrades it.
@pytest.mark.parametrize("store", STORES[:-1])
def test_a_stored_run_can_be_extended(store):
    save("run", [*log_history("run"), {"step": 99, "epoch": 9.9, "loss": 0.5}])
    assert outcomes(trainer_sync.push("run", store)) == ["extended"]
    assert curves_in(trainer_sync.read(store)[0]) == curves_in(trainer_sync.read("run")[0])
