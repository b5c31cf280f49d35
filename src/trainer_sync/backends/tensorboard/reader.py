"""Reads one event file, whichever library wrote it."""

import json
import re
import struct
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ...model import EPOCH, History, Note, Series, counted
from ...storage import Place
from ...toolkit.curves import RUNTIME, whole_rows
from ...toolkit.readers import LAST_MOMENT, Damaged, integers_rounded, is_rounded, refuse_lfs_pointer
from .encoding import ASSET_MARK, ERASER_MARK, EXACT_FIELD, MARK_FIELD, lone_scalar
from .framing import DamagedAt, payloads, whole_payloads
from .layouts import Layout, Layouts
from .lone_scalars import SAME_MOMENT_MS, WORTH_ARRAYS, Scalars
from .values import parts

# By DataType: the layout of tensor_content, and the list that is used without it.
_NUMBER_TYPES = {1: ("<f", "float_val"), 2: ("<d", "double_val"), 3: ("<i", "int_val"), 9: ("<q", "int64_val")}
_HALF = 19
_FAILURE = 2
_PARAM_TEXTS = ("args", "model_config")
_DOUBLE = struct.Struct("<d").unpack_from
_FLOAT = struct.Struct("<f").unpack_from
_OLD_KINDS = {"histo": "histograms", "image": "images", "audio": "audio"}
_BATCH_SCALARS = 20_000
_STEP_FIELD = re.compile(rb"\x10[\x80-\xff]{0,8}[\x01-\x7f]")
"""That of a step above 0."""
_BATCH_BYTES = 2**20
_OTHER_EVENTS = {
    **dict.fromkeys(("graph_def", "meta_graph_def"), "graphs"),
    "tagged_run_metadata": "graph profiles",
    "log_message": "log messages",
}


@dataclass(eq=False)
class EventLog:
    """What one event file holds, apart from the content of its assets."""

    history: History = field(default_factory=History)
    start_ms: int | None = None
    """When the file was opened. Points that were given their times explicitly may be older."""
    restarts: list[tuple[int, int, int]] = field(default_factory=list)
    """For each restart that voids earlier points: how many records came before it, its step and its time."""
    hparams: dict[str, Any] = field(default_factory=dict)
    later_hparams: list[dict[str, Any]] = field(default_factory=list)
    """TensorBoard shows only the first record."""
    texts: list[tuple[int, str, str]] = field(default_factory=list)
    """The step, tag and text of each."""
    left_behind: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)
    is_cut_off: bool = False
    """Reading ended at a record that the file holds only the beginning of."""

    @property
    def began_ms(self) -> int | None:
        """When the logging began, even if the file was written afterwards."""
        times = self.history.times_ms
        return min(filter(None, (self.start_ms, int(times[times > 0].min(initial=self.start_ms or 0)))), default=None)

    def json_text(self, tag: str) -> dict[str, Any]:
        """A JSON object that the Trainer logged as text."""
        return next((_json_object(text) for _, name, text in self.texts if name == tag), {})

    def all_params(self) -> list[dict[str, Any]]:
        """Each set of params that the file has."""
        texts = [_json_object(text) for _, name, text in self.texts if name in _PARAM_TEXTS]
        return [params for params in (self.hparams, *self.later_hparams, *texts) if params]

    def plain_texts(self) -> list[tuple[int, str, str]]:
        """The texts that are no params."""
        return [(step, tag, text) for step, tag, text in self.texts if not (tag in _PARAM_TEXTS and _json_object(text))]


