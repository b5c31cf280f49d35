"""Gives a task's runs the evidence that other items hold: logs elsewhere, and other records of the job."""

from ...model import Evidence, History, Rank, Run
from ...model.manifest import FLOAT32
from ...toolkit.overlap import overlap
from ..discover import Task
from ..discover.locations import Sources
from ..read import read
from .event_runs import filled
from .evidence import belongs


def is_same(history: History, other: History) -> bool:
    """Whether two readings of one log are of the same training in it."""
    shared = overlap(history, other, ())
    return shared.agreed > 0 and shared.conflict is None and history.highest_step <= other.highest_step


def _with_logs(runs: list[Run], task: Task) -> list[Run]:
    """The item's runs with the logs that have joined them, and without those that have joined other runs."""
    runs = [run for run in runs if not any(is_same(run.history, taken.history) for taken in task.taken)]
    for origin, evidence in task.joined:
        at = next((at for at, run in enumerate(runs) if belongs(run, evidence)), None)
        if at is None or origin in runs[at].earlier_origins:  # the run's own source may have read the log too
            continue
        run = runs[at]
        origins = (origin,) if origin else ()
        runs[at] = run.replace(evidence=(*run.evidence, evidence), earlier_origins=run.earlier_origins + origins)
    if runs and task.parts:  # one of them may have been pushed before the run was there
        runs[0] = runs[0].replace(earlier_origins=runs[0].earlier_origins + task.parts)
    return runs


def as_evidence(record: Run, label: str) -> Evidence:
    """A tracker's record of a Trainer's job."""
    history = record.history
    return Evidence(
        label=label,
        rank=Rank.EVENT_FILE,
        history=history,
        rounded=(FLOAT32._replace(first_step=int(history.steps.min(initial=0)), last_step=history.highest_step),),
        lengths=record.lengths,
        arguments=record.arguments,
        written_ms=int(history.times_ms.max(initial=0)),
        dated=not record.times_estimated,
        is_in_folder=True,
    )


def read_with_evidence(task: Task, sources: Sources, timeout: float | None) -> list[Run]:
    runs = _with_logs(read(sources[task.source], task.item, timeout), task)
    if not runs:
        return runs
    for record_task in task.point_records:
        records = read(sources[record_task.source], record_task.item, timeout)
        evidence = [as_evidence(record, record_task.item.label) for record in records if len(record.history)]
        runs[0] = runs[0].replace(evidence=(*runs[0].evidence, *evidence))
    for log_task in task.filling_logs:
        for log in read(sources[log_task.source], log_task.item, timeout)[:1]:
            runs[0] = filled(runs[0], log)
    return runs
