"""Every use of MLflow's own code, private names included. It takes seconds to import, so nothing else does."""

import inspect
import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

from .environment import chosen_workspace

T = TypeVar("T")
_uri_of_thread: ContextVar[str | None] = ContextVar("tracking_uri", default=None)
_redirecting = threading.Lock()


@cache
def _import_mlflow() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")  # it draws one for each file
    import mlflow  # noqa: F401

    # These log a traceback for every locked database, and a line for every step of making a schema.
    for name in ("mlflow.store.db.utils", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@cache
def _redirect_get_tracking_uri() -> None:
    """Have `mlflow.get_tracking_uri` answer with `_uri_of_thread` where that is set, and as before everywhere else.

    Plugins choose their server and sign their requests by it. `set_tracking_uri` would change it for all threads, the
    training script's too. Plugins and MLflow import the function by name, so its body is replaced, and not the name.
    """
    _import_mlflow()
    from mlflow.tracking._tracking_service.utils import get_tracking_uri as theirs

    def get_tracking_uri(*, addressed: Any, original: Any) -> Any:  # it will run among MLflow's globals, so uses none
        return addressed.get() or original()

    with _redirecting:
        if theirs.__code__ is not get_tracking_uri.__code__:
            original = FunctionType(theirs.__code__, theirs.__globals__)
            theirs.__kwdefaults__ = {"addressed": _uri_of_thread, "original": original}
            theirs.__code__ = get_tracking_uri.__code__


@contextmanager
def talking_to(tracking_uri: str) -> Iterator[None]:
    """Makes this MLflow's tracking URI, for this thread alone."""
    _redirect_get_tracking_uri()
    token = _uri_of_thread.set(tracking_uri)
    try:
        yield
    finally:
        _uri_of_thread.reset(token)


def start(tracking_uri: str, call: Callable[[], T]) -> Future[T]:
    """Call MLflow's code in a thread that does not keep the process alive."""
    result = Future[T]()

    def run() -> None:
        try:
            with talking_to(tracking_uri):
                result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name="trainer-sync-mlflow", daemon=True).start()
    return result


def file_store(uri: str) -> Any:
    _import_mlflow()
    from mlflow.store.tracking.file_store import FileStore

    return FileStore(uri)


def create_default_experiment(store: Any) -> None:
    """A file store does this itself only if its folder does not exist."""
    store._create_default_experiment()


def login(uri: str, seconds: float) -> Callable[[], Any]:
    """A function that gives the server's address and current credentials."""
    _import_mlflow()
    from mlflow.tracking._tracking_service.utils import _get_store

    return _databricks_login(uri, seconds) if is_databricks(uri) else _get_store(uri).get_host_creds


def artifact_login(address: str) -> Any:
    """What MLflow's client sends to any artifact server: the login of its variables or its credentials file."""
    from mlflow.utils.credentials import get_default_host_creds

    return get_default_host_creds(address)


def is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks"


def _databricks_login(uri: str, seconds: float) -> Callable[[], Any]:
    """Plain credentials. MLflow's own send each request through Databricks' SDK, which repeats it for minutes."""
    from mlflow.exceptions import MlflowException
    from mlflow.utils.databricks_utils import _get_databricks_creds_config
    from mlflow.utils.rest_utils import MlflowHostCreds
    from mlflow.utils.uri import get_db_info_from_uri

    def saved() -> Any:  # asked each time, since a notebook's token changes
        resolved = _get_databricks_creds_config(uri)
        return MlflowHostCreds(
            resolved.host,
            resolved.username,
            resolved.password,
            resolved.token,
            ignore_tls_verification=resolved.insecure,
        )

    try:
        saved_login = saved()
    except MlflowException:
        saved_login = None
    if saved_login and (saved_login.token or saved_login.password):
        return saved
    from databricks.sdk.config import Config

    # OAuth and the clouds' own logins, for which the SDK gets and renews a token.
    limits: dict[str, Any] = {"retry_timeout_seconds": 1, "http_timeout_seconds": seconds}
    config = Config(host=saved_login and saved_login.host, profile=get_db_info_from_uri(uri)[0], **limits)

    def renewed() -> Any:
        credentials = MlflowHostCreds(config.host, ignore_tls_verification=bool(config.skip_verify))
        credentials.headers = config.authenticate()
        return credentials

    return renewed


def create_schema(engine: Any) -> None:
    _import_mlflow()
    from mlflow.store.db.utils import _initialize_tables

    _initialize_tables(engine)


