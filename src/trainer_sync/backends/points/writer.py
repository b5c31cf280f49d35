"""Writes runs as rows, one run at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import IO, Any, NamedTuple

import numpy as np

from ...errors import missing_extra
from ...model import Bools, Floats, Ints, Run
from .description import describe
from .detect import COLUMNS

_POINTS_AT_ONCE = 200_000
# Where the locale's separator is a semicolon or a tab, a cell begins after those too, and after a line break.
_BEGINNING = r"(?:^|(?<=[;\t\r\n]))"
_NEEDS_MARK = re.compile(_BEGINNING + r"""(?='|[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_MARK = re.compile(_BEGINNING + "'")


def as_cell(text: str) -> str:
    """Users' text as a CSV cell that no spreadsheet takes for a formula. A leading apostrophe marks text."""
    marked = _NEEDS_MARK.sub("'", text)
    return '"' + marked.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', marked) else marked


def unmarked(cell: str) -> str:
    """The text that `as_cell` was given, from the cell as a CSV reader returns it."""
    return _MARK.sub("", cell)


class _Records(NamedTuple):
    numbers: Ints
    steps: Ints
    epochs: Floats
    times_ms: Ints
    is_logged: Bools


class _Rows(NamedTuple):
    """Some points of one run. Without `records` they are its final scores."""

    label: str
    names: list[str]
    metrics: Ints
    values: Floats
    records: _Records | None = None
    places: "Ints | None" = None
    """For each point, which of `records` it is in."""
    description: str | None = None
    described: Sequence[int] = ()
    """The points whose rows have the description."""


def require_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise missing_extra("A Parquet file", "parquet")


def _rows_of(run: Run, label: str) -> Iterator[_Rows]:
    epochs = run.history.epochs()
    start = 0
    for part in run.history.chunks(_POINTS_AT_ONCE):
        numbers = np.arange(start, start := start + len(part))
        is_logged = (part.times_ms > 0) & run.has_logged_times
        records = _Records(numbers, part.steps, epochs[numbers], part.times_ms, is_logged)
        places, values = map(np.concatenate, zip(*part.series.values(), strict=True))
        metrics = np.repeat(np.arange(len(part.series)), [len(rows) for rows, _ in part.series.values()])
        order = np.argsort(places, kind="stable")
        # A filter by metric or by a first step then leaves a row with the description.
        ends = [run.history.series[name].rows[-1] for name in part.names]
        is_last = numbers[places] == np.array(ends)[metrics]
        described = np.flatnonzero(is_last[order]).tolist()
        yield _Rows(label, part.names, metrics[order], values[order], records, places[order], described=described)
    if run.scores:
        yield _Rows(label, list(run.scores), np.arange(len(run.scores)), np.array([*run.scores.values()], np.float64))
    elif not run.history.series:  # it still needs a row
        yield _Rows(label, [], np.empty(0, np.int64), np.empty(0))


def _all_rows(runs: Iterable[Run], is_whole: bool) -> Iterator[_Rows]:
    labels: set[str] = set()
    for run in runs:
        label = run.name
        number = 1
        while label in labels:
            number += 1
            label = f"{run.name} #{number}"
        labels.add(label)
        description = describe(run, label, is_whole=is_whole)
        for at, rows in enumerate(_rows_of(run, label)):
            described = sorted({0, *rows.described}) if at == 0 or rows.records is None else rows.described
            yield rows._replace(description=description, described=described)


def _cells_around_the_value(records: _Records) -> tuple[list[str], list[str]]:
    before = []
    after = []
    moments = np.datetime_as_string(records.times_ms.astype("datetime64[ms]"), timezone="UTC")
    columns = (records.numbers, records.steps, records.epochs, moments, records.is_logged)
    for number, step, epoch, moment, is_logged in zip(*(column.tolist() for column in columns), strict=True):
        before.append(f"{step},{epoch if epoch == epoch else ''},{moment if is_logged else ''}")
        after.append(f"{number},{'' if is_logged else moment}")
    return before, after


def write_csv(runs: Iterable[Run], file: IO[bytes], *, is_whole: bool) -> None:
    # Without the mark, Excel reads UTF-8 in the local code page.
    file.write(f"{','.join(COLUMNS)}\n".encode("utf-8-sig"))
    for rows in _all_rows(runs, is_whole):
        run = as_cell(rows.label)
        names = [as_cell(name) for name in rows.names]
        before, after = _cells_around_the_value(rows.records) if rows.records else ([",,"], [","])
        places = np.zeros_like(rows.metrics) if rows.places is None else rows.places
        points = zip(rows.metrics.tolist(), places.tolist(), rows.values.tolist(), strict=True)
        lines = [f"{run},{names[metric]},{before[at]},{value!r},{after[at]}," for metric, at, value in points]
        lines = lines or [run + "," * (len(COLUMNS) - 1)]
        description = as_cell(rows.description or "")
        for at in rows.described:
            lines[at] += description
        file.write("\n".join([*lines, ""]).encode(errors="surrogatepass"))


def _arrow_columns(rows: _Rows) -> dict[str, Any]:
    """The columns that are not null throughout."""
    import pyarrow as arrow

    size = len(rows.values) or 1
    columns = {"run": arrow.repeat(rows.label, size)}
    is_described = np.isin(np.arange(size), rows.described)
    columns["trainer_sync"] = arrow.array([None, rows.description], "string").take(is_described.astype(np.int8))
    if rows.names:
        columns |= {"metric": arrow.array(rows.names).take(rows.metrics), "value": rows.values}
    if rows.records:
        numbers, steps, epochs, times, is_logged = _Records._make(column[rows.places] for column in rows.records)
        columns |= {"record": numbers, "step": steps, "epoch": arrow.array(epochs, mask=np.isnan(epochs))}
        columns |= {"time": arrow.array(times, mask=~is_logged), "estimated_time": arrow.array(times, mask=is_logged)}
    return columns


def write_parquet(runs: Iterable[Run], file: IO[bytes], *, is_whole: bool) -> None:
    import pyarrow as arrow
    import pyarrow.parquet as parquet

    moment = arrow.timestamp("ms", "UTC")
    types = ("string", "string", "int64", "float64", moment, "float64", "int64", moment, "string")
    schema = arrow.schema(zip(COLUMNS, types, strict=True))
    # A dictionary would take 0.0 and -0.0 for one value.
    with parquet.ParquetWriter(file, schema, compression="zstd", use_dictionary=["run", "metric"]) as writer:
        for rows in _all_rows(runs, is_whole):
            columns = _arrow_columns(rows)
            nulls = arrow.nulls(len(columns["run"]))
            writer.write_table(arrow.table({name: columns.get(name, nulls) for name in COLUMNS}).cast(schema))
