"""The table in which a copy keeps the points that were taken back. It only grows, whoever pushes."""

from collections.abc import Sequence

from ...contract import Downloads, Exporter, Held
from ...errors import unless_temporary
from ...model import ABANDONED, Asset, Attempt
from ...model.attempt import attempts_table
from ...toolkit.attempts import additions
from ..apply import TableRefused
from ..match import Match
from ..match.contents import Changes
from ..notes import remark, warning
from ..read.copy import CopyContents
from .transfer import Transfer


def can_keep_table(exporter: Exporter) -> bool:
    return exporter.limits.files and isinstance(exporter, Downloads)


def table_of(transfer: Transfer, held: Held) -> list[Attempt]:
    try:
        return list(CopyContents(transfer.exporter, held.id).abandoned[1].values())
    except Exception as error:  # the ledger cannot read it either, and so keeps the old copy
        unless_temporary(error, transfer.exporter.location)
        return []


def _grown_table(attempts: Sequence[Attempt], copy: CopyContents | None) -> tuple[Asset | None, int]:
    """The copy's table with what it lacks of the attempts, and how many points that is. None if it lacks nothing."""
    table, known = copy.abandoned if copy else (b"", {})
    if not (new := additions(known, attempts)):
        return None, 0
    points = sum(attempt.history.points for _, attempt in new)
    return Asset.of(attempts_table(new, table), kind="files", name=ABANDONED), points


def table_to_send(transfer: Transfer, match: Match, contents: Changes) -> Asset | None:
    """If the copy's lacks some points. It adds its notes to `contents`, and the copy's index."""
    exporter, copy, revision = transfer.exporter, match.copy, match.revision
    attempts = [*transfer.run.chosen.abandoned, *(revision.abandoned if revision else ())]
    if revision and len(revision.points):
        contents.notes += remark("corrected", not revision.abandoned)
    if revision and copy and copy.manifest:
        times = revision.points.times_ms
        added = revision.points.take(times > (copy.manifest.last_time_ms or 0))
        contents.notes += warning("added_points_abandoned", added.points, names=added.names)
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
