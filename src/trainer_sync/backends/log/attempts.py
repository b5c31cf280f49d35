"""Sorts a log's rows into attempts, and those into trainings. A job that is resumed logs some steps again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...errors import PermanentError
from ...model import Attempt, Bools, History, Ints, Note, Text, canonical, counted, listed
from ...toolkit.attempts import parting_step
from ...toolkit.conventions import LOSS, is_measurement
from ...toolkit.overlap import overlap, same_pace
from .training import Training
from .vocabulary import RESULT, is_schedule

MAX_ATTEMPTS = 1000
_MOST_OUT_OF_ORDER = 2


def _compared_metrics(history: History) -> list[str]:
    return [name for name in history.series if name not in (history.epoch_key, "epoch") and not is_measurement(name)]


def _is_rising(steps: Ints) -> bool:
    return bool((steps[1:] > steps[:-1]).all())


def _only_rises(history: History) -> bool:
    """Whether the steps of each metric rise. Metrics often share one array of rows, which is checked once."""
    distinct = {id(rows): rows for rows, _ in (history.series[name] for name in _compared_metrics(history))}
    return all(
        _is_rising(history.steps if len(rows) == len(history) else history.steps[rows]) for rows in distinct.values()
    )


def _is_no_duplicate(history: History) -> Bools:
    """False for a row that only repeats the row before it."""
    has_repeat = np.zeros(len(history), np.bool_)
    has_new_point = np.zeros(len(history), np.bool_)
    for name in _compared_metrics(history):
        rows, values = history.series[name]
        again = np.append(False, (np.diff(history.steps[rows]) == 0) & (np.diff(canonical(values)) == 0))
        has_repeat[rows[again]] = True
        has_new_point[rows[~again]] = True
    # An evaluation after the closing row can repeat the last one, and a state has both.
    is_kept: Bools = has_new_point | ~has_repeat | (history.is_ending & (np.cumsum(history.is_ending) == 2))
    return is_kept


def _attempt_starts(history: History, where: object) -> list[int]:
    """The first row of each attempt."""
    rewinds: list[tuple[int, int]] = []
    for name in _compared_metrics(history):
        rows = history.series[name].rows
        rise = np.diff(history.steps[rows])
        # A Trainer can evaluate twice at one step, but logs its loss once.
        back = np.flatnonzero(rise < 0 if history.epoch_key and name != LOSS else rise <= 0)
        rewinds += zip(rows[back + 1].tolist(), rows[back].tolist(), strict=True)
    starts = [0]
    for row, before in sorted(rewinds):
        if before >= starts[-1]:
            starts.append(row)
    if len(starts) > MAX_ATTEMPTS:
        raise mixed_runs_error(where, int(history.steps[starts[1]]))
    return starts


def mixed_runs_error(where: object, step: int) -> PermanentError:
    return PermanentError(
        f"{where} has step {step:,} and many others several times with other values, as if several runs or processes "
        "wrote to it. Keep the rows of one run, or name a column that counts them with --step-key."
    )


def at_steps(training: Training, per_step: int) -> Training:
    """The training with steps for the positions of an `Axis`."""
    if per_step == 1:
        return training

    def moved(history: History) -> History:
        return replace(history, steps=history.steps // per_step)

    return replace(
        training,
        history=moved(training.history),
        texts=[text._replace(step=text.step // per_step) for text in training.texts],
        abandoned=tuple(replace(attempt, history=moved(attempt.history)) for attempt in training.abandoned),
    )


def with_unended_line(training: Training, step: int) -> Training:
    """The file's last line may yet turn out to have been cut, so its step can be taken back."""
    return replace(training, saved_step=step - 1)


def _distinct(texts: Iterable[Text]) -> list[Text]:
    """Each text once, although a resume logs some again."""
    return list({repr(text): text for text in texts}.values())


def attempts_in(whole: Training, where: object, texts: Sequence[tuple[int, Text]] = ()) -> list[Training]:
    """The attempts of a log in which each row has its step. Each text comes with the number of its row."""
    if _only_rises(whole.history):
        return [replace(whole, notes=[], texts=[text for _, text in texts])]
    is_kept = _is_no_duplicate(whole.history)
    history = whole.history.take(is_kept)
    starts = _attempt_starts(history, where)
    spans = pairwise([*starts, len(history)])
    attempts = [replace(whole, history=history.between(*span), notes=[], texts=[]) for span in spans]
    resume_rows = np.flatnonzero(is_kept)[starts[1:]]
    for row, text in texts:
        attempts[resume_rows.searchsorted(row, "right")].texts.append(text)
    return attempts


def trainings_in(whole: Training, where: object, texts: Sequence[tuple[int, Text]] = ()) -> list[Training]:
    return stitch(attempts_in(whole, where, texts), whole.notes, where)


def _begins_afresh(history: History) -> bool:
    """Whether the first point lies no further from step 0 than from the second point."""
    longest = max(history.series, key=lambda name: len(history.series[name].rows))
    steps, _ = history.curve(LOSS if LOSS in history.series else longest)
    return len(steps) > 1 and bool(steps[0] <= steps[1] - steps[0])


