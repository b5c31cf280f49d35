"""A follower's push, which pays only for the records that have come since its `Cursor`.

It is a short cut for the usual case alone: further records of known metrics. All else takes an ordinary push.
"""

import logging

from ...contract import Follows, Held, Wanted
from ...model import History, Manifest, Run
from ..assemble.identity import history_digest
from ..assemble.keys import select
from ..plan import Target, plan_increment
from ..plan.manifest import saved_step
from .cursor import Cursor, NewRecords
from .transfer import Transfer, write

log = logging.getLogger("trainer_sync")


def send_increment(transfer: Transfer, cursor: Cursor, added: NewRecords) -> Cursor | None:
    """Sends the new records, and returns the cursor after them. None leaves the run to an ordinary push."""
    source = cursor.source
    new = added.records
    result = transfer.result
    run = added.run.but(history=History.join([source.whole.history, new]))
    sent = 0
    if len(new):
        # A digest cannot be carried on. Without one, a push after a kill compares the points themselves.
        goal = cursor.manifest.but(records=cursor.manifest.records + len(new), history=None)
        chosen = select(run, source.keys)[0]
        goal = goal.but(saved_step=saved_step(run.saved_step, goal.saved_step), written_ms=run.written_ms)
        if not (held := _write(transfer, cursor, chosen, goal)):
            return None
        sent = transfer.writes[0].points
        cursor = cursor.advanced(run, new, held, len(chosen.history) - len(source.chosen.history), sent)
    result.outcome = "extended" if sent else "unchanged"
    result.points = cursor.points
    result.sent = sent
    result.name = cursor.held.name
    result.run_id = cursor.held.id
    result.url = transfer.exporter.url(transfer.project, cursor.held.id)
    return cursor


def restore_digest(transfer: Transfer, cursor: Cursor, run: Run) -> None:
    """Give the manifest its digest back, which spares an ordinary push reading the destination's points."""
    manifest = cursor.manifest
    if manifest.history is None:
        digest = history_digest(run.history.body.between(0, manifest.records))
        _write(transfer, cursor, cursor.source.chosen, manifest.but(history=digest))


def _write(transfer: Transfer, cursor: Cursor, run: Run, goal: Manifest) -> Held | None:
    """Writes to the cursor's copy, unless another writer has changed it. None if it has, or on any fault."""
    exporter = transfer.exporter
    held_rows = len(cursor.source.chosen.history)
    assert isinstance(exporter, Follows)
    target = Target(exporter.location, exporter.limits, transfer.project)
    work = plan_increment(run, held_rows, cursor.chosen_rows - held_rows, cursor.held, goal, target)
    transfer.writes.append(work)
    wanted = Wanted(project=transfer.project, fingerprint=goal.fingerprint, key=goal.key, candidates=[cursor.held])
    try:
        with transfer.destination.locked(wanted):
            now = exporter.held(cursor.held.id, transfer.project)
            if not (now and now.manifest and now.manifest.dumps() == cursor.manifest.dumps()) or now.doubtful:
                return None
            held = write(transfer, work)
    except Exception as error:
        log.debug("%s takes a whole push", cursor.held.name, exc_info=error)
        return None
    return held
