"""Encodes scalars and the opening records without protobuf, which is slower and takes long to import.

The tests compare every message here, byte for byte, with what TensorBoard's own classes make.
"""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...model import Floats, History, Ints, Run
from .framing import Matrix, as_bytes, frame, frames

EXACT_FIELD = 1000
"""An Event field that TensorBoard ignores. It holds the record's values as packed float64."""
MARK_FIELD = 1001
"""Another, which says that the event is an asset of ours, and holds as JSON what TensorBoard has no place for."""
ASSET_MARK = b"\xd2\x3e\x05asset"
"""Field 1002, with which such an event ends, so that it is found without decoding the others."""
ERASER_MARK = b"\xd2\x3e\x06eraser"
"""The same field, at the end of the records that make a running TensorBoard forget what it has loaded."""
OWN_FIELDS = (EXACT_FIELD, MARK_FIELD, 1002)
SYSTEM = "system/"
PARAMS = "params/text_summary"
NOTES = "notes/text_summary"
TAGS = "tags/text_summary"
RESERVED_TAGS = (PARAMS, NOTES, TAGS)
_WAV = b"\x10\x0b"
_VARINT_LIMITS = np.array([1 << 7 * size for size in range(1, 10)], np.uint64)


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return bytes([number])
    sevens = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([seven | 0x80 for seven in sevens[:-1]] + sevens[-1:])


def _field(number: int, *parts: bytes | str) -> bytes:
    content = b"".join([part.encode() if isinstance(part, str) else part for part in parts])
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _double(number: int, value: float) -> bytes:
    return struct.pack("<Bd", number << 3 | 1, value)


def step_field(step: int) -> bytes:
    return b"\x10" + _varint(step % 2**64) if step else b""


@lru_cache(maxsize=4096)
def _scalar(tag: str) -> bytes:
    """A Summary.Value whose last four bytes are its float32."""
    return _field(1, _field(1, tag), b"\x15\0\0\0\0")


def lone_scalar(tag: str) -> bytes:
    """What lies between the step and the float32 in an Event with just that one scalar."""
    return _field(5, _scalar(tag))[:-4]


def exact_head(count: int) -> bytes:
    """What lies before the exact values in an Event with that many scalars."""
    return _varint(EXACT_FIELD << 3 | 2) + _varint(8 * count)


def scalar_body(tags: Sequence[str]) -> tuple[bytes, list[int]]:
    """What follows the step in a record of these metrics, with zeros for values, and where each float32 ends in it."""
    entries = [_scalar(tag) for tag in tags]
    summary = _field(5, *entries)
    ends = accumulate(map(len, entries), initial=len(summary) - sum(map(len, entries)))
    return summary + _field(EXACT_FIELD, bytes(8 * len(tags))), list(ends)[1:]


def _shapes(history: History) -> Iterator[tuple[Ints, list[str], int]]:
    """Groups of records with the same metrics and the same size of step, which therefore share a byte layout."""
    step_sizes = np.where(
        history.steps == 0, 0, _VARINT_LIMITS.searchsorted(history.steps.view(np.uint64), "right") + 1
    )
    # A shape is a chain: each link adds one name to an earlier shape, and the first 11 are the sizes of a step.
    shape = step_sizes.astype(np.int64)
    links = [(size, "") for size in range(11)]
    everywhere = set()
    position = {name: at for at, name in enumerate(history.series)}
    for name, (rows, _) in history.series.items():
        if len(rows) == len(history):  # most metrics are in every record, and so tell none apart
            everywhere.add(name)
            continue
        old = shape[rows]
        distinct = [int(old[0])] if (old == old[0]).all() else sorted(set(old.tolist()))
        shape[rows] = len(links) + np.searchsorted(distinct, old)
        links += [(before, name) for before in distinct]
    order = np.argsort(shape, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(shape[order])) + 1):
        link = int(shape[rows[0]])
        names = list(everywhere)
        while link > 10:
            link, name = links[link]
            names.append(name)
        yield rows, sorted(names, key=position.__getitem__), link


def _alike_records(history: History, rows: Ints, names: list[str], step_size: int) -> Matrix:
    """The records of one group from `_shapes`, as the rows of a matrix."""
    values = np.empty((len(rows), len(names)), "<f8")
    for column, name in enumerate(names):
        series = history.series[name]
        first, last = series.rows.searchsorted(rows[[0, -1]])
        together = last - first == len(rows) - 1
        values[:, column] = series.values[slice(first, last + 1) if together else series.rows.searchsorted(rows)]
    body, ends_in_body = scalar_body(names)
    head = _double(1, 0) + (b"\x10" + bytes(step_size) if step_size else b"")
    ends = len(head) + np.array(ends_in_body)

    with frames(head + body, len(rows)) as (records, events):
        events[:, 1:9].view("<f8")[:, 0] = history.times_ms[rows] / 1000
        steps = history.steps[rows].view(np.uint64)
        for at in range(step_size):
            events[:, 10 + at] = (steps >> np.uint64(7 * at) & np.uint64(0x7F)) + np.uint64(0x80 * (at < step_size - 1))
        # A float32 that begins at each byte, so that a value is stored whole and not byte by byte.
        floats = sliding_window_view(events, 4, axis=1, writeable=True).view("<f4")[:, :, 0]
        with np.errstate(over="ignore", invalid="ignore"):
            floats[:, ends - 4] = values.astype("<f4")
        events[:, -8 * len(names) :] = values.view(np.uint8)
    return records


