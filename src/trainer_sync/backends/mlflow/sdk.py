"""Every use of MLflow's own code, private names included. It takes seconds to import, so nothing else does."""

import logging
import os
from functools import cache
from typing import Any


@cache
def _mlflow() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow  # noqa: F401

    # These log a traceback for every locked database, and a line for every step of making a schema.
    for name in ("mlflow.store.db.utils", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def tracking_store(uri: str, artifact_root: str | None = None) -> Any:
    """What `MlflowClient` wraps. For a database, making it upgrades the schema, so check that first."""
    _mlflow()
    from mlflow.tracking._tracking_service.utils import _get_store

    return _get_store(uri, artifact_root)


def create_schema(engine: Any) -> None:
    _mlflow()
    from mlflow.store.db.utils import _initialize_tables

    _initialize_tables(engine)


@cache
def schema_revision() -> str:
    _mlflow()
    from mlflow.store.db.utils import _get_latest_schema_revision

    return str(_get_latest_schema_revision())


def version() -> str:
    _mlflow()
    from mlflow import __version__

    return str(__version__)


def request(credentials: Any, method: str, endpoint: str, **options: Any) -> Any:
    """One HTTP request with MLflow's authentication, and without its four minutes of retries."""
    from mlflow.utils.rest_utils import http_request

    return http_request(credentials, endpoint, method, max_retries=0, retry_codes=(), raise_on_status=False, **options)


def entities() -> Any:
    _mlflow()
    import mlflow.entities

    return mlflow.entities


def artifact_repository(uri: str) -> Any:
    _mlflow()
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri)
