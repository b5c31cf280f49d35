"""Writes that change only what a copy is called, or what its manifest says of it."""

from dataclasses import replace

from ...contract import Held
from ...model import Manifest, Run
from ...model.manifest import VERSION
from ...model.run import STATUS_TAG, SUPERSEDED_TAG
from ...model.written import Written
from ..match import Match
from . import Plan, labels
from .manifest import former_origins


def plan_closing(held: Held, before: Manifest, project: str | None) -> Plan:
    """Ends a run that a follower left `running` when it was killed."""
    run = Run(name=held.name, project=project, status="incomplete", end_ms=before.last_time_ms)
    run.tags = {STATUS_TAG: run.status}
    return _relabelling(held, before.but(status=run.status), run, run.tags)


def plan_nesting(held: Held, stored: Run, project: str | None, parent: str) -> Plan:
    """Moves one of our copies under the run that has replaced its parent."""
    assert stored.manifest
    run = Run(name=held.name, project=project, status=stored.status, end_ms=stored.end_ms, parent=parent)
    return _relabelling(held, stored.manifest, run, {labels.PARENT: parent})


def _as_it_is(match: Match, project: str | None) -> Run:
    assert match.held and match.stored
    return Run(name=match.held.name, project=project, status=match.stored.status, end_ms=match.stored.end_ms)


def plan_setting_aside(match: Match, source: Manifest, project: str | None) -> Plan:
    """Marks a copy for which a fresh one is about to be written. It gets the source's identity, to be found by."""
    assert match.held and match.held.manifest and match.revision
    before = match.held.manifest
    marked = before.but(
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
    work = _relabelling(match.held, before.but(status=run.status), run, run.tags)
    return replace(work, new_name=name, when_written=work.when_written | {"superseded": "kept"})


def _relabelling(held: Held, before: Manifest, run: Run, written: dict[str, str]) -> Plan:
    unconfirmed = before.writing or held.doubtful
    manifest = before.but(version=VERSION, writing=True, history=None if unconfirmed else before.history)
    remembered = Written(before.written_labels).updated(written)
    return Plan("unchanged", held, run, manifest, when_written={"written_labels": remembered})
