"""Adds points to a run that was logged live, in the rows that its own logger would have sent."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from ....errors import PermanentError, TemporaryError
from ....model import History
from ....toolkit.conventions import CLOSING_KEYS
from ..naming import NESTED, Naming
from ..values import strict_json
from .client import Header, RunPath, Service
from .ingestion import wait_until_shown

_POST_POINTS = 20_000
# Any post makes a run `running`. No exit code means `crashed`: the service says so again once it hears no more.
_EXIT_CODES = {"finished": 0, "failed": 1, "killed": 255}


class LiveRun(NamedTuple):
    """A live run as it was read, and so what the choice of points rests on."""

    header: Header
    rows: int
    start_ms: int
    naming: Naming


def _nest(row: dict[str, Any], key: str, value: float) -> None:
    *parents, leaf = key.split(NESTED)
    for name in parents:
        row = row.setdefault(name, {})
    row[leaf] = value


def _rows(history: History, live: LiveRun, path: RunPath) -> list[dict[str, Any]]:
    naming = live.naming
    rows = list[dict[str, Any]]()
    step = live.header.next_step
    keys = {name: key for key, name in naming.names.items()}
    axes = {name: naming.axis(name) for name in history.series}
    for record in history:
        without_axis = [name for name in record.values if axes[name] is None]
        if without_axis and rows and rows[-1]["_step"] == record.step:
            row = rows[-1]
        elif without_axis and record.step < step:
            raise PermanentError(
                f"{path} plots {without_axis[0]} against W&B's own step, which cannot go back to {record.step:,}. "
                "Use --live copy."
            )
        else:
            step = record.step if without_axis else step
            runtime = max(record.time_ms - live.start_ms, 0) / 1000
            row = {"_step": step, "_timestamp": record.time_ms / 1000, "_runtime": runtime}
            rows.append(row)
            step += 1
        for name, value in record.values.items():
            _nest(row, keys.get(name, name), value)
            if axis := axes[name]:
                _nest(row, keys.get(axis, axis), record.step)
    return rows


def _without(history: History, names: Collection[str]) -> History:
    return history.pick(dict.fromkeys(name for name in history.series if name not in names))


def _split_off_closing(history: History, naming: Naming) -> tuple[History, dict[str, float]]:
    """The points, and the closing values, which the Trainer's callback puts into the summary alone.

    A closing value that has a curve in the live run stays a point.
    """
    if not naming.trainer:
        return _without(history, ()), {}
    values = {}
    for key in CLOSING_KEYS:
        name = f"train/{key}"
        series = history.series.get(name)
        if series and len(series.rows) == 1 and history.is_ending[series.rows[0]] and name not in naming.curves:
            values[key] = float(series.values[0])
    return _without(history, [name for name in history.series if name.removeprefix("train/") in values]), values


def _split_off_scores(history: History, naming: Naming) -> tuple[History, dict[str, float]]:
    """The points, and the final scores. These are the last record, which unlike a row of the Trainer's has no epoch."""
    last = next(iter(history.between(len(history) - 1, len(history))))
    if not history.is_ending[-1] or last.epoch is not None:
        return history, {}
    # A checkpoint's scores have none either, and are points of a curve.
    scores = {
        name: value
        for name, value in last.values.items()
        if name not in naming.curves
        and len(history.series[name].rows) == 1
        and name.removeprefix("train/") not in CLOSING_KEYS
    }
    return _without(history, scores), scores


def complete(service: Service, path: RunPath, live: LiveRun, history: History) -> None:
    """Each row goes to a stated line, so a repeat after a kill replaces rows with themselves."""
    current = service.header(path)
    if (current.lines, current.node["heartbeatAt"]) != (live.header.lines, live.header.node["heartbeatAt"]):
        raise TemporaryError(f"Something is still logging to {path}. Run the same command again when it has ended.")
    if live.rows != current.lines:  # with a count that lags, the new rows would replace the last ones
        raise TemporaryError(
            f"W&B counts {current.lines:,} rows of {path} but returns {live.rows:,}. Push again later."
        )
    points, scores = _split_off_scores(history, live.naming)
    points, closing = _split_off_closing(points, live.naming)
    closing |= scores
    rows = _rows(points, live, path)
    code = _EXIT_CODES.get(current.node["state"])
    ending = {} if code is None else {"complete": True, "exitcode": code}
    size = max(_POST_POINTS // max(len(points.series), 1), 1)
    for start in range(0, len(rows), size):
        lines = {"offset": current.lines + start, "content": [json.dumps(row) for row in rows[start : start + size]]}
        service.post(path, {"files": {"wandb-history.jsonl": lines}} | ending)
    if new := closing.keys() - current.summary.keys():
        summary = {"offset": 0, "content": [json.dumps(strict_json(closing | current.summary))]}
        service.post(path, {"files": {"wandb-summary.json": summary}} | ending)

    def count() -> int:
        header = service.header(path)
        return header.lines - current.lines + len(new & header.summary.keys())

    wait_until_shown(service, "rows", len(rows) + len(new), count)
