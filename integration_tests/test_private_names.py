"""Each private SDK name that we rely on. When an upgrade moves one, this says which."""

import inspect
import re
from pathlib import Path

import sqlalchemy

from trainer_sync.backends.mlflow import schema, sdk
from trainer_sync.backends.wandb.protos import record_class
from trainer_sync.backends.wandb.worker import _Calls


def test_mlflow_makes_a_schema_at_the_revision_that_it_reports():
    engine = sqlalchemy.create_engine("sqlite:///new.db")
    sdk.create_schema(engine)
    assert schema.check(engine, "new.db")
    engine.dispose()


def test_mlflow_gives_stores_credentials_and_single_requests(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "sesame")
    assert sdk.tracking_store("http://127.0.0.1:9").get_host_creds().token == "sesame"
    from mlflow.utils.rest_utils import http_request

    assert {"max_retries", "retry_codes", "raise_on_status", "timeout"} <= inspect.signature(
        http_request
    ).parameters.keys()


def test_mlflow_gives_artifact_repositories():
    from trainer_sync.backends.mlflow.artifacts import _RepositoryArtifacts

    Path("local").write_text("abc")
    artifacts = _RepositoryArtifacts(Path("store").absolute().as_uri())
    artifacts.upload("deep/name.txt", Path("local"))
    assert artifacts.sizes() == {"deep/name.txt": 3}
    assert artifacts.download("deep/name.txt", Path.cwd()).read_text() == "abc"


def test_wandb_has_the_messages_and_settings_that_we_use():
    import wandb

    numbers = {field.name: field.number for field in record_class().DESCRIPTOR.fields}
    assert [numbers[name] for name in ("history", "summary", "config", "metric", "run", "exit")] == [
        2,
        3,
        5,
        12,
        17,
        18,
    ]
    worker = (Path(inspect.getfile(sdk)).parent.parent / "wandb/worker.py").read_text()
    service = (Path(inspect.getfile(sdk)).parent.parent / "wandb/service.py").read_text()
    used = {*re.findall(r"\b(x_\w+)=", worker), *map(str.lower, re.findall(r'"WANDB_(X_\w+)"', service))}
    assert len(used) > 10
    assert used <= wandb.Settings.model_fields.keys()
    calls = _Calls()
    calls.load()
    assert calls._app_url("https://api.example.invalid") == "https://app.example.invalid"
