"""A copy remembers which benchmark results were evaluated again, so that losing the newer file takes nothing back."""

from dataclasses import replace

from ...model import Note, listed
from .transfer import Transfer, is_from_its_folder


def leave_replaced_results(transfer: Transfer) -> None:
    run, task = transfer.run, transfer.run.task
    if not task.scored:
        return
    present = {evaluation.key: evaluation for scored in task.scored for evaluation in scored.evaluations}
    copies = (held for held in transfer.catalog.candidates(run) if is_from_its_folder(transfer, held))
    pairs = [pair for held in copies if held.manifest for pair in held.manifest.replaced_results]
    left = set(present)
    while outdated := {older for older, newer in pairs if older in left and newer not in left}:
        left -= outdated
    if not (old := present.keys() - left):
        return
    scored = (it._replace(evaluations=tuple(e for e in it.evaluations if e.key not in old)) for it in task.scored)
    text = f"the copy has a later evaluation than {listed(sorted(present[key].label for key in old), 3)}, and keeps it"
    for again in (transfer.context.reload(replace(task, scored=tuple(scored))) or [])[run.position : run.position + 1]:
        transfer.run = again
        others = [note for note in transfer.result.notes if note not in run.notes]
        transfer.result.notes = again.notes + others + Note.remark("later_evaluation_kept", text)
