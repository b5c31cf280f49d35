"""Each private SDK name that we rely on. When an upgrade moves one, this says which."""

import inspect
from pathlib import Path

import sqlalchemy

from trainer_sync.backends.mlflow import sdk
from trainer_sync.backends.mlflow.database import schema
from trainer_sync.backends.wandb import sdk as wandb_sdk
from trainer_sync.backends.wandb import sdk_settings
from trainer_sync.backends.wandb.runs import TENSORBOARD_FEATURES


def test_mlflow_makes_a_schema_that_we_can_write():
    engine = sqlalchemy.create_engine("sqlite:///new.db")
    sdk.create_schema(engine)
    assert schema.check(engine, "new.db")
    engine.dispose()


def test_mlflow_gives_stores_credentials_and_single_requests(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "sesame")
    assert sdk.login("http://127.0.0.1:9", 1)().token == "sesame"
    from mlflow.utils.rest_utils import http_request

    assert {"extra_headers", "max_retries", "retry_codes", "raise_on_status", "timeout"} <= inspect.signature(
        http_request
    ).parameters.keys()


def test_mlflow_gives_artifact_repositories():
    from trainer_sync.backends.mlflow.remote_artifacts import RemoteArtifacts

    Path("local").write_text("abc")
    artifacts = RemoteArtifacts("mlruns", lambda: None).at(Path("store").absolute().as_uri())
    artifacts.upload("deep/name.txt", Path("local"))
    assert artifacts.sizes() == {"deep/name.txt": 3}
    assert artifacts.download("deep/name.txt", Path.cwd()).read_text() == "abc"


def test_wandb_has_the_messages_and_addresses_that_we_use():
    fields = wandb_sdk.record_class().DESCRIPTOR.fields_by_name
    kinds = ("history", "summary", "config", "metric", "run", "exit")
    assert [fields[name].number for name in kinds] == [2, 3, 5, 12, 17, 18]
    features = fields["telemetry"].message_type.fields_by_name["feature"].message_type.fields_by_number
    assert [features[number].name for number in (*sorted(TENSORBOARD_FEATURES), 61)] == [
        *("tensorboard_log", "tensorboard_patch", "tensorboard_sync", "sync_tfevents", "set_step_log")
    ]
    assert (
        sdk_settings.app_url(wandb_sdk.package().Settings(base_url="https://api.example.invalid"))
        == "https://app.example.invalid"
    )
