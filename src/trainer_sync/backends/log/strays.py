"""A step that goes back for one row alone is no resume: it is a summary such as the best so far, or another job's."""

import numpy as np

from ...model import Bools, History, Note, counted, listed
from ...toolkit.conventions import is_measurement
from .attempts import mixture

_MOST_STRAYS = 2


def _repeats_an_earlier_row(history: History, row: int) -> bool:
    [record] = history.between(row, row + 1)
    for name, value in record.values.items():
        steps, values = history.curve(name)
        if not (is_measurement(name) or np.count_nonzero(values[steps == record.step] == value) > 1):
            return False
    return True


def stray_rows(history: History, *, at_end: bool) -> Bools:
    """Those after which the log goes on from where it was, or starts anew. `at_end`: or after which it ends."""
    is_stray = np.zeros(len(history), np.bool_)
    distinct = {id(rows): rows for name, (rows, _) in history.series.items() if name != "epoch"}
    for rows in distinct.values():
        steps = history.steps if len(rows) == len(history) else history.steps[rows]
        for at in (np.flatnonzero(steps[1:] < steps[:-1]) + 1).tolist():
            row = rows[at]
            # In a resume, the other curves go back too.
            following = history.steps[row : row + 64]
            following = following[following != steps[at]]
            goes_on_here = steps[at] < following[0] <= steps[at - 1] if len(following) else not at_end
            gaps = np.diff(steps[at : at + 3])
            has_own_interval = len(gaps) == 2 and gaps[0] == gaps[1] > 0  # another training, which logs less often
            is_stray[row] |= history.steps[row - 1] > steps[at] and not (goes_on_here or has_own_interval)
    return is_stray


def without_strays(history: History, is_stray: Bools, where: object) -> tuple[History, list[Note]]:
    if not is_stray.any():
        return history, []
    rows = np.flatnonzero(is_stray).tolist()
    steps = [int(history.steps[row]) for row in rows[:1000] if not _repeats_an_earlier_row(history, row)]
    if len(set(steps)) > _MOST_STRAYS and 10 * len(steps) > len(history):
        raise mixture(where, steps[0])
    said = f"{counted(len(steps), 'row')} left out, whose step goes back for that row alone: step {listed(steps)}"
    return history.take(~is_stray), Note.loss("rows_left_out", said, len(steps), of="points")
