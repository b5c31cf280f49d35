"""One Parquet file of a run's points, which is called a part: its columns, and how it is written and read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...errors import PermanentError, brief
from ...model import Bools, History, Ints, Manifest, Metric, Series
from ...storage import Place
from ...toolkit import description

_NAME = re.compile(r"[0-9]{6,}\.parquet")
_TEXT_COLUMNS = ("run_id", "run_name", "project", "metric", "split")
_COLUMNS = (*_TEXT_COLUMNS, "step", "time", "value")
_MAGIC = b"PAR1"
_SMALLEST_FILE_BYTES = 12
"""A Parquet file begins with the magic bytes, and ends with its footer's length and those bytes again."""
_WAY_OUT = "Restore it, or move it out of the archive to save the rest of the run."


def _arrow() -> Any:
    import pyarrow.parquet

    return pyarrow


def is_part(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_cut_off(part: Place, recorded_size: int | None) -> bool:
    """Whether the part has lost its footer, without which no reader finds any of its rows."""
    size = part.stat().size
    if size == recorded_size:
        return False
    return size < _SMALLEST_FILE_BYTES or part.read_range(size - len(_MAGIC), len(_MAGIC)) != _MAGIC


# Writing


def encode_points(history: History, run_id: str, stored: dict[str, Any]) -> bytes:
    """A part with these points. `stored` is the run's description."""
    arrow = _arrow()
    manifest = Manifest.model_validate(stored["manifest"])
    names = history.names
    curves = history.series.values()
    rows = np.concatenate([curve.rows for curve in curves])
    metric_of_point = np.repeat(np.arange(len(names), dtype=np.int32), [len(curve.rows) for curve in curves])
    splits = [Metric.parse(manifest.original_name(name)).split if manifest.trainer else None for name in names]

    def constant(value: str | None) -> Any:
        return arrow.array([value], arrow.string()).take(np.zeros_like(metric_of_point))

    def by_metric(values: Sequence[str | None]) -> Any:
        return arrow.array(values, arrow.string()).take(metric_of_point)

    columns = {
        "run_id": constant(run_id),
        "run_name": constant(stored["name"]),
        "project": constant(stored["project"]),
        "metric": by_metric(list(names)),
        "split": by_metric(splits),
        "step": history.steps[rows],
        "time": arrow.array(history.times_ms[rows], arrow.timestamp("ms", "UTC")),
        "value": np.concatenate([curve.values for curve in curves]),
    }
    return _encode(arrow.table(columns, metadata={"trainer-sync.version": str(description.VERSION)}))


def encode_rows(part: Place, is_kept: Bools) -> bytes:
    """A part with some rows of this one, and with any columns that people have added to it."""
    with _reader(part) as reader:
        table = reader.read(use_threads=False)
    return _encode(table.filter(is_kept))


def _encode(table: Any) -> bytes:
    arrow = _arrow()
    buffer = arrow.BufferOutputStream()
    # A dictionary of the values would take 0.0 and -0.0 for one.
    arrow.parquet.write_table(
        table, buffer, compression="zstd", use_dictionary=list(_TEXT_COLUMNS), write_page_checksum=True
    )
    content: bytes = buffer.getvalue().to_pybytes()
    return content


# Reading


def read_history(parts: Sequence[Place], without: History | None = None) -> History:
    """The points of these parts, apart from those in `without`."""
    tables = [_points_in(part) for part in parts]
    if without is not None:
        tables = [table.filter(~_is_among(table, without)) for table in tables]
    tables = [table for table in tables if len(table)]
    return _history_of(_arrow().concat_tables(tables)) if tables else History()


def rows_among(part: Place, points: History) -> Bools:
    """For each row of the part, whether it is one of these points."""
    return _is_among(_points_in(part), points)


def is_readable(part: Place) -> bool:
    try:
        _points_in(part)
    except PermanentError:
        return False
    return True


def added_columns(part: Place) -> list[str]:
    with _reader(part) as reader:
        return [name for name in reader.schema_arrow.names if name not in _COLUMNS]


def name_and_project(part: Place) -> tuple[str, str | None] | None:
    """Those of the run that the part belongs to. None if it has no rows."""
    with _reader(part) as reader:
        first_rows = reader.read(["run_name", "project"], use_threads=False).slice(0, 1).to_pylist()
    return (first_rows[0]["run_name"], first_rows[0]["project"]) if first_rows else None


@contextmanager
def _reader(part: Place, **options: Any) -> Iterator[Any]:
    arrow = _arrow()
    with part.open() as file:
        try:
            # Reading ahead leaves the file with Arrow's threads, which abort the process if it exits first.
            yield arrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True, **options)
        except (arrow.ArrowException, OSError, KeyError) as error:
            raise PermanentError(f"{part} is damaged: {brief(error)}. {_WAY_OUT}") from error


def _points_in(part: Place) -> Any:
    """The four columns that make a history."""
    arrow = _arrow()
    # A part that another program has written again may have other types, such as nanoseconds.
    names = arrow.dictionary(arrow.int32(), arrow.string())
    types = {"metric": names, "step": "int64", "time": arrow.timestamp("ms", "UTC"), "value": "float64"}
    with _reader(part, read_dictionary=["metric"]) as reader:
        table = reader.read(list(types), use_threads=False)
        if table.column_names != list(types):
            raise PermanentError(f"{part} lacks a column of {', '.join(types)}. {_WAY_OUT}")
        return table.cast(arrow.schema(types.items()))


def _is_among(table: Any, points: History) -> Bools:
    """For each row of `_points_in`, whether its metric has one of these points at its time."""
    is_among = np.zeros(len(table), np.bool_)
    times = table["time"].cast("int64").to_numpy()
    rows = np.flatnonzero(np.isin(times, points.times_ms))
    if len(rows):
        for name, positions in _rows_by_metric(table.select(["metric"]).take(rows)).items():
            if name in points.series:
                of_metric = rows[positions]
                is_among[of_metric] = np.isin(times[of_metric], points.times_ms[points.series[name].rows])
    return is_among


def _rows_by_metric(table: Any) -> dict[str, Ints]:
    metrics = table["metric"].combine_chunks()
    codes = metrics.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {name: rows for name, rows in zip(metrics.dictionary.to_pylist(), groups, strict=False) if len(rows)}


def _history_of(table: Any) -> History:
    """Each record has a time of its own, so the rows with one time make a record."""
    row_times = table["time"].cast("int64").to_numpy()
    steps = table["step"].to_numpy()
    values = table["value"].to_numpy()
    _, first_rows, record_of_row = np.unique(row_times, return_index=True, return_inverse=True)
    curves = {
        name: rows[np.argsort(record_of_row[rows], kind="stable")] for name, rows in _rows_by_metric(table).items()
    }
    has_a_metric_twice = any((np.diff(record_of_row[rows]) == 0).any() for rows in curves.values())
    if has_a_metric_twice or (steps[first_rows][record_of_row] != steps).any():
        # Somebody has added rows at times that were taken. Each row then is a record, so that none merges.
        first_rows = np.argsort(record_of_row, kind="stable")
        record_of_row = np.argsort(first_rows)
    series = {name: Series(record_of_row[rows], values[rows]) for name, rows in curves.items()}
    return History(steps[first_rows], row_times[first_rows], series)
