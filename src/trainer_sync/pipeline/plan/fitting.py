"""Params and labels in the form that a destination holds them. What has to be cut is kept whole in a file."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from ...contract import Limits
from ...model import TEXTS, UNCUT, Asset, Note, Run, texts_file
from ...toolkit import unused_name
from ..match.params import as_text
from ..notes import remark, warning
from .names import plain_names


class Fitted(NamedTuple):
    values: dict[str, Any]
    uncut: dict[str, Any]
    """The whole values of those that are cut or left out."""
    notes: list[Note]


def _fitted(
    values: dict[str, Any], limits: Limits, most: int | None, noun: str, reserved: Collection[str] = ()
) -> Fitted:
    names = plain_names(values, limits)
    for name, stored in list(names.items()):
        if reserved and (stored in reserved or not stored):
            names[name] = unused_name(f"{stored}_", {*reserved, *names.values()})
    long = [name for name, value in values.items() if most and isinstance(value, str) and len(value) > most]
    renamed = [f"{name} -> {stored}" for name, stored in names.items() if name != stored]
    return Fitted(
        {names[name]: value[:most] if name in long else value for name, value in values.items()},
        {names[name]: values[name] for name in long},
        remark(f"{noun}s_renamed", names=renamed) + warning(f"{noun}s_cut", names=long, most=most),
    )


def _has_empty_dict(value: Any) -> bool:
    return isinstance(value, dict) and (not value or any(map(_has_empty_dict, value.values())))


def fitted_params(run: Run, limits: Limits) -> Fitted:
    params = run.params
    if limits.text_params:
        params = {name: as_text(name, value) for name, value in run.flat_params.items()}
    extra = sorted(params, key=lambda name: name not in run.arguments)[limits.max_params :] if limits.max_params else []
    kept = {name: value for name, value in params.items() if name not in extra}
    values, uncut, notes = _fitted(kept, limits, limits.max_param_length, "param", limits.reserved_params)
    if not limits.shows_empty_dicts:
        notes += remark("empty_dicts", names=[name for name, value in kept.items() if _has_empty_dict(value)])
    notes += warning("params_left_out", names=extra, most=limits.max_params)
    return Fitted(values, uncut | {name: params[name] for name in extra}, notes)


def fitted_tags(run: Run, limits: Limits) -> Fitted:
    return _fitted(run.tags, limits, limits.max_tag_length, "tag")


def fitted_description(run: Run, limits: Limits) -> str | None:
    return run.description and run.description[: limits.max_tag_length]


def label_notes(run: Run, limits: Limits) -> list[Note]:
    is_cut = fitted_description(run, limits) != run.description
    return fitted_tags(run, limits).notes + warning("description_cut", is_cut, most=limits.max_tag_length)


def fitted_run(run: Run, limits: Limits) -> Run:
    return run.replace(
        params=fitted_params(run, limits).values,
        tags=fitted_tags(run, limits).values,
        description=fitted_description(run, limits),
    )


def fitted_project_tags(run: Run, limits: Limits, same_project: bool) -> Fitted:
    """They describe one project, so they do not follow a run into another."""
    if not (limits.project_tags and same_project):
        return Fitted({}, {}, remark("project_tags_left", names=list(run.project_tags)))
    most = min(filter(None, [limits.max_tag_length, limits.max_project_tag_length]), default=None)
    return _fitted(run.project_tags, limits, most, "tag")


def own_files(run: Run, limits: Limits) -> list[Asset]:
    """The files that keep what the destination has no form for. Every push carries them."""
    files = [Asset.of(texts_file(run.texts), kind="files", name=TEXTS)] if run.texts else []
    uncut: dict[str, Any] = {}
    if _may_cut_params(run, limits) and (params := fitted_params(run, limits).uncut):
        uncut["params"] = params
    if limits.max_tag_length and (tags := fitted_tags(run, limits).uncut):
        uncut["tags"] = tags
    if fitted_description(run, limits) != run.description:
        uncut["description"] = run.description
    if uncut:
        files.append(Asset.of(json.dumps(uncut, sort_keys=True).encode(), kind="files", name=UNCUT))
    return files


def _may_cut_params(run: Run, limits: Limits) -> bool:
    """A quick look, since fitting the params is a good part of a small run's push."""
    most = limits.max_param_length
    return bool(limits.max_params or (most and any(len(str(value)) > most for value in run.params.values())))
