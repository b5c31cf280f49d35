"""A copy remembers where its run's logs lay, so that a command from another working directory finds them too."""

from dataclasses import replace

from .replaced_results import leave_replaced_results
from .transfer import Transfer, is_from_its_folder


def read_recorded_logs(transfer: Transfer) -> None:
    """It reads the run anew, so only at the start of a command: `--replace` then adds to the run before its push."""
    if transfer.has_read_recorded_logs:
        return
    transfer.has_read_recorded_logs = True
    leave_replaced_results(transfer)
    run, task = transfer.run, transfer.run.task
    if run.whole.id or run.whole.manifest or not (task.source and transfer.options.recover):
        return
    copies = (held for held in transfer.catalog.candidates(run) if is_from_its_folder(transfer, held))
    recorded = {folder for held in copies if held.manifest for folder in held.manifest.log_folders}
    if recorded <= {*run.whole.log_folders, *task.item.log_folders}:
        return
    task = replace(task, item=replace(task.item, log_folders=tuple(sorted(recorded))))
    task = replace(
        task,
        earlier=tuple(
            it._replace(task=replace(it.task, item=replace(it.task.item, log_folders=task.item.log_folders)))
            for it in task.earlier
        ),
    )
    for again in (transfer.context.reload(task) or [])[run.position : run.position + 1]:
        transfer.run = replace(again, task=run.task)
        transfer.result.notes = again.notes + [note for note in transfer.result.notes if note not in run.notes]
