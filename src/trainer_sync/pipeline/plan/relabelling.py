"""Plans that change only what a copy is called, or what its manifest says of it."""

from dataclasses import replace

from ...contract import Held, Limits
from ...model import Manifest, Run, digest
from ...model.manifest import VERSION
from ...model.run import EARLIER_PARAM_TAG, STATUS_TAG, SUPERSEDED_TAG
from ...model.written import NAME, PARENT, Written
from ..discover import Task
from ..match import Match
from ..notes import remark
from . import labels
from .manifest import former_origins
from .write import Plan

_MOST_TREES = 8


def plan_closing(held: Held, before: Manifest, project: str | None) -> Plan:
    """Ends a run that a follower left `running` when it was killed."""
    run = Run(name=held.name, project=project, status="incomplete", end_ms=before.last_time_ms)
    run.tags = {STATUS_TAG: run.status}
    return _relabelling(held, before.replace(status=run.status), run, run.tags)


def plan_nesting(held: Held, stored: Run, project: str | None, parent: str) -> Plan:
    """Moves one of our copies under the run that has replaced its parent."""
    assert stored.manifest
    run = Run(name=held.name, project=project, status=stored.status, end_ms=stored.end_ms, parent=parent)
    return _relabelling(held, stored.manifest, run, {PARENT: parent})


def _as_it_is(match: Match, project: str | None) -> Run:
    assert match.held and match.stored
    return Run(name=match.held.name, project=project, status=match.stored.status, end_ms=match.stored.end_ms)


def plan_setting_aside(match: Match, source: Manifest, project: str | None) -> Plan:
    """Marks a copy for which a fresh one is about to be written. It gets the source's identity, to be found by."""
    assert match.held and match.held.manifest and match.revision
    before = match.held.manifest
    marked = before.replace(
        superseded="pending",
        abandoned_from=match.revision.abandoned_from,
        origin=source.origin,
        fingerprint=source.fingerprint,
        former_origins=former_origins(source, before, match),
        follows=source.follows,
    )
    return _relabelling(match.held, marked, _as_it_is(match, project), {})


def plan_superseding(match: Match, fresh: Held, project: str | None) -> Plan:
    """For an old copy that stays."""
    assert match.held and match.held.manifest
    before = match.held.manifest
    run = _as_it_is(match, project)
    if before.status == "running":
        run.status = run.tags[STATUS_TAG] = "incomplete"
        run.end_ms = before.last_time_ms
    run.tags[SUPERSEDED_TAG] = fresh.id
    name = f"{match.held.name.removesuffix(labels.SUPERSEDED)}{labels.SUPERSEDED}"
    work = _relabelling(match.held, before.replace(status=run.status), run, run.tags)
    return replace(work, new_name=name, when_written=work.when_written | {"superseded": "kept"})


def _relabelling(held: Held, before: Manifest, run: Run, written: dict[str, str]) -> Plan:
    unconfirmed = before.writing or held.may_be_damaged
    manifest = before.replace(version=VERSION, writing=True, history=None if unconfirmed else before.history)
    remembered = Written(before.written_labels).updated(written)
    return Plan("unchanged", held, run, manifest, when_written={"written_labels": remembered})


def with_its_tree(work: Plan, match: Match, task: Task) -> Plan:
    """The copy remembers in which trees its folder was found, so that a push of one can tell that it is gone."""
    before = work.manifest
    tree = digest(task.address)
    if match.is_followed:
        trees = dict.fromkeys((*before.other_trees, before.listed_in))
        others = tuple(other for other in trees if other and other != tree)
        return replace(work, manifest=before.replace(listed_in=tree, other_trees=others[-_MOST_TREES:]))
    if not task.is_in_a_tree or tree in (before.listed_in, *before.other_trees):
        return work
    manifest = before.replace(other_trees=(*before.other_trees, tree)[-_MOST_TREES:])
    return replace(work, manifest=manifest, writes=work.writes or match.kind == "same")


def with_its_name(work: Plan, match: Match, limits: Limits, *, can_rename: bool) -> Plan:
    """The copy takes the new name of a run that was renamed in its tracker, unless somebody has named the copy.

    This is for a run whose name is its tracker's, and not a folder's or that of `--name`.
    """
    held = work.held
    name = work.run.name[: limits.max_run_name_length]
    if held is None:
        return replace(work, manifest=work.manifest.replace(has_source_name=True))
    before = held.manifest
    if before is None or match.kind not in ("same", "behind") or not match.is_followed:
        return work
    if labels.was_written(before, NAME, name):
        return replace(work, manifest=work.manifest.replace(has_source_name=True))
    # After a kill, the copy may have the new name and the old manifest.
    is_ours = held.name == name or labels.was_written(before, NAME, held.name)
    if not (can_rename and before.has_source_name and is_ours):
        return work
    written = Written(work.when_written["written_labels"]).updated({NAME: name})
    work = replace(work, writes=True, when_written=work.when_written | {"written_labels": written})
    if held.name == name:
        return work
    run = work.run.replace(tags=work.run.tags | {f"{EARLIER_PARAM_TAG}name": held.name})
    return replace(work, run=run, new_name=name, notes=work.notes + remark("run_renamed", old=held.name))