def _json_object(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _tensor_number(tensor: Any) -> float | int | None:
    if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    if tensor.dtype == _HALF:
        content = tensor.tensor_content or b"".join(struct.pack("<H", bits & 0xFFFF) for bits in tensor.half_val)
        return float(struct.unpack("<e", content)[0]) if len(content) == 2 else None
    if tensor.dtype not in _NUMBER_TYPES:
        return None
    layout, values = _NUMBER_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        number: float | int = struct.unpack(layout, tensor.tensor_content)[0]
        return number
    return next(iter(getattr(tensor, values)), None)


def _hparam(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return [_hparam(item) for item in value.list_value.values]
    if kind == "struct_value":
        return {name: _hparam(item) for name, item in sorted(value.struct_value.fields.items())}
    plain = getattr(value, kind) if kind in ("number_value", "string_value", "bool_value") else None
    return int(plain) if isinstance(plain, float) and plain.is_integer() and abs(plain) < 2**53 else plain


def _has_details(record: Any) -> bool:
    """Whether an hparams record says more than its values, and which columns the table has."""
    start = record.session_start_info
    experiment = record.experiment
    is_named = start.group_name and not re.fullmatch("[0-9a-f]{64}", start.group_name)  # by default, the values' hash
    has_failed = record.session_end_info.status == _FAILURE
    columns = (*experiment.hparam_infos, *experiment.metric_infos)
    texts = (start.model_uri, start.monitor_url, experiment.name, experiment.description, experiment.user)
    return bool(is_named or has_failed or any(texts) or any(column.description for column in columns))


def _step_in(field: bytes) -> int:
    step = 0
    for byte in field[:0:-1]:
        step = step << 7 | byte & 0x7F
    return step


def _unknown_field(event: Any, number: int) -> bytes:
    fields = UnknownFieldSet(event)
    return next((it.data for it in fields if it.field_number == number and isinstance(it.data, bytes)), b"")  # type: ignore[attr-defined]


def exact_value(event: Any) -> float:
    """Of an event with one scalar. If another tool has edited the file, what TensorBoard shows is what counts."""
    shown = float(event.summary.value[0].simple_value)
    packed = _unknown_field(event, EXACT_FIELD)
    exact = float(_DOUBLE(packed)[0]) if len(packed) == 8 else shown
    with np.errstate(over="ignore"):
        return exact if float(np.float32(exact)) == shown else shown


class EventReader:
    """Keeps the scalars, params and texts, and counts the rest. `asset_reader.AssetLog` lists that instead."""

    def __init__(self) -> None:
        self.log = EventLog()
        self._steps = array("q")
        self._times = array("q")
        self._columns: dict[str, tuple[array[int], array[float]]] = {}
        self._blocks: dict[tuple[str, ...], tuple[array[int], array[float], array[float]]] = {}
        """Our own records by their tags: the rows, the values as shown, and the exact values."""
        self._layouts = Layouts()
        self._waiting: dict[Layout, tuple[list[int], list[bytes]]] = {}
        """Our own records that have yet to be decoded, with the rows that are kept free for them."""
        self._tags: list[str] = []
        self._tag_numbers: dict[bytes, int] = {}
        """Places in `_tags`, by the bytes that an event with just that scalar has."""
        self._plugins: dict[str, str] = {}
        self._rounded = 0
        self._joinable = False

    def read_file(self, file: Place, *, past_damage: bool) -> EventLog:
        size = file.stat().size
        gaps = list[range]()
        with file.open() as stream:
            refuse_lfs_pointer(stream.read(32), file)
            try:
                self._read(self.records(stream, size, gaps if past_damage else None))
            except (Damaged, DecodeError) as damage:
                problem = damage if isinstance(damage, Damaged) else "a record that is no event"
                text = f"{file} has {problem}; only what comes before it is read"
                self.log.notes += Note.loss("file_cut_off", text, of="points")
                self.log.is_cut_off = isinstance(damage, DamagedAt) and damage.is_cut_off
        if gaps:
            self.log.notes += Note.loss(
                "file_cut_off",
                f"{file} is damaged in {counted(len(gaps), 'place')}, first at byte {gaps[0].start:,}; "
                "the whole records before and after are read",
                of="points",
            )
        return self._finish()

    def records(self, stream: IO[bytes], size: int, gaps: list[range] | None) -> Iterator[bytes]:
        return payloads(stream, size) if gaps is None else whole_payloads(stream, size, gaps)

    def left(self, what: str) -> None:
        """Something that is neither a scalar nor a kind of asset."""
        self.log.left_behind[what] += 1

    def rich(self, value: Any, at: int, plugin: str, step: int, time: int) -> None:
        """An event's value number `at`, which may hold assets."""
        value_parts = parts(value, plugin)
        if value_parts is None:
            self.left(plugin)
        else:  # text travels with the scalars
            self.log.left_behind.update(part.kind for part in value_parts if part.kind != "text")

    def marked(self, event: Any, time: int, mark: bytes) -> None:
        """An asset that trainer-sync wrote. The run's manifest counts those."""

    def _read(self, records: Iterable[bytes]) -> None:
        # Most writers make an Event of every value, and those differ only in their tag and three numbers.
        # protobuf reads the first of each tag, and the others are recognised by their bytes.
        tag_numbers = self._tag_numbers
        lone: list[bytes] = []
        steps: list[int] = []
        tags: list[int] = []
        step = 0
        step_bytes = b""
        start = 9
        try:
            for record in records:
                tag = None
                if tag_numbers and 9 < len(record) < 512 and record[0] == 9:
                    if record[9:start] == step_bytes:
                        tag = tag_numbers.get(record[start:-4])
                    if tag is None and (step_match := _STEP_FIELD.match(record, 9)):
                        step_bytes = step_match[0]
                        step = _step_in(step_bytes)
                        start = step_match.end()
                        tag = tag_numbers.get(record[start:-4])
                if tag is not None:
                    lone.append(record)
                    steps.append(step)
                    tags.append(tag)
                    if len(lone) < _BATCH_SCALARS:
                        continue
                if lone:
                    self._add_lone(lone, steps, tags)
                if tag is None:
                    self._read_other(record)
        finally:  # damage ends the records
            self._add_lone(lone, steps, tags)

    def _read_other(self, record: bytes) -> None:
        if (layout := self._layouts.find(record)) and 0 < (moment := _DOUBLE(record, 1)[0]) < LAST_MOMENT:
            self._defer(layout, record, round(moment * 1000))
            return
        event = Event.FromString(record)
        if record.endswith(ERASER_MARK) and event.summary.value:
            return
        self._layouts.learn(record, event)
        self.event(event, record.endswith(ASSET_MARK))
        values = event.summary.value
        is_lone = len(values) == 1 and values[0].HasField("simple_value")
        if is_lone and self._tag_numbers.setdefault(lone_scalar(values[0].tag), len(self._tags)) == len(self._tags):
            self._tags.append(values[0].tag)

    def _add_lone(self, records: list[bytes], steps: list[int], tags: list[int]) -> None:
        """It empties the lists."""
        if len(records) < WORTH_ARRAYS:
            self._add_one_by_one(records, steps, tags)
        else:
            scalars = Scalars.of(records, steps, tags)
            for part, is_plain in scalars.stretches(self._tag_numbers.get(lone_scalar(RUNTIME), -1)):
                if is_plain and part.stop - part.start >= WORTH_ARRAYS:
                    self._add_whole_steps(scalars.part(part))
                else:
                    self._add_one_by_one(records[part], steps[part], tags[part])
        for waiting in (records, steps, tags):
            waiting.clear()

    def _add_one_by_one(self, records: list[bytes], steps: list[int], tags: list[int]) -> None:
        for record, step, tag in zip(records, steps, tags, strict=True):
            self._point(step, self._time_ms(_DOUBLE(record, 1)[0]), self._tags[tag], _FLOAT(record, -4)[0])

    def _add_whole_steps(self, scalars: Scalars) -> None:
        begins = scalars.begins_step
        rows = np.cumsum(begins, dtype=np.int64) + (len(self._steps) - 1)
        self._steps.frombytes(scalars.steps[begins].tobytes())
        self._times.frombytes(scalars.times_ms[begins].tobytes())
        for at in scalars.by_tag():
            column = self._columns.setdefault(self._tags[scalars.tags[at[0]]], (array("q"), array("d")))
            column[0].frombytes(rows[at].tobytes())
            column[1].frombytes(scalars.values[at].tobytes())
        self._joinable = True

    def _time_ms(self, moment: float) -> int:
        if 0 < moment < LAST_MOMENT:
            return round(moment * 1000)
        return self._times[-1] if self._times else 0

    def _defer(self, layout: Layout, record: bytes, time: int) -> None:
        rows, records = self._waiting.get(layout) or self._waiting.setdefault(layout, ([], []))
        rows.append(len(self._steps))
        records.append(record)
        self._steps.append(0)
        self._times.append(time)
        self._joinable = False
        if len(rows) * layout.size > _BATCH_BYTES:
            self._decode(layout)

    def _decode(self, layout: Layout) -> None:
        rows, records = self._waiting.pop(layout)
        steps, shown, exact = layout.columns(b"".join(records))
        np.asarray(self._steps)[rows] = steps
        block = self._block(layout.tags)
        block[0].fromlist(rows)
        block[1].frombytes(shown)
        block[2].frombytes(exact)

    def _block(self, tags: tuple[str, ...]) -> "tuple[array[int], array[float], array[float]]":
        return self._blocks.get(tags) or self._blocks.setdefault(tags, (array("q"), array("f"), array("d")))

    def event(self, event: Any, may_be_marked: bool) -> None:
        time = self._time_ms(event.wall_time)
        if self.log.start_ms is None:
            self.log.start_ms = time
        values = event.summary.value
        if not values:
            return self._event_without_values(event, time)
        if may_be_marked and (mark := _unknown_field(event, MARK_FIELD)):
            return self.marked(event, time, mark)
        step = event.step
        for unknown in UnknownFieldSet(event):  # type: ignore[attr-defined]
            packed = unknown.data
            if unknown.field_number == EXACT_FIELD and isinstance(packed, bytes) and len(packed) == 8 * len(values):
                return self._exact_record(step, time, values, packed)
        for at, value in enumerate(values):
            # A missing simple_value reads as 0, so only then is the field's kind looked up.
            number = value.simple_value or (
                value.simple_value if value.HasField("simple_value") else self._other(value, at, step, time)
            )
            if number is not None:
                self._point(step, time, value.tag, number)
        return None

    def _event_without_values(self, event: Any, time: int) -> None:
        if event.session_log.status == SessionLog.START:
            self.log.restarts.append((len(self._steps), event.step, time))
            self._joinable = False
        elif what := _OTHER_EVENTS.get(event.WhichOneof("what")):
            self.left(what)
        elif event.session_log.checkpoint_path or event.session_log.msg:
            self.left("session logs")
        elif not event.WhichOneof("what") and len(UnknownFieldSet(event)):
            self.left("unknown events")

    def _point(self, step: int, time: int, tag: str, number: float) -> None:
        """Add a value to the last row if the same logging call wrote both, and else begin a row."""
        column = self._columns.get(tag) or self._columns.setdefault(tag, (array("q"), array("d")))
        row = len(self._steps) - 1
        if not (
            self._joinable
            and self._steps[row] == step
            and 0 <= time - self._times[row] <= SAME_MOMENT_MS
            and not (column[0] and column[0][-1] == row)
            and not (tag == RUNTIME and self._is_whole_training_row(row))
        ):
            self._steps.append(step)
            self._times.append(time)
            self._joinable = True
            row = row + 1
        column[0].append(row)
        column[1].append(number)

    def _is_whole_training_row(self, row: int) -> bool:
        """A Trainer's closing row may follow it at once. Where tokens are counted, it has a runtime of its own.

        An evaluation and a closing row within one moment stay one record: copies have that evaluation as an ending.
        """
        tags = {tag for tag, (rows, _) in self._columns.items() if rows and rows[-1] == row}
        return EPOCH in tags and "train/num_input_tokens_seen" not in tags and "eval/runtime" not in tags

    def _exact_record(self, step: int, time: int, values: Any, packed: bytes) -> None:
        rows, shown, exact = self._block(tuple([value.tag for value in values]))
        rows.append(len(self._steps))
        shown.extend([value.simple_value for value in values])
        exact.frombytes(packed)
        self._steps.append(step)
        self._times.append(time)
        self._joinable = False

    def _other(self, value: Any, at: int, step: int, time: int) -> float | None:
        """A tensor that is a scalar. Whatever else the value is, it is kept as text or params, or passed on."""
        kind = value.WhichOneof("value")
        tag = value.tag
        if named := value.metadata.plugin_data.plugin_name:  # TF1 names the plugin only with a tag's first value
            self._plugins[tag] = named
        plugin = self._plugins.get(tag) or _OLD_KINDS.get(kind, "tensors")
        if plugin == "scalars" and (number := _tensor_number(value.tensor)) is not None:
            self._rounded += is_rounded(number, float(number))
            return float(number)
        if plugin == "hparams":
            self._hparams(value.metadata.plugin_data.content)
            return None
        if plugin == "text":
            text = "\n".join(part.decode(errors="replace") for part in value.tensor.string_val)
            self.log.texts.append((step, tag.removesuffix("/text_summary"), text))
        if plugin == "custom_scalars":
            self.left("chart layouts")
        else:
            self.rich(value, at, "tensors" if plugin == "scalars" else plugin, step, time)
        return None

    def _hparams(self, content: bytes) -> None:
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        record = HParamsPluginData.FromString(content)
        if _has_details(record):
            self.left("hparams details")
        values = {name: _hparam(value) for name, value in sorted(record.session_start_info.hparams.items())}
        if not self.log.hparams:
            self.log.hparams = values
        elif values:
            self.log.later_hparams.append(values)

    def _finish(self) -> EventLog:
        for layout in list(self._waiting):
            self._decode(layout)
        pieces = {tag: [Series(np.asarray(rows), np.asarray(values))] for tag, (rows, values) in self._columns.items()}
        for tags, (rows, shown, exact) in self._blocks.items():
            # If another tool has edited the file, what TensorBoard shows is what counts.
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.where(np.asarray(exact).astype(np.float32) == np.asarray(shown), exact, shown)
            order = np.argsort(rows, kind="stable")  # those that waited came later
            in_order = np.asarray(rows)[order]
            for tag, column in zip(tags, values.reshape(-1, len(tags)).T, strict=True):
                pieces.setdefault(tag, []).append(Series(in_order, column[order]))
        series = {tag: Series.merge(of_tag) for tag, of_tag in pieces.items()}
        self.log.history = History(np.asarray(self._steps), np.asarray(self._times), series)
        is_trainers = EPOCH in series or "output_dir" in self.log.json_text("args")
        if is_trainers and not (self._blocks or self.log.restarts):  # our own records are whole
            self.log.history = whole_rows(self.log.history)
        self.log.notes += integers_rounded(self._rounded)
        return self.log


def read_event_file(file: Place, *, past_damage: bool = True) -> EventLog:
    """The file's whole records, or only those before its first damage. Damage is noted."""
    return EventReader().read_file(file, past_damage=past_damage)
