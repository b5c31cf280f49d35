import itertools
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from integration_tests import servers, trackers
from integration_tests.other_trackers import Trackio
from integration_tests.planted.store import execute
from integration_tests.wandb_standin import StandIn

_numbers = itertools.count()
_SLOW_KINDS = ("server", "wandb", "wandb-offline")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Starting an MLflow server takes seconds, and so does each reading through the W&B SDK."""
    for item in items:
        chosen = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_slow_kind = "new_tracker" in item.fixturenames and any(value in _SLOW_KINDS for value in chosen)
        if is_slow_kind or "mlflow_url" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Made by MLflow itself, and copied, since making a schema takes seconds."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    SqlAlchemyStore(f"sqlite:///{path}", str(path.parent / "mlruns")).engine.dispose()
    return path


@pytest.fixture(scope="session")
def mlflow_url(tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("server")) as url:
        yield url


@pytest.fixture(scope="session")
def disposable_mlflow(tmp_path_factory, empty_database):
    """The address and the folder of a server that tests may empty."""
    folder = tmp_path_factory.mktemp("disposable")
    shutil.copyfile(empty_database, folder / "mlflow.db")
    with servers.mlflow_server(folder) as url:
        yield url, folder


@pytest.fixture
def database(empty_database):
    """Makes an empty MLflow database, with its files beside it."""

    def make(name="new"):
        Path(name).mkdir()
        shutil.copyfile(empty_database, f"{name}/mlflow.db")
        execute(
            Path(name, "mlflow.db"), "UPDATE experiments SET artifact_location = ?", f"{Path.cwd()}/{name}/mlruns/0"
        )
        return f"mlflow:sqlite:///{name}/mlflow.db"

    return make


@pytest.fixture
def server(disposable_mlflow, empty_database):
    """An emptied MLflow server."""
    url, folder = disposable_mlflow
    with closing(sqlite3.connect(empty_database)) as empty, closing(sqlite3.connect(folder / "mlflow.db")) as served:
        empty.backup(served)
    execute(folder / "mlflow.db", "UPDATE experiments SET artifact_location = 'mlflow-artifacts:/0'")
    shutil.rmtree(folder / "mlartifacts", ignore_errors=True)
    return f"mlflow:{url}"


@pytest.fixture(scope="session")
def postgres_url():
    with servers.postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def mysql_url():
    with servers.mariadb_server() as url:
        yield url


@pytest.fixture(scope="session")
def postgres_database(postgres_url):
    return servers.new_database(postgres_url, "shared")


@pytest.fixture(scope="session")
def mysql_database(mysql_url):
    return servers.new_database(mysql_url, "shared")


@pytest.fixture
def bucket(monkeypatch):
    import s3fs

    with servers.s3_server() as url:
        for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        s3fs.S3FileSystem.clear_instance_cache()
        store = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        store.mkdir("bucket")
        yield store


@pytest.fixture
def standin(monkeypatch):
    with StandIn() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield server


@pytest.fixture
def new_tracker(request, tmp_path, monkeypatch):
    """Makes an empty destination of a kind. In an MLflow server or a `shared` database, it is a new experiment."""

    def make(kind, *, shared=False):
        name = f"{kind.replace('-', '_')}{next(_numbers)}"
        folder = tmp_path / name
        if kind == "sqlite":
            shutil.copyfile(request.getfixturevalue("empty_database"), f"{folder}.db")
            return trackers.Mlflow(f"sqlite:///{folder}.db")
        if kind == "mlruns":
            monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
            return trackers.Mlflow(str(folder))
        if kind == "server" or (shared and kind in ("postgres", "mysql")):
            monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
            uri = request.getfixturevalue("mlflow_url" if kind == "server" else f"{kind}_database")
            return trackers.Mlflow(uri, name)
        if kind in ("postgres", "mysql"):
            return trackers.Mlflow(servers.new_database(request.getfixturevalue(f"{kind}_url"), name))
        if kind == "wandb":
            return trackers.Wandb(request.getfixturevalue("standin"))
        local = {
            "tensorboard": trackers.TensorBoard,
            "wandb-offline": trackers.WandbOffline,
            "parquet": trackers.Parquet,
            "trackio": Trackio,
        }
        return local[kind](folder)

    return make


@pytest.fixture(params=["tensorboard", "sqlite", "server", "wandb", "wandb-offline", "parquet"])
def tracker(request, new_tracker):
    return new_tracker(request.param)
