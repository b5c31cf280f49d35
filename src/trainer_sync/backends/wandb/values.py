"""Values in a W&B config or summary, which the service does not keep exactly.

Its database parses JSON in a way that changes the last digit of about one long number in nine, anew at each write
(wandb/wandb#7062), and has no NaN. Text is safe, so the description keeps a copy of each value that is at risk.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from ...model.values import LAST_DIGITS
from ...toolkit.readers import number


def strict_json(value: Any) -> Any:
    """The value in strict JSON, where NaN and the infinities are text."""
    if isinstance(value, dict):
        return {key: strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def may_be_altered(value: Any) -> bool:
    """Whether the service or the SDK may change this value, or any value inside it."""
    if isinstance(value, dict):
        return not value or any(map(may_be_altered, value.values()))  # the SDK drops an empty dict
    if isinstance(value, list | tuple):
        return any(map(may_be_altered, value))
    if isinstance(value, float):
        return not (value == 0 or (1e-8 <= abs(value) < 1e15 and float(f"{value:.14g}") == value))
    return isinstance(value, int) and abs(value) > 2**53


def is_same_value(sent: Any, held: Any) -> bool:
    """Whether `held` is what the service may have made of `sent`."""
    if isinstance(sent, dict):
        inner = {} if held is None else held
        return isinstance(inner, dict) and all(is_same_value(sent.get(key), inner.get(key)) for key in {*sent, *inner})
    if isinstance(sent, list | tuple):
        return isinstance(held, list) and len(sent) == len(held) and all(map(is_same_value, sent, held))
    sent_number = number(sent)
    held_number = number(held)
    if sent_number is None or isinstance(sent, str):
        return bool(sent == held)
    if held_number is None:
        return held is None and not math.isfinite(sent_number)
    if math.isnan(sent_number) and math.isnan(held_number):
        return True
    return math.isclose(sent_number, held_number, rel_tol=LAST_DIGITS, abs_tol=1e-307)


def restored(held: Mapping[str, Any], copies: Mapping[str, Any]) -> dict[str, Any]:
    """What the service holds, exact again. A value that somebody has really changed stays changed."""
    return {
        **held,
        **{name: value for name, value in copies.items() if name not in held or is_same_value(value, held[name])},
    }
