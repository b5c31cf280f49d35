"""Pairs the curves that a script has printed with those that it has logged, under other names and counters."""

from typing import NamedTuple

import numpy as np

from ...model import Floats, History, Ints, Series

_POINTS_THAT_CONVINCE = 3
_SHIFTS = (0, 1, -1)
"""A loop often prints `epoch + 1`."""
_SCALES = (1, 100)
"""And an accuracy in percent."""
_MOST_CURVES = 64


class Twins(NamedTuple):
    history: History
    """The printed points, each with the name, step and value of its logged twin if it has one."""
    names: set[str]
    """Of the printed curves that have a twin."""
    has_same_steps: bool


def _decimal_places(values: Floats) -> int:
    """The fewest places, up to 8, that show all of these values."""
    for places in range(8):
        if np.allclose(values.round(places), values, 1e-12, 0, equal_nan=True):
            return places
    return 8


def _printing_errors(values: Floats) -> Floats:
    """Half a unit of the last digit, for values that have a fixed number of places or of digits."""
    with np.errstate(all="ignore"):
        size = 10.0 ** np.floor(np.log10(np.abs(np.where(values == 0, 1, values))))
        places = _decimal_places(values)
        digits = _decimal_places(values / size)
    return np.asarray(0.5 * np.maximum(10.0**-places, size * 10.0**-digits) + np.abs(values) * 2.0**-22)


def _are_printed(values: Floats, errors: Floats, logged: Floats) -> bool:
    both_lack = np.isnan(values) & np.isnan(logged)
    return any(((np.abs(values - logged * scale) <= errors) | both_lack).all() for scale in _SCALES)


def _pairs(steps: Ints, values: Floats, errors: Floats, logged: tuple[Ints, Floats]) -> tuple[Ints, Ints] | None:
    """Which printed points are which logged ones: by their steps, or else in their order."""
    in_order = np.arange(min(len(values), len(logged[1])))
    for shift in (*_SHIFTS, None):
        ours = theirs = in_order
        if shift is not None:
            _, ours, theirs = np.intersect1d(steps + shift, logged[0], return_indices=True)
        # A counter, or a curve that hardly moves, would fit another job's too.
        is_telling = len(np.unique(values[ours])) >= _POINTS_THAT_CONVINCE and (values[ours] % 1).any()
        if is_telling and _are_printed(values[ours], errors[ours], logged[1][theirs]):
            return ours, theirs
    return None


def _without_twin(name: str, steps: Ints, values: Floats, logged: History) -> tuple[str, Floats]:
    """The name and values of printed points without a twin. Under a logged name, other values are another quantity."""
    own_steps, own_values = logged.curve(name)
    _, ours, theirs = np.intersect1d(steps, own_steps, return_indices=True)
    if not _are_printed(values[ours], _printing_errors(values)[ours], own_values[theirs]):
        return f"{name} (printed)", values
    values = values.copy()
    values[ours] = own_values[theirs]
    return name, values


def _history(curves: list[tuple[str, Ints, Floats]]) -> History:
    history = History.join(
        History(steps, np.zeros(len(steps), np.int64), {name: Series(np.arange(len(steps)), values)})
        for name, steps, values in curves
    )
    return history.reordered(np.argsort(history.steps, kind="stable"))


def paired(printed: History, logged: History, results: list[str]) -> Twins | None:
    """None unless one of the logged `results` has a twin."""
    curves: list[tuple[str, Ints, Floats]] = []
    twins: dict[str, str] = {}
    has_same_steps = True
    candidates = [*results, *(name for name in logged.series if name not in results)][:_MOST_CURVES]
    for number, name in enumerate(printed.series):
        steps, values = printed.curve(name)
        errors = _printing_errors(values)
        is_left = np.ones(len(steps), np.bool_)
        others = [name] if name in logged.series else []
        for other in [*others, *(candidates if number < _MOST_CURVES else ())]:
            own_steps, own_values = logged.curve(other)
            if other not in twins.values() and (pairs := _pairs(steps, values, errors, (own_steps, own_values))):
                ours, theirs = pairs
                twins[name] = other
                has_same_steps &= bool((steps[ours] == own_steps[theirs]).all())
                curves.append((other, own_steps[theirs], own_values[theirs]))
                is_left[ours] = False
                break
        if is_left.any():
            own_name, own_values = _without_twin(name, steps[is_left], values[is_left], logged)
            curves.append((own_name, steps[is_left], own_values))
    if set(results).isdisjoint(twins.values()):
        return None
    return Twins(_history(curves), set(twins), has_same_steps)
