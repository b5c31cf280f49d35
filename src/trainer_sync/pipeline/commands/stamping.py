"""Gives a copy the stamp of its source, where the next push of the same would have nothing to do or to warn of."""

from collections import Counter
from dataclasses import replace

from ...model import Note, Stamp
from ..assemble.filters import last_activity_ms
from ..match import Match
from ..plan import Plan
from .transfer import Transfer, listed_project


def _lasting_warnings(transfer: Transfer, match: Match, work: Plan) -> list[Note]:
    """The warnings that the next push would give again, and could not take from the listing."""
    passing = {*transfer.run.task.notes, transfer.exporter.note, *(() if match.copy else match.notes)}
    warnings = (note for note in (*transfer.result.notes, *work.notes) if note.level == "warning")
    return [note for note in warnings if note not in passing and note.kind != "times_moved"]


def _stamp(transfer: Transfer, match: Match, work: Plan) -> Stamp | None:
    run = transfer.run
    task = transfer.run.task
    if run is not transfer.stamped_run or task.stamp is None or run.whole.status == "running":
        return None
    is_its_copy = match.kind not in ("ahead", "original") and match.is_followed
    if not is_its_copy or (work.manifest.origin, work.manifest.status) != (run.manifest.origin, run.whole.status):
        return None
    if transfer.project != listed_project(task, transfer.destination, transfer.options):
        return None  # nobody would look for it there
    not_carried = Counter[str]()
    for note in _lasting_warnings(transfer, match, work):
        if note.kind != "not_carried":
            return None
        not_carried.update(note.facts["counts"])
    return Stamp(
        source=str(task.stamp.state),
        points=transfer.result.points,
        active_ms=last_activity_ms(run.whole),
        parent=run.whole.parent,
        not_carried=dict(not_carried),
        may_be_fragment=transfer.may_be_fragment,
    )


def with_stamp(transfer: Transfer, match: Match, work: Plan) -> Plan:
    """The plan with the source's stamp, if the next push of the same source would have nothing to do or to warn of."""
    stamp = _stamp(transfer, match, work)
    if stamp is None:
        return work
    before = work.held.manifest.stamp if work.held and work.held.manifest else None
    return replace(work, stamp=stamp, writes=work.writes or before is None or before.source != stamp.source)
