"""Tells the values that we have put into a copy's summary from those that people have added or changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...model import History, Run
from ...model.values import LAST_DIGITS
from ...toolkit.conventions import CLOSING_KEYS
from ...toolkit.readers import number
from . import layout
from .values import is_same_value


def _is_on_curve(history: History, name: str, value: Any) -> bool:
    """Whether any point has this value. Not only the last counts, since a summary may lag behind the rows."""
    point = number(value)
    if point is None:
        return False
    return bool(np.isclose(history.curve(name)[1], point, rtol=LAST_DIGITS, atol=0, equal_nan=True).any())


def _was_written(stored: Mapping[str, Any], name: str, value: Any) -> bool:
    memories = (stored.get("last_values", {}), stored.get("final_values", {}))
    return any(name in memory and is_same_value(memory[name], value) for memory in memories)


def step_of(summary: Mapping[str, Any]) -> float:
    """The `_step` of a row, or of the last row that a summary reflects. Without one, -1."""
    step = number(summary.get("_step"))
    return -1 if step is None else step


def edits(summary: Mapping[str, Any], before: dict[str, Any] | None, run: Run) -> dict[str, Any]:
    """The values that people have changed, under names that this write has values for. The write keeps them."""
    if before is None:
        return {}
    held = layout.exact_summary(summary, before)
    remembered = before.get("last_values", {}).keys() | before.get("final_values", {}).keys()
    edited = {}
    for name in held.keys() & (run.history.series.keys() | layout.final_values(run).keys()):
        value = held[name]
        # An earlier release did not note its last values, and media of ours may share a new curve's name.
        if name not in remembered and ("last_values" not in before or number(value) is None):
            continue
        if not (_was_written(before, name, value) or _is_on_curve(run.history, name, value)):
            edited[name] = value
    return edited


def edits_for_follower(summary: Mapping[str, Any], before: dict[str, Any] | None, run: Run) -> dict[str, Any]:
    """`edits` for a follower, which lacks a curve's past and would take an outdated summary for people's values."""
    edited = edits(summary, before, run)
    if before is None or step_of(summary) >= before.get("summary_step", -1):
        return edited
    edited_before = before.get("edited", ())
    return {name: value for name, value in edited.items() if name in edited_before or name not in run.history.series}


def additions(summary: Mapping[str, Any], stored: dict[str, Any], history: History) -> dict[str, Any]:
    """The values that are neither our scores, nor the ends of curves, nor media."""
    held = layout.exact_summary(summary, stored)
    added = {}
    for name, value in held.items():
        if value is None or isinstance(value, dict) or name in (*layout.BOOKKEEPING, stored["axis"]):
            continue
        if name in stored["scores"] and number(value) is not None:
            continue
        if _was_written(stored, name, value) or _is_on_curve(history, name, value):
            continue
        # The first release did not note the closing values that it repeated under their bare names.
        is_unnoted = name in CLOSING_KEYS and name not in stored.get("final_values", {})
        if is_unnoted and (
            _is_on_curve(history, f"train/{name}", value) or is_same_value(held.get(f"train/{name}"), value)
        ):
            continue
        added[name] = value
    return added


def may_lead_rows(stored: Mapping[str, Any]) -> bool:
    """Whether an earlier release's unfinished write has left last values that cannot be told from people's."""
    return bool(stored["manifest"].get("writing")) and "last_values" not in stored
