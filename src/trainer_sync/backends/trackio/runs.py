"""From a run's rows and config to a `Run`."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from ...contract import History, Note, PermanentError, Record, Run, Text
from ...toolkit import (
    PROJECT_TAG,
    as_trainer_history,
    counted,
    description,
    integers_rounded,
    is_rounded,
    number,
    step_scale,
    unused_name,
)
from .database import RawRun, Row, source_id
from .folder import writable_name

AXIS = "train/global_step"
CONFIG_KEY = "_trainer_sync"
"""The dashboard skips config keys that begin with `_`, and this one moves with a run that is renamed or moved."""
DESCRIPTION_KEYS = ("counts", "on_axis")
"""What its text has besides the description."""
_TAGS = {"_Username": "trackio.user", "_Command": "trackio.command"}
_PROVENANCE = {"_Code": "trackio.code", "_Environment": "trackio.environment"}
"""Dicts, which are too long for a tag."""
OWN_KEYS = frozenset({CONFIG_KEY, "_Group", "_Created", *_PROVENANCE, *_TAGS})
RESERVED = frozenset(
    {AXIS, "project", "run", "run_id", "timestamp", "step", "time", "metrics", "series_key", "data_type"}
)
"""The dashboard puts columns of these names into every row."""
_IN_CLOSING_ROW = re.compile(r"train/(epoch|global_step|num_input_tokens_seen|train_\w+)|gpu/.*")


class RichValue(NamedTuple):
    """A logged value that has a `_type`."""

    name: str
    step: int
    time_ms: int
    value: dict[str, Any]


def description_in(config: Mapping[str, Any], where: object) -> dict[str, Any] | None:
    text = config.get(CONFIG_KEY)
    return description.parse(text, where) if text else None


def times_of(rows: list[Row], notes: list[Note]) -> list[int]:
    """The rows' times in milliseconds."""
    times = list[int]()
    local = False
    untimed = 0
    for row in rows:
        try:
            moment = datetime.fromisoformat(row.timestamp)
            times.append(round(moment.timestamp() * 1000))
            local |= moment.tzinfo is None
        except (ValueError, TypeError):
            times.append(times[-1] if times else 0)
            untimed += 1
    if local:
        notes += Note.remark("local_times", "its times have no zone, and are taken as this machine's local time")
    notes += Note.remark(
        "rows_without_time", f"{counted(untimed, 'row')} without a time, put beside the nearest that has one", untimed
    )
    first = next(filter(None, times), 0)
    return [time or first for time in times]


