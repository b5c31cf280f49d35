"""Writes straight into the tables of a checked schema, and leaves them as MLflow's own store would."""

import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection, Engine

from ....errors import PermanentError, brief
from ....model import History
from ....toolkit.waiting import raise_if_stopped
from ..artifacts import below
from ..environment import workspace
from ..extras import Dataset
from ..failures import as_our_errors
from ..store import EXPERIMENT_KIND, DirectWriter, Header, Points, points_by_key
from ..tags import NAME, USER
from ..tally import Tally, tally_of
from .extras import log_datasets
from .locations import Locations
from .retraction import retract
from .schema import EXPERIMENT_TAGS, EXPERIMENTS, LATEST, METRICS, PARAMS, RUNS, TAGS, Schema, table

_COLUMNS = "(run_uuid, key, value, timestamp, step, is_nan)"
_ROWS_A_STATEMENT = 200  # under the 999 parameters of older SQLite
# Arrays as text are one round trip a metric with any driver.
_POSTGRESQL = sql.text(
    f"INSERT INTO metrics {_COLUMNS} SELECT :run_uuid, :key, * FROM unnest(CAST(:value AS float8[]), "
    "CAST(:timestamp AS bigint[]), CAST(:step AS bigint[]), CAST(:is_nan AS boolean[])) ON CONFLICT DO NOTHING"
)
# INSERT IGNORE would also turn every other error into a warning.
_MYSQL = sql.text(
    "INSERT INTO metrics (run_uuid, `key`, value, timestamp, step, is_nan) "
    "VALUES (:run_uuid, :key, :value, :timestamp, :step, :is_nan) ON DUPLICATE KEY UPDATE step = step"
)
# Or the next experiment that anybody makes would be given an id that is taken.
_PASS_EXPERIMENT_ID = sql.text(
    "SELECT setval(pg_get_serial_sequence('experiments', 'experiment_id'), "
    "GREATEST(:id, nextval(pg_get_serial_sequence('experiments', 'experiment_id')) - 1))"
)
_STAGE = sql.select(RUNS.c.lifecycle_stage).where(RUNS.c.run_uuid == sql.bindparam("run_id"))
_EXPERIMENT_STAGE = sql.select(EXPERIMENTS.c.lifecycle_stage).where(EXPERIMENTS.c.experiment_id == sql.bindparam("id"))
_WORKSPACES = table("workspaces", "name", "default_artifact_root")


@cache
def _sqlite_insert(rows: int) -> str:
    """Many rows to a statement, with the run and the key bound once."""
    values = ",".join(f"(?1,?2,?{at},?{at + 1},?{at + 2},?{at + 3})" for at in range(3, 3 + 4 * rows, 4))
    return f"INSERT OR IGNORE INTO metrics {_COLUMNS} VALUES {values}"


# Building a statement costs more than running it.
@cache
def _insert_into(into: Any) -> Any:
    return into.insert()


@cache
def _select_by_owner(source: Any) -> Any:
    return sql.select(source).where(source.c[0] == sql.bindparam("owner"))


def _columns(points: Points) -> dict[str, list[Any]]:
    """The points as MLflow stores them: NaN as 0 with a flag, infinity as the largest number, and -0.0 as 0.0."""
    most = sys.float_info.max
    return {
        "value": np.clip(np.where(np.isnan(points.values), 0.0, points.values + 0.0), -most, most).tolist(),
        "timestamp": points.times_ms.tolist(),
        "step": points.steps.tolist(),
        "is_nan": np.isnan(points.values).astype(np.int8).tolist(),
    }


def _latest_row(points: Points, columns: dict[str, list[Any]]) -> dict[str, Any]:
    last = int(np.flatnonzero(points.steps == points.steps.max())[-1])
    row = {name: column[last] for name, column in columns.items()}
    return row | {"is_nan": bool(row["is_nan"])}


