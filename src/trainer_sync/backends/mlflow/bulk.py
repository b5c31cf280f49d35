"""Inserts points straight into SQLite or PostgreSQL, and leaves the tables as `log_batch` would."""

import sys
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from sqlalchemy import Connection, Engine, text

from ...errors import PermanentError
from ...model import History
from .client import ClientWriter, sorted_failures

_COLUMNS = "(run_uuid, key, value, timestamp, step, is_nan)"
_ROWS_A_STATEMENT = 200  # under the 999 parameters of older SQLite
# Arrays as text are one round trip a metric with any driver.
_POSTGRESQL = text(
    f"INSERT INTO metrics {_COLUMNS} SELECT :run, :key, * FROM unnest(CAST(:value AS float8[]), "
    "CAST(:timestamp AS bigint[]), CAST(:step AS bigint[]), CAST(:is_nan AS boolean[])) ON CONFLICT DO NOTHING"
)
_LATEST = text(
    f"INSERT INTO latest_metrics {_COLUMNS} VALUES (:run, :key, :value, :timestamp, :step, :is_nan) "
    "ON CONFLICT (key, run_uuid) DO UPDATE SET "
    "value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan "
    "WHERE (excluded.step, excluded.timestamp, excluded.value) "
    "> (latest_metrics.step, latest_metrics.timestamp, latest_metrics.value)"
)
_STAGE = text("SELECT lifecycle_stage FROM runs WHERE run_uuid = :run")
_COUNTS = text("SELECT key, count(*) FROM metrics WHERE run_uuid = :run AND timestamp >= :since GROUP BY key")


@cache
def _sqlite_insert(rows: int) -> str:
    """Many rows to a statement, with the run and the key bound once."""
    values = ",".join(f"(?1,?2,?{at},?{at + 1},?{at + 2},?{at + 3})" for at in range(3, 3 + 4 * rows, 4))
    return f"INSERT OR IGNORE INTO metrics {_COLUMNS} VALUES {values}"


def _insert(connection: Connection, run_id: str, key: str, columns: dict[str, list[Any]]) -> None:
    if connection.dialect.name == "sqlite":
        flat = list(chain.from_iterable(zip(*columns.values(), strict=True)))
        for start in range(0, len(flat), 4 * _ROWS_A_STATEMENT):
            part = flat[start : start + 4 * _ROWS_A_STATEMENT]
            connection.exec_driver_sql(_sqlite_insert(len(part) // 4), (run_id, key, *part))
    else:
        arrays = {name: "{" + str(column)[1:-1] + "}" for name, column in columns.items()}
        connection.execute(_POSTGRESQL, {"run": run_id, "key": key} | arrays)


class BulkWriter(ClientWriter):
    """Only for a database whose schema has been checked. The engine has already made the keys legal."""

    def __init__(self, store: Any, where: str, engine: Engine) -> None:
        super().__init__(store, where)
        self._engine = engine

    def append(self, run_id: str, history: History) -> None:
        latest = []
        # One transaction, since a point without its row in latest_metrics is missing from the run's list of keys.
        with sorted_failures(self._where), self._engine.begin() as connection:
            if connection.scalar(_STAGE, {"run": run_id}) != "active":
                raise PermanentError(f"Run {run_id} in {self._where} was deleted meanwhile. Push again for a new one.")
            for key, (rows, values) in history.series.items():
                steps, most = history.steps[rows], sys.float_info.max
                columns = {
                    "value": np.nan_to_num(values + 0.0, nan=0, posinf=most, neginf=-most).tolist(),
                    "timestamp": history.times_ms[rows].tolist(),
                    "step": steps.tolist(),
                    "is_nan": np.isnan(values).astype(np.int8).tolist(),
                }
                _insert(connection, run_id, key, columns)
                last = int(np.flatnonzero(steps == steps.max())[-1])
                latest.append({"run": run_id, "key": key} | {name: column[last] for name, column in columns.items()})
                latest[-1]["is_nan"] = bool(latest[-1]["is_nan"])
            connection.execute(_LATEST, latest)

    def holds_just(self, run_id: str, sent: History) -> bool:
        """Whether a count of the committed rows proves the write."""
        with sorted_failures(self._where), self._engine.connect() as connection:
            counts = connection.execute(_COUNTS, {"run": run_id, "since": int(sent.times_ms[0])}).all()
        return {key: count for key, count in counts} == {key: len(rows) for key, (rows, _) in sent.series.items()}  # noqa: C416