def scalar_records(history: History) -> bytes:
    """One Event a record: ordinary float32 scalars, followed by the exact values."""
    groups = [(rows, _alike_records(history, rows, names, size)) for rows, names, size in _shapes(history)]
    if all(rows[-1] - rows[0] == len(rows) - 1 for rows, _ in groups):  # none lies within another
        return b"".join(alike.data for _, alike in sorted(groups, key=lambda group: group[0][0]))
    records = [b""] * len(history)
    for rows, alike in groups:
        for row, record in zip(rows.tolist(), as_bytes(alike), strict=True):
            records[row] = record
    return b"".join(records)


def _event(time_ms: int, content: bytes) -> bytes:
    return frame((_double(1, time_ms / 1000) if time_ms else b"") + content)


def _plugin_event(time_ms: int, tag: str, plugin: str, *, settings: bytes = b"", text: bytes | None = None) -> bytes:
    metadata = _field(9, _field(1, _field(1, plugin), _field(2, settings) if settings else b""))
    string_tensor = b"" if text is None else _field(8, b"\x08\x07", _field(2), _field(8, text))
    return _event(time_ms, _field(5, _field(1, _field(1, tag), string_tensor, metadata)))


def _tensor_value(tag: str, plugin: str, dtype: int, shape: Sequence[int], *content: bytes) -> bytes:
    dimensions = _field(2, *(_field(2, b"\x08" + _varint(size) if size else b"") for size in shape))
    metadata = _field(9, _field(1, _field(1, plugin), _field(2, _WAV) if plugin == "audio" else b""))
    return _field(1, _field(1, tag), _field(8, bytes([8, dtype]), dimensions, *content), metadata)


def strings_value(tag: str, plugin: str, shape: Sequence[int], strings: Sequence[bytes | str]) -> bytes:
    return _tensor_value(tag, plugin, 7, shape, *(_field(8, string) for string in strings))


def json_value(tag: str, content: dict[str, Any]) -> bytes:
    """Fenced, since Markdown mangles bare JSON. Not a table, since tbparse opens no run that has one."""
    text = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False)
    return strings_value(tag, "text", [], [f"```json\n{text}\n```".encode(errors="replace")])


def histogram_value(tag: str, buckets: Floats) -> bytes:
    return _tensor_value(tag, "histograms", 2, buckets.shape, _field(4, buckets.tobytes()) if len(buckets) else b"")


def value_record(time_ms: int, step: int, value: bytes, mark: bytes | None = None) -> bytes:
    ending = b"" if mark is None else _field(MARK_FIELD, mark) + ASSET_MARK
    return _event(time_ms, step_field(step) + _field(5, value) + ending)


def sample_record(tag: str, number: int, time_ms: int, value: float) -> bytes:
    """A point of a system curve. Its step is the sample's number."""
    with np.errstate(over="ignore"):
        summary = _field(5, _scalar(tag)[:-4], np.array(value, "<f4").tobytes())
    ending = _field(EXACT_FIELD, struct.pack("<d", value)) + _field(MARK_FIELD, b"{}") + ASSET_MARK
    return _event(time_ms, step_field(number) + summary + ending)


def version_record(time_ms: int) -> bytes:
    # Without it, the Python loader purges points when a step goes back.
    return _event(time_ms, _field(3, "brain.Event:2"))


def restart_record(time_ms: int, step: int) -> bytes:
    """`SessionLog.START`. At each but a run's first, the Python loader drops all values from that step on."""
    return _event(time_ms, step_field(step) + _field(7, b"\x08\x01") + ERASER_MARK)


def eraser_record(tag: str, time_ms: int, step: int) -> bytes:
    """Makes the default loader drop a curve from that step on, and shows nothing itself, as it is a float64."""
    value = _tensor_value(tag, "scalars", 2, (), _field(4, struct.pack("<d", float("nan"))))
    return _event(time_ms, step_field(step) + _field(5, value) + ERASER_MARK)


def _hparam(value: Any) -> bytes:
    if isinstance(value, bool):
        return bytes([0x20, value])
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return _double(2, value)
    return _field(3, value if isinstance(value, str) else json.dumps(value))


def params_records(run: Run, params: dict[str, Any], time_ms: int) -> bytes:
    """The run's row in the HParams table, and its params as text."""
    # Label maps would add a column for each class.
    tabled = {name: value for name, value in params.items() if name not in ("id2label", "label2id")}
    columns = sorted(
        run.replace(params=tabled, trainer=False).flat_params.items(), key=lambda column: column[0].encode()
    )
    entries = [_field(1, _field(1, name), _field(2, _hparam(value))) for name, value in columns if value is not None]
    start = _field(3, *entries, _double(5, (run.start_ms or 0) / 1000) if run.start_ms else b"")
    row = _plugin_event(time_ms, "_hparams_/session_start_info", "hparams", settings=start)
    return row + value_record(time_ms, 0, json_value(PARAMS, params))


def status_record(status: str, time_ms: int) -> bytes:
    code = 1 if status == "finished" else 2
    end = _field(4, bytes([0x08, code]), _double(2, time_ms / 1000) if time_ms else b"")
    return _plugin_event(time_ms, "_hparams_/session_end_info", "hparams", settings=end)


@cache
def _layout(trainer_keys: bool) -> bytes:
    """Train and eval loss in one chart. Equal layouts of several runs merge, so it depends on nothing but `--keys`."""
    train, evaluation = ("loss", "eval_") if trainer_keys else ("train/loss", "eval/")
    tags = (f"^{re.escape(train)}$", f"^{evaluation}(.*_)?loss$")
    chart = _field(2, _field(1, "train and eval loss"), _field(2, *(_field(1, tag) for tag in tags)))
    return _field(2, _field(1, "Loss (Trainer keys)" if trainer_keys else "Loss"), chart)


def layout_record(trainer_keys: bool, time_ms: int) -> bytes:
    return _plugin_event(time_ms, "custom_scalars__config__", "custom_scalars", text=_layout(trainer_keys))
