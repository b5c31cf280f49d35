"""Picks the store for `mlflow[:URI]`."""

import os
import re

from ...errors import TrainerSyncError, UsageError
from ...patterns import lazy_pattern
from ...storage import place
from .artifacts import path_of_file_uri
from .environment import experiment_id
from .store import SQLITE_SUFFIXES, Kind, Store

_DATABASE = lazy_pattern(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?:")
_OBJECT_STORE = lazy_pattern(r"(s3|gs|gcs|hf|zip|tar|memory|az|abfs)://")


def locate(target: str | None) -> tuple[Kind, str]:
    """The kind of store, and its URI or path."""
    uri = target or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    if uri.startswith("file:"):
        uri = path_of_file_uri(uri)
    if re.fullmatch(r"[\w.-]{2,}:\d+/?", uri):
        raise UsageError(f"A tracking server's address needs its scheme, as in mlflow:http://{uri}.")
    is_path = "://" not in uri and uri != "databricks" and not uri.startswith("arn:")
    if is_path and (place(uri).is_file() or uri.endswith(SQLITE_SUFFIXES)):
        uri = f"sqlite:///{place(uri)}"
    if _DATABASE.match(uri):
        return "database", uri
    if is_path or _OBJECT_STORE.match(uri):
        return "folder", uri
    return "server", uri


def _comparable(address: str) -> str:
    """Without a login, and without the host if that is any name of this machine."""
    address = re.sub(r"//[^/]*@", "//", address)
    return re.sub(r"//(?:localhost|127\.0\.0\.1|\[::1\])(?=[:/]|$)", "//", address).rstrip("/")


def experiment_id_in(store: Store) -> str | None:
    """MLFLOW_EXPERIMENT_ID, unless MLFLOW_TRACKING_URI names another store, where that id means something else.

    A training script's `mlflow.set_tracking_uri` and `mlflow.set_experiment` set both.
    """
    id = experiment_id()
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not (id and tracking_uri):
        return id
    try:
        named_store = open_store(tracking_uri, as_source=True)
    except TrainerSyncError:
        return None
    return id if _comparable(named_store.address) == _comparable(store.address) else None


def open_store(target: str | None, *, as_source: bool) -> Store:
    kind, uri = locate(target)
    if kind == "database":
        from .database.store import DatabaseStore

        return DatabaseStore(uri, as_source=as_source)
    if kind == "folder":
        from .folder.store import FolderStore

        return FolderStore(uri)
    from .server.store import ServerStore

    return ServerStore(uri)
