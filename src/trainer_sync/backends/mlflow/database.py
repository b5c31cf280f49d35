"""An MLflow database, read with plain SQL so that any schema from 1.0 on opens without a migration."""

import os
import sqlite3
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sql

from ...errors import PermanentError, UsageError, missing_extra
from ...privacy import scrub_url
from . import schema, sdk
from .artifacts import artifacts_at
from .bulk import BulkWriter
from .client import ClientWriter, sorted_failures
from .store import Artifacts, Content, Experiment, Header, Points, Store, Writer

_RUN_COLUMNS = ("run_uuid", "name", "status", "start_time", "end_time", "artifact_uri", "lifecycle_stage")


def _table(name: str, *columns: str) -> Any:
    return sql.table(name, *map(sql.column, columns))


_RUNS = _table("runs", *_RUN_COLUMNS, "experiment_id")
_TAGS = _table("tags", "run_uuid", "key", "value")
_PARAMS = _table("params", "run_uuid", "key", "value")
_METRICS = _table("metrics", "run_uuid", "key", "step", "timestamp", "value", "is_nan")
_INPUTS = _table("inputs", "source_type", "source_id", "destination_type", "destination_id")
_EXPERIMENTS = _table("experiments", "experiment_id", "name", "lifecycle_stage", "workspace")


def _sqlite_mode(path: Path, as_source: bool) -> str:
    if not as_source:
        return "mode=rw"  # so that SQLite can roll back what a killed push left in its journal
    with path.open("rb") as file:
        write_ahead = file.read(19)[18:] == b"\2"
    # Even read-only, a write-ahead database gets two side files. With no log there, nobody is writing it.
    return "immutable=1" if write_ahead and not Path(f"{path}-wal").exists() else "mode=ro"


