"""Params and tags in the form that a destination holds them."""

from collections.abc import Collection
from typing import Any

from ...contract import Limits
from ...model import Note, Run
from ...toolkit import unused_name
from ..match.params import as_text
from ..notes import remark, warning
from .names import plain_names

_PROJECT_TAG = 5000
"""The longest that every MLflow takes."""


def _fitted(
    values: dict[str, Any], limits: Limits, most: int | None, noun: str, reserved: Collection[str] = ()
) -> tuple[dict[str, Any], list[Note]]:
    names = plain_names(values, limits)
    for name in [name for name, stored in names.items() if reserved and (stored in reserved or not stored)]:
        names[name] = unused_name(f"{names[name]}_", {*reserved, *names.values()})
    long = [name for name, value in values.items() if most and isinstance(value, str) and len(value) > most]
    notes = remark(
        f"{noun}s_renamed", names=[f"{name} -> {stored}" for name, stored in names.items() if name != stored]
    )
    notes += warning(f"{noun}s_cut", names=long, most=most)
    return {names[name]: value[:most] if name in long else value for name, value in values.items()}, notes


def _has_empty_dict(value: Any) -> bool:
    return isinstance(value, dict) and (not value or any(map(_has_empty_dict, value.values())))


def stored_params(run: Run, limits: Limits) -> tuple[dict[str, Any], list[Note]]:
    params = (
        {name: as_text(name, value) for name, value in run.flat_params.items()} if limits.text_params else run.params
    )
    extra = sorted(params, key=lambda name: name not in run.arguments)[limits.max_params :] if limits.max_params else []
    kept = {name: value for name, value in params.items() if name not in extra}
    fitted, notes = _fitted(kept, limits, limits.max_param_length, "param", limits.reserved_params)
    if not limits.shows_empty_dicts:
        notes += remark("empty_dicts", names=[name for name, value in kept.items() if _has_empty_dict(value)])
    return fitted, notes + warning("params_left_out", names=extra, most=limits.max_params)


def stored_tags(run: Run, limits: Limits) -> tuple[dict[str, str], list[Note]]:
    return _fitted(run.tags, limits, limits.max_tag_length, "tag")


def stored_project_tags(run: Run, limits: Limits, same_project: bool) -> tuple[dict[str, str], list[Note]]:
    """They describe one project, so they do not follow a run into another."""
    if not (limits.project_tags and same_project):
        return {}, remark("project_tags_left", names=list(run.project_tags))
    return _fitted(run.project_tags, limits, min(limits.max_tag_length or _PROJECT_TAG, _PROJECT_TAG), "tag")
