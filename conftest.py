"""What every test shares: the sample runs, and an environment that reaches nothing but loopback."""

import lzma
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from trainer_sync.privacy import reread_credentials

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

USERS_ENVIRONMENT = dict(os.environ)
"""With the logins, for the tests that someone turns on to try a real service."""
_SETTINGS = ("WANDB_", "MLFLOW_", "TRACKIO_", "AWS_", "TRAINER_SYNC_", "COLUMNS")
for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
    del os.environ[name]
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_BASE_URL="http://127.0.0.1:9",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    WANDB_X_DISABLE_STATS="true",
    WANDB_SILENT="true",
    AWS_EC2_METADATA_DISABLED="true",
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_PROXY="127.0.0.1,localhost",
)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in its own folder, with no saved login, and without the waits between retries."""
    monkeypatch.chdir(tmp_path)
    for name in ("NETRC", "XDG_CONFIG_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "TRACKIO_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".user" / name))
    reread_credentials()
    monkeypatch.setattr("trainer_sync.pipeline.retry.FIRST_WAIT", 0.001)
    monkeypatch.setattr("trainer_sync.backends.wandb.service.connection.FIRST_PAUSE", 0.001)
    monkeypatch.setattr("trainer_sync.backends.wandb.service.lease.PAUSE_SECONDS", 0.3)
    monkeypatch.setattr("trainer_sync.backends.mlflow.server.readback.USUAL_LAG_SECONDS", 0)


@pytest.fixture
def live(tmp_path):
    """Copies a run that a real Trainer logged to all three trackers, and returns its folder."""

    def copy(scenario):
        folder = shutil.copytree(Path(__file__).parent / "tests/data/live" / scenario, tmp_path / "live" / scenario)
        (folder / "mlflow.db").write_bytes(lzma.decompress((folder / "mlflow.db.xz").read_bytes()))
        (folder / "mlflow.db.xz").unlink()
        return folder

    return copy