class DatabaseStore(Store):
    kind = "database"

    def __init__(self, uri: str, *, as_source: bool) -> None:
        self.location = self.address = scrub_url(uri)
        try:
            self._url = sql.make_url(uri)
        except (sql.exc.ArgumentError, ValueError):
            raise UsageError(f"{self.location} is not a database URI. An example: sqlite:///mlflow.db") from None
        self._uri, self._as_source = uri, as_source
        self._writer: Writer | None = None
        self.dialect = self._url.get_backend_name()
        if self.dialect == "sqlite":
            if self._url.database in (None, "", ":memory:"):
                raise UsageError(f"{uri} names no file. Note the three slashes in sqlite:///mlflow.db")
            self.path = Path(self._url.database or "").expanduser().absolute()
            self.address = f"sqlite:///{self.path.resolve()}"
            self._uri = self._url.set(database=str(self.path)).render_as_string()
        else:
            self._engine.dispose()  # making it opens no connection, and finds a missing driver before any work

    @cached_property
    def _engine(self) -> sql.Engine:
        if path := self.path:

            def connect() -> sqlite3.Connection:
                uri = f"{path.as_uri()}?{_sqlite_mode(path, self._as_source)}"
                connection = sqlite3.connect(uri, timeout=5, uri=True, check_same_thread=False)
                connection.execute("PRAGMA cache_size = -65536")
                return connection

            return sql.create_engine("sqlite://", creator=connect, poolclass=sql.QueuePool)
        try:
            timeout = {"connect_timeout": 4} if self.dialect in ("postgresql", "mysql") else {}
            return sql.create_engine(self._url, pool_pre_ping=True, connect_args=timeout)
        except ImportError as error:
            if self.dialect == "postgresql":
                raise missing_extra("PostgreSQL", "postgres") from error
            raise UsageError(f"{self.location} needs a driver: pip install {error.name}") from error

    def _rows(self, query: Any) -> Sequence[Any]:
        with sorted_failures(self.location), self._engine.connect() as connection:
            return connection.execute(query).all()

    @property
    def _no_file(self) -> bool:
        return self.path is not None and not self.path.exists()

    def _columns(self, table: str) -> set[str]:
        """Empty if there is no such table."""
        if self._no_file:
            return set()
        with sorted_failures(self.location):
            inspector = sql.inspect(self._engine)
            return {column["name"] for column in inspector.get_columns(table)} if inspector.has_table(table) else set()

    def _experiments(self, *conditions: Any) -> list[Experiment]:
        columns = _EXPERIMENTS.c
        query = sql.select(columns.experiment_id, columns.name, columns.lifecycle_stage).where(*conditions)
        return [Experiment(str(id), name, stage == "deleted") for id, name, stage in self._rows(query)]

    def experiments(self) -> list[Experiment]:
        if not self._columns("experiments"):
            problem = "no such file" if self._no_file else "not an MLflow database"
            raise UsageError(f"{self.location}: {problem}. Check the path.")
        return self._experiments()

    def experiment(self, name: str) -> Experiment | None:
        if not (columns := self._columns("experiments")):
            return None
        here = _EXPERIMENTS.c.workspace == (os.environ.get("MLFLOW_WORKSPACE") or "default")
        return next(
            iter(self._experiments(_EXPERIMENTS.c.name == name, here if "workspace" in columns else sql.true())), None
        )

    def _headers(self, which: Any) -> list[Header]:
        query = sql.select(*(_RUNS.c[name] for name in _RUN_COLUMNS)).where(which)
        headers = {
            id: Header(id, name or "", status, start, end, artifacts or "", stage == "deleted")
            for id, name, status, start, end, artifacts, stage in self._rows(query.order_by(_RUNS.c.start_time))
        }
        for run_id, key, value in self._rows(sql.select(_TAGS).where(_TAGS.c.run_uuid == _RUNS.c.run_uuid, which)):
            if run_id in headers:
                headers[run_id].tags[key] = value or ""
        return list(headers.values())

    def runs(self, experiment: Experiment, *, watching: bool = False) -> list[Header]:
        which = _RUNS.c.experiment_id == int(experiment.id)
        headers = self._headers(which)
        if watching:
            latest = "latest_metrics" if self._columns("latest_metrics") else "metrics"
            logged: Counter[str] = Counter()
            for table in (_table("params", "run_uuid", "key"), _table(latest, "run_uuid", "key", "step", "timestamp")):
                for row in self._rows(sql.select(table).where(table.c.run_uuid == _RUNS.c.run_uuid, which)):
                    logged[row[0]] += hash(tuple(row))
            for header in headers:
                header.logged = logged[header.id]
        return headers

    def header(self, run_id: str) -> Header:
        for header in self._headers(_RUNS.c.run_uuid == run_id):
            return header
        raise PermanentError(f"Run {run_id} has gone from {self.location}. Push again.")

    @cached_property
    def _nan_flag(self) -> Any:
        return _METRICS.c.is_nan if "is_nan" in self._columns("metrics") else sql.false()

    def content(self, run_id: str) -> Content:
        header, metric = self.header(run_id), _METRICS.c
        params = self._rows(sql.select(_PARAMS.c.key, _PARAMS.c.value).where(_PARAMS.c.run_uuid == run_id))
        query = sql.select(metric.key, metric.step, metric.timestamp, metric.value, self._nan_flag)
        layout = [("key", object), ("step", np.int64), ("time", np.int64), ("value", np.float64), ("nan", np.bool_)]
        parts: dict[str, list[Points]] = {}
        with sorted_failures(self.location), self._engine.connect() as connection:
            cursor = connection.execute(query.where(metric.run_uuid == run_id)).cursor
            while rows := cursor.fetchmany(100_000):
                table = np.array(list(map(tuple, rows)), layout)
                table["value"][table["nan"]] = np.nan
                numbers: dict[str, int] = {}
                codes = np.array([numbers.setdefault(key, len(numbers)) for key in table["key"]])
                groups = np.split(table[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
                for key, group in zip(numbers, groups, strict=True):
                    parts.setdefault(key, []).append(
                        Points(*(group[name].copy() for name in ("step", "time", "value")))
                    )
        metrics = {key: Points(*map(np.concatenate, zip(*pieces, strict=True))) for key, pieces in parts.items()}
        return Content(header, dict(map(tuple, params)), metrics, [], *self._linked(run_id))

    @cached_property
    def _has_inputs(self) -> bool:
        return bool(self._columns("inputs"))

    def _linked(self, run_id: str) -> tuple[int, int]:
        """How many datasets and logged models the run has."""
        if not self._has_inputs:
            return 0, 0
        link = _INPUTS.c
        datasets = (link.destination_type == "RUN") & (link.destination_id == run_id) & (link.source_type == "DATASET")
        models = (link.source_type == "RUN_OUTPUT") & (link.source_id == run_id)
        kinds = Counter(kind for (kind,) in self._rows(sql.select(link.source_type).where(datasets | models)))
        return kinds["DATASET"], kinds["RUN_OUTPUT"]

    def registered_models(self) -> Counter[str]:
        if not self._columns("model_versions"):
            return Counter()
        return Counter(run_id for (run_id,) in self._rows(sql.select(_table("model_versions", "run_id"))))

    def artifacts(self, header: Header) -> Artifacts:
        if header.artifact_uri.startswith("mlflow-artifacts:"):
            raise PermanentError(f"The files of run {header.id} are kept by a tracking server. Use the server's URL.")
        return artifacts_at(header.artifact_uri, self.path and self.path.parent)

    def _has_schema(self) -> bool:
        return not self._no_file and schema.check(self._engine, self.location)

    def check_writable(self) -> None:
        with sorted_failures(self.location), schema.locked(self._engine):
            self._has_schema()

    def writer(self) -> Writer:
        if self._writer is None:
            with sorted_failures(self.location), schema.locked(self._engine):
                if not self._has_schema() and self.path:
                    self.close()
                    schema.create_sqlite(self.path)
                    self._has_schema()
                # MLflow would put the files of a new experiment under the working directory, wherever that is.
                store = sdk.tracking_store(self._uri, str(self.path.parent / "mlruns") if self.path else None)
            fast = self.dialect in ("sqlite", "postgresql")
            self._writer = (
                BulkWriter(store, self.location, self._engine) if fast else ClientWriter(store, self.location)
            )
        return self._writer

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.dispose()
