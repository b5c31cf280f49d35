"""An MLflow database, through plain SQL, so that no schema needs a migration. Any from 1.0 on can be read."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import sqlalchemy as sql

from ....errors import UsageError
from ....model import listed
from ....patterns import lazy_pattern
from ....privacy import scrub_url
from ....storage import LOCKS
from ..artifacts import EXPERIMENT_DEPTH, MODEL_DEPTH, RUN_DEPTH, SERVED, artifacts_at, path_at
from ..environment import DEFAULT_WORKSPACE, workspace
from ..extras import Model
from ..failures import as_our_errors
from ..limits import collated
from ..remote_artifacts import RemoteArtifacts
from ..store import (
    Artifacts,
    Content,
    DirectStore,
    Experiment,
    Header,
    Lock,
    NotFound,
    Points,
)
from ..tags import FIELD_TAGS, MANIFEST
from ..tally import Tally, is_intact
from . import schema
from .engines import advisory_lock, open_engine
from .extras import DatabaseExtras
from .ledger import DatabaseLedger
from .locations import Locations
from .schema import EXPERIMENT_TAGS, EXPERIMENTS, METRICS, PARAMS, RUNS, TAGS, table
from .writer import DatabaseWriter, rows_by_key

if TYPE_CHECKING:
    from ..moving.database.holder import DatabaseHolder
    from ..moving.database.reader import DatabaseReader
    from ..moving.database.tables import Tables

_RUN_COLUMNS = (
    "run_uuid",
    "experiment_id",
    "name",
    "status",
    "start_time",
    "end_time",
    "artifact_uri",
    "lifecycle_stage",
)
_FINGERPRINT = lazy_pattern(r'"fingerprint": ?"(\w+)"')


def _fingerprint(manifest: object) -> str:
    return match[1] if (match := _FINGERPRINT.search(str(manifest))) else ""


def _without_destination(uri: str) -> tuple[str, str | None]:
    """The database's own URI, and the value of `artifacts_destination`, which is named after the server's option."""
    match = re.search(r"([?&])artifacts[_-]destination=([^&]+)(&?)", uri)
    if not match:
        return uri, None
    destination = unquote(match[2]).rstrip("/")
    if "://" not in destination:
        destination = str(Path(destination).expanduser().absolute())
    return uri[: match.start()] + (match[1] if match[3] else "") + uri[match.end() :], destination


def _by_key(rows: Sequence[Any]) -> Iterator[tuple[str, Points]]:
    layout = [("key", object), ("step", np.int64), ("time", np.int64), ("value", np.float64), ("nan", np.bool_)]
    read = np.fromiter(map(tuple, rows), layout, len(rows))
    steps = read["step"]
    times = read["time"]
    values = np.where(read["nan"], np.nan, read["value"])
    keys = read["key"].tolist()
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    codes = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for key, at in zip(numbers, groups, strict=True):
        yield key.decode(errors="replace") if isinstance(key, bytes) else key, Points(steps[at], times[at], values[at])


class DatabaseStore(DirectStore):
    kind = "database"

    def __init__(self, uri: str, *, as_source: bool) -> None:
        uri, self.served_from = _without_destination(uri)
        self.location = self.address = scrub_url(uri)
        try:
            self._url = sql.make_url(uri)
        except (sql.exc.ArgumentError, ValueError):
            raise UsageError(f"{self.location} is not a database URI. An example: sqlite:///mlflow.db") from None
        if "@" in (self._url.host or ""):  # the driver would look up and quote the password's end
            raise UsageError(f"The password in {self.location} has an @. Write it as %40.")
        self._as_source = as_source
        self._schema: schema.Schema | None = None
        self._fingerprints: dict[str, dict[str, str]] = {}
        """By experiment, that of each run that has been seen; empty for others' runs."""
        self._writer: DatabaseWriter | None = None
        self._reflected: Tables | None = None
        self.extras = DatabaseExtras(self._rows, self._tables, self._files_at, self._in_workspace)
        self._remote = RemoteArtifacts(uri, lambda: self.timeout)
        self.dialect = self._url.get_backend_name()
        if self.dialect == "sqlite":
            if self._url.database in (None, "", ":memory:"):
                raise UsageError(f"{uri} names no file. Note the three slashes in sqlite:///mlflow.db")
            self.path = Path(self._url.database or "").expanduser().absolute()
            real = self.path.resolve()
            self.address = f"sqlite:///{real}"
            self.lock_folder = real.parent / LOCKS / real.name
        else:
            open_engine(self._url, None)  # this opens no connection, and finds a missing driver before any work
        self._locations = Locations(self.path, self._url.database or "mlflow", is_served=bool(self.served_from))
        self.ledger = DatabaseLedger(self._rows, self._tables, self._columns, self._in_workspace, self.path)
        self.limits = replace(self.limits, changes_params=True)
        if self.dialect in ("mysql", "mssql"):
            self.limits = collated(self.limits)

    @cached_property
    def _engine(self) -> sql.Engine:
        url = self._url.set(database=str(self.path)) if self.path else self._url
        return open_engine(url, self.timeout, read_only=self._as_source)

    def _rows(self, query: Any, values: dict[str, Any] | None = None) -> Sequence[Any]:
        with as_our_errors(self.location), self._engine.connect() as connection:
            return connection.execute(query, values).all()

    @property
    def _no_file(self) -> bool:
        return self.path is not None and not self.path.exists()

    def _tables(self) -> list[str]:
        with as_our_errors(self.location):
            return sql.inspect(self._engine).get_table_names()

    def _columns(self, name: str) -> set[str]:
        """Empty if there is no such table."""
        if self._no_file:
            return set()
        with as_our_errors(self.location):
            inspector = sql.inspect(self._engine)
            return {column["name"] for column in inspector.get_columns(name)} if inspector.has_table(name) else set()

    @cached_property
    def _workspaces(self) -> list[str]:
        """Their own table may lack some, since a server can take them from elsewhere, such as Kubernetes."""
        names = {DEFAULT_WORKSPACE}
        if "workspace" in self._columns("experiments"):
            for name in self._tables():
                column = "name" if name == "workspaces" else "workspace"
                if column in self._columns(name):
                    names.update(value for (value,) in self._rows(sql.select(table(name, column)).distinct()) if value)
        return sorted(names)

    @property
    def workspace(self) -> str | None:
        if self._as_source:  # of a source that uses none, all is read: the variable is then for the destination
            return workspace() if len(self._workspaces) > 1 else None
        return workspace() if "workspace" in self._columns("experiments") else None

    def other_workspaces(self) -> list[str]:
        return [name for name in self._workspaces if name != workspace()] if self.workspace else []

    @property
    def asked_for(self) -> str | None:
        return f"one workspace only, {self.workspace}" if self.workspace else None

    def _in_workspace(self, name: str) -> Any:
        """The condition for a row of this table."""
        chosen = self.workspace
        return sql.column("workspace") == chosen if chosen and "workspace" in self._columns(name) else sql.true()

    def description(self) -> str:
        user = self._url.username
        return f"in {self.address}, as {user}" if user else f"in {self.address}"

    def _experiments(self, which: Any) -> list[Experiment]:
        columns = EXPERIMENTS.c
        tags = EXPERIMENT_TAGS.c
        query = sql.select(columns.experiment_id, columns.name, columns.lifecycle_stage).where(which)
        if "creation_time" in self._columns("experiments"):  # from MLflow 1.29
            query = query.add_columns(columns.creation_time, columns.last_update_time)
        else:
            query = query.add_columns(sql.null().label("created"), sql.null().label("updated"))
        rows = {id: rest for id, *rest in self._rows(query)}
        tags_by_id: dict[int, dict[str, str]] = {id: {} for id in rows}
        if rows and self._columns("experiment_tags"):
            joined = tags.experiment_id == columns.experiment_id
            for id, key, value in self._rows(sql.select(tags.experiment_id, tags.key, tags.value).where(joined, which)):
                if id in rows:
                    tags_by_id[id][key] = value or ""
        return [
            Experiment(str(id), name, stage == "deleted", tags_by_id[id], created_ms=created, updated_ms=updated)
            for id, (name, stage, created, updated) in rows.items()
        ]

    def experiments(self) -> list[Experiment]:
        if not self._columns("experiments"):
            problem = "no such file" if self._no_file else "not an MLflow database"
            raise UsageError(f"{self.location}: {problem}. Check the path.")
        if self._as_source and self.workspace and self.workspace not in self._workspaces:
            raise UsageError(
                f"{self.location} has no workspace '{self.workspace}'. "
                f"Set MLFLOW_WORKSPACE to one of {listed(self._workspaces, 20)}."
            )
        return self._experiments(self._in_workspace("experiments"))

    def experiment(self, name: str) -> Experiment | None:
        if not self._columns("experiments"):
            return None
        here = self._in_workspace("experiments")
        return next(iter(self._experiments((EXPERIMENTS.c.name == name) & here)), None)

    def _headers(self, which: Any) -> list[Header]:
        query = sql.select(*(RUNS.c[name] for name in (*_RUN_COLUMNS, *FIELD_TAGS))).where(which)
        headers = {}
        for row in self._rows(query.order_by(RUNS.c.start_time)):
            id, experiment, name, status, start, end, artifacts, stage, *fields = row
            header = Header(id, str(experiment), name or "", status, start, end, artifacts or "", stage == "deleted")
            header.fields = dict(zip(FIELD_TAGS, fields, strict=True))
            headers[id] = header
        for run_id, key, value in self._rows(sql.select(TAGS).where(TAGS.c.run_uuid == RUNS.c.run_uuid, which)):
            if run_id in headers:
                headers[run_id].tags[key] = value or ""
        return list(headers.values())

    def runs(self, experiment: Experiment, *, watching: bool = False) -> list[Header]:
        which = RUNS.c.experiment_id == int(experiment.id)
        headers = self._headers(which)
        self._fingerprints[experiment.id] = {header.id: _fingerprint(header.tags.get(MANIFEST)) for header in headers}
        self._add_output_dirs([header for header in headers if MANIFEST not in header.tags], which)
        if watching:
            self._add_change_marks(headers, which)
        return headers

    def _add_output_dirs(self, headers: list[Header], which: Any) -> None:
        if not headers:
            return
        query = sql.select(PARAMS.c.run_uuid, PARAMS.c.value).where(PARAMS.c.key == "output_dir")
        by_run = dict(map(tuple, self._rows(query.where(PARAMS.c.run_uuid == RUNS.c.run_uuid, which))))
        for header in headers:
            if header.id in by_run:
                header.output_dir = by_run[header.id]

    def _add_change_marks(self, headers: list[Header], which: Any) -> None:
        """Sets `logged` to a number that changes with each new param or point of the run."""
        latest = "latest_metrics" if self._columns("latest_metrics") else "metrics"
        marks: Counter[str] = Counter()
        for source in (table("params", "run_uuid", "key"), table(latest, "run_uuid", "key", "step", "timestamp")):
            for row in self._rows(sql.select(source).where(source.c.run_uuid == RUNS.c.run_uuid, which)):
                marks[row[0]] += hash(tuple(row))
        for header in headers:
            header.logged = marks[header.id]

    def runs_with(self, experiment: Experiment, fingerprint: str) -> Iterator[Header]:
        # No index leads to a tag's value, so the manifests are read again only when a run has come that is not ours.
        here = RUNS.c.experiment_id == int(experiment.id)
        fingerprints = self._fingerprints.get(experiment.id, {})
        if self._rows(sql.select(sql.func.count()).where(here))[0][0] != len(fingerprints):
            manifests = RUNS.outerjoin(TAGS, (TAGS.c.run_uuid == RUNS.c.run_uuid) & (TAGS.c.key == MANIFEST))
            rows = self._rows(sql.select(RUNS.c.run_uuid, TAGS.c.value).select_from(manifests).where(here))
            fingerprints = self._fingerprints[experiment.id] = {id: _fingerprint(text) for id, text in rows}
        ids = [id for id, stored in fingerprints.items() if stored == fingerprint]
        for start in range(0, len(ids), 500):
            yield from self._headers(RUNS.c.run_uuid.in_(ids[start : start + 500]))

    def _created(self, experiment_id: str, run_id: str, tags: dict[str, str]) -> None:
        self._fingerprints.setdefault(experiment_id, {})[run_id] = _fingerprint(tags.get(MANIFEST))

    def forget_runs(self) -> None:
        """After a rollback, so that the next lookup reads the manifests again."""
        self._fingerprints.clear()

    def header(self, run_id: str) -> Header:
        for header in self._headers(RUNS.c.run_uuid == run_id):
            return header
        raise NotFound(f"Run {run_id} has gone from {self.location}. Push again.")

    @cached_property
    def _nan_flag(self) -> Any:
        return METRICS.c.is_nan if "is_nan" in self._columns("metrics") else sql.false()

    def _metrics(self, which: Any) -> dict[str, Points]:
        metric = METRICS.c
        # SQLite's text would be decoded by a call of ours for each row.
        key = sql.cast(metric.key, sql.LargeBinary) if self.dialect == "sqlite" else metric.key
        query = sql.select(key, metric.step, metric.timestamp, metric.value, self._nan_flag)
        parts: dict[str, list[Points]] = {}
        with as_our_errors(self.location), self._engine.connect() as connection:
            cursor = connection.execute(query.where(which)).cursor
            while rows := cursor.fetchmany(20_000):
                for name, points in _by_key(rows):
                    parts.setdefault(name, []).append(points)
        return {key: Points(*map(np.concatenate, zip(*pieces, strict=True))) for key, pieces in parts.items()}

    def content(self, run_id: str) -> Content:
        header = self.header(run_id)
        metrics = self._metrics(METRICS.c.run_uuid == run_id)
        params = self._rows(sql.select(PARAMS.c.key, PARAMS.c.value).where(PARAMS.c.run_uuid == run_id))
        return Content(header, dict(map(tuple, params)), metrics, [], len(self.extras.datasets(run_id)))

    def points(self, run_id: str, key: str) -> Points:
        return self._metrics((METRICS.c.run_uuid == run_id) & (METRICS.c.key == key)).get(key, Points.of([]))

    def altered(self, written: Mapping[str, Tally], most_rows: int | None) -> set[str]:
        totals = {id: tally.total() for id, tally in written.items()}
        ids = sorted(totals, key=totals.__getitem__)
        if most_rows is not None:
            ids = ids[: bisect_right(list(accumulate(totals[id] for id in ids)), most_rows)]
        # A run's total comes from an index alone, which in older schemas the count of each metric does not.
        run = METRICS.c.run_uuid
        counts = Counter[str]()
        for start in range(0, len(ids), 500):
            query = sql.select(run, sql.func.count()).where(run.in_(ids[start : start + 500])).group_by(run)
            counts.update(dict(map(tuple, self._rows(query))))
        changed = (id for id in ids if counts[id] != totals[id])
        return {id for id in changed if not is_intact(written[id], dict(map(tuple, self._rows(rows_by_key(id)))))}

    def _unserved(self, uri: str) -> str:
        """Where the server keeps what it serves at this location, if the user has said so."""
        if self.served_from and re.match(f"{SERVED}/(?!/)", uri):
            return self.served_from + uri.removeprefix(SERVED)
        return uri

    def _files_at(self, uri: str, depth: int) -> Artifacts:
        return artifacts_at(self._unserved(uri), self._remote, self.path and self.path.parent, depth)

    def stamp(self, header: Header) -> object:
        """MLflow only ever adds points, so their count would do. The extremes also show most edits by hand."""
        metric = METRICS.c
        columns = (metric.step, metric.timestamp, metric.value)
        extremes = [extreme(column) for column in columns for extreme in (sql.func.min, sql.func.max)]
        points = sql.select(metric.key, sql.func.count(), *extremes).where(metric.run_uuid == header.id)
        params = sql.select(PARAMS.c.key, PARAMS.c.value).where(PARAMS.c.run_uuid == header.id)
        rows = [sorted(map(tuple, self._rows(query))) for query in (points.group_by(metric.key), params)]
        return [rows, self.extras.datasets(header.id)]

    def artifacts(self, header: Header) -> Artifacts:
        return self._files_at(header.artifact_uri, RUN_DEPTH)

    def _entity_tables(self) -> "Tables | None":
        """None until there is a schema. One that is still being made has no experiment yet."""
        from ..moving.database.tables import Tables

        if not self._reflected and self._columns("experiments") and self._rows(sql.select(EXPERIMENTS.c.name).limit(1)):
            self._reflected = Tables(self._engine, self.location, filters_workspace=bool(self.workspace))
        return self._reflected

    @cached_property
    def entity_reader(self) -> "DatabaseReader":
        from ..moving.database.reader import DatabaseReader

        return DatabaseReader(self, self._entity_tables, self._files_at)

    @cached_property
    def entity_holder(self) -> "DatabaseHolder":
        from ..moving.database.holder import DatabaseHolder

        return DatabaseHolder(self, self.entity_reader, self._entity_tables, self._locations)

    def folders(self, header: Header, models: Sequence[Model]) -> list[str]:
        if not self.path:
            return []
        paths = [path_at(self._unserved(header.artifact_uri), self.path.parent, RUN_DEPTH)]
        paths += [path_at(self._unserved(model.location), self.path.parent, MODEL_DEPTH) for model in models]
        return [str(path.resolve()) for path in paths if path]

    def file_roots(self) -> list[Path | None]:
        if not self.path:
            return [None]
        roots = []
        for column, depth in ((EXPERIMENTS.c.artifact_location, EXPERIMENT_DEPTH), (RUNS.c.artifact_uri, RUN_DEPTH)):
            if self._columns(column.table.name):
                uris = [self._unserved(uri) for (uri,) in self._rows(sql.select(column)) if uri]
                roots += [path_at(uri, self.path.parent, depth) for uri in uris]
        return roots

    def detect_limits(self) -> None:
        # A schema that is still being made has no experiment yet, and narrower columns than it will have.
        if not self._schema and self._columns("experiments") and self._rows(sql.select(EXPERIMENTS.c.name).limit(1)):
            with as_our_errors(self.location):
                self._adopt(schema.measure(self._engine))

    def _adopt(self, measured: schema.Schema) -> None:
        self._schema = measured
        self.limits = replace(self.limits, max_param_length=measured.param_length, max_tag_length=measured.tag_length)

    def lock(self, experiment: Callable[[], Experiment], fingerprint: str, holder: str) -> Lock:
        return advisory_lock(self._engine, self.location, f"run {fingerprint}", self.timeout)

    def _check(self, *, create: bool) -> None:
        """The lock keeps pushes from making it twice, or judging a half-made one."""
        with advisory_lock(self._engine, self.location, "schema", self.timeout), as_our_errors(self.location):
            if self._no_file or not schema.check(self._engine, self.location):
                if not create:
                    return
                schema.create(self._engine, self.path)
                schema.check(self._engine, self.location)
            self._adopt(measured := schema.measure(self._engine))
            if create:
                self._writer = DatabaseWriter(self._engine, self.location, measured, self._locations, self._created)

    def check_writable(self) -> None:
        self._check(create=False)

    def writer(self) -> DatabaseWriter:
        if self._writer is None:
            self._check(create=True)
        assert self._writer is not None
        return self._writer

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.dispose()