def _insert(connection: Connection, run_id: str, key: str, columns: dict[str, list[Any]]) -> None:
    dialect = connection.dialect.name
    which = {"run_uuid": run_id, "key": key}
    if dialect == "sqlite":
        flat = list(chain.from_iterable(zip(*columns.values(), strict=True)))
        for start in range(0, len(flat), 4 * _ROWS_A_STATEMENT):
            part = flat[start : start + 4 * _ROWS_A_STATEMENT]
            connection.exec_driver_sql(_sqlite_insert(len(part) // 4), (run_id, key, *part))
    elif dialect == "postgresql":
        connection.execute(
            _POSTGRESQL, which | {name: "{" + str(values)[1:-1] + "}" for name, values in columns.items()}
        )
    else:
        rows = [which | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        connection.execute(METRICS.insert() if dialect == "mssql" else _MYSQL, rows)


def rows_by_key(run_id: str) -> Any:
    return sql.select(METRICS.c.key, sql.func.count()).where(METRICS.c.run_uuid == run_id).group_by(METRICS.c.key)


def _in_range_of(key: str, points: Points) -> list[Any]:
    """The conditions for this metric's rows at the times and steps that the points span."""
    return [
        METRICS.c.key == key,
        METRICS.c.timestamp.between(int(points.times_ms[0]), int(points.times_ms[-1])),
        METRICS.c.step.between(int(points.steps.min()), int(points.steps.max())),
    ]


def is_keepable(experiment_id: str) -> bool:
    """A folder's ids have 18 digits, and a database's must leave room for further ones in 32 bits."""
    return experiment_id.isdecimal() and 0 < int(experiment_id) < 10**9


def free_experiment_id(connection: Connection, old_id: str | None) -> int | None:
    if not (old_id and is_keepable(old_id)) or connection.dialect.name == "mssql":
        return None
    is_taken = connection.scalar(sql.select(EXPERIMENTS.c.name).where(EXPERIMENTS.c.experiment_id == int(old_id)))
    return None if is_taken else int(old_id)


def _differs(new: Any, old: Any) -> bool:
    return bool(new["value"] != old["value"])


def _is_later(new: Any, old: Any) -> bool:
    """By the order in which MLflow chooses a metric's latest point."""
    return bool((new["step"], new["timestamp"] or 0, new["value"]) > (old["step"], old["timestamp"] or 0, old["value"]))


class DatabaseWriter(DirectWriter):
    """The engine has already made the keys legal, and cut the values to the schema's lengths."""

    def __init__(
        self,
        engine: Engine,
        where: str,
        schema: Schema,
        locations: Locations,
        created: Callable[[str, str, dict[str, str]], None],
    ) -> None:
        self._engine = engine
        self._where = where
        self._schema = schema
        self._created = created
        self._locations = locations
        self._newest: str | None = None
        """The run whose first write is under way."""
        self._added: dict[str, Counter[str]] = {}
        """By run and metric, the rows that were appended since the run's last tally."""
        self._open: Connection | None = None
        with self._transaction() as connection:
            # MLflow adds this to a new schema when it first opens it, and cannot if another experiment has the name.
            if connection.scalar(sql.select(EXPERIMENTS.c.name).limit(1)) is None:
                self._add_experiment(connection, "Default", "default", 0)

    @contextmanager
    def together(self) -> Iterator[Connection]:
        """One transaction for all that is written inside. It may be nested."""
        outer = self._open
        with as_our_errors(self._where), nullcontext(outer) if outer else self._engine.begin() as connection:
            self._open = connection
            try:
                yield connection
            finally:
                self._open = outer

    @contextmanager
    def _transaction(self, *run_ids: str) -> Iterator[Connection]:
        """`together`, once it is sure that nobody has deleted these runs."""
        with self.together() as connection:
            for run_id in run_ids:
                if connection.scalar(_STAGE, {"run_id": run_id}) != "active":
                    raise PermanentError(
                        f"Run {run_id} in {self._where} was deleted meanwhile. Push again for a new one."
                    )
            yield connection

    def _artifact_root(self, connection: Connection, space: str) -> str:
        if space == "default" or not self._schema.has_workspaces:
            return self._locations.root(connection)
        root = sql.select(_WORKSPACES.c.default_artifact_root).where(_WORKSPACES.c.name == space)
        if (row := connection.execute(root).first()) is None:
            raise PermanentError(f"{self._where} has no workspace '{space}'. Make it there, or unset MLFLOW_WORKSPACE.")
        return row[0] or below(self._locations.root(connection), "workspaces", space)

    def _add_experiment(self, connection: Connection, name: str, space: str, id: int | None = None) -> int:
        now = int(time.time() * 1000)
        artifact_root = self._artifact_root(connection, space)
        row: dict[str, Any] = {"name": name, "lifecycle_stage": "active", "creation_time": now, "last_update_time": now}
        if self._schema.has_workspaces:
            row["workspace"] = space
        if id is not None:
            row["experiment_id"] = id
        # Reflected, so that SQLAlchemy knows how this database numbers its rows.
        experiments = sql.Table("experiments", sql.MetaData(), autoload_with=connection)
        result = connection.execute(experiments.insert().values(row))
        if id is None:
            id = result.inserted_primary_key[0]  # type: ignore[index]
        changes: dict[str, Any] = {"artifact_location": below(artifact_root, str(id))}
        if connection.dialect.name == "mysql":  # it takes an id of 0 for "the next one"
            changes["experiment_id"] = id
        is_this_row = [experiments.c[column] == row[column] for column in ("name", "workspace") if column in row]
        connection.execute(experiments.update().where(*is_this_row).values(changes))
        return id

    def create_experiment(self, name: str, old_id: str | None = None) -> str:
        with self._transaction() as connection:
            kept = free_experiment_id(connection, old_id)
            id = self._add_experiment(connection, name, workspace(), kept)
            if kept and connection.dialect.name == "postgresql":
                connection.execute(_PASS_EXPERIMENT_ID, {"id": kept})
            self._put(connection, EXPERIMENT_TAGS, id, _rows(dict([EXPERIMENT_KIND])))
        return str(id)

    def tag_experiment(self, experiment_id: str, tags: dict[str, str]) -> None:
        with self._transaction() as connection:
            self._put(connection, EXPERIMENT_TAGS, int(experiment_id), _rows(tags))

    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str], old_id: str | None) -> str:
        with self._transaction() as connection:
            if connection.scalar(_EXPERIMENT_STAGE, {"id": int(experiment_id)}) != "active":
                raise PermanentError(f"The experiment {experiment_id} in {self._where} was deleted meanwhile.")
            is_free = old_id is not None and connection.scalar(_STAGE, {"run_id": old_id}) is None
            run_id = old_id if old_id and is_free else uuid.uuid4().hex
            location = self._locations.in_experiment(connection, int(experiment_id), run_id, has_old_id=is_free)
            row = {
                "run_uuid": run_id,
                "experiment_id": int(experiment_id),
                "name": name,
                "user_id": tags.get(USER, "")[:256],
                "status": "RUNNING",
                "start_time": start_ms,
                "artifact_uri": location,
                "lifecycle_stage": "active",
                "source_type": "UNKNOWN",
            } | dict.fromkeys(("source_name", "source_version", "entry_point_name"), "")
            connection.execute(_insert_into(RUNS), row)
            self._put(connection, TAGS, run_id, _rows(tags | {NAME: name}))
        self._newest = run_id
        self._created(experiment_id, run_id, tags)
        return run_id

    def _put(
        self,
        connection: Connection,
        into: Any,
        owner: str | int,
        rows: dict[str, dict[str, Any]],
        replaces: Callable[[Any, Any], bool] = lambda new, old: False,
    ) -> None:
        """Adds the rows, by key, to those of a run or an experiment. Each dialect spells an upsert its own way."""
        if not rows:
            return
        column = into.c[0]
        held = {row["key"]: row for row in connection.execute(_select_by_owner(into), {"owner": owner}).mappings()}
        if new := [{column.name: owner, "key": key} | row for key, row in rows.items() if key not in held]:
            try:
                connection.execute(_insert_into(into), new)
            except sql.exc.IntegrityError as error:
                if connection.dialect.name in ("sqlite", "postgresql") or into is EXPERIMENT_TAGS:
                    raise
                raise PermanentError(
                    f"{self._where} treats two names in this run as the same ({brief(error.orig)}). "
                    "Change one with --rename, or leave it out with --exclude."
                ) from error
        if changed := [{"which": key} | row for key, row in rows.items() if key in held and replaces(row, held[key])]:
            connection.execute(into.update().where(column == owner, into.c.key == sql.bindparam("which")), changed)

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        if params or tags:
            with self._transaction(run_id) as connection:
                self._put(connection, PARAMS, run_id, _rows(params), _differs)
                self._put(connection, TAGS, run_id, _rows(tags), _differs)

    def _change(self, run_id: str, changes: Mapping[str, object]) -> None:
        with self._transaction(run_id) as connection:
            connection.execute(RUNS.update().where(RUNS.c.run_uuid == run_id), changes)

    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None:
        self._change(run_id, {"status": status} | ({} if end_ms is None else {"end_time": end_ms}))
        self._newest = None

    def set_start(self, run_id: str, start_ms: int) -> None:
        self._change(run_id, {"start_time": start_ms})

    def rename(self, run: Header, name: str) -> None:
        with self.together():
            self._change(run.id, {"name": name})
            self.log(run.id, {}, {NAME: name})

    def log_datasets(self, run: Header, datasets: Sequence[Dataset]) -> None:
        with self._transaction(run.id) as connection:
            log_datasets(connection, run, datasets)

    def delete_run(self, run_id: str) -> None:
        runs = table("runs", "run_uuid", "lifecycle_stage", "deleted_time")
        changes = {"lifecycle_stage": "deleted", "deleted_time": int(time.time() * 1000)}
        with self._transaction() as connection:
            connection.execute(runs.update().where(runs.c.run_uuid == run_id), changes)

    def append(self, run_id: str, history: History) -> None:
        self.append_together({run_id: history})

    def append_together(self, histories: Mapping[str, History]) -> None:
        """Metric by metric, as the primary key is ordered, so that each of its pages is written once."""
        by_key: dict[str, dict[str, Points]] = {}
        for run_id, history in histories.items():
            for key, points in points_by_key(history).items():
                by_key.setdefault(key, {})[run_id] = points
        latest: dict[str, dict[str, dict[str, Any]]] = {run_id: {} for run_id in histories}
        # One transaction, since a point without its row in latest_metrics is missing from the run's list of keys.
        with self._transaction(*histories) as connection:
            for key, by_run in by_key.items():
                for run_id, points in by_run.items():
                    raise_if_stopped()
                    columns = _columns(points)
                    _insert(connection, run_id, key, columns)
                    latest[run_id][key] = _latest_row(points, columns)
            for run_id, rows in latest.items():
                self._put(connection, LATEST, run_id, rows, _is_later)
        for run_id, history in histories.items():
            counts = {key: len(series.rows) for key, series in history.series.items()}
            self._added.setdefault(run_id, Counter()).update(counts)

    def retract(self, run_id: str, points: History) -> None:
        with self._transaction(run_id) as connection:
            retract(connection, run_id, points)

    def tally(self, run_id: str, before: Tally | None) -> Tally:
        added = self._added.pop(run_id, Counter())
        if before is not None:
            return before + tally_of(added)
        with self._transaction() as connection:
            return tally_of(dict(map(tuple, connection.execute(rows_by_key(run_id)))))

    def has_exactly(self, run_id: str, sent: History) -> bool:
        """Whether a count of the committed rows proves the write."""
        metrics = points_by_key(sent)
        count = rows_by_key(run_id)
        if run_id == self._newest:
            queries = [count]
        else:  # an index leads to one metric's range of times or steps, but not to a run's
            queries = [count.where(*_in_range_of(key, points)) for key, points in metrics.items()]
        with as_our_errors(self._where), self._engine.connect() as connection:
            counts = {key: stored_count for query in queries for key, stored_count in connection.execute(query)}
        return counts == {key: len(points.steps) for key, points in metrics.items()}


def _rows(values: dict[str, str]) -> dict[str, dict[str, Any]]:
    return {key: {"value": value} for key, value in values.items()}
