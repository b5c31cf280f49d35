"""A copy remembers where its run's logs lay, so that a command from another working directory finds them too."""

from dataclasses import replace

from ..discover import Task
from .replaced_results import _leave_out_replaced_results
from .transfer import Transfer, is_from_its_folder


def read_recorded_logs(transfer: Transfer) -> None:
    """Reads the run again with the log folders that its copies remember, as from another working directory.

    That happens only once in a command, since `--replace` then adds to the run before its push.
    """
    if transfer.has_read_recorded_logs:
        return
    transfer.has_read_recorded_logs = True
    _leave_out_replaced_results(transfer)
    run = transfer.run
    task = run.task
    if run.whole.id or run.whole.manifest or not (task.source and transfer.options.recover):
        return
    copies = (held for held in transfer.catalog.candidates(run) if is_from_its_folder(transfer, held))
    recorded = {folder for held in copies if held.manifest for folder in held.manifest.log_folders}
    if recorded <= {*run.whole.log_folders, *task.item.log_folders}:
        return
    folders = tuple(sorted(recorded))
    earlier = tuple(attempt._replace(task=_with_log_folders(attempt.task, folders)) for attempt in task.earlier)
    task = replace(_with_log_folders(task, folders), earlier=earlier)
    if again := transfer.context.reload_run(task, run.position):
        transfer.run = replace(again, task=run.task)
        transfer.result.notes = again.notes + [note for note in transfer.result.notes if note not in run.notes]


def _with_log_folders(task: Task, folders: tuple[str, ...]) -> Task:
    return replace(task, item=replace(task.item, log_folders=folders))
