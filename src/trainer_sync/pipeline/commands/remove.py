"""`remove`: a copy goes only if its ledger minus its source's is empty."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...contract import Exporter, Held, Item, Removes
from ...errors import PermanentError
from ...model import CHILD_RUNS, KINDS, PROJECT_TAG, Asset, Entry, Fate, Manifest, Run
from ...model.ledger import DIFFERENT, SAME_FILE
from ...model.run import EARLIER_PARAM_TAG, FORK_TAGS
from ...model.written import DESCRIPTION, NAME, PARENT, Written
from ..discover import Task
from ..ledger import Ledger
from ..ledger.sides import copy_ledger, may_be_retimed, other_entries, recognise_unindexed, source_ledger
from ..match import Match
from ..match.forms import goes_on
from ..notes import remark, warning
from ..plan import Removal
from ..plan.labels import SUPERSEDED, is_derived, was_written
from ..read.contents import file_at
from ..read.copy import CopyContents
from ..read.joined import set_apart
from ..read.scratch import Scratch, two_scratch_folders
from ..report.entries import copy_only_notes
from .source_memory import read_as_remembered
from .transfer import (
    Transfer,
    contents_of,
    find_present_match,
    locked,
    match_superseded,
    record_match,
    retrying,
    superseded_copies,
    wanted,
    write,
)

_BOOKKEEPING = (EARLIER_PARAM_TAG, PROJECT_TAG, *FORK_TAGS)
_SHORTEST_RANDOM_ID = 8
_MOST_NAMESAKES = 5


@dataclass
class RemovalCheck:
    """What removing a copy would lose: its ledger minus its source's."""

    removal: Removal
    ledger: Ledger
    entries: list[Entry]

    @property
    def copy_only(self) -> list[Entry]:
        """What would be lost with the copy."""
        return [entry for entry in self.entries if not entry.is_copied]

    def forbids_removal(self, *, force: bool) -> bool:
        """Whether the copy must stay. Not even `--force` deletes a file that is the source's too."""
        return any(not force or entry.cause == SAME_FILE for entry in self.copy_only)


def remove(transfer: Transfer) -> None:
    """Remove our copies of one run. Other key options, or two machines, may have made several."""
    read_as_remembered(transfer)
    result = transfer.result
    # Remarks on how the run was read would bury the list of what goes.
    result.notes = [note for note in result.notes if note.level == "warning" and note.kind != "not_carried"]
    refuse_without_ability(transfer)
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt:
                transfer.destination.look_up(wanted(transfer))
                if transfer.catalog.candidates(transfer.run):  # a lock may make the project
                    with locked(transfer):
                        _remove_all(transfer)
    if result.outcome not in ("kept", "removed"):
        result.outcome = "missing"
        result.notes += remark("no_copy_here", bool(result.project), project=result.project)


def _remove_all(transfer: Transfer) -> None:
    """A copy and the old ones that it has superseded go together or not at all."""
    old = list(_superseded(transfer))
    checked = [(match, _check_if_removable(transfer, match)) for match in (*old, *copies(transfer))]
    is_any_kept = any(check is None for _, check in checked)
    result = transfer.result
    for match, check in checked:
        if check and not (old and is_any_kept):
            delete(transfer, check)
            if not is_any_kept and match.held:
                record_match(transfer, match.held, owned=False)
                result.outcome = "removed"
                result.url = None
                result.entries = check.entries


def _check_if_removable(transfer: Transfer, match: Match) -> RemovalCheck | None:
    """The check, if the copy may go. Otherwise the copy is reported as kept."""
    assert match.held
    check = None if is_a_source(transfer, match.held) else check_removal(transfer, match)
    if check and not check.forbids_removal(force=transfer.options.force):
        return check
    if transfer.result.outcome != "kept":
        record_match(transfer, match.held, owned=False)
    if check:
        keep(transfer, check)
    else:
        transfer.result.outcome = "kept"
        transfer.result.notes += warning("is_a_source", name=match.held.name)
    return None


def refuse_without_ability(transfer: Transfer) -> None:
    if not isinstance(transfer.exporter, Removes):
        raise PermanentError(f"{transfer.exporter.location} cannot remove runs. Delete them there.")


def copies(transfer: Transfer) -> Iterator[Match]:
    """Our copies of the run in the project, as read back."""
    search = transfer.in_project(transfer.project)
    ours = transfer.run.manifest
    has_its_own = False
    while (match := find_present_match(search, by_content=True)).held:
        manifest = match.held.manifest
        # A run that this one would fork from is another job, unless it is our copy and somebody has changed it.
        is_edited = match.diff.conflicts and manifest and manifest.history == transfer.run.manifest.history
        if not (match.copy or is_edited):
            return
        search.ignored.add(match.held.id)
        # A sibling that was copied from this folder, and trained on, agrees with it too.
        is_its_own = manifest is not None and (manifest.origin == ours.origin or manifest.history == ours.history)
        has_its_own |= is_its_own
        if (is_its_own or not has_its_own) and not _is_of_another_project(transfer, match):
            yield match


