"""The table in which a copy keeps the points that were taken back. It only grows, whoever pushes."""

from collections.abc import Sequence

from ...contract import Downloads, Exporter, Held
from ...errors import unless_temporary
from ...model import ABANDONED, Asset, Attempt, Note
from ...model.attempt import attempts_table
from ...toolkit.attempts import additions
from ..apply import TableRefused
from ..match import Match
from ..match.contents import Changes
from ..match.revision import Revision
from ..notes import remark, warning
from ..read.copy import CopyContents
from .transfer import Transfer


def can_keep_table(exporter: Exporter) -> bool:
    return exporter.limits.files and isinstance(exporter, Downloads)


def table_of(transfer: Transfer, held: Held) -> list[Attempt]:
    """The abandoned attempts that the copy keeps. None are returned if its table cannot be read."""
    try:
        return list(CopyContents(transfer.exporter, held.id).abandoned[1].values())
    except Exception as error:  # the ledger cannot read it either, and so keeps the old copy
        unless_temporary(error, transfer.exporter.location)
        return []


def _grown_table(attempts: Sequence[Attempt], copy: CopyContents | None) -> tuple[Asset | None, int]:
    """The copy's table with what it lacks of the attempts, and how many points that is. None if it lacks nothing."""
    table, held_attempts = copy.abandoned if copy else (b"", {})
    if not (new := additions(held_attempts, attempts)):
        return None, 0
    points = sum(attempt.history.points for _, attempt in new)
    return Asset.of(attempts_table(new, table), kind="files", name=ABANDONED), points


def _revision_notes(revision: Revision, copy: Held | None) -> list[Note]:
    notes = []
    if len(revision.points) and not revision.abandoned:
        notes += remark("corrected")
    if copy and copy.manifest:
        added = revision.points.take(revision.points.times_ms > (copy.manifest.last_time_ms or 0))
        notes += warning("added_points_abandoned", added.points, names=added.names)
    return notes


def table_to_send(transfer: Transfer, match: Match, contents: Changes) -> Asset | None:
    """The table to send, if the copy's lacks some abandoned points. `contents` gains notes, and the copy's index."""
    exporter = transfer.exporter
    copy = match.copy
    revision = match.revision
    attempts = [*transfer.run.chosen.abandoned, *(revision.abandoned if revision else ())]
    if revision:
        contents.notes += _revision_notes(revision, copy)
    if not attempts or match.kind == "original" or (copy and copy.id in transfer.catalog.planned):
        return None
    if not can_keep_table(exporter):
        contents.notes += remark("abandoned_left", sum(attempt.history.points for attempt in attempts))
        return None
    held = CopyContents(exporter, copy.id) if copy else None
    try:
        table, points = _grown_table(attempts, held)
        if held and table:
            contents.index = held.index | contents.index
    except Exception as error:
        cause = str(unless_temporary(error, exporter.location))
        if revision and revision.abandoned and len(revision.points):
            transfer.is_table_refused = True
            transfer.result.notes += warning("own_files_unchecked", names=[ABANDONED], cause=cause)
            raise TableRefused(cause) from error
        contents.notes += warning("own_files_unchecked", names=[ABANDONED], cause=cause)
        return None
    contents.notes += remark("abandoned_kept", points)
    return table