def version() -> str:
    _import_mlflow()
    from mlflow import __version__

    return str(__version__)


def release(version: str) -> tuple[int, ...]:
    """A version's first two numbers, to compare. Empty for a text that is no version."""
    match = re.match(r"(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else ()


def _knows_workspaces() -> bool:
    from mlflow import environment_variables

    return hasattr(environment_variables, "MLFLOW_WORKSPACE")


def request(credentials: Any, method: str, endpoint: str, **options: Any) -> Any:
    """One HTTP request with MLflow's authentication, and without its four minutes of retries."""
    from mlflow.utils.rest_utils import http_request

    headers = dict(getattr(credentials, "headers", None) or {}) | options.get("extra_headers", {})
    if not _knows_workspaces() and (workspace := chosen_workspace()):  # an older client would write to the default one
        headers["X-MLFLOW-WORKSPACE"] = workspace
    options["extra_headers"] = headers or None
    return http_request(credentials, endpoint, method, max_retries=0, retry_codes=(), raise_on_status=False, **options)


def entities() -> Any:
    _import_mlflow()
    import mlflow.entities

    return mlflow.entities


def artifact_repository(uri: str, tracking_uri: str) -> Any:
    """The repository that a client of this tracking URI would use, which may be a plugin's."""
    with talking_to(tracking_uri):
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
        from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

        takes_uri = "tracking_uri" in inspect.signature(get_artifact_repository).parameters  # from MLflow 3 on
        options = {"tracking_uri": tracking_uri} if takes_uri else {}
        repository = get_artifact_repository(add_databricks_profile_info_to_artifact_uri(uri, tracking_uri), **options)
    # A repository downloads in threads of its own, which need the tracking URI too.
    for name, pool in list(vars(repository).items()):
        if isinstance(pool, ThreadPoolExecutor):
            ours = ThreadPoolExecutor(pool._max_workers, name, initializer=_uri_of_thread.set, initargs=(tracking_uri,))
            setattr(repository, name, ours)
    return repository


def served_address(repository: Any) -> str:
    """The URL that a repository has resolved its URI to. Empty unless it is MLflow's own, for an artifact service."""
    from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
    from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

    is_served = type(repository) in (HttpArtifactRepository, MlflowArtifactsRepository)
    return str(repository.artifact_uri) if is_served else ""


def prefers_signed_download(repository: Any, server_info: dict[str, Any]) -> bool:
    if not hasattr(repository, "_is_multipart_download_enabled"):
        return False
    repository._server_capabilities = server_info  # it would ask again, and take a slow answer for a no
    return bool(repository._is_multipart_download_enabled())


def prefers_upload_in_parts(repository: Any, server_info: dict[str, Any], file: Path) -> bool:
    from mlflow import environment_variables as variables

    if hasattr(repository, "_should_multipart_upload"):
        repository._server_capabilities = server_info
        return bool(repository._should_multipart_upload(str(file)))
    is_large = file.stat().st_size >= variables.MLFLOW_MULTIPART_UPLOAD_MINIMUM_FILE_SIZE.get()
    return bool(is_large and variables.MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD.get())


def part_bytes() -> int:
    from mlflow.environment_variables import MLFLOW_MULTIPART_UPLOAD_CHUNK_SIZE

    return int(MLFLOW_MULTIPART_UPLOAD_CHUNK_SIZE.get())


def checks_object_store_certificates() -> bool:
    from mlflow.environment_variables import MLFLOW_S3_IGNORE_TLS

    return not MLFLOW_S3_IGNORE_TLS.get()


def databricks_repository(uri: str, tracking_uri: str, call: Callable[..., dict[str, Any]]) -> Any:
    """A run's files behind signed URLs. MLflow's usual client asks the default profile's workspace for them."""
    _import_mlflow()
    from mlflow.store.artifact import databricks_artifact_repo as theirs
    from mlflow.utils.proto_json_utils import parse_dict
    from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

    class Repository(theirs.DatabricksArtifactRepository):  # type: ignore[misc]
        def _call_endpoint(self, service: Any, api: Any, json_body: str | None = None, *_: Any, **__: Any) -> Any:
            endpoint, method = theirs._SERVICE_AND_METHOD_TO_INFO[service][api]
            reply = api.Response()
            parse_dict(call(method, endpoint.removeprefix("/api/2.0/"), **json.loads(json_body or "{}")), reply)
            return reply

    return Repository(add_databricks_profile_info_to_artifact_uri(uri, tracking_uri))