def _superseded(transfer: Transfer) -> Iterator[Match]:
    for held in superseded_copies(transfer, "pending", "kept"):
        match = match_superseded(transfer, held)
        if not _is_of_another_project(transfer, match):
            yield match


def _is_of_another_project(transfer: Transfer, match: Match) -> bool:
    """A destination without projects lists the same runs for each, and only remembers which one a run was sent to."""
    is_named = transfer.context.verb == "remove" and transfer.options.project and not transfer.exporter.limits.projects
    return bool(is_named and match.stored and match.stored.project != transfer.project)


def is_a_source(transfer: Transfer, held: Held) -> bool:
    """Whether the copy is itself among the command's sources, has one inside it, or has what one links to."""
    exporter = transfer.exporter
    items = transfer.context.items
    read = transfer.run.whole.manifest
    if (exporter.address, held.id) in items.ids:
        return True
    if exporter.folder and (exporter.folder / held.id).resolve() in items.folders:
        return True
    if any(_lies_in(target, held, exporter) for target in _linked_to(transfer.run.task.item)):
        return True
    if not (read and held.manifest):
        return False
    if read.copy_id or held.manifest.copy_id:
        return read.copy_id == held.manifest.copy_id
    # Before version 3 a copy had no id of ours. The tracker's tells, unless it is only the name of a folder.
    return transfer.run.task.item.id == held.id and not (exporter.folder and (exporter.folder / held.id).is_dir())


def _linked_to(item: Item) -> Iterator[Path]:
    """What the links among a source's files lead to."""
    for path in item.paths:
        for folder, folders, files in os.walk(path):
            for name in folders + files:
                link = Path(folder, name)
                if link.is_symlink():
                    yield link.resolve()


def _lies_in(path: Path, held: Held, exporter: Exporter) -> bool:
    """A run's folder is its id, or has a random id in its name."""
    if exporter.folder and (exporter.folder / held.id).is_dir():
        return path.is_relative_to((exporter.folder / held.id).resolve())
    return len(held.id) >= _SHORTEST_RANDOM_ID and any(part.endswith(held.id) for part in path.parts)


def check_removal(transfer: Transfer, match: Match) -> RemovalCheck:
    held = match.held
    stored = match.stored
    limits = transfer.exporter.limits
    assert held and held.manifest and stored
    manifest = held.manifest
    contents = CopyContents(transfer.exporter, held.id)
    copy = copy_ledger(stored, contents)
    others = other_entries(transfer.exporter, held.id)
    copy.others += [
        entry for entry in others if not (entry.kind == CHILD_RUNS and entry.key in transfer.destination.removed)
    ]

    run = transfer.run.under(manifest.options)
    kinds = frozenset(KINDS if copy.assets else ())
    source = source_ledger(run, contents_of(transfer, kinds, with_project=True), limits)
    source.may_be_retimed = may_be_retimed(transfer.run, manifest)
    # A tracker may have flattened a param that the source has whole, or the other way round.
    source.run = source.run.replace(params=run.params | source.run.params)
    recognise_unindexed(copy, contents, source, was_interrupted=manifest.writing)
    _find_moved_files(transfer, copy, contents, source)
    _forget_displaced(copy, source, transfer.run.task)
    entries = [
        _excused(entry, run, manifest, is_newer=not (match.is_snapshot or match.kind == "ahead"))
        for entry in copy.minus(source)
    ]
    entries += _edits(held, stored, manifest, has_parents=limits.parents)
    return RemovalCheck(Removal(held, list(contents.files), others), copy, entries)


def _find_moved_files(transfer: Transfer, copy: Ledger, contents: CopyContents, source: Ledger) -> None:
    """A push carries a checkpoint's files only while it is the newest. The source may have them, or later ones."""
    task = transfer.run.task
    masks = not transfer.options.no_mask
    namesakes: dict[str, list[Asset]] = {}
    for file in source.assets.values():
        namesakes.setdefault(file.name.rpartition("/")[2], []).append(file)
    with two_scratch_folders() as scratch:
        for identity, file in copy.assets.items():
            if file.kind != "files" or identity not in contents.index or identity in source.assets:
                continue
            in_place = file_at(transfer.context.sources[task.source], task.item, file.name, masks=masks)
            for other in (in_place, *namesakes.get(file.name.rpartition("/")[2], ())[:_MOST_NAMESAKES]):
                with suppress(Exception):  # the file then counts as missing
                    if goes_on(file, copy.fetch(file, scratch[0].empty()), source.fetch(other, scratch[1].empty())):
                        source.parts.setdefault(identity, other)
                        break


