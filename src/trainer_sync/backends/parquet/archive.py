"""The archive's layout and its table of points."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ...errors import PermanentError, TemporaryError, brief, missing_extra
from ...model import UNKNOWN, Bools, Entry, History, Ints, Manifest, Metric, Note, Run, Series, digest, listed, sha256
from ...model.ledger import CHANGED
from ...model.run import EARLIER_PARAM_TAG
from ...model.written import DESCRIPTION, NAME, PARENT, Written
from ...storage import STAGING, Place, place
from ...toolkit import NOT_OURS, description, writable
from .detect import ARCHIVE_RUNS

POINTS = "points"
FILES = "_files"
_PART = re.compile(r"[0-9]{6,}\.parquet")
_COLUMNS = ("run_id", "run_name", "project", "metric", "split", "step", "time", "value")
_DESCRIPTION_KEYS = ("run_id", "parts", "part_sizes", "part_hashes", "field_hashes")
_SMALL_PART_BYTES = 2**18
_WAY_OUT = "Restore it, or move it out of the archive to save the rest of the run."
_JOURNAL = f"{STAGING}-retraction"
"""The points that are being taken back. They count as gone from the moment that it appears."""


def _arrow() -> Any:
    import pyarrow.parquet

    return pyarrow


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(name))


def part_hash(content: bytes) -> str:
    return sha256(content)[:24]


def content_of(part: Place) -> bytes:
    with part.open() as file:
        return file.read()


def recorded_parts(stored: dict[str, Any]) -> dict[str, tuple[int, str]]:
    """The size and hash of each part. Earlier releases recorded only the names."""
    columns = (stored.get(key, ()) for key in ("parts", "part_sizes", "part_hashes"))
    return {name: (size, hashed) for name, size, hashed in zip(*columns, strict=False)}


def field_hashes(stored: dict[str, Any]) -> dict[str, str]:
    return {name: digest(stored.get(name)) for name in description.RUN_FIELDS}


def edited_fields(stored: dict[str, Any]) -> dict[str, str]:
    """The fields that have been edited, each with the hash it was written with. Earlier releases recorded none."""
    now = field_hashes(stored)
    return {name: hashed for name, hashed in stored.get("field_hashes", {}).items() if now.get(name) != hashed}


class FieldDamage(NamedTuple):
    """How a description's params or tags differ from what pushes wrote, going by the manifest's hash of each."""

    changed: list[str]
    """Their names. One that was added counts too."""
    lost: int


def field_damage(stored: dict[str, Any], field: str) -> FieldDamage:
    """`field` is `params` or `tags`."""
    manifest = stored.get("manifest") or {}
    written = Written(manifest.get("written_params" if field == "params" else "written_labels"))
    values = stored.get(field) or {}
    # The tags that keep earlier values have no hashes of their own.
    changed = [name for name in values if not (written.has(name, values[name]) or name.startswith(EARLIER_PARAM_TAG))]
    present = sum(map(written.knows, (*values, NAME, DESCRIPTION, PARENT)))
    return FieldDamage(changed, len(written) - present)


def hashes_after_update(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
    """The `field_hashes` of an updated description. A damaged field keeps its old hash until a write has mended it."""
    hashes = field_hashes(after)
    for field, old_hash in edited_fields(before).items():
        if field in ("params", "tags"):
            is_mended = any(field_damage(before, field)) and not any(field_damage(after, field))
        else:
            is_mended = field in ("status", "end_ms")  # every write sets these
        if not is_mended:
            hashes[field] = old_hash
    return hashes


def _changed(kind: str, text: str, *, of: str) -> Note:
    """The note on content that is still in the run, although it fails its hash."""
    return Note.of(kind, "warning", text, entry=Entry(of, text, CHANGED))


def _field_losses(run_id: str, stored: dict[str, Any]) -> list[Note]:
    file = f"{ARCHIVE_RUNS}/{run_id}.json"
    notes = []
    for field in edited_fields(stored):
        if field in ("params", "tags"):
            changed, lost = field_damage(stored, field)
            text = f"{file} has {field} that have changed since they were written"
            if changed:
                notes += Note.loss("edited", f"{text}, and are not copied: {listed(changed)}", len(changed), of=field)
            elif not lost:
                notes += Note.loss("edited", text, of=field)
            notes += Note.loss("edited", f"{file} has lost {lost:,} of its {field}", lost, of=field)
        elif field == "description":
            text = f"the description in {file} has changed since it was written, and is not copied"
            notes += Note.loss("edited", text, of=field)
        else:
            text = (
                f"`{field}` in {file} has changed since it was written; if it is right, delete its `field_hashes` entry"
            )
            notes.append(_changed("edited", text, of="labels"))
    return notes


def _part_losses(run_id: str, stored: dict[str, Any], parts: dict[str, Place]) -> list[Note]:
    notes = []
    for name in stored.get("parts", ()):
        if name not in parts:
            text = f"the archive has lost {POINTS}/{run_id}/{name}, so points are missing"
            notes += Note.loss("part_lost", text, of="points")
    recorded = recorded_parts(stored)
    manifest = description.manifest_in(stored)
    if recorded and manifest and manifest.writing:
        del recorded[max(recorded)]  # that write may have replaced it by a longer one
    elif recorded:
        for name in sorted(parts.keys() - recorded.keys()):
            text = f"{POINTS}/{run_id}/{name} was not written by a push; move it out of the archive"
            notes.append(_changed("part_changed", text, of="points"))
    for name, (_, hashed) in recorded.items():
        if name in parts and part_hash(content_of(parts[name])) != hashed:
            text = (
                f"{POINTS}/{run_id}/{name} has changed since it was written, so its points may be wrong; restore it, "
                "or move it out of the archive to save the rest of the run"
            )
            notes.append(_changed("part_changed", text, of="points"))
    return notes


def without_changed_fields(run: Run, stored: dict[str, Any]) -> Run:
    """The run with only those params and tags, and only such a description, as a hash vouches for."""
    edited = edited_fields(stored)
    for field in edited.keys() & {"params", "tags"}:
        changed = field_damage(stored, field).changed
        sound = {
            name: value
            for name, value in stored.get(field, {}).items()
            if name not in changed and not name.startswith(EARLIER_PARAM_TAG)
        }
        run = run.replace(**{field: sound})
    return run.replace(description=None) if "description" in edited else run


@contextmanager
def _reader(part: Place, **options: Any) -> Iterator[Any]:
    arrow = _arrow()
    with part.open() as file:
        try:
            # Reading ahead leaves the file with Arrow's threads, which abort the process if it exits first.
            yield arrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True, **options)
        except (arrow.ArrowException, OSError, KeyError) as error:
            raise PermanentError(f"{part} is damaged: {brief(error)}. {_WAY_OUT}") from error


def _added_columns(part: Place) -> list[str]:
    with _reader(part) as reader:
        return [name for name in reader.schema_arrow.names if name not in _COLUMNS]


def is_cut_off(part: Place, recorded_size: int | None) -> bool:
    """Whether it has lost its end, without which no reader finds any of its rows."""
    size = part.stat().size
    return size != recorded_size and (size < 12 or part.read_range(size - 4, 4) != b"PAR1")


def _encoded(table: Any) -> bytes:
    arrow = _arrow()
    # A dictionary would take 0.0 and -0.0 for one value.
    text = ["run_id", "run_name", "project", "metric", "split"]
    buffer = arrow.BufferOutputStream()
    arrow.parquet.write_table(table, buffer, compression="zstd", use_dictionary=text, write_page_checksum=True)
    content: bytes = buffer.getvalue().to_pybytes()
    return content


def _points_table(history: History, run_id: str, stored: dict[str, Any]) -> Any:
    arrow = _arrow()
    manifest = Manifest.model_validate(stored["manifest"])
    names = history.names
    rows = np.concatenate([series.rows for series in history.series.values()])
    which = np.repeat(np.arange(len(names), dtype=np.int32), [len(series.rows) for series in history.series.values()])
    splits = [Metric.parse(manifest.original_name(name)).split if manifest.trainer else None for name in names]

    def labels(values: list[str | None], indices: Any) -> Any:
        return arrow.array(values, arrow.string()).take(indices)

    return arrow.table(
        {
            "run_id": labels([run_id], np.zeros_like(which)),
            "run_name": labels([stored["name"]], np.zeros_like(which)),
            "project": labels([stored["project"]], np.zeros_like(which)),
            "metric": labels(list(names), which),
            "split": labels(list(splits), which),
            "step": history.steps[rows],
            "time": arrow.array(history.times_ms[rows], arrow.timestamp("ms", "UTC")),
            "value": np.concatenate([series.values for series in history.series.values()]),
        },
        metadata={"trainer-sync.version": str(description.VERSION)},
    )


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
        for name, at in _rows_by_metric(table.select(["metric"]).take(rows)).items():
            if name in points.series:
                is_among[rows[at]] = np.isin(times[rows[at]], points.times_ms[points.series[name].rows])
    return is_among


def _rows_by_metric(table: Any) -> dict[str, Ints]:
    metrics = table["metric"].combine_chunks()
    codes = metrics.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {name: rows for name, rows in zip(metrics.dictionary.to_pylist(), groups, strict=False) if len(rows)}


def _history_of(table: Any) -> History:
    # Each record has a time of its own.
    times, first, rows = np.unique(table["time"].cast("int64").to_numpy(), return_index=True, return_inverse=True)
    steps = table["step"].to_numpy()
    values = table["value"].to_numpy()
    groups = {name: at[np.argsort(rows[at], kind="stable")] for name, at in _rows_by_metric(table).items()}
    if any((np.diff(rows[at]) == 0).any() for at in groups.values()) or (steps[first][rows] != steps).any():
        # Somebody has added rows at times that were taken. Each row then is a record, so that none merges.
        first = np.argsort(rows, kind="stable")
        times = times[rows[first]]
        rows = np.argsort(first)
    return History(steps[first], times, {name: Series(rows[at], values[at]) for name, at in groups.items()})


def count_among(part: Place, points: History) -> int:
    return int(_is_among(_points_in(part), points).sum())


class Archive:
    """Readers of a Parquet folder skip names that begin with `_`, so the whole archive opens as one table."""

    def __init__(self, target: str) -> None:
        if find_spec("pyarrow") is None:
            raise missing_extra("A Parquet archive", "parquet")
        self.root = place(target)
        self.location = f"parquet:{self.root}"
        self.address = f"parquet:{self.root.resolved}"

    def description(self, run_id: str) -> Place:
        return self.root / ARCHIVE_RUNS / f"{run_id}.json"

    def files(self, run_id: str) -> Place:
        return self.root / FILES / run_id

    def parts(self, run_id: str) -> dict[str, Place]:
        files = (self.root / POINTS / run_id).listing().files
        return {name: file for name, file in files.items() if is_part(name)}

    def run_ids(self) -> Iterator[str]:
        names = (self.root / ARCHIVE_RUNS).listing().files
        return (name.removesuffix(".json") for name in names if name.endswith(".json"))

    def ids_with_data(self) -> set[str]:
        return {run_id for folder in (POINTS, FILES) for run_id in (self.root / folder).listing().folders}

    def add_part(self, run_id: str, stored: dict[str, Any], history: History) -> tuple[Place, str]:
        """The part and its hash. A small last part is replaced by a longer one, or following would leave thousands."""
        parts = {int(name[:-8]): part for name, part in self.parts(run_id).items()}
        number = max(parts, default=-1) + 1
        last = parts.get(number - 1)
        if last and last.stat().size < _SMALL_PART_BYTES and not (last.is_link() or _added_columns(last)):
            number -= 1
            history = History.join([self.read_parts([parts[number]]), history])
        content = _encoded(_points_table(history, run_id, stored))
        part = writable(self.root, f"{POINTS}/{run_id}/{number:06}.parquet")
        part.write(content)
        return part, part_hash(content)

    def journal(self, run_id: str) -> Place:
        return self.root / POINTS / run_id / _JOURNAL

    def begin_retraction(self, run_id: str, stored: dict[str, Any], points: History) -> None:
        """Parts can only be replaced one by one. The journal makes that one step."""
        for name in self.parts(run_id):
            writable(self.root, f"{POINTS}/{run_id}/{name}")
        writable(self.root, f"{POINTS}/{run_id}/{_JOURNAL}").write(_encoded(_points_table(points, run_id, stored)))

    def delete_points(self, run_id: str, points: History) -> None:
        """The newest part goes first, so that other readers find a prefix after a kill. Added columns stay."""
        for name, part in reversed(self.parts(run_id).items()):
            is_gone = _is_among(_points_in(part), points)
            if not is_gone.any():
                continue
            target = writable(self.root, f"{POINTS}/{run_id}/{name}")
            if is_gone.all():
                target.remove()
                continue
            with _reader(part) as reader:
                table = reader.read(use_threads=False)
            target.write(_encoded(table.filter(~is_gone)))

    def cut_parts(self, run_id: str, stored: dict[str, Any]) -> list[str]:
        sizes = {name: size for name, (size, _) in recorded_parts(stored).items()}
        parts = self.parts(run_id)
        return [name for name in stored.get("parts", ()) if name in parts and is_cut_off(parts[name], sizes.get(name))]

    def unreadable_parts(self, run_id: str, stored: dict[str, Any]) -> list[str]:
        """The parts that are cut off, or that have changed and no longer open. This reads every part."""
        parts = self.parts(run_id)
        unreadable = self.cut_parts(run_id, stored)
        for name, (_, hashed) in recorded_parts(stored).items():
            if name in parts and name not in unreadable and part_hash(content_of(parts[name])) != hashed:
                try:
                    _points_in(parts[name])
                except PermanentError:
                    unreadable.append(name)
        return unreadable

    def owner_of_parts(self, run_id: str) -> tuple[str, str | None] | None:
        """The name and the project of a run that has lost its description."""
        for part in self.parts(run_id).values():
            with suppress(PermanentError, FileNotFoundError), _reader(part) as reader:
                for row in reader.read(["run_name", "project"], use_threads=False).slice(0, 1).to_pylist():
                    return row["run_name"], row["project"]
        return None

    def read_parts(self, parts: list[Place], without: History | None = None) -> History:
        tables = [_points_in(part) for part in parts]
        if without is not None:
            tables = [table.filter(~_is_among(table, without)) for table in tables]
        tables = [table for table in tables if len(table)]
        return _history_of(_arrow().concat_tables(tables)) if tables else History()

    def read(self, run_id: str, without_parts: Collection[str] = ()) -> Run:
        stored = description.read(self.description(run_id))
        parts = self.parts(run_id)
        parts = {name: part for name, part in parts.items() if name not in without_parts}
        notes = _field_losses(run_id, stored)
        if self.journal(run_id).is_file():  # the description is behind the parts until it goes
            history = self.read_parts(list(parts.values()), self.read_parts([self.journal(run_id)]))
        else:
            history = self.read_parts(list(parts.values()))
            notes += _part_losses(run_id, stored, parts)
        if notes and description.read(self.description(run_id)) != stored:  # so it is no damage
            raise TemporaryError(f"{self.description(run_id)} is being written. Try again.")
        return description.described_run(stored, history=history, notes=notes)

    def additions(self, run_id: str) -> list[Entry]:
        """What others have put into the run's own files: keys in its description, and columns in its parts."""
        stored = description.read(self.description(run_id))
        entries = description.unknown_keys(stored, f"{ARCHIVE_RUNS}/{run_id}.json", _DESCRIPTION_KEYS)
        unreadable = self.unreadable_parts(run_id, stored)
        for name, part in self.parts(run_id).items():
            if name in unreadable:
                continue
            for column in _added_columns(part):
                entries.append(Entry(UNKNOWN, f"the column {column} in {POINTS}/{run_id}/{name}", NOT_OURS))
        return entries
