"""Params and tags in the form that a destination holds them."""

import math
from collections.abc import Mapping
from typing import Any

from ..contract import Limits
from ..model import Run, counted, listed
from .naming import plain_names


def json_safe(value: Any) -> Any:
    """Data that every tracker stores as it is. W&B, for one, turns a NaN in its config into null."""
    if isinstance(value, Mapping):
        return {json_safe(str(name)): json_safe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = str(value)
    # PostgreSQL refuses NUL, and everything refuses the surrogates of an undecodable file name.
    return text.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()


def _as_text(name: str, value: Any) -> str:
    if name == "id2label" and isinstance(value, dict):  # JSON made text of the keys, which a live run shows as numbers
        value = {int(key) if key.isdecimal() and len(key) < 19 else key: label for key, label in value.items()}
    return str(value)


def _fitted(values: dict[str, Any], limits: Limits, most: int | None, noun: str, notes: list[str]) -> dict[str, Any]:
    names = plain_names(values, limits)
    if changed := [f"{name} -> {stored}" for name, stored in names.items() if name != stored]:
        notes.append(f"{counted(len(changed), noun)} renamed to suit the destination: {listed(changed)}")
    if most and (long := [name for name, value in values.items() if isinstance(value, str) and len(value) > most]):
        notes.append(f"{counted(len(long), noun)} cut to {most:,} characters: {listed(long)}")
        values = values | {name: values[name][:most] for name in long}
    return {names[name]: value for name, value in values.items()}


def stored_params(run: Run, limits: Limits, notes: list[str]) -> dict[str, Any]:
    params = run.params
    if limits.text_params:
        params = {name: _as_text(name, value) for name, value in run.flat_params.items()}
    return _fitted(params, limits, limits.max_param_length, "param", notes)


def stored_tags(run: Run, limits: Limits, notes: list[str]) -> dict[str, str]:
    return _fitted(run.tags, limits, limits.max_tag_length, "tag", notes)


def _same(name: str, ours: Any, theirs: Any) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_same(key, ours.get(key, {}), theirs.get(key, {})) for key in ours.keys() | theirs.keys())
    if isinstance(ours, int) and isinstance(theirs, float) and 2**63 <= abs(ours) < 1e308:
        return float(ours) == theirs
    return bool(ours == theirs) or _as_text(name, ours) == _as_text(name, theirs)


def _at_every_level(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in params.items():
        found |= _at_every_level(value, f"{prefix}{name}.") if isinstance(value, dict) else {}
    return found | {prefix + name: value for name, value in params.items()}


def compare_params(ours: Mapping[str, Any], held: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The params that the destination lacks, and the names of those for which it has another value.

    Either side may have passed through MLflow, which makes text of a value, and `a.b` of a nested name.
    """
    theirs = _at_every_level(held)

    def verdicts(name: str, value: Any) -> set[str]:
        if name in theirs:
            return {"same" if _same(name, value, theirs[name]) else "changed"}
        if isinstance(value, dict):
            return {verdict for key, inner in value.items() for verdict in verdicts(f"{name}.{key}", inner)}
        return {"missing"}

    found = {name: verdicts(name, value) for name, value in ours.items()}
    missing = {name: ours[name] for name in found if found[name] == {"missing"}}
    return missing, [name for name in found if found[name] - {"same"} and name not in missing]


def kept_params_note(names: list[str]) -> str:
    return f"{counted(len(names), 'param')} changed, and the first value is kept: {listed(names)}"