def _excused(entry: Entry, source: Run, manifest: Manifest, *, is_newer: bool) -> Entry:
    """What a push has made up itself, or the source's newer version has replaced, is no loss."""
    is_replaced = is_newer and entry.cause == DIFFERENT
    if entry.kind == "status":
        is_ours = True
    elif entry.kind == "tags" and not entry.is_copied:
        is_ours = entry.name.startswith(_BOOKKEEPING) or (
            was_written(manifest, entry.name, entry.key)
            and (is_replaced or is_derived(entry.name, source) or is_given(entry.name, source, manifest))
        )
    elif entry.kind == "description" and is_replaced:
        is_ours = was_written(manifest, DESCRIPTION, entry.key)
    elif entry.kind == "params" and manifest.superseded and entry.cause == DIFFERENT:
        is_ours = _is_earlier_value(entry, manifest)
    else:
        is_ours = entry.kind == "params" and manifest.version < 3 and entry.name in manifest.kept_params
    return replace(entry, fate=Fate.COPIED, cause="") if is_ours else entry


def _is_earlier_value(param: Entry, manifest: Manifest) -> bool:
    """Whether a push wrote it, and the source has changed it since. The fresh copy keeps it in a tag."""
    return manifest.written_params is None or Written(manifest.written_params).has(param.name, param.key)


def is_given(name: str, source: Run, manifest: Manifest) -> bool:
    """Whether `--tag` made the tag. Before version 3 that is sure only where the source has no tags of its own."""
    return name in manifest.given_tags or (not source.id and not Written(manifest.written_labels).knows(name))


def _edits(held: Held, stored: Run, manifest: Manifest, *, has_parents: bool) -> list[Entry]:
    """A name and a parent's id are the destination's own, so only the manifest tells whether they are still ours."""
    entries = []
    name = held.name.removesuffix(SUPERSEDED) if manifest.superseded else held.name
    if Written(manifest.written_labels).knows(NAME) and not was_written(manifest, NAME, name):
        entries.append(Entry("name", held.name, "somebody has renamed the copy"))
    if has_parents and stored.parent and not (manifest.writing or was_written(manifest, PARENT, stored.parent)):
        entries.append(Entry("parent", stored.parent, "somebody has nested the copy there"))
    return entries


def keep(transfer: Transfer, check: RemovalCheck) -> None:
    transfer.result.outcome = "kept"
    transfer.result.entries = check.entries
    transfer.result.notes += copy_only_notes(check.copy_only, is_removed=False)


def delete(transfer: Transfer, check: RemovalCheck) -> None:
    """Removes the copy, which is locked, and reports what goes with it."""
    held = check.removal.held
    is_dry_run = transfer.options.dry_run
    if not is_dry_run:
        transfer.context.has_written = True
        write(transfer, check.removal)
    transfer.destination.removed.add(held.id)
    transfer.catalog.forget(held)
    where = "" if transfer.project is None else f" of the project {transfer.project}"
    transfer.result.notes += remark(
        "would_remove" if is_dry_run else "removed", name=held.name, id=held.id, where=where
    )
    transfer.result.notes += copy_only_notes(check.copy_only, is_removed=True)


def _forget_displaced(copy: Ledger, source: Ledger, task: Task) -> None:
    """Takes out of the copy's ledger what the source has, by content, under an earlier attempt's name.

    A copy may have that attempt's file under its plain name, which the source now gives to a later attempt's.
    """
    if not task.earlier:
        return
    with two_scratch_folders() as scratch:
        for identity, asset in list(copy.assets.items()):
            for number in range(1, len(task.earlier) + 1):
                other = source.assets.get(set_apart(asset, number).identity)
                with suppress(Exception):  # it then counts as something that the source lacks
                    if other and _is_in_source(asset, copy, other, source, scratch):
                        del copy.assets[identity]
                        break


def _is_in_source(asset: Asset, copy: Ledger, other: Asset, source: Ledger, scratch: tuple[Scratch, Scratch]) -> bool:
    ours = copy.fetch(asset, scratch[0].empty())
    if not (ours.is_as_written and asset.details.items() <= other.details.items()):
        return False
    theirs = source.fetch(other, scratch[1].empty())
    # Not even --force may delete a file that is the source's too, so that one has to stay in the ledger.
    is_shared = ours.file and theirs.file and ours.file.resolve() == theirs.file.resolve()
    return not is_shared and goes_on(asset, ours, theirs)
