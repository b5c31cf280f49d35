"""Stage 7: carries out a plan, in the order that makes a kill at any moment harmless. Nothing else writes.

`apply` writes the manifest and the points, and has `uploads` send the files and assets. `entity_files` sends the files
of an entity. `locks` has the lock files by which pushes take turns.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...contract import Completes, CreatesTogether, Downloads, Exporter, Held, NewRun, Removes, Renames, Retracts
from ...errors import OutdatedError, PermanentError
from ...model import ABANDONED, INDEX, OWN_FILES, TEXTS, UNCUT, Asset, Index, Manifest, Note, counted, digest, listed
from ..notes import held_back_notes, remark, warning
from ..plan import Completion, Plan, Removal
from .uploads import Uploads

Progress = Callable[[str, int, int], None]
"""Hears the run's id and the points and bytes so far, and may raise to stop."""


class Applied(NamedTuple):
    held: Held
    notes: tuple[Note, ...] = ()
    error: PermanentError | None = None
    """The run is whole but for some files or assets."""
    held_back: tuple[Asset, ...] = ()


def apply(plan: Plan | Completion | Removal, exporter: Exporter, progress: Progress) -> Applied:
    """Carries out the plan. The caller holds the run's lock."""
    if isinstance(plan, Plan):
        return _write(plan, exporter, progress)
    if isinstance(plan, Completion):
        assert isinstance(exporter, Completes)
        exporter.complete(plan.held.id, plan.new)
    else:
        assert isinstance(exporter, Removes)
        exporter.remove_listed(plan.held.id, plan.files, plan.others)
    return Applied(plan.held)


def create_together(plans: Sequence[Plan], exporter: CreatesTogether) -> list[Held]:
    """For plans of new runs without files. The runs' locks are held."""
    runs = [NewRun(plan.run, plan.final_manifest, plan.new) for plan in plans]
    run_ids = exporter.create_together(runs)
    return [Held(run_id, new.run.name, new.manifest) for run_id, new in zip(run_ids, runs, strict=True)]


class TableRefused(OutdatedError):
    """Nothing was taken back, since the abandoned points could not be kept. The next attempt writes a fresh copy."""


def _retract(plan: Plan, run_id: str, exporter: Exporter) -> Index:
    """Returns the copy's index, which may have gained the table."""
    assert plan.retraction and isinstance(exporter, Retracts)
    uploads = Uploads(exporter, run_id, plan.contents.index, lambda _: None)
    exporter.update(
        run_id, plan.run.replace(params={}, tags={}, description=None, parent=None), plan.retraction.manifest
    )
    if plan.table:
        uploads.send([plan.table], after_a_kill=False)
        if cause := uploads.refused.get(ABANDONED):
            raise TableRefused(cause)
    exporter.retract(run_id, plan.retraction.points)
    return uploads.index


def _write(plan: Plan, exporter: Exporter, progress: Progress) -> Applied:
    index = plan.contents.index
    # The manifest says `writing` from here until the last call.
    if plan.held:
        run_id = plan.held.id
        if plan.retraction:
            index = _retract(plan, run_id, exporter)
        exporter.update(run_id, plan.run, plan.manifest)
    else:
        run_id = exporter.create(plan.run, plan.manifest)
    sent = copied = 0
    progress(run_id, sent, copied)
    for part in plan.new.chunks(exporter.limits.batch_points):
        exporter.append(run_id, part)
        sent += part.points
        progress(run_id, sent, copied)
    exporter.confirm(run_id, plan.new)

    def advance(more: int) -> None:
        nonlocal copied
        copied += more
        progress(run_id, sent, copied)

    manifest = plan.final_manifest
    uploads = Uploads(exporter, run_id, index, advance)
    assets = list(plan.contents.send)
    if plan.table and not plan.retraction:  # a retraction has sent it already
        assets.append(plan.table)
    if assets or plan.contents.rewrites_index:
        was_interrupted = bool(plan.held and plan.held.manifest and plan.held.manifest.writing)
        uploads.send(assets, after_a_kill=was_interrupted)
        manifest = _with_contents(manifest, plan, uploads, has_index=isinstance(exporter, Downloads))
    if uploads.refused or uploads.held_back or uploads.stale:
        manifest = manifest.replace(stamp=None)
    progress(run_id, sent, copied)
    name = (plan.held or plan.run).name
    if plan.new_name and isinstance(exporter, Renames):
        name = plan.new_name[: exporter.limits.max_run_name_length]
        exporter.rename(run_id, name)
    exporter.update(run_id, plan.run.replace(params={}), manifest)
    held_back = tuple(asset for asset, _ in uploads.held_back.values())
    held = Held(run_id, name, manifest)
    return Applied(held, _notes(uploads), _error(plan, uploads), held_back)


def _with_contents(manifest: Manifest, plan: Plan, uploads: Uploads, *, has_index: bool) -> Manifest:
    """The manifest says what the copy should hold, so that a copy which has lost its index can tell."""
    arrived = {file.name for file in plan.contents.send if file.is_own_file} - uploads.refused.keys()
    if TEXTS in arrived or (not manifest.texts and ("files", TEXTS, None, 0) in uploads.index):
        manifest = manifest.replace(texts=digest(plan.run.texts))
    manifest = manifest.replace(has_uncut=manifest.has_uncut or ("files", UNCUT, None, 0) in uploads.index)
    if has_index and INDEX not in uploads.refused:
        kinds = Counter(line.kind for line in uploads.index.values() if not (line.file in OWN_FILES or line.held_back))
        manifest = manifest.replace(assets=dict(kinds))
    return manifest


def _notes(uploads: Uploads) -> tuple[Note, ...]:
    notes = warning("masked_files", names=uploads.masked)
    notes += warning("shown_stale", names=uploads.stale)
    notes += held_back_notes({str(asset): cause for asset, cause in uploads.held_back.values()})
    notes += remark("assets_plain", uploads.plain.total(), counts=dict(+uploads.plain))
    notes += remark("assets_altered", uploads.altered.total(), counts=dict(+uploads.altered))
    for path in uploads.refused.keys() & OWN_FILES.keys():
        notes += warning("own_file_refused", path=path, cause=uploads.refused[path])
    return tuple(notes)


def _error(plan: Plan, uploads: Uploads) -> PermanentError | None:
    """None for our own files: a tracker's file store often needs other credentials, and curves should not wait."""
    refused = {name: cause for name, cause in uploads.refused.items() if name not in OWN_FILES}
    if len(refused) > 1 or not plan.sizes:
        refused.pop(INDEX, None)
    if not refused:
        return None
    cause = next(iter(refused.values()))
    if refused.keys() <= {asset.name for asset in plan.contents.send if asset.kind == "files"}:
        return PermanentError(
            f"All arrived but {counted(len(refused), 'file')}: {listed(refused)}. {cause} "
            "If the name is the cause, rename the file in the source."
        )
    return PermanentError(f"All arrived but {counted(len(refused), 'asset')}: {listed(refused)}. {cause}")
