"""Against a service of your own, with MLflow's usual login. It is off unless TRAINER_SYNC_TEST_MLFLOW is set:

    TRAINER_SYNC_TEST_MLFLOW=databricks://PROFILE pytest integration_tests/backends/mlflow/test_real_service.py

It writes one experiment with a name of its own, and deletes that at the end.
"""

import uuid

import pytest

import trainer_sync
from conftest import USERS_ENVIRONMENT
from tests.support import closing, curves_of, notes, outcomes, rows, save, tidy
from trainer_sync.backends.mlflow.server.store import ServerStore


def try_service(uri):
    from mlflow import MlflowClient

    client, to, name = MlflowClient(uri), f"mlflow:{uri}", f"trainer-sync-test-{uuid.uuid4().hex[:12]}"
    log, options = [*rows(300), closing(300)], {"project": name, "files": True}
    try:
        for length, outcome in ((20, "created"), (len(log), "extended"), (len(log), "unchanged")):
            folder = save("out", log[:length], max_steps=300, side={"config.json": {"long": "x" * 900}})
            report = trainer_sync.push(folder, to, **options)
            print(notes(report))
            assert outcomes(report) == [outcome]
        assert outcomes(trainer_sync.verify("out", to, **options)) == ["identical"]
        history = sorted(client.get_metric_history(report.runs[0].run_id, "train/loss"), key=lambda it: it.timestamp)
        assert tidy({"": [(it.step, it.value) for it in history]})[""] == curves_of(log)["train/loss"]
    finally:
        if experiment := ServerStore(uri).experiment(name):
            client.delete_experiment(experiment.id)


@pytest.mark.skipif("TRAINER_SYNC_TEST_MLFLOW" not in USERS_ENVIRONMENT, reason="needs a service, and its credentials")
def test_your_service_takes_extends_and_returns_a_run(monkeypatch):
    for name, value in USERS_ENVIRONMENT.items():
        if name.startswith(("MLFLOW_TRACKING_", "MLFLOW_WORKSPACE", "MLFLOW_S3_", "AWS_", "NO_PROXY")):
            monkeypatch.setenv(name, value)
    try_service(USERS_ENVIRONMENT["TRAINER_SYNC_TEST_MLFLOW"])


@pytest.mark.heavy
def test_that_test_passes_on_a_real_mlflow_server_and_leaves_no_experiment(mlflow_url):
    from mlflow import MlflowClient

    before = [each.name for each in MlflowClient(mlflow_url).search_experiments()]
    try_service(mlflow_url)
    assert [each.name for each in MlflowClient(mlflow_url).search_experiments()] == before
