"""A short cut for a push of many runs: those that are plainly new are created together, in one commit.

It decides nothing. A run that could be taken for another, or that meets any fault here, is left to `push`.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ...contract import CreatesTogether
from ..apply import create_together
from ..assemble import SourceRun
from ..assemble.keys import refuse_trainer_keys
from ..plan import Plan
from ..plan.points import count_points
from .contents import may_have_contents
from .destination import Destination, GroupWrite
from .live import live_candidates, use_live_run
from .push import is_empty, plan_write
from .transfer import Transfer, find_match, wanted

log = logging.getLogger("trainer_sync")


class PlannedRun(NamedTuple):
    transfer: Transfer
    plan: Plan


def identifying_hashes(run: SourceRun) -> set[str]:
    """Two runs that have none of these in common are no candidates for each other's copies."""
    manifest = run.manifest
    return {manifest.fingerprint, manifest.origin, *manifest.former_origins, *run.earlier_origins}


def plan_if_new(transfer: Transfer) -> Plan | None:
    """The plan that creates the run, if that is all that its push has to write."""
    try:
        if not _is_plainly_new(transfer):
            return None
        refuse_trainer_keys(transfer.run.whole, transfer.run.keys)
        transfer.result.points = count_points(transfer.run.chosen, transfer.exporter.limits)
        match = find_match(transfer)
        if match.kind != "new":
            return None
        plan = plan_write(transfer, match)
    except Exception:
        log.debug("%s is left to a push of its own", transfer.result.name, exc_info=True)
        return None
    if plan.contents.send or plan.contents.rewrites_index or plan.table or plan.new_name:
        return None
    return plan


def _is_plainly_new(transfer: Transfer) -> bool:
    run = transfer.run
    destination = transfer.destination
    # A project's first write checks the store, announces it, and may make the project.
    if destination.is_new_to(transfer.project) or destination.down.is_set() or transfer.catalog.empty:
        return False
    catalog = transfer.catalog
    if catalog.candidates(run) or catalog.with_origin(run.manifest.origin) or live_candidates(transfer):
        return False
    if run.whole.parent and not catalog.id_of_parent(run.whole.parent):
        return False
    if run.group and catalog.needs_group(run, run.group):
        return False
    if may_have_contents(run, transfer.kinds):
        return False
    # Without candidates there is no live run to write to, but there may be one to wait for.
    return not (is_empty(transfer) or use_live_run(transfer))


def create_group(group: Sequence[PlannedRun], destination: Destination) -> None:
    """Creates the runs, and notes them in `destination.group_writes`, from where `push` reports each."""
    exporter = destination.exporter
    assert isinstance(exporter, CreatesTogether)
    try:
        with ExitStack() as locks:
            group = _lock_new_runs(group, destination, locks)
            if not group:
                return
            for transfer, plan in group:
                destination.group_writes[transfer.run.manifest.key] = GroupWrite(plan, None)
            copies = create_together([plan for _, plan in group], exporter)
    except Exception:
        log.debug("%d runs are left to pushes of their own", len(group), exc_info=True)
        exporter.close()
        return
    for (transfer, plan), held in zip(group, copies, strict=True):
        transfer.context.has_written = True
        transfer.catalog.add(held)
        destination.group_writes[transfer.run.manifest.key] = GroupWrite(plan, held)


def _lock_new_runs(group: Sequence[PlannedRun], destination: Destination, locks: ExitStack) -> list[PlannedRun]:
    """The runs that no other push is writing, or has made since the listing."""
    locked = destination.lock_free_runs([transfer.run.manifest.fingerprint for transfer, _ in group], locks)
    still_new = []
    for planned in group:
        transfer = planned.transfer
        if transfer.run.manifest.fingerprint not in locked:
            continue
        destination.refresh(wanted(transfer))
        if not transfer.catalog.candidates(transfer.run):
            still_new.append(planned)
    return still_new
