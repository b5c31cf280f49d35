"""Which params a push writes. As for labels, the manifest remembers what we last wrote."""

from typing import Any, NamedTuple

from ...contract import Limits
from ...model import Manifest, Note, Run, digest
from ...model.run import EARLIER_PARAM_TAG, NEW_PARAM_TAG
from ...model.written import Written
from ..match import Match
from ..match.params import compare_params, masked_params, params_in_clear
from ..notes import remark, warning
from .fitting import fitted_params


class Params(NamedTuple):
    send: dict[str, Any]
    tags: dict[str, str]
    """They keep the earlier values, and the new ones where the destination cannot change a param."""
    written: str | None
    both_changed: tuple[str, ...]
    notes: list[Note]


def _written(before: str | None, params: dict[str, Any], limits: Limits) -> str | None:
    """Where nobody can edit a param, there is nothing to remember."""
    return Written(before).updated(params) if limits.changes_params else None


def for_new_copy(run: Run, limits: Limits) -> Params:
    params, _, notes = fitted_params(run, limits)
    return Params(params, {}, _written(None, params, limits), (), notes)


def for_held_copy(run: Run, before: Manifest, match: Match, limits: Limits, *, no_mask: bool) -> Params:
    params, _, notes = fitted_params(run, limits)
    stored = match.stored
    if stored is None:  # the manifest has proved that the source's params are those of the last push
        remembered = before.written_params or _written(None, params, limits)
        notes += warning("params_both_changed", names=list(before.kept_params))
        return Params({}, {}, remembered, before.kept_params, notes)
    send, differing = compare_params(params, stored.params)
    if match.kind == "ahead" or (match.is_snapshot and differing):  # a snapshot replaces nothing
        notes += warning("snapshot_differs", names=differing if match.is_snapshot else [])
        remembered = before.written_params and _written(before.written_params, send, limits)
        return Params(send, {}, remembered, before.kept_params, notes)

    followed, both_changed = _changed_in_source(differing, params, stored, before, limits)
    tags = _earlier_values_tags(followed, stored, limits)
    # Before version 3, much was masked that is no secret. Since then, it may be one that only another machine knows.
    unmasked = masked_params(params, stored.params) if no_mask or before.version < 3 else []
    notes += remark("params_unmasked", names=unmasked)
    notes += warning("in_clear", names=params_in_clear(params, stored.params))
    for name in (*followed, *unmasked):
        if limits.changes_params:
            send[name] = params[name]
        elif _fits_in_a_tag(name, limits):
            tags[NEW_PARAM_TAG + name] = str(params[name])
    notes += remark("params_followed" if limits.changes_params else "params_tagged", names=followed)
    notes += warning("params_both_changed", names=both_changed)
    agreed = {name: value for name, value in params.items() if name not in both_changed}
    agreed |= {name: stored.params[name] for name in _masked_on_one_side(params, stored.params) if name not in unmasked}
    return Params(send, tags, _written(before.written_params, agreed, limits), tuple(sorted(both_changed)), notes)


def _changed_in_source(
    differing: list[str], params: dict[str, Any], stored: Run, before: Manifest, limits: Limits
) -> tuple[list[str], list[str]]:
    """Of the params that differ: the ones that only the source has changed, and the ones that both sides have."""
    written = Written(before.written_params)
    source_only = []
    both = []
    for name in differing:
        if written.has(name, params[name]):  # only the copy has changed
            continue
        if name in stored.params and _is_as_written(name, stored, before, limits):
            source_only.append(name)
        else:
            both.append(name)
    return source_only, both


def _earlier_values_tags(names: list[str], stored: Run, limits: Limits) -> dict[str, str]:
    """For each param, a tag with all the values that the copy has had."""
    tags = {}
    for name in names:
        tag = EARLIER_PARAM_TAG + name
        values = dict.fromkeys(filter(None, [stored.tags.get(tag), str(stored.params[name])]))
        tags[tag[: limits.max_name_length]] = "; ".join(values)[: limits.max_tag_length]
    return tags


def _fits_in_a_tag(name: str, limits: Limits) -> bool:
    """Whether the tag for the param's new value has a name that the destination accepts."""
    return not limits.max_name_length or len(NEW_PARAM_TAG + name) <= limits.max_name_length


def _masked_on_one_side(ours: dict[str, Any], held: dict[str, Any]) -> list[str]:
    return masked_params(ours, held) + masked_params(held, ours)


def _is_as_written(name: str, stored: Run, before: Manifest, limits: Limits) -> bool:
    """Whether the copy's value may give way, since it is still ours."""
    if not limits.changes_params:
        return _fits_in_a_tag(name, limits)
    if before.written_params is None:  # before version 3 there was one digest, and a changed param was only named
        return name in before.kept_params or digest(stored.params) == before.params
    return Written(before.written_params).has(name, stored.params[name])
