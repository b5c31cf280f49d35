"""Takes each run of an archive through `check`."""

from collections.abc import Iterator
from contextlib import closing

from ..contract import HasEntities, Scope
from ..errors import explain
from ..model import EntityReport, Report
from ..pipeline.commands.check import check, check_entity
from ..pipeline.commands.load import Loaded
from ..pipeline.discover import Task
from ..pipeline.report import Result
from ..pipeline.report.entities import EntityResult
from .batch import Batch


def check_archive(batch: Batch) -> Report:
    tasks = batch.discover()
    entities = list(_entities(tasks[0], batch))
    with closing(batch.load([task for task in tasks if not _has_only_entities(task, entities)])) as items:
        results = [_checked(loaded, batch) for loaded in items]
    results.sort(key=lambda result: result.name)
    results += _lost_runs(tasks[0])
    batch.store_entries.clear()  # what somebody has put beside the runs is no damage
    report = batch.report(results)
    report.entities = entities
    report.nothing_read &= not entities
    return report


def _lost_runs(task: Task) -> list[Result]:
    """The listing's note of what the archive has lost comes with the first run, which is not to blame."""
    notes = [note for note in task.notes if note.kind == "damaged_runs"]
    if not notes or task.error:
        return []
    lost = Result("(lost)", task.location, task.location, notes, task.location)
    lost.outcome = "different"
    lost.entries = [note.entry for note in notes if note.entry]
    lost.count_entries()
    return [lost]


def _entities(task: Task, batch: Batch) -> Iterator[EntityReport]:
    if not (task.source and isinstance(source := batch.context.sources[task.source], HasEntities)):
        return
    for kind in source.entity_kinds():
        result = EntityResult(kind, task.location, task.location)
        for entity in source.entities(kind, Scope()):
            check_entity(entity, result)
        yield result.entry(has_ledger=True)


def _checked(loaded: Loaded, batch: Batch) -> Result:
    task = loaded.task
    result = Result(task.item.name, task.item.label, task.location, location=task.location, was_read=not task.error)
    try:
        if loaded.error:
            raise loaded.error
        [run] = loaded.runs
        result.notes = [note for note in run.notes if note not in task.notes]
        check(run, batch.context, result)
    except Exception as error:
        result.error = str(explain(error, task.item.label))
    result.count_entries()
    return result


def _has_only_entities(task: Task, entities: list[EntityReport]) -> bool:
    """Such a task stands for an archive without runs. Its entries say whether it has lost any."""
    return bool(task.error and entities) and not any(entry.kind == "runs" for entry in task.store_entries)
