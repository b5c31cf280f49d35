"""A run's `wandb-summary.json`, which may have values that its records, or its summary on the service, lack.

A notebook's run is seldom finished, so its last records stay in a buffer, while the SDK has written this file.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ...errors import PermanentError
from ...model import UNKNOWN, Note
from . import layout, summaries
from .runs import Rows, RunInfo

NAME = "wandb-summary.json"


def parse(read: Callable[[], bytes], where: object, notes: list[Note]) -> dict[str, Any]:
    try:
        values = json.loads(read().strip() or "{}", strict=False)
        if isinstance(values, dict):
            return values
    except (OSError, ValueError, RecursionError, PermanentError):
        pass
    notes += Note.loss("summary_unreadable", f"{where} cannot be read, and may have further values", of=UNKNOWN)
    return {}


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and "_type" not in value


def _merged(summary: Mapping[str, Any], saved: Mapping[str, Any], names: set[str], prefix: str = "") -> dict[str, Any]:
    """The summary, with the saved values that have these dotted names."""
    merged = dict(summary)
    for key, value in saved.items():
        if prefix + key in names:
            merged[key] = value
        elif _is_nested(value):
            inner = merged[key] if _is_nested(merged.get(key)) else {}
            if inner := _merged(inner, value, names, f"{prefix}{key}."):
                merged[key] = inner
    return merged


def _names(saved: Mapping[str, Any]) -> set[str]:
    return set(layout.flat_summary(saved)).difference(layout.BOOKKEEPING)


def add_missing(info: RunInfo, rows: Rows, saved: Mapping[str, Any]) -> None:
    """Add only the names that the run does not have otherwise, since the file may be older than the records."""
    present = layout.flat_summary(info.summary).keys() | rows.keys_by_dotted_name().keys()
    info.summary = _merged(info.summary, saved, _names(saved) - present)


def add_after_cut(info: RunInfo, rows: Rows, saved: Mapping[str, Any], last_step: float) -> None:
    """Add the file's values to a run whose records break off at `last_step`. They win unless the file is older."""
    step = summaries.step_of(saved)
    if step < last_step:
        add_missing(info, rows, saved)
        return
    info.summary = _merged(info.summary, saved, _names(saved))
    if step > last_step:
        info.summary_leads = _names(saved) - {*info.axes.values(), layout.TRAINER_AXIS}
