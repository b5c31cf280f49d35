"""What people have added to a copy, where comparing its points, labels, files and assets would not show it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...model import Entry, Fate
from ...toolkit.readers import number
from . import layout, summaries
from .naming import NESTED
from .runs import Rows, RunInfo, dotted

ADDED = "somebody has added it to the copy"


def in_rows_and_summary(info: RunInfo, rows: Rows, stored: dict[str, Any]) -> Iterator[Entry]:
    # A string in a row is an asset. We keep lists in a file, so none in a row is ours.
    lists = Counter(name for _, name, value in rows.texts if not isinstance(value, str))
    for name, count in lists.items():
        yield Entry("texts", name.replace(NESTED, "."), ADDED, count)
    for name, value in summaries.additions(info.summary, stored, dotted(rows.history)).items():
        if number(value) is None:
            if not rows.has_text(name, value):
                yield Entry("texts", f"{name} in the summary", ADDED)
        elif summaries.may_lead_rows(stored):
            yield Entry("scores", name, "a write was cut short; push again first", fate=Fate.NOT_CHECKED)
    internal = info.config.get("_wandb")
    if isinstance(internal, dict):
        for name in internal.get("visualize") or ():
            yield Entry("custom charts", str(name), ADDED)
    if info.sweep:
        yield Entry("sweeps", info.sweep, "somebody has added the copy to this sweep")


def changed_group(info: RunInfo, stored: dict[str, Any]) -> Iterator[Entry]:
    """An entry if somebody has changed the copy's group, which the engine does not compare before a removal."""
    if info.group and info.group != layout.group_name(stored["group"]):
        yield Entry("labels", f"the group {info.group}", "somebody has moved the copy to this group")
