"""Stamps spare a repeated push from reading the runs that have not changed.

`with_stamp` gives a copy the stamp of its source. The next push asks `unchanged_copy` before it reads the task.
"""

import logging
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...contract import Held
from ...model import OWN_FILES, Index, Manifest, Note, Stamp
from ...model.written import PARENT
from ...options import Options
from ..assemble.filters import last_activity_ms
from ..discover import Task, matches
from ..match import Match, Owner
from ..match.catalog import Catalog
from ..match.contents import REREAD_BYTES, has_lost_files
from ..notes import from_plugin, remark, warning
from ..plan import Plan
from ..plan.labels import was_written
from ..read.contents import fetch, file_at
from ..read.copy import CopyContents
from ..report import Result
from .destination import Destination
from .load import Context
from .transfer import Transfer, listed_project

log = logging.getLogger("trainer_sync")


def unchanged_copy(task: Task, destination: Destination, context: Context) -> Held | None:
    """The copy that was made of the task as it is now, and is still whole. On any doubt the run is read."""
    options = context.options
    is_named = not options.match or matches(task.item.name, options.match)
    if task.stamp is None or options.reread or options.where or not is_named:
        return None
    try:
        catalog = destination.catalog(listed_project(task, destination, options))
        held = catalog.with_stamp(str(task.stamp.state))
        if held and _is_settled(held, catalog, destination) and _has_its_files(held, task, destination, context):
            return held
    except Exception:  # the push meets it again, and reports it
        log.debug("The stamp of %s cannot be checked", task.item.label, exc_info=True)
    return None


def _is_settled(held: Held, catalog: Catalog, destination: Destination) -> bool:
    manifest = held.manifest
    assert manifest and manifest.stamp
    if held.may_be_damaged or not manifest.history or manifest.is_newer or held.id in destination.owners:
        return False
    if manifest.log_folders or manifest.has_abandoned:  # only the run can tell whether those logs and that table fit
        return False
    for other in catalog.with_origin(manifest.origin):
        assert other.manifest
        is_twin = other.id != held.id and other.manifest.history == manifest.history
        if is_twin or _is_unfinished(other.manifest):
            return False
    if manifest.stamp.parent and destination.exporter.limits.parents:
        parent = catalog.id_of_parent(manifest.stamp.parent)
        return parent is not None and was_written(manifest, PARENT, parent)
    return True


def _is_unfinished(copy: Manifest) -> bool:
    return copy.writing or copy.status == "running" or copy.superseded == "pending"


def _has_its_files(held: Held, task: Task, destination: Destination, context: Context) -> bool:
    manifest = held.manifest
    assert manifest
    if not (manifest.assets or manifest.texts or manifest.has_uncut):
        return not (task.stamp and task.stamp.unsure_files)
    copy = CopyContents(destination.exporter, held.id)
    indexed = sum(line.file not in OWN_FILES for line in copy.index.values())
    if not copy.index or indexed < sum(manifest.assets.values()) or has_lost_files(copy):
        return False
    return _have_their_contents(task, copy.index, context)


def _have_their_contents(task: Task, index: Index, context: Context) -> bool:
    """Whether the small files, of which the source's listing cannot show a change, are as indexed."""
    assert task.stamp
    for path, size in task.stamp.unsure_files.items():
        line = index.get(("files", path, None, 0))
        if line is None or size > REREAD_BYTES:
            continue
        file = file_at(context.sources[task.source], task.item, path, masks=not context.options.no_mask)
        with tempfile.TemporaryDirectory() as folder:
            if fetch(file, Path(folder)).sha256 != line.sha256:
                return False
    return True


def is_chosen(manifest: Manifest, options: Options) -> bool:
    """Whether `--status` and `--since` choose the run, going by its copy's manifest."""
    assert manifest.stamp
    if options.status and manifest.status not in options.statuses:
        return False
    return not options.since or manifest.stamp.active_ms >= options.since.timestamp() * 1000


def _stamped(held: Held) -> tuple[Manifest, Stamp]:
    assert held.manifest and held.manifest.stamp
    return held.manifest, held.manifest.stamp


def claim(task: Task, held: Held, destination: Destination) -> None:
    """Makes the task the copy's owner, so that no other run of the command takes it."""
    destination.owners[held.id] = Owner(task, 0, _stamped(held)[0])


def unchanged_result(task: Task, held: Held, destination: Destination, options: Options) -> Result:
    exporter = destination.exporter
    manifest, stamp = _stamped(held)
    project = listed_project(task, destination, options)
    notes = from_plugin([*task.notes, exporter.note]) + remark("not_read")
    notes += warning("not_carried", sum(stamp.not_carried.values()), counts=stamp.not_carried)
    return Result(
        held.name,
        task.item.label,
        exporter.location,
        notes,
        task.location,
        project=project if exporter.limits.projects else None,
        run_id=held.id,
        url=exporter.url(project, held.id),
        outcome="unchanged",
        points=stamp.points,
        source_id=task.item.id,
        fingerprint=manifest.fingerprint,
        digests=manifest.digests,
    )


# Giving a copy its stamp


def _lasting_warnings(transfer: Transfer, match: Match, work: Plan) -> list[Note]:
    """The warnings that the next push would give again, and could not take from the listing."""
    passing = {*transfer.run.task.notes, transfer.exporter.note, *(() if match.copy else match.notes)}
    warnings = (note for note in (*transfer.result.notes, *work.notes) if note.level == "warning")
    return [note for note in warnings if note not in passing and note.kind != "times_moved"]


def _stamp(transfer: Transfer, match: Match, work: Plan) -> Stamp | None:
    run = transfer.run
    task = transfer.run.task
    if run is not transfer.stamped_run or task.stamp is None or run.whole.status == "running":
        return None
    is_its_copy = match.kind not in ("ahead", "original") and match.is_followed
    if not is_its_copy or (work.manifest.origin, work.manifest.status) != (run.manifest.origin, run.whole.status):
        return None
    if transfer.project != listed_project(task, transfer.destination, transfer.options):
        return None  # nobody would look for it there
    not_carried = Counter[str]()
    for note in _lasting_warnings(transfer, match, work):
        if note.kind != "not_carried":
            return None
        not_carried.update(note.facts["counts"])
    return Stamp(
        source=str(task.stamp.state),
        points=transfer.result.points,
        active_ms=last_activity_ms(run.whole),
        parent=run.whole.parent,
        not_carried=dict(not_carried),
        may_be_fragment=transfer.may_be_fragment,
    )


def with_stamp(transfer: Transfer, match: Match, work: Plan) -> Plan:
    """The plan with the source's stamp, if the next push of the same source would have nothing to do or to warn of."""
    stamp = _stamp(transfer, match, work)
    if stamp is None:
        return work
    before = work.held.manifest.stamp if work.held and work.held.manifest else None
    return replace(work, stamp=stamp, writes=work.writes or before is None or before.source != stamp.source)
