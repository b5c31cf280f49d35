"""A copy takes the new name of a run that was renamed in its tracker, unless somebody has named the copy."""

from dataclasses import replace

from ...contract import Limits
from ...model.run import EARLIER_PARAM_TAG
from ...model.written import Written
from ..match import Match
from ..notes import remark
from . import Plan
from .labels import NAME, was_written


def with_its_name(work: Plan, match: Match, limits: Limits, *, can_rename: bool) -> Plan:
    """For a run whose name is its tracker's, and not a folder's or that of `--name`."""
    held = work.held
    name = work.run.name[: limits.max_run_name_length]
    if held is None:
        return replace(work, manifest=work.manifest.but(has_source_name=True))
    before = held.manifest
    if before is None or match.kind not in ("same", "behind") or not match.is_followed:
        return work
    if was_written(before, NAME, name):
        return replace(work, manifest=work.manifest.but(has_source_name=True))
    # After a kill, the copy may have the new name and the old manifest.
    is_ours = held.name == name or was_written(before, NAME, held.name)
    if not (can_rename and before.has_source_name and is_ours):
        return work
    written = Written(work.when_written["written_labels"]).updated({NAME: name})
    work = replace(work, writes=True, when_written=work.when_written | {"written_labels": written})
    if held.name == name:
        return work
    run = work.run.but(tags=work.run.tags | {f"{EARLIER_PARAM_TAG}name": held.name})
    return replace(work, run=run, new_name=name, notes=work.notes + remark("run_renamed", old=held.name))
