"""Which points and final scores of one run another has, step by step."""

from collections.abc import Iterator

import numpy as np

from ...model import ABANDONED, OWN_FILES, Bools, Entry, Fate, Floats, Ints, Run, canonical
from ...model.ledger import DIFFERENT, MISSING
from ...toolkit.conventions import is_measurement
from ...toolkit.lacking import as_runs, held_in, points_lacking
from ...toolkit.overlap import agree, counterparts
from ..match.diff import has_score


def curves_minus(ours: Run, theirs: Run, *, may_be_retimed: bool) -> Iterator[Entry]:
    """An entry of the kind `points` is named after its metric, and its key lists the steps."""
    is_ending = ours.history.is_ending
    for name in ours.history.series:
        yield from _curve_minus(name, ours, theirs, is_ending, may_be_retimed=may_be_retimed)
    for name, value in ours.scores.items():
        if has_score(name, value, theirs, [*ours.rounded, *theirs.rounded]):
            yield Entry("scores", name, fate=Fate.COPIED)
        else:
            yield Entry("scores", name, DIFFERENT if name in theirs.scores else MISSING)


def _curve_minus(name: str, ours: Run, theirs: Run, is_ending: Bools, *, may_be_retimed: bool) -> Iterator[Entry]:
    steps, values = ours.history.curve(name)
    is_ending = is_ending[ours.history.series[name].rows]
    if name == ours.history.epoch_key:
        first = ours.history.first_epochs()
        steps = steps[first]
        values = values[first]
        is_ending = is_ending[first]
    other_steps, others = theirs.history.curve(name)
    at = counterparts(steps, other_steps)
    paired = at >= 0
    has_step = paired if paired.all() else np.isin(steps, other_steps)

    exact = np.zeros(len(steps), np.bool_)
    close = np.zeros(len(steps), np.bool_)
    pairs = name, steps[paired], values[paired], others[at[paired]]
    exact[paired] = agree(*pairs, [*ours.rounded, *(span for span in theirs.rounded if span.is_last_digit)])
    close[paired] = agree(*pairs, [*ours.rounded, *theirs.rounded])
    is_epoch = name in (ours.history.epoch_key, theirs.history.epoch_key)
    if is_epoch:  # each log prints it to other digits
        exact[paired] |= np.isclose(values[paired], others[at[paired]], rtol=1e-3, atol=0.01)
    if may_be_retimed and (is_epoch or is_measurement(name)):
        exact |= has_step
    elif len(unpaired := np.flatnonzero(has_step & ~close & ~exact)):
        exact[unpaired] = _are_among(steps[unpaired], values[unpaired], other_steps, others)
    if name in theirs.scores:  # most destinations store a final score as a point
        exact |= is_ending & (canonical(values) == canonical(np.array([theirs.scores[name]])))

    yield Entry("points", name, count=int(exact.sum()), fate=Fate.COPIED)
    if rounded := int((close & ~exact).sum()):
        yield Entry("digits", name, "the other side has these values only rounded", rounded)
    if len(missing := steps[~exact & ~has_step].tolist()):
        yield Entry("points", name, MISSING, len(missing), key=missing)
    if len(different := np.flatnonzero(~exact & ~close & has_step).tolist()):
        there = dict(zip(other_steps.tolist(), others.tolist(), strict=True))
        descriptions = [f"{steps[at]} ({there[int(steps[at])]!r}, not {float(values[at])!r})" for at in different]
        yield Entry("points", name, DIFFERENT, len(descriptions), key=descriptions)


def _are_among(steps: Ints, values: Floats, other_steps: Ints, others: Floats) -> list[bool]:
    """For a step that has several values, in another order or number on the other side."""
    held = set(zip(other_steps.tolist(), canonical(others).tolist(), strict=True))
    return [point in held for point in zip(steps.tolist(), canonical(values).tolist(), strict=True)]


def abandoned_minus(ours: Run, theirs: Run, *, is_kept: bool) -> Iterator[Entry]:
    """`is_kept` says that the other side has a place for them."""
    kind = OWN_FILES[ABANDONED]
    holders = [theirs, *as_runs(theirs.abandoned)]
    for attempt in ours.abandoned:
        absent = points_lacking(holders, attempt.history, attempt.rounded).history
        yield Entry(kind, "", count=attempt.history.points - absent.points, fate=Fate.COPIED)
        if absent.points:
            name = f"steps {absent.steps.min():,} to {absent.highest_step:,}"
            if is_kept:
                yield Entry(kind, name, MISSING, absent.points)
            else:
                yield Entry(kind, name, "this destination holds no files", absent.points, Fate.NOT_CHOSEN)


def without_abandoned(ours: Run, theirs: Run) -> Run:
    """Without the points and scores that the other side has as abandoned ones."""
    if not (holders := as_runs(theirs.abandoned)):
        return ours
    history = ours.history
    scores = {}
    for name, value in ours.scores.items():
        step = np.array([history.highest_step])
        values = np.array([value])
        if not any(held_in(holder, name, step, values, holder.rounded)[0] for holder in holders):
            scores[name] = value
    return ours.replace(history=points_lacking(holders, history, ours.rounded).history, scores=scores)
