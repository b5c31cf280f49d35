"""Values in a W&B config or summary, which the service does not keep exactly.

Its database parses JSON in a way that changes the last digit of about one long number in nine, anew at each write
(wandb/wandb#7062), and has no NaN. Text is safe, so the description keeps a copy of each value that is at risk.
"""

import math
from collections.abc import Mapping
from typing import Any

from ...model.values import LAST_DIGITS
from ...toolkit.readers import number


def strict(value: Any) -> Any:
    """The value in strict JSON, where NaN and the infinities are text."""
    if isinstance(value, dict):
        return {key: strict(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [strict(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    return value


def at_risk(value: Any) -> bool:
    if isinstance(value, dict):
        return not value or any(map(at_risk, value.values()))  # the SDK drops an empty dict
    if isinstance(value, list | tuple):
        return any(map(at_risk, value))
    if isinstance(value, float):
        return not (value == 0 or (1e-8 <= abs(value) < 1e15 and float(f"{value:.14g}") == value))
    return isinstance(value, int) and abs(value) > 2**53


def alike(ours: Any, theirs: Any) -> bool:
    """Whether `theirs` is what the service may have made of `ours`."""
    if isinstance(ours, dict):
        inner = {} if theirs is None else theirs
        return isinstance(inner, dict) and all(alike(ours.get(key), inner.get(key)) for key in {*ours, *inner})
    if isinstance(ours, list | tuple):
        return isinstance(theirs, list) and len(ours) == len(theirs) and all(map(alike, ours, theirs))
    mine = number(ours)
    other = number(theirs)
    if mine is None or isinstance(ours, str):
        return bool(ours == theirs)
    if other is None:
        return theirs is None and not math.isfinite(mine)
    return math.isclose(mine, other, rel_tol=LAST_DIGITS, abs_tol=1e-307) or (mine != mine and other != other)


def restored(held: Mapping[str, Any], copies: Mapping[str, Any]) -> dict[str, Any]:
    """What the service holds, exact again. A value that somebody has really changed stays changed."""
    return {**held, **{name: value for name, value in copies.items() if name not in held or alike(value, held[name])}}
