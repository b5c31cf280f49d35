"""A copy remembers which benchmark results were evaluated again, so that losing the newer file takes nothing back."""

from dataclasses import replace

from ...model import Note, listed
from .transfer import Transfer, is_from_its_folder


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
