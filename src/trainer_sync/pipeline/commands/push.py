"""`push`: takes an assembled run through match, plan and apply."""

import time
from dataclasses import replace

from ...contract import Held, Renames, Retracts, Wanted
from ...errors import PermanentError, unless_temporary
from ...model import TEXTS, Asset, Note, Run, listed
from ..assemble.keys import refuse_trainer_keys
from ..match import Match
from ..match.contents import Changes, changes, with_a_place
from ..match.matcher import refuse_incomplete_source
from ..notes import from_plugin, remark, warning
from ..plan import Plan, Target, plan
from ..plan.fitting import own_files
from ..plan.labels import changed_labels
from ..plan.links import Linking, with_links
from ..plan.points import count_points
from ..plan.relabelling import plan_closing, with_its_name, with_its_tree
from ..read.copy import CopyContents
from ..read.links import links_as_written
from ..report import Result
from ..report.entries import left_behind
from .abandoned import can_keep_table, table_to_send
from .live import mention_live_run, use_live_run
from .source_memory import read_as_remembered
from .stamps import with_stamp
from .transfer import (
    Transfer,
    contents_of,
    find_match,
    find_present_match,
    locked,
    record_match,
    retrying,
    superseded_copies,
    write,
)

_LONGEST_WAIT_FOR_A_POINT_S = 86_400


def push(transfer: Transfer) -> None:
    """Bring one run's copy up to date. A retry is a new push, so a lost reply and a kill are one case."""
    if group_write := transfer.destination.group_writes.pop(transfer.run.manifest.key, None):
        transfer.writes.append(group_write.plan)  # that was the first attempt
        if group_write.held:
            _report(transfer, group_write.plan, group_write.held)
            return
    read_as_remembered(transfer)
    run = transfer.run
    result = transfer.result
    if is_empty(transfer):
        result.outcome = "skipped"
        result.notes += remark("empty")
        return
    refuse_trainer_keys(run.whole, run.keys)
    result.points = count_points(run.chosen, transfer.exporter.limits)
    push_group_parent(transfer)
    if use_live_run(transfer):
        return

    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt:
                work = _plan_if_up_to_date(transfer)
                if work and work.held:
                    held = work.held
                else:
                    with locked(transfer):
                        work, held = _bring_up_to_date(transfer)
    assert work
    work = transfer.writes[0] if transfer.writes else work  # later attempts only sent the rest
    _report(transfer, work, held)


def _report(transfer: Transfer, work: Plan, held: Held) -> None:
    result = transfer.result
    result.points = count_points(transfer.run.chosen, transfer.exporter.limits)
    work = work.without(transfer.held_back)
    result.outcome = work.outcome
    result.sent = work.points
    result.assets = work.sizes
    result.notes += work.notes
    record_match(transfer, held, owned=True)
    if held.manifest:
        result.links = links_as_written(held.manifest, result.linked_ids)
    if result.outcome == "created":
        mention_live_run(transfer)
    result.notes += from_plugin([transfer.exporter.note])


def _bring_up_to_date(transfer: Transfer) -> tuple[Plan, Held]:
    """Matches, plans and applies. The run is locked."""
    match = find_present_match(transfer)
    _refuse_own_damage(transfer, match)
    refuse_incomplete_source(transfer.run, match, replaces=bool(transfer.replaces))
    if not (_needs_fresh_copy(transfer, match) or _pending_old_copies(transfer)):
        work = plan_write(transfer, match)
        return work, _apply(transfer, work)
    return _write_fresh_copy(transfer, match)


def _write_fresh_copy(transfer: Transfer, match: Match) -> tuple[Plan, Held]:
    """Writes a new copy in place of old ones whose points cannot be taken back, and then retires those."""
    from . import renew

    if _needs_fresh_copy(transfer, match):
        renew.set_aside(transfer, match)
        match = Match(
            "new", notes=[note for note in match.notes if note.kind.startswith(("resumed", "from_", "read_otherwise"))]
        )
    old_copies = _pending_old_copies(transfer)
    for old in old_copies:
        renew.take_over_from(transfer, old)
    work = plan_write(transfer, match if match.copy or match.kind == "new" else Match("new"))
    work.outcome = "extended"
    held = _apply(transfer, work)
    for old in old_copies:
        renew.retire(transfer, old, held)
    return work, held


def _refuse_own_damage(transfer: Transfer, match: Match) -> None:
    """A destination that spoils what it is sent would get a further copy at each attempt."""
    is_just_written = match.held is not None and match.held.id == transfer.result.run_id
    if is_just_written and (match.kind == "diverged" or _needs_fresh_copy(transfer, match)):
        raise PermanentError(
            f"{transfer.exporter.location} holds other points than were just sent, in {listed(match.diff.conflicts)}. "
            "`trainer-sync verify` lists them."
        )


