"""A run keeps its id where that is possible, and never gets its source's folder with it."""

import shutil
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient

import trainer_sync
from integration_tests.planted.store import execute
from integration_tests.test_released_db6df40 import FAMILY, unpack

TAG = "trainer-sync.source_id"


@pytest.fixture
def database(empty_database):
    def make(path, root):
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copyfile(empty_database, path)
        execute(Path(path), "UPDATE experiments SET artifact_location = ?", f"{root}/0")
        return f"mlflow:sqlite:///{path}", MlflowClient(f"sqlite:///{Path(path).absolute()}")

    return make


def logged(client, text="weights"):
    run = client.create_run("0", run_name="train", tags={"mlflow.user": "ada"}).info.run_id
    client.log_metric(run, "loss", 0.5)
    if text:
        client.log_text(run, text, "model.txt")
    client.set_terminated(run)
    return run


def test_a_run_keeps_its_id_and_author_in_a_database_also_by_way_of_an_archive(database, tmp_path):
    (old, source), (new, direct), (later, restored) = (database(f"{it}/mlflow.db", tmp_path / it) for it in "abc")
    run = logged(source)
    assert trainer_sync.push(old, [new, "parquet:archive"]).ok
    assert trainer_sync.push("parquet:archive", later).ok
    for client in (direct, restored):
        copy = client.get_run(run)
        assert (copy.info.user_id, copy.data.tags[TAG], copy.data.metrics) == ("ada", f"mlflow:{run}", {"loss": 0.5})

    source.log_metric(run, "loss", 0.25, step=1)
    assert [it.outcome for it in trainer_sync.push(old, new).runs] == ["extended"]
    assert [point.value for point in direct.get_metric_history(run, "loss")] == [0.5, 0.25]
    assert [it.outcome for it in trainer_sync.push(new, old).runs] == ["unchanged"]
    assert TAG not in source.get_run(run).data.tags


def test_a_run_whose_id_is_taken_gets_another_and_names_the_old_one(database, tmp_path):
    (old, source), (new, client) = (database(f"{it}/mlflow.db", tmp_path / it) for it in "ab")
    run = logged(source)
    trainer_sync.push(old, new)
    [second] = trainer_sync.push(old, new, project="again").runs
    assert second.run_id != run
    assert client.get_run(second.run_id).data.tags[TAG] == f"mlflow:{run}"


@pytest.mark.parametrize("root", ["mlruns", "a shared disk"])
def test_a_copy_with_its_sources_id_has_files_of_its_own(database, tmp_path, root):
    (old, source), (new, client) = (database(f"{it}.db", tmp_path / root) for it in ("old", "new"))
    run = logged(source)
    assert trainer_sync.push(old, new).ok
    shutil.rmtree(tmp_path / root)
    assert Path(client.download_artifacts(run, "model.txt")).read_text() == "weights"


def test_the_files_of_a_servers_database_are_where_the_uri_says(database, tmp_path):
    (old, source), (new, client) = (database(f"{it}/mlflow.db", "mlflow-artifacts:") for it in "ab")
    run = logged(source, text=None)
    Path(f"served/0/{run}/artifacts").mkdir(parents=True)
    Path(f"served/0/{run}/artifacts/model.txt").write_text("weights")
    assert "artifacts_destination" in str(trainer_sync.push(old, "parquet:archive").runs[0])

    route = f"{old}?artifacts_destination=served", f"{new}?artifacts_destination=served"
    assert trainer_sync.push(*route).ok
    assert trainer_sync.verify(*route, all=True).verdicts[0].everything
    shutil.rmtree(f"served/0/{run}")
    location = client.get_run(run).info.artifact_uri
    assert Path(location.replace("mlflow-artifacts:", "served"), "model.txt").read_text() == "weights"


@pytest.mark.skipif(mlflow.__version__.startswith("2."), reason="MLflow 2 has no logged models")
def test_a_copy_that_db6df40_made_keeps_its_id_and_gains_the_models_and_links_of_its_source(tmp_path):
    unpack()
    source, copy = (MlflowClient(*[f"sqlite:///{tmp_path / it}"] * 2) for it in ("sources/tracker.db", "mlflow.db"))
    where = [copy.get_experiment_by_name("family").experiment_id]
    copies = {run.info.run_name: run.info.run_id for run in copy.search_runs(where)}
    run, _ = source.search_runs([it.experiment_id for it in source.search_experiments()])
    old_id, new_id = run.info.run_id, copies[run.info.run_name]
    source.log_param(old_id, "data", f"runs:/{old_id}/data.csv")
    model = source.create_logged_model(run.info.experiment_id, "encoder", old_id).model_id
    source.create_registered_model("encoder")
    source.create_model_version("encoder", f"runs:/{old_id}/model", old_id)

    report = trainer_sync.push(FAMILY, "mlflow:mlflow.db", project="family")
    assert ({it.name: it.run_id for it in report.runs}, report.ok) == (copies, True)
    assert copy.get_run(new_id).data.params["data"] == f"runs:/{new_id}/data.csv"
    assert copy.get_logged_model(model).source_run_id == copy.get_model_version("encoder", "1").run_id == new_id
    assert trainer_sync.verify(FAMILY, "mlflow:mlflow.db", project="family").ok
