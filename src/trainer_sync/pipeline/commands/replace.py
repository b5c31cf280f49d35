"""`--replace`: a push of a fresh copy, and then the removal of the old one.

The fresh copy's manifest names the old one, so that after a kill the same command knows which is which.
"""

from dataclasses import replace as changed
from typing import NamedTuple

from ...contract import Held, Removes
from ...errors import PermanentError
from ...model import ABANDONED, CHILD_RUNS, OWN_FILES, Entry, listed
from ...model.written import PARENT
from ..assemble.keys import select
from ..match import Match, Owner
from ..notes import warning
from ..plan.labels import was_written
from ..plan.relabelling import plan_nesting
from ..read import restore
from .abandoned import can_keep_table, table_of
from .push import push, push_group_parent, relabel
from .remove import RemovalCheck, check_removal, copies, delete, is_a_source, keep, refuse_without_ability
from .renew import inherit
from .source_memory import read_as_remembered
from .transfer import Transfer, locked, record_match, retrying

_CURVES = ("points", "scores", OWN_FILES[ABANDONED])


class _OldCopy(NamedTuple):
    transfer: Transfer
    """The transfer for the project that the copy is in."""
    held: Held
    match: Match


def replace(transfer: Transfer) -> None:
    refuse_without_ability(transfer)
    read_as_remembered(transfer)
    push_group_parent(transfer)
    children = _replace(transfer, may_nest=True)
    if children and transfer.held:
        # A child has a lock of its own, and taking it while holding the parent's could deadlock.
        for old_transfer, child in children:
            stored = restore(transfer.exporter.read(child.id))
            relabel(old_transfer, child, plan_nesting(child, stored, old_transfer.project, transfer.held.id))
        _replace(transfer, may_nest=False)


def _replace(transfer: Transfer, *, may_nest: bool) -> list[tuple[Transfer, Held]]:
    """One lock covers it all, so two at once leave one copy. Returns our copies that still hang on the old one."""
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt, locked(transfer):
                children = _push_and_remove(transfer, may_nest)
    return children


def _push_and_remove(transfer: Transfer, may_nest: bool) -> list[tuple[Transfer, Held]]:
    result = transfer.result
    options = transfer.options
    old, transfer.ignored = _find_old(transfer)
    if not old:
        push(transfer)
        return []
    if is_a_source(transfer, old.held):
        record_match(old.transfer, old.held, owned=False)
        result.outcome = "kept"
        result.notes += warning("is_a_source", name=old.held.name)
        return []
    check = check_removal(old.transfer, old.match)
    children = _take_our_children(old, check) if may_nest else []
    inherit(transfer, old.held, check)
    _take_over_table(transfer, old, check)
    if check.forbids_removal(force=options.force):
        record_match(old.transfer, old.held, owned=False)
        keep(transfer, check)
        return []

    transfer.destination.owners.setdefault(old.held.id, Owner.of(transfer.run))
    transfer.replaces = old.transfer.project, old.held
    push(transfer)
    if any(note.kind in ("own_file_refused", "own_files_unchecked", "files_changed") for note in result.notes):
        raise PermanentError(f"The fresh copy of {old.held.name} is not whole, so the old one stays. Try again.")
    if children and not options.dry_run:
        result.outcome = "failed"  # until the old copy is gone
        return children
    with locked(old.transfer):
        if not options.dry_run:  # the push may have taken hours, in which people have gone on using the old copy
            check = _check_again(old, transfer)
        if check.forbids_removal(force=options.force):
            keep(transfer, check)
        else:
            delete(old.transfer, check)
            result.outcome = "replaced"
            result.entries = check.entries
    return []


