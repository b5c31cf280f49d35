"""The records of the `.wandb` file that one write makes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import Any

from ....model import History, Run
from .. import layout, summaries
from ..runs import RunInfo
from ..sdk import record_class
from ..values import strict_json
from .assets import StagedFolder
from .growth import OpenFolder


@dataclass
class FolderWrite:
    run_id: str
    run: Run
    staged: StagedFolder
    before: RunInfo
    first_step: int = 0
    may_grow: bool = False
    """The run's newest folder is as a write of this version has left it."""
    parts: list[History] = field(default_factory=list)
    new_name: str | None = None


def _fill(items: Any, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        items.add(key=key, value_json=repr(value) if type(value) is float and isfinite(value) else json.dumps(value))


def _run_record(write: FolderWrite, stored: dict[str, Any], entity: str | None) -> Any:
    before = write.before
    first = record_class()(control={"mailbox_slot": "run"})  # SDK 0.28 waits for ever without a slot
    run = first.run
    run.run_id = write.run_id
    run.entity = entity or ""
    run.project = stored["project"]
    # What a further folder repeats is what the run has now, since somebody may have changed it.
    run.display_name = write.new_name or before.name or stored["name"]
    run.notes = write.run.description or before.description or ""
    run.run_group = before.group or layout.group_name(stored["group"])
    run.job_type = layout.job_type(write.run.tags) or before.job_type or ""
    run.tags.extend(layout.labels(stored, layout.description_in(before.config), before.labels, write.run))
    run.start_time.FromMilliseconds(stored["start_ms"] or 0)
    _fill(run.config.update, strict_json(before.config | write.run.params) | layout.as_config(stored))
    return first


def _history_record(row: Mapping[str, Any]) -> Any:
    record = record_class()()
    record.history.step.num = row["_step"]
    _fill(record.history.item, row)
    return record


def records_of(
    write: FolderWrite, stored: dict[str, Any], entity: str | None, home: Path, earlier: OpenFolder | None
) -> Iterator[bytes]:
    """`home` is the folder that the file will be in, and `earlier` what that holds already."""
    make = record_class()
    axis = stored["axis"]
    history = History.join(write.parts)
    step = write.first_step + len(history)
    media = layout.media_rows(write.staged.rows, stored, step)
    last = next(layout.rows(history.between(max(len(history) - 1, 0), len(history)), stored, step - 1), {})
    edits = summaries.edits(write.before.summary, layout.description_in(write.before.config), write.run)
    values = write.before.summary | last | layout.summary(write.run, stored) | edits
    summary = make()
    _fill(summary.summary.update, layout.with_media(values, media, stored))  # the uploader does not derive it
    paths = dict.fromkeys([*(earlier.paths if earlier else ()), *write.staged.files])
    exit = {"exit_code": layout.exit_code(write.run), "runtime": layout.runtime_seconds(stored)}

    # The summary is at the top as well, where the next write finds it without reading a row.
    head = [_run_record(write, stored, entity), summary, make(metric={"name": axis})]
    head.append(make(metric={"glob_name": "*", "step_metric": axis, "options": {"step_sync": True}}))
    ending = [summary]
    if paths:
        ending.append(make(files={"files": [{"path": path} for path in paths]}))
    ending.append(make(exit=exit, control={"mailbox_slot": "exit"}))
    rest = chain(
        map(_history_record, layout.rows(history, stored, write.first_step)),
        write.staged.records(home, stored["project"], entity or "", stored["start_ms"] or 0),
        map(_history_record, media),
        ending,
    )
    yield from (record.SerializeToString() for record in head)
    if earlier:
        yield from earlier.records
    yield from (record.SerializeToString() for record in rest)