def _needs_fresh_copy(transfer: Transfer, match: Match) -> bool:
    """Whether the copy has wrong points that this destination cannot take back in place."""
    exporter = transfer.exporter
    revision = match.revision
    if not (revision and revision.is_needed and match.held and match.held.manifest):
        return False
    if match.held.manifest.options != transfer.run.keys or transfer.catalog.run_id(match.held) is None:
        return False
    has_room = not revision.abandoned or (can_keep_table(exporter) and not transfer.is_table_refused)
    return not (isinstance(exporter, Retracts) and has_room)


def _pending_old_copies(transfer: Transfer) -> list[Held]:
    """The old copies that wait for a fresh one to be whole."""
    run = transfer.run
    pending = superseded_copies(transfer, "pending")
    if pending and not run.is_latest:  # it may be the latest run's, if that begins alike
        others = transfer.context.reload(run.task) or []
        if not run.is_log or sum(other.manifest.fingerprint == run.manifest.fingerprint for other in others) > 1:
            return []
    return [held for held in pending if held.manifest and held.manifest.options == run.keys]


def _awaits_first_point(run: Run) -> bool:
    """Whether a tracker's run has only just begun. The Trainer's callbacks log its arguments first."""
    is_record = bool(run.id) and not run.manifest and "output_dir" in run.params
    is_recent = time.time() - (run.start_ms or 0) / 1000 < _LONGEST_WAIT_FOR_A_POINT_S
    return is_record and is_recent and run.status in ("running", "incomplete")


def is_empty(transfer: Transfer) -> bool:
    """Whether the run has nothing that this command would carry."""
    run = transfer.run.whole
    if len(run.history) or run.scores or run.texts or run.has_children or transfer.replaces:
        return False
    takes_all = transfer.options.all or ("files" in transfer.kinds and not transfer.options.names_kinds)
    # A run of a job's arguments alone could not be recognised as that job later. `verify` still misses them.
    if _awaits_first_point(run) and transfer.context.verb != "verify":
        return True
    if run.params or (takes_all and (run.description or run.tags)):
        return False
    return not contents_of(transfer, transfer.kinds).assets


def push_group_parent(transfer: Transfer) -> None:
    """Creates the parent that stands for the run's group, in a destination where runs nest."""
    run = transfer.run
    catalog = transfer.catalog
    if transfer.exporter.limits.parents and run.group and catalog.needs_group(run, run.group):
        parent = Result(run.group.whole.name, "", transfer.result.destination)
        push(replace(Transfer.of(run.group, transfer.destination, transfer.context, parent), given_tags=frozenset()))
        transfer.result.notes += remark("group_made", parent.outcome == "created", name=parent.name)


def _plan_if_up_to_date(transfer: Transfer) -> Plan | None:
    """The plan, if it has nothing to write. Most runs of a repeated push are such, and need no lock."""
    if transfer.writes or not transfer.catalog.seems_to_hold(transfer.run) or _pending_old_copies(transfer):
        return None
    work = plan_write(transfer, find_match(transfer))
    return None if work.writes else work


def plan_write(transfer: Transfer, match: Match) -> Plan:
    """Plans the run's write, after reading what that needs from the copy: edited labels, and the index of files."""
    run = transfer.run
    exporter = transfer.exporter
    parent = transfer.catalog.parent_of(run, is_new=not match.copy) if exporter.limits.parents else run.whole.parent
    # A label that the source has changed may have been edited in the copy too, which only reading it shows.
    before = match.copy.manifest if match.copy and not match.stored else None
    if before and (transfer.settled_ids or changed_labels(run.chosen.replace(parent=parent), before, exporter.limits)):
        match = find_match(transfer, by_content=True)
    is_its_own = transfer.project in (run.whole.project, f"{run.whole.entity}/{run.whole.project}")
    former = None if transfer.options.project or is_its_own else run.whole.project
    target = Target(
        exporter.location,
        exporter.limits,
        transfer.project,
        former,
        parent,
        transfer.given_tags,
        transfer.options.no_mask,
    )
    contents = _contents_to_send(transfer, match)
    work = plan(run, match, contents, target, table_to_send(transfer, match, contents))
    if transfer.replaces:
        project, old = transfer.replaces
        generation = old.manifest.generation + 1 if old.manifest else 1
        origins = (*(old.manifest.former_origins if old.manifest else ()), *work.manifest.former_origins)
        work.manifest = work.manifest.replace(
            replaces=(project, old.id), generation=generation, former_origins=tuple(dict.fromkeys(origins))
        )
    return with_stamp(transfer, match, _with_source_names(transfer, match, _with_links(transfer, match, work)))