def _share_a_result(earlier: Training, later: Training) -> bool:
    """Any two trainings may agree in their learning rates and counters."""
    results = [name for name in later.history.series if RESULT.search(name) and not is_schedule(name)]
    return not results or any(name in earlier.history.series for name in results)


def _resumes(earlier: Training, later: Training, agrees: bool) -> bool:
    before = earlier.history
    after = later.history
    have_lengths = earlier.lengths and later.lengths
    growth = later.lengths[-1] - earlier.lengths[-1] if have_lengths else 0
    first = int(after.steps[0])
    if growth < 0 or not same_pace(before, after):
        return False
    if first <= before.steps[0] or _begins_afresh(after):
        # A restart that logs the same values again is the same job.
        return agrees and not growth and (not earlier.closed or after.last_step <= before.last_step)
    return not earlier.closed or first >= before.last_step or growth > 0 or agrees


def _not_replaced(history: History, later: History) -> Bools:
    """The rows that the resume has not replaced. An evaluation at its start leaves the rest of that step standing."""
    first = later.steps[0]
    kept: Bools = history.steps < first
    if later.highest_step > first or len(later.ending_rows):
        again = set(later.take(later.steps == first).series) - {later.epoch_key, "epoch"}
        at_first = history.steps == first
        for name in again & history.series.keys():
            at_first[history.series[name].rows] = False
        kept |= at_first & (LOSS not in again)
    return kept


def _continued(earlier: Training, later: Training, agrees: bool) -> Training:
    before = earlier.history
    after = later.history
    notes = earlier.notes + later.notes
    texts = _distinct(earlier.texts + later.texts)
    is_replay = agrees and parting_step(before, after, earlier.rounded + later.rounded) is None
    has_nothing_new = later.trainer or after.series.keys() <= before.series.keys()
    if is_replay and has_nothing_new and (after.last_step, later.closed) <= (before.last_step, earlier.closed):
        return replace(earlier, notes=notes, texts=texts)
    is_kept = _not_replaced(before, after)
    kept = before.take(is_kept)
    abandoned = earlier.abandoned
    if not (is_replay or is_kept.all()):
        abandoned += (Attempt(before.take(~is_kept), earlier.rounded),)
    return replace(
        later,
        history=History.join([kept, after]),
        lengths=tuple(dict.fromkeys(earlier.lengths + later.lengths)),
        formats=earlier.formats | later.formats,
        notes=notes,
        texts=texts,
        abandoned=abandoned,
    )


def stitch(attempts: list[Training], notes: list[Note], where: object) -> list[Training]:
    """The trainings, each as its last attempt left it. Without any point, there is one that has only notes."""
    trainings: list[Training] = []
    rewinds = []
    for attempt in attempts:
        if not len(attempt.history):
            notes = notes + attempt.notes
            continue
        if trainings:
            shared = overlap(trainings[-1].history, attempt.history, trainings[-1].rounded + attempt.rounded)
            agrees = shared.agreed > 0 and shared.conflict is None and _share_a_result(trainings[-1], attempt)
            if shared.conflict is not None and len(set(attempt.history.steps[:99].tolist())) < 2:
                rewinds.append(shared.conflict)
            if _resumes(trainings[-1], attempt, agrees):
                if shared.conflict is not None:
                    rewinds.append(shared.conflict)
                trainings[-1] = _continued(trainings[-1], attempt, agrees)
                continue
        trainings.append(attempt)
    # A job that is killed again and again goes back to the same few checkpoints.
    if (
        len(set(rewinds)) > 2
        and len(set(rewinds)) > sum(len(np.unique(training.history.steps)) for training in trainings) / 4
    ):
        raise mixed_runs_error(where, rewinds[0])
    trainings = trainings or [Training(History())]
    return [replace(trainings[0], notes=list(dict.fromkeys(notes + trainings[0].notes))), *trainings[1:]]


def _repeats_an_earlier_row(history: History, row: int) -> bool:
    [record] = history.between(row, row + 1)
    for name, value in record.values.items():
        steps, values = history.curve(name)
        if not (is_measurement(name) or np.count_nonzero(values[steps == record.step] == value) > 1):
            return False
    return True


def out_of_order_rows(history: History, *, at_end: bool) -> Bools:
    """The rows whose step goes back for that row alone: a summary such as the best so far, or another job's.

    After such a row the log goes on from where it was, or starts anew. With `at_end`, the log may also end there.
    """
    is_out_of_order = np.zeros(len(history), np.bool_)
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
            is_out_of_order[row] |= history.steps[row - 1] > steps[at] and not (goes_on_here or has_own_interval)
    return is_out_of_order


def without_out_of_order_rows(history: History, is_out_of_order: Bools, where: object) -> tuple[History, list[Note]]:
    if not is_out_of_order.any():
        return history, []
    rows = np.flatnonzero(is_out_of_order).tolist()
    steps = [int(history.steps[row]) for row in rows[:1000] if not _repeats_an_earlier_row(history, row)]
    if len(set(steps)) > _MOST_OUT_OF_ORDER and 10 * len(steps) > len(history):
        raise mixed_runs_error(where, steps[0])
    text = f"{counted(len(steps), 'row')} left out, whose step goes back for that row alone: step {listed(steps)}"
    return history.take(~is_out_of_order), Note.loss("rows_left_out", text, len(steps), of="points")
