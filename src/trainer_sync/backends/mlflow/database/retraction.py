"""Deletes points from a database, and leaves its tables as if they had never been logged."""

import numpy as np
import sqlalchemy as sql

from ....model import History, Ints
from ..store import points_by_key
from .schema import LATEST, METRICS, table

_TIMES_A_STATEMENT = 900  # under the 999 parameters of older SQLite
_OF_MODELS = table("logged_model_metrics", "run_id", "metric_name", "metric_timestamp_ms")


def retract(connection: sql.Connection, run_id: str, points: History) -> None:
    """The caller must hold one transaction around the whole call."""
    linked = _keys_of_models(connection, run_id)
    for key, gone in points_by_key(points).items():
        if len(gone.times_ms):
            _delete(connection, run_id, key, gone.times_ms, is_linked=key in linked)
            _rebuild_latest(connection, run_id, key)


def _keys_of_models(connection: sql.Connection, run_id: str) -> set[str]:
    """MLflow 3 keeps a point once more for the logged model that it was measured on."""
    if not sql.inspect(connection).has_table(_OF_MODELS.name):
        return set()
    return set(connection.scalars(sql.select(_OF_MODELS.c.metric_name).where(_OF_MODELS.c.run_id == run_id).distinct()))


def _delete(connection: sql.Connection, run_id: str, key: str, times_ms: Ints, *, is_linked: bool) -> None:
    metric = METRICS.c
    model = _OF_MODELS.c
    curve = (metric.run_uuid == run_id) & (metric.key == key)
    span = metric.timestamp.between(int(times_ms.min()), int(times_ms.max()))
    selected = connection.execute(
        sql.select(metric.timestamp, metric.step).where(curve, span).order_by(metric.timestamp)
    )
    rows = np.array(list(map(tuple, selected)), np.int64).reshape(-1, 2)
    rows = rows[np.isin(rows[:, 0], times_ms)]
    for start in range(0, len(rows), _TIMES_A_STATEMENT):
        times, steps = rows[start : start + _TIMES_A_STATEMENT].T.tolist()
        # One index leads by time and another by step. Given both, neither goes through the whole curve.
        chosen = metric.timestamp.in_(times) & metric.step.between(min(steps), max(steps))
        connection.execute(METRICS.delete().where(curve, chosen))
        if is_linked:
            of_models = (model.run_id == run_id) & (model.metric_name == key) & model.metric_timestamp_ms.in_(times)
            connection.execute(_OF_MODELS.delete().where(of_models))


def _rebuild_latest(connection: sql.Connection, run_id: str, key: str) -> None:
    """The run table and its filters read this row, and MLflow never moves it back to a lower step."""
    metric = METRICS.c
    curve = sql.select(METRICS).where(metric.run_uuid == run_id, metric.key == key)
    last = curve.order_by(metric.step.desc(), metric.timestamp.desc(), metric.value.desc()).limit(1)
    connection.execute(LATEST.delete().where(LATEST.c.run_uuid == run_id, LATEST.c.key == key))
    if row := connection.execute(last).mappings().first():
        connection.execute(LATEST.insert(), dict(row))
