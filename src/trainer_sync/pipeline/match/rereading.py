"""A copy of a log that is now read otherwise: by a later release, with other options, or since it has grown.

Its names and steps may all differ, so only its values show that it came from these rows. No I/O.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ...model import Attempt, Floats, History, Run
from ...toolkit.lacking import points_lacking
from .diff import compare
from .params import compare_params
from .revision import Revision, Sides

_VALUES_THAT_CONVINCE = 2
_DATES_BEGIN = 1e9


def _all_values(histories: Iterable[History]) -> Floats:
    return np.concatenate(
        [np.empty(0), *(series.values for history in histories for series in history.series.values())]
    )


def _telling_values(histories: Iterable[History]) -> Floats:
    """The values that can tell jobs apart: no counters, dates or settings, which a reading may take for curves."""
    curves = [series.values for history in histories for series in history.series.values()]
    varying = [values for values in curves if len(values) == 1 or (values != values[0]).any()]
    values = np.unique(np.concatenate([np.empty(0), *varying]))
    values = values[np.abs(values) < _DATES_BEGIN]
    return np.asarray(values[values % 1 != 0])


def _written(sides: Sides) -> History:
    """The records that our pushes wrote, without what somebody has added to the copy."""
    history = sides.held.history
    return history.take(history.times_ms <= (sides.manifest.last_time_ms or 0))


def is_other_reading(sides: Sides, runs_of_log: Sequence[Run]) -> bool:
    """Whether the log has all of the copy's values, and this run of it many of them."""
    if compare_params(sides.source.params, sides.held.params)[1]:
        return False
    manifest = sides.manifest
    written = _written(sides)
    held = _telling_values([written])
    own = _telling_values([sides.source.history])
    attempts = [attempt.history for run in runs_of_log for attempt in run.abandoned]
    not_in_log = held[~np.isin(held, _all_values([*attempts, *(run.history for run in runs_of_log)]))]
    # The file's last number may have been cut. Before version 3 no copy said so.
    last_row = _telling_values([written.between(max(len(written) - 1, 0), len(written))])
    is_in_last_row = (manifest.version < 3 or manifest.superseded) and np.isin(not_in_log, last_row).all()
    may_be_cut = bool(manifest.saved_step is not None or is_in_last_row)
    if len(not_in_log) > int(may_be_cut):
        return False
    shared = int(np.isin(held, _all_values([sides.source.history])).sum())
    is_enough = shared >= min(_VALUES_THAT_CONVINCE, max(len(held), 1)) and 2 * shared >= min(len(held), len(own))
    is_half_a_row = (
        len(written) == 1 and manifest.saved_step is not None and written.steps[0] in sides.source.history.steps
    )
    return is_enough or is_half_a_row or manifest.is_retracting


def rewriting(sides: Sides) -> Revision | None:
    """Takes back all that we wrote. What the source does not send again is kept in the run's table."""
    source = sides.source
    held = sides.held
    points = _written(sides)
    kept = held.replace(history=held.history.take(held.history.times_ms > (sides.manifest.last_time_ms or 0)))
    diff = compare(source, kept)
    if diff.conflicts:
        return None
    misread = points_lacking([source], points, held.rounded).history
    abandoned = (Attempt(misread, held.rounded),) if len(misread) else ()
    return Revision(points, abandoned, kept, source, diff, is_needed=True)
