"""The export's layout, and a run's long table."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...contract import UNKNOWN, Entry, PermanentError
from ...toolkit import Place, brief
from .detect import PART, has_parts

_KEYS = ["project_id", "run_id", "attribute_path", "attribute_type"]
_SINGLE = {kind: f"{kind}_value" for kind in ("float", "int", "string", "bool", "datetime", "string_set")}
_SERIES = {"float_series": "float_value", "string_series": "string_value", "histogram_series": "histogram_value"}
FILE_TYPES = ("file", "file_series", "file_set", "artifact")
_VALUE_COLUMNS = _SINGLE | _SERIES | dict.fromkeys(FILE_TYPES, "file_value")
"""By an attribute's type, the column that is read."""
ERRORS = "neptune_exporter_errors.jsonl"


class Parts(NamedTuple):
    """The files of one run."""

    name: str
    files: list[Place]
    problem: str | None


class Attribute(NamedTuple):
    """All that a run has under one path, other than a single value."""

    path: str
    type: str
    millionths: Any
    """Of each row's step, which has six decimals."""
    times_ms: Any
    """0 where a row has no time."""
    table: Any


class Table(NamedTuple):
    project: str
    run_id: str
    values: dict[str, Any]
    attributes: list[Attribute]


def projects_in(root: Place) -> list[Place]:
    """The root is the export, its `data`, or one project's folder."""
    listing = root.listing()
    if has_parts(listing):
        return [root]
    return list((listing.folders["data"].listing() if "data" in listing.folders else listing).folders.values())


def runs_in(project: Place) -> Iterator[Parts]:
    runs: dict[str, dict[int, Place]] = {}
    for name, file in project.listing().files.items():
        if match := PART.fullmatch(name):
            parts = runs.setdefault(match["run"], {})
            if not match["unfinished"]:
                parts[int(match["number"])] = file
    for name, parts in runs.items():
        first_missing = next(number for number in range(len(parts) + 1) if number not in parts)
        problem = None
        if first_missing < len(parts) or not parts:
            # The exporter gives part 0 its name last.
            cause = "the export of this run did not finish" if first_missing == 0 else "the run would lack points"
            problem = f"{project / name}_part_{first_missing}.parquet is missing, so {cause}. Export or copy it again."
        yield Parts(name, [parts[number] for number in sorted(parts)], problem)


def failed_downloads(project: Place) -> dict[tuple[str, str], list[str]]:
    """By project and run. The exporter lists them in its working directory, most often above `exports`."""
    failed: dict[tuple[str, str], list[str]] = {}
    export = project.parent.parent
    for file in (export / ERRORS, export.parent / ERRORS):
        if not file.is_file():
            continue
        for line in file.read(2**30).splitlines():
            try:
                entry = json.loads(line)
                failed.setdefault((entry["project_id"], entry["run_id"]), []).append(entry["attribute_path"] or "any")
            except (ValueError, KeyError, TypeError):  # the exporter was killed in the middle of a line
                continue
    return failed


def _read_part(file: Place, only_system: bool) -> Any:
    import pyarrow
    import pyarrow.compute
    import pyarrow.parquet

    try:
        with file.open() as data:
            reader = pyarrow.parquet.ParquetFile(data)
            wanted = [*_KEYS, "step", "timestamp", *_SINGLE.values(), "file_value", "histogram_value"]
            if lacking := [name for name in wanted if name not in reader.schema_arrow.names]:
                raise PermanentError(f"{file} is no Neptune export of a known kind: it has no column {lacking[0]}.")
            if not only_system:
                return reader.read(wanted, use_threads=False)
            table = reader.read([*_KEYS, "string_value", "bool_value"], use_threads=False)
            chosen = table.filter(pyarrow.compute.starts_with(table["attribute_path"], "sys/"))
            return chosen if len(chosen) else table.slice(0, 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise PermanentError(f"{file} is damaged: {brief(error)}. Copy it again.") from error


def unread_columns(file: Place) -> Iterator[Entry]:
    """The values in a part that lie in an unknown column, or in one that their attribute's type does not use."""
    import pyarrow.parquet

    with file.open() as data:
        table = pyarrow.parquet.ParquetFile(data).read(use_threads=False)
    for column in table.column_names:
        if column in (*_KEYS, "step", "timestamp"):
            continue
        types = table["attribute_type"].filter(table[column].is_valid()).value_counts().to_pylist()
        # An attribute of an unknown type is an entry as a whole.
        if count := sum(tally["counts"] for tally in types if _VALUE_COLUMNS.get(tally["values"], column) != column):
            yield Entry(UNKNOWN, f"values of the column {column} in {file.name}", "no push carries them", count)


def _attribute(table: Any) -> Attribute:
    import pyarrow
    import pyarrow.compute

    steps = pyarrow.compute.multiply(table["step"].cast(pyarrow.decimal128(18, 6)), pyarrow.scalar(10**6, "int32"))
    times = table["timestamp"].cast(pyarrow.timestamp("ms", "UTC"), safe=False)
    millionths, times_ms = (column.cast("int64").fill_null(0).to_numpy() for column in (steps, times))
    return Attribute(
        table["attribute_path"][0].as_py(), table["attribute_type"][0].as_py(), millionths, times_ms, table
    )


def read_table(files: Sequence[Place], *, only_system: bool = False) -> Table:
    """With `only_system`, just the text and flags below `sys/`, which is enough to list the run."""
    import pyarrow
    import pyarrow.compute

    table = pyarrow.concat_tables([_read_part(file, only_system) for file in files], promote_options="permissive")
    if not len(table):
        raise PermanentError(f"{files[0]} has no rows. Export the run again.")
    if len(table["run_id"].unique()) > 1:
        raise PermanentError(f"{files[0]} has the rows of several runs, which would be mixed. Export them again.")
    is_single = pyarrow.compute.is_in(table["attribute_type"], pyarrow.array(list(_SINGLE)))
    # A row without a value stands for an attribute that only other runs have.
    rows = (
        (row["attribute_path"], row.get(_SINGLE[row["attribute_type"]])) for row in table.filter(is_single).to_pylist()
    )
    values = {path: value for path, value in rows if value is not None}
    attributes = []
    rest = table.filter(pyarrow.compute.invert(is_single)).drop_columns(_KEYS[:2]).combine_chunks()
    if len(rest) and not only_system:
        paths, types = (rest[name].combine_chunks().dictionary_encode().indices.to_numpy() for name in _KEYS[2:])
        order = np.lexsort((types, paths))
        cuts = np.flatnonzero(np.diff(paths[order]) | np.diff(types[order])) + 1
        attributes = [_attribute(rest.take(rows)) for rows in np.split(order, cuts)]
    return Table(table["project_id"][0].as_py(), table["run_id"][0].as_py(), values, attributes)
