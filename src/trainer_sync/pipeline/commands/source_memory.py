"""What a copy remembers of its source changes how the source is read.

Its manifest has the folders in which the run's logs lay, and the benchmark results that were evaluated again, so that
losing the newer file takes nothing back.
"""

from dataclasses import replace

from ...model import Note, listed
from ..discover import Task
from .transfer import Transfer, is_from_its_folder


def read_as_remembered(transfer: Transfer) -> None:
    """Reads the run again with the log folders that its copies remember, as from another working directory.

    That happens only once in a command, since `--replace` then adds to the run before its push.
    """
    if transfer.is_read_as_remembered:
        return
    transfer.is_read_as_remembered = True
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


def _leave_out_replaced_results(transfer: Transfer) -> None:
    """Reads the run again without the benchmark results of which the copy has a later evaluation."""
    run = transfer.run
    task = run.task
    if not task.scored:
        return
    evaluations = {evaluation.key: evaluation for scored in task.scored for evaluation in scored.evaluations}
    outdated = _outdated_results(transfer, set(evaluations))
    if not outdated:
        return
    current = []
    for scored in task.scored:
        kept = tuple(evaluation for evaluation in scored.evaluations if evaluation.key not in outdated)
        current.append(scored._replace(evaluations=kept))
    if again := transfer.context.reload_run(replace(task, scored=tuple(current)), run.position):
        labels = sorted(evaluations[key].label for key in outdated)
        text = f"the copy has a later evaluation than {listed(labels, 3)}, and keeps it"
        other_notes = [note for note in transfer.result.notes if note not in run.notes]
        transfer.run = again
        transfer.result.notes = again.notes + other_notes + Note.remark("later_evaluation_kept", text)


def _outdated_results(transfer: Transfer, keys: set[str]) -> set[str]:
    """Of the source's evaluations, those that were replaced by one that the source has lost."""
    replacements: list[tuple[str, str]] = []
    for held in transfer.catalog.candidates(transfer.run):
        if held.manifest and is_from_its_folder(transfer, held):
            replacements += held.manifest.replaced_results
    current = set(keys)
    while outdated := {older for older, newer in replacements if older in current and newer not in current}:
        current -= outdated
    return keys - current
