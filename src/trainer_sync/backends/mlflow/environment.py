"""The variables of MLflow that also count for a database, which is read and written without importing MLflow."""

import os

DEFAULT_WORKSPACE = "default"


def chosen_workspace() -> str | None:
    """`mlflow.set_workspace` sets the variable too."""
    return os.environ.get("MLFLOW_WORKSPACE", "").strip() or None


def workspace() -> str:
    return chosen_workspace() or DEFAULT_WORKSPACE


def experiment_id() -> str | None:
    return os.environ.get("MLFLOW_EXPERIMENT_ID", "").strip() or None
