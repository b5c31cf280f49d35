"""The table in which a copy keeps the points that were taken back. It only grows, whoever pushes."""

from collections.abc import Sequence

from ...contract import Downloads, Exporter
from ...model import ABANDONED, Asset, Attempt
from ...model.attempt import attempts_table
from ...toolkit.attempts import additions
from ..read.copy import CopyContents


def can_keep_table(exporter: Exporter) -> bool:
    return exporter.limits.files and isinstance(exporter, Downloads)


def grown_table(attempts: Sequence[Attempt], copy: CopyContents | None) -> tuple[Asset | None, int]:
    """The copy's table with what it lacks of the attempts, and how many points that is. None if it lacks nothing."""
    table, known = copy.abandoned if copy else (b"", {})
    if not (new := additions(known, attempts)):
        return None, 0
    points = sum(attempt.history.points for _, attempt in new)
    return Asset.of(attempts_table(new, table), kind="files", name=ABANDONED), points
