"""Whether another job among a command's sources fits a live run too."""

from ...model import Run
from ..discover import Task
from ..match.live import Live, fits_as_well, has_other_arguments
from .transfer import Transfer


def _jobs(transfer: Transfer, task: Task) -> list[Run]:
    """The task's runs, other than a tracker's, which have no live runs."""
    return [run.whole for run in transfer.context.reload(task) or () if not run.whole.id]


def _arguments(transfer: Transfer, origin: str, task: Task) -> list[Run]:
    """The task's jobs with only their arguments. They are cached, or each job of a sweep would read all others."""
    by_origin = transfer.destination.live_memory.arguments
    if origin not in by_origin or by_origin[origin][0] != task.item.version:
        jobs = _jobs(transfer, task)
        by_origin[origin] = (
            task.item.version,
            [Run(name="", arguments=job.arguments, params=job.params) for job in jobs],
        )
    return by_origin[origin][1]


def _rival_for(transfer: Transfer, live: Live, *, needs_proof: bool) -> str | None:
    """The label of another job among the sources that fits the live run too, even one that is still to come."""
    source = transfer.run
    limits = transfer.exporter.limits
    for origin, task in transfer.context.items.by_origin.items():
        if task.item.origin == source.task.item.origin or task.item.id:  # a tracker's runs have ids
            continue
        if all(has_other_arguments(job, live.run) for job in _arguments(transfer, origin, task)):
            continue
        if any(fits_as_well(job, source.whole, live, limits, needs_proof=needs_proof) for job in _jobs(transfer, task)):
            return task.item.label
    return None