def _with_links(transfer: Transfer, match: Match, work: Plan) -> Plan:
    if match.kind == "original":
        return work
    stored_texts = transfer.stored_texts.get(match.copy.id) if match.copy and match.stored else None
    linking = Linking(transfer.result.linked_ids, transfer.settled_ids, stored_texts)
    return with_links(work, transfer.run.chosen, linking, transfer.exporter.limits)


def _with_source_names(transfer: Transfer, match: Match, work: Plan) -> Plan:
    """Adds what lets a later push follow the run when it, its folder or its project is renamed."""
    task = transfer.run.task
    exporter = transfer.exporter
    if not task.source or match.kind == "original":
        return work
    copied = transfer.run.whole.manifest
    listed_id = task.listed_id or (copied.listed_id if copied else None)  # not every listing has the manifest
    if listed_id and not transfer.options.project:
        work = replace(work, manifest=work.manifest.replace(listed_id=listed_id))
    if task.item.origin:
        work = with_its_tree(work, match, task)
    if task.item.id and task.item.named and not (transfer.options.name or task.earlier):
        return with_its_name(work, match, exporter.limits, can_rename=isinstance(exporter, Renames))
    return work


def _contents_to_send(transfer: Transfer, match: Match) -> Changes:
    exporter = transfer.exporter
    copy = match.copy
    if match.kind == "original":
        return Changes()
    # A dry run has counted the source's files with the run's first copy.
    is_planned = copy is not None and copy.id in transfer.catalog.planned
    contents = contents_of(transfer, frozenset() if is_planned else transfer.kinds)
    run = transfer.run.chosen
    if transfer.given_tags:  # `verify` makes the same files from the source alone
        run = run.replace(tags={name: value for name, value in run.tags.items() if name not in transfer.given_tags})
    assets, unplaced = with_a_place([*contents.assets, *own_files(run, exporter.limits)], exporter)
    notes = contents.notes + left_behind(contents.others, unplaced, counted=transfer.run.task.kinds <= {"files"})
    notes += remark("texts_kept", any(asset.name == TEXTS for asset in assets))
    if not (copy and assets) or is_planned:
        return Changes([] if is_planned else assets, notes=notes)
    return _changes(transfer, assets, copy, match, notes)


def _changes(transfer: Transfer, assets: list[Asset], copy: Held, match: Match, notes: list[Note]) -> Changes:
    try:
        result = changes(assets, CopyContents(transfer.exporter, copy.id), match)
    except Exception as error:
        if not all(asset.is_own_file for asset in assets):
            raise
        # A tracker's file store often needs other credentials, and the curves should not wait for those.
        cause = unless_temporary(error, transfer.exporter.location)
        result = Changes(
            notes=warning("own_files_unchecked", names=[own_file.name for own_file in assets], cause=str(cause))
        )
    return replace(result, notes=notes + result.notes)


def _apply(transfer: Transfer, work: Plan) -> Held:
    catalog = transfer.catalog
    if work.held and not work.writes:
        return work.held
    if transfer.options.dry_run:
        return catalog.add_planned(work.held, work.run.name, work.final_manifest, transfer.run)
    transfer.context.observer.about_to_copy(transfer.result, work.bytes)
    transfer.writes.append(work)
    held = write(transfer, work, is_first_run=catalog.empty)
    catalog.add(held)
    return held


def close_abandoned(transfer: Transfer) -> None:
    """Marks as incomplete the copies from this folder that a killed follower has left `running`."""
    run = transfer.run
    result = transfer.result
    destination = transfer.destination
    # Two live jobs that share a folder must not end each other's run at every push.
    is_followed = run.whole.status == "running" and result.outcome not in ("created", "forked")
    if run.whole.manifest or result.outcome == "skipped" or is_followed:
        return
    for held in transfer.catalog.running(run):
        if held.manifest and held.id not in destination.owners:
            if not transfer.options.dry_run:
                relabel(transfer, held, plan_closing(held, held.manifest, transfer.project))
            result.notes += remark("closed", name=held.name)


def relabel(transfer: Transfer, held: Held, work: Plan) -> None:
    """Write to another of our copies than the run's own, unless another writer has changed it since it was listed."""
    destination = transfer.destination
    manifest = work.manifest
    wanted = Wanted(project=transfer.project, fingerprint=manifest.fingerprint, key=manifest.key, candidates=[held])
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt, destination.locked(wanted):
                destination.refresh(wanted)
                now = transfer.catalog.get(held.id)
                if now and now.manifest in (held.manifest, manifest):
                    transfer.catalog.add(write(transfer, work))