def _check_again(old: _OldCopy, transfer: Transfer) -> RemovalCheck:
    """Abandoned points that the source lacks are safe only if the fresh copy's table turns out to have them."""
    run = old.transfer.run
    kept = (*select(run.whole, run.keys)[0].abandoned, *(table_of(transfer, transfer.held) if transfer.held else ()))
    old.transfer.run = changed(run, chosen=run.chosen.replace(abandoned=kept))
    for match in copies(old.transfer):
        if match.held and match.held.id == old.held.id:
            return check_removal(old.transfer, match)
    raise PermanentError(f"Another push has changed {old.held.name}. Let it finish, and try again.")


def _take_over_table(transfer: Transfer, old: _OldCopy, check: RemovalCheck) -> None:
    """Abandoned points go on to the fresh copy, unless it names its metrics otherwise."""
    run = transfer.run
    manifest = old.held.manifest
    revision = old.match.revision
    attempts = (*check.ledger.run.abandoned, *(revision.abandoned if revision else ()))
    if attempts and manifest and manifest.options == run.keys and can_keep_table(transfer.exporter):
        transfer.run = changed(run, chosen=run.chosen.replace(abandoned=(*attempts, *run.chosen.abandoned)))
        old.transfer.run = transfer.run
        check.entries = [entry for entry in check.entries if entry.kind not in _CURVES]
        check.entries += [entry for entry in check_removal(old.transfer, old.match).entries if entry.kind in _CURVES]


def _take_our_children(old: _OldCopy, check: RemovalCheck) -> list[tuple[Transfer, Held]]:
    """Takes out of the check the children that a push has nested under the old copy, which can move to the fresh."""
    children = []
    rest = list[Entry]()
    for entry in check.entries:
        child = old.transfer.catalog.get(entry.key) if entry.kind == CHILD_RUNS else None
        if child and child.manifest and (child.manifest.writing or was_written(child.manifest, PARENT, old.held.id)):
            children.append((old.transfer, child))
        else:
            rest.append(entry)
    check.entries = rest
    return children


def _copies_in(transfer: Transfer, project: str | None) -> list[_OldCopy]:
    old_transfer = transfer.in_project(project)
    old_transfer.is_attempting = False
    return [_OldCopy(old_transfer, match.held, match) for match in copies(old_transfer) if match.held]


def _find_old(transfer: Transfer) -> tuple[_OldCopy | None, set[str]]:
    """The copy to replace: one that a killed `--replace` has left, else one here, else one in another project.

    Also the copies that the push must pass over, so that it makes a fresh one.
    """
    here = _copies_in(transfer, transfer.project)
    ids = {old.held.id for old in here}
    owners = transfer.destination.owners
    if any(owners[id].task is not transfer.run.task for id in ids & owners.keys()):
        return None, set()  # another folder of this push has the same run
    for fresh in here:
        if old := _left_by_a_kill(transfer, fresh, here):
            return old, ids - {fresh.held.id}
    if here:
        return here[0], ids
    return _copy_in_another_project(transfer), ids


def _left_by_a_kill(transfer: Transfer, fresh: _OldCopy, here: list[_OldCopy]) -> _OldCopy | None:
    """The copy that `fresh` was written to replace, if that is still there."""
    manifest = fresh.held.manifest
    if not (manifest and manifest.replaces and manifest.options == transfer.run.keys):
        return None
    project, old_id = manifest.replaces
    candidates = here if project == transfer.project else _copies_in(transfer, project)
    for old in candidates:
        if old.held.id == old_id and old.held.manifest and old.held.manifest.generation < manifest.generation:
            return old
    return None


def _copy_in_another_project(transfer: Transfer) -> _OldCopy | None:
    exporter = transfer.exporter
    if not (isinstance(exporter, Removes) and exporter.limits.projects):
        return None
    elsewhere = []
    for project in exporter.projects():
        if project != transfer.project:
            elsewhere += [old for old in _copies_in(transfer, project) if not is_a_source(transfer, old.held)][:1]
    if len(elsewhere) > 1:
        raise PermanentError(
            f"Several projects have a copy: {listed(old.transfer.project for old in elsewhere)}. "
            "Push without --replace, and then `trainer-sync remove --project NAME` those that should go."
        )
    return next(iter(elsewhere), None)
