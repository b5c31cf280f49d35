"""Compares params. Either side may have passed through a tracker, which makes text of a value or flattens a name."""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...model.values import LAST_DIGITS
from ...patterns import lazy_pattern
from ...privacy import hides_more, same_but_for_masks, shows_a_secret
from ...toolkit.arguments import in_one_order

_NUMBER = lazy_pattern(r"(\d+(?:\.\d+)?(?:e[+-]?\d+)?)")
_LONG_NUMBER = lazy_pattern(r"(?=[\d.]{15})\d+\.")


def as_text(name: str, value: Any) -> str:
    if name == "id2label" and isinstance(value, dict):  # JSON made text of the keys, which a live run shows as numbers
        value = {int(key) if key.isdecimal() and len(key) < 19 else key: label for key, label in value.items()}
    return str(value)


def _same_digits(ours: str, theirs: str) -> bool:
    """Only a long number can have drifted. Short ones may be versions, and 1.10 is not 1.1."""
    is_long = _LONG_NUMBER.match(ours) or _LONG_NUMBER.match(theirs)
    return ours == theirs or bool(is_long and math.isclose(float(ours), float(theirs), rel_tol=LAST_DIGITS))


def _same(name: str, ours: Any, theirs: Any) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_same(key, ours.get(key, {}), theirs.get(key, {})) for key in ours.keys() | theirs.keys())
    if ours == theirs or same_but_for_masks(name, ours, theirs):
        return True
    ours = in_one_order(name, ours)
    theirs = in_one_order(name, theirs)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(_same(name, *pair) for pair in zip(ours, theirs, strict=True))
    if isinstance(ours, int | float) and isinstance(theirs, int | float) and float in (type(ours), type(theirs)):
        return max(abs(ours), abs(theirs)) < 1e308 and math.isclose(ours, theirs, rel_tol=LAST_DIGITS)
    # The split alternates between text and numbers.
    mine = _NUMBER.split(as_text(name, ours))
    other = _NUMBER.split(as_text(name, theirs))
    return mine[::2] == other[::2] and all(map(_same_digits, mine[1::2], other[1::2]))


def _at_every_level(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The params, and each value of a nested one under its dotted name."""
    nested: dict[str, Any] = {}
    for name, value in params.items():
        if isinstance(value, dict):
            nested |= _at_every_level(value, f"{prefix}{name}.")
    return nested | {prefix + name: value for name, value in params.items()}


def compare_params(ours: Mapping[str, Any], held: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The params that the destination lacks, and the names of those for which it has another value."""
    theirs = _at_every_level(held)
    if isinstance(choices := held.get("trial_params"), str):  # the first release stored them as one text
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            theirs = _at_every_level({"trial_params": ast.literal_eval(choices)}) | theirs

    def verdicts(name: str, value: Any) -> set[str]:
        if name in theirs:
            return {"same" if _same(name, value, theirs[name]) else "changed"}
        if isinstance(value, dict):
            return {verdict for key, inner in value.items() for verdict in verdicts(f"{name}.{key}", inner)}
        return {"missing"}

    by_name = {name: verdicts(name, value) for name, value in ours.items()}
    missing = {name: ours[name] for name in by_name if by_name[name] == {"missing"}}
    return missing, [name for name in by_name if by_name[name] - {"same"} and name not in missing]


def masked_params(ours: Mapping[str, Any], held: Mapping[str, Any]) -> list[str]:
    """The names of the params in which `held` has something masked that `ours` has not."""
    return [
        name
        for name, value in ours.items()
        if name in held and value != held[name] and hides_more(name, held[name], value)
    ]


def params_in_clear(ours: Mapping[str, Any], held: Mapping[str, Any]) -> list[str]:
    """The names of the params with a secret that is masked in `ours`, and not in `held`."""
    return [name for name in masked_params(held, ours) if shows_a_secret(name, held[name])]