def _steps(rows: list[Row], on_axis: bool, where: str, notes: list[Note]) -> list[int]:
    """A row without the axis, such as that of `predict()`, has the step of the row before."""
    steps: list[Any] = []
    for row in rows:
        steps.append(row.values.get(AXIS, steps[-1] if steps else 0) if on_axis else row.step)
    if all(type(step) is int and abs(step) < 2**63 for step in steps):
        return steps
    if odd := [step for step in steps if not (isinstance(step, int | float) and abs(step) < 9e12)]:
        raise PermanentError(f"{where} has the step {odd[0]!r}, which is no usable number.")
    millionths = np.round(np.array(steps, np.float64) * 1e6).astype(np.int64)
    if len(set(millionths.tolist())) < len(set(steps)):
        raise PermanentError(f"{where} has steps that are less than 0.000001 apart, whose points would merge.")
    return list((millionths // (10**6 // step_scale(millionths, notes))).tolist())


def _is_rich(value: Any) -> bool:
    return isinstance(value, dict) and "_type" in value


def _leaves(values: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and not _is_rich(value):
            yield from _leaves(value, (*path, key))
        elif value is not None:
            yield (*path, key), value


class LoggedValues:
    """A run's rows, sorted into curves, text and rich values."""

    def __init__(self, raw_run: RawRun, where: str) -> None:
        self.stored = description_in(raw_run.config, where)
        """Our description of the run, if the run is a copy of ours."""
        self.on_axis = self.stored["on_axis"] if self.stored else any(AXIS in row.values for row in raw_run.rows)
        """A row's step is its value of `AXIS`, as the Trainer's callback logs it. The step column then counts rows."""
        self.notes = list[Note]()
        self.texts = list[Text]()
        self.rich = list[RichValue]()
        self.times = times_of(raw_run.rows, self.notes)
        self._steps = _steps(raw_run.rows, self.on_axis, where, self.notes)
        self.history = History.from_records(self._records(raw_run.rows))

    def _records(self, rows: list[Row]) -> Iterator[Record]:
        taken = {name for row in rows for name, value in row.values.items() if not isinstance(value, dict)}
        nested: dict[tuple[str, ...], str] = {}
        rounded = 0
        for row, step, time in zip(rows, self._steps, self.times, strict=True):
            numbers = {name: value for name, value in row.values.items() if type(value) is float}
            rest = {name: value for name, value in row.values.items() if name not in numbers}
            for path, value in _leaves(rest, ()):
                if len(path) > 1 and path not in nested:
                    nested[path] = unused_name("/".join(path), taken)
                    taken.add(nested[path])
                name = nested.get(path, path[0])
                items = value if isinstance(value, list) else [value]
                if items and all(map(_is_rich, items)):
                    self.rich += (RichValue(name, step, time, item) for item in items)
                elif (point := number(value)) is None:
                    self.texts.append(Text(step, name, value))
                else:
                    numbers[name] = point
                    rounded += is_rounded(value, point)
            if self.on_axis:
                numbers.pop(AXIS, None)
            yield Record(step, time, numbers)
        self.notes += integers_rounded(rounded)


def _has_ended(rows: list[Row]) -> bool:
    """The live callback drops the closing values, which leaves a row with little but the epoch and the step."""
    steps = [row.values for row in rows if AXIS in row.values]
    last = (values for values in steps if values[AXIS] == steps[-1][AXIS])
    return any("train/epoch" in values and all(map(_IN_CLOSING_ROW.fullmatch, values)) for values in last)


def lost_rows(raw_run: RawRun, logged: LoggedValues) -> list[Note]:
    """A copy knows how many rows it had after the last push, unless something else had changed it by then."""
    counts = (logged.stored or {}).get("counts")
    lost = counts[0] - len(raw_run.rows) if counts else 0
    text = f"the copy has lost {counted(lost, 'row')} since it was written, so points or assets are missing"
    return Note.loss("rows_lost", text, lost, of="points")


def run_from(raw_run: RawRun, logged: LoggedValues, project: str) -> Run:
    config = raw_run.config
    first = raw_run.rows[0]
    name = raw_run.name or "run"
    params = {key: value for key, value in config.items() if key not in OWN_KEYS}
    params |= {unused_name(param, params): config[key] for key, param in _PROVENANCE.items() if key in config}
    fields: dict[str, Any] = {
        "name": name,
        "id": source_id(name, first.timestamp, first.log_id),
        "params": params,
        "group": str(config["_Group"]) if config.get("_Group") else None,
        "texts": logged.texts,
        "notes": logged.notes,
    }
    tags = {tag: str(config[key]) for key, tag in _TAGS.items() if config.get(key)}
    if stored := logged.stored:
        tags = stored["tags"] | tags
        former = tags.pop(PROJECT_TAG, None)
        fields["project"] = former if former and writable_name(former) == project else project
        return description.described_run(stored, **fields, tags=tags, history=logged.history)
    return Run(
        **fields,
        project=project,
        trainer=logged.on_axis,
        status="finished" if not logged.on_axis or _has_ended(raw_run.rows) else "incomplete",
        start_ms=min(logged.times) or None,
        end_ms=max(logged.times) or None,
        tags=tags,
        history=as_trainer_history(logged.history) if logged.on_axis else logged.history,
    )
