"""`verify`: the source's ledger minus the copy's."""

from dataclasses import replace

from ...contract import Limits, Scope
from ...errors import TrainerSyncError, brief, unless_temporary
from ...model import KINDS, Entry, Fate, KeyOptions, Manifest, Note, Run
from ...model.asset import index_digests
from ...model.ledger import MISSING, OVERMASKED
from ...model.written import DESCRIPTION, NAME, Written
from ...toolkit.lacking import Points, points_lacking
from ..assemble import SourceRun
from ..assemble.keys import refuse_trainer_keys, select
from ..ledger import Ledger
from ..ledger.faults import curve_faults, time_faults
from ..ledger.sides import copy_ledger, may_be_retimed, source_ledger
from ..match import Match
from ..match.contents import with_a_place
from ..match.diff import Diff
from ..notes import remark
from ..plan.labels import is_derived, labels_of, was_written
from ..plan.points import count_points, forced_changes
from ..read.contents import Contents, source_contents
from ..read.copy import CopyContents
from ..read.links import links_as_stored
from ..report.entries import differences
from ..report.verdicts import is_carried, is_failure
from .live import live_run_instead, minus_live_run
from .push import is_empty
from .source_memory import read_as_remembered
from .transfer import Transfer, contents_of, find_match, record_match, retrying, wanted


def verify(transfer: Transfer) -> None:
    read_as_remembered(transfer)
    run = transfer.run
    result = transfer.result
    options = transfer.options
    refuse_trainer_keys(run.whole, run.keys)
    result.points = count_points(run.chosen, transfer.exporter.limits)
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt:
                live = live_run_instead(transfer)
                match = None if live else _find_copy(transfer)
                if live:
                    entries = minus_live_run(transfer, live)
                elif match:
                    entries = _minus_copy(transfer, match)
                else:
                    entries = _minus_nothing(transfer)

    _report(transfer, run, entries, match)
    fails = any(is_failure(entry, options, transfer.kinds) for entry in result.entries)
    if live or match:
        result.outcome = "different" if fails else "identical"
    else:
        result.outcome = "missing" if fails else "skipped"
    if match and not options.lists_everything:
        not_compared = [kind for kind in KINDS if kind not in transfer.kinds]
        result.notes += remark("not_looked_at", bool(not_compared), what=", ".join(not_compared))


def _report(transfer: Transfer, run: SourceRun, entries: list[Entry], match: Match | None) -> None:
    """Gives the result its entries and notes. What reading has dropped has its notes already."""
    losses = run.losses
    result = transfer.result
    notes = [note for note in result.notes if note.kind != "not_carried"]
    if match and match.stored and match.held:
        keys = match.held.manifest.options if match.held.manifest else run.keys
        had_further = _has_further([*losses, *entries])
        losses = _minus_recovered(losses, match.stored, keys)
        entries = _minus_recovered(entries, match.stored, keys)
        if had_further and not _has_further([*losses, *entries]):
            notes = [note for note in notes if note.kind not in ("further", "only_in_other_record")]
    result.notes = _notes(entries, transfer) + notes
    result.entries = [*losses, *entries]


def _notes(entries: list[Entry], transfer: Transfer) -> list[Note]:
    """Nearly every training's folder has what a plain push leaves there, and the verdict counts it."""
    if transfer.options.names_kinds:
        return differences(entries)
    left = list[Entry]()
    rest = list[Entry]()
    for entry in entries:
        is_left = entry.fate is Fate.NOT_CHOSEN and not is_carried(entry.kind, transfer.kinds)
        if is_left:
            left.append(entry)
        else:
            rest.append(entry)
    remarks = [Note.of("left_by_default", "remark", note, note.number, facts=note.facts) for note in differences(left)]
    return differences(rest) + remarks


def _has_further(entries: list[Entry]) -> bool:
    return any(isinstance(entry.key, Points) for entry in entries)


def _minus_recovered(entries: list[Entry], stored: Run, keys: KeyOptions) -> list[Entry]:
    """Without the points that `--no-recover` has left in logs and other records, where the copy has them."""
    left = []
    for entry in entries:
        held = 0
        if isinstance(points := entry.key, Points) and not keys.step_key:
            named = select(stored.replace(history=points.history, scores={}, texts=[]), keys)[0].history
            held = named.points - points_lacking([stored], named, points.rounded).history.points
        if not held:
            left.append(entry)
        elif held < entry.count:
            left.append(replace(entry, count=entry.count - held))
    return left


def _find_copy(transfer: Transfer) -> Match | None:
    """The run that stands for the source in the destination: its copy, the one it would fork from, or its original."""
    match = find_match(transfer, by_content=True)
    if not match.copy and transfer.destination.look_up(wanted(transfer)):
        match = find_match(transfer, by_content=True)
    if match.held is None or (match.kind == "diverged" and match.held.id in transfer.destination.owners):
        return None
    return match


def _minus_nothing(transfer: Transfer) -> list[Entry]:
    if not is_empty(transfer):
        return [Entry("runs", transfer.run.whole.name, MISSING)]
    transfer.result.notes += remark("empty")
    run = transfer.run.whole
    entries = contents_of(transfer, transfer.kinds).not_carried
    if transfer.options.lists_everything and (run.description or run.tags):
        entries.append(Entry("runs", run.name, "it has only labels, which --all carries", fate=Fate.NOT_CHOSEN))
    return entries


def _minus_copy(transfer: Transfer, match: Match) -> list[Entry]:
    source = transfer.run
    result = transfer.result
    limits = transfer.exporter.limits
    assert match.held and match.stored
    manifest = match.held.manifest if match.kind != "original" else None
    # A copy is compared under its own key options, and what those leave out is not in the destination.
    keys = manifest.options if manifest else source.keys
    run, selection = select(source.whole, keys)
    stored = _with_its_group(transfer, match.stored, run.group)

    ours, theirs = _ledgers(transfer, match.held.id, run, stored, manifest)
    others = set(ours.others)  # each has its cause already
    entries = [entry if entry in others else _excused(entry, run, match, manifest) for entry in ours.minus(theirs)]
    if transfer.options.no_mask or (manifest and manifest.version < 3):
        entries = _with_masked_as_lost(entries)
    entries += curve_faults(run, stored, match.diff, entries, once_a_step=bool(limits.one_epoch_a_step and manifest))
    if manifest and not ours.may_be_retimed:
        entries += time_faults(run, stored)
    entries += _whole_run_entries(transfer, match, run, manifest, keys)
    entries += [note.entry for note in selection if note.entry]

    result.points = count_points(run, limits)
    if manifest:
        result.links = links_as_stored(ours.run, manifest, transfer.stored_texts[match.held.id], result.linked_ids)
        result.notes += _copy_notes(transfer, match, run, manifest, may_be_retimed=ours.may_be_retimed)
    record_match(transfer, match.held, owned=bool(match.copy))
    if manifest and manifest.stamp:
        result.notes += remark("stamped", any(is_failure(entry, transfer.options, transfer.kinds) for entry in entries))
    return entries


def _with_its_group(transfer: Transfer, stored: Run, group: str | None) -> Run:
    """Where runs nest, a copy has its parent's id in place of a group."""
    if stored.parent and stored.parent == transfer.catalog.parent_of(transfer.run, is_new=True):
        return stored.replace(group=group)
    return stored


def _ledgers(
    transfer: Transfer, run_id: str, run: Run, stored: Run, manifest: Manifest | None
) -> tuple[Ledger, Ledger]:
    """The source's ledger and the held run's. Without a manifest, the held run is the source's original."""
    folder = transfer.context.sources[transfer.run.task.source].folder
    contents = contents_of(transfer, transfer.kinds)
    ours = source_ledger(run, contents, transfer.exporter.limits, folder and folder.resolve())
    ours.may_be_retimed = may_be_retimed(transfer.run, manifest)
    if manifest is None:
        ours.run = run  # its original has all as it was
        return ours, _ledger_of_original(transfer, run_id, stored, ours)
    placed, unplaced = with_a_place(list(ours.assets.values()), transfer.exporter)
    ours.assets = {asset.identity: asset for asset in placed}
    ours.others = ours.others + unplaced
    return ours, _ledger_of_copy(transfer, run_id, stored, ours)


def _with_masked_as_lost(entries: list[Entry]) -> list[Entry]:
    """For a user who wants no masking, or a copy of an earlier release, which masked much that was no secret."""
    return [replace(entry, fate=Fate.LOST) if entry.cause == OVERMASKED else entry for entry in entries]


def _whole_run_entries(
    transfer: Transfer, match: Match, run: Run, manifest: Manifest | None, keys: KeyOptions
) -> list[Entry]:
    """The differences that no ledger has: another job, other steps, another name."""
    assert match.held
    entries = []
    if match.kind == "diverged" and not match.diff.conflicts:
        entries.append(Entry("runs", run.name, "the destination's run from this folder is another job"))
    if keys.step_key:
        entries.append(Entry("steps", run.name, "--step-key has replaced them", fate=Fate.NOT_CHOSEN))
    name = run.name[: transfer.exporter.limits.max_run_name_length]
    if manifest and transfer.run.task.item.named and _lacks_name(match.held.name, manifest, name):
        entries.append(Entry("name", run.name, "the copy has another, which --replace changes", fate=Fate.NOT_CHOSEN))
    return entries


def _copy_notes(transfer: Transfer, match: Match, run: Run, manifest: Manifest, *, may_be_retimed: bool) -> list[Note]:
    """What there is to say of one of our copies, apart from its differences."""
    assert match.stored
    limits = transfer.exporter.limits
    notes = []
    if match.is_followed:
        notes += remark("tags_deleted", names=_deleted_tags(run, match.stored, manifest, limits))
    if manifest.options != transfer.run.keys:
        notes += remark("other_options", flags=manifest.options.as_flags())
    notes += [note.prefixed("forced by the tracker: ") for note in forced_changes(run, limits)]
    notes += match.stored.notes
    if match.copy:
        notes += [note for note in match.notes if note.kind != "retimed" or may_be_retimed]
    return notes


def _deleted_tags(run: Run, stored: Run, manifest: Manifest, limits: Limits) -> list[str]:
    """The tags that a push has brought from the source, which no longer has them."""
    brought = (name for name, value in stored.tags.items() if was_written(manifest, name, value))
    present = {*manifest.given_tags, *labels_of(run, limits)}
    return [name for name in brought if name not in present and not is_derived(name, run)]


def _lacks_name(copy_name: str, manifest: Manifest, name: str) -> bool:
    """Not every destination can rename a copy, and then a name that somebody has given the source is only there."""
    is_known = Written(manifest.written_labels).knows(NAME)
    return is_known and name not in copy_name and not was_written(manifest, NAME, name)


def _unchecked(ours: Ledger, cause: str) -> None:
    ours.others += [asset.entry(cause, Fate.NOT_CHECKED) for asset in ours.assets.values()]
    ours.assets = {}


def _ledger_of_copy(transfer: Transfer, run_id: str, stored: Run, ours: Ledger) -> Ledger:
    try:
        copy = CopyContents(transfer.exporter, run_id)
        ledger = copy_ledger(stored, copy, {kind for kind, *_ in ours.assets})
        transfer.result.digests |= index_digests(copy.index) if ours.assets else {}
        return ledger
    except Exception as error:
        _unchecked(ours, f"the copy's files cannot be listed: {brief(unless_temporary(error, run_id))}")
        return Ledger(stored)


def _ledger_of_original(transfer: Transfer, run_id: str, stored: Run, ours: Ledger) -> Ledger:
    """The run that the source is a copy of has no index, so it is read as a source."""
    exporter = transfer.exporter
    context = transfer.context
    project = transfer.project
    contents = Contents()
    if any(not asset.is_own_file for asset in ours.assets.values()):
        try:
            source = context.sources[exporter.address]
            if (exporter.address, project) not in context.originals:
                scope = Scope(projects=(project,) if project and exporter.limits.projects else ())
                context.originals[exporter.address, project] = {item.id: item for item in source.discover(scope)}
            if item := context.originals[exporter.address, project].get(run_id):
                contents = source_contents(source, item, stored, transfer.kinds, masks=not transfer.options.no_mask)
                contents = replace(contents, others=[])
        except TrainerSyncError as error:
            _unchecked(ours, f"the original cannot be read as a source: {brief(error)}")
    return replace(source_ledger(stored, contents, exporter.limits), run=stored, is_source=False)


def _excused(entry: Entry, run: Run, match: Match, manifest: Manifest | None) -> Entry:
    """Some differences are no push's business. They are named, and count only when the source is to be deleted."""
    if entry.is_copied:
        return entry
    if _is_no_difference(entry, run, match, manifest):
        return replace(entry, fate=Fate.COPIED, cause="")
    if entry.kind in ("tags", "description", "params"):
        cause = _why_label_stays(entry, match, manifest)
    elif entry.kind in ("points", "scores"):
        cause = _why_values_stay_out(entry, match.diff)
    else:
        cause = None
    return replace(entry, fate=Fate.NOT_CHOSEN, cause=cause) if cause else entry


def _is_no_difference(entry: Entry, run: Run, match: Match, manifest: Manifest | None) -> bool:
    """Whether the entry is only about how far the run has come: its status, or a tag that we derive."""
    assert match.stored
    if entry.kind == "status":
        # A followed run is `running`, and a snapshot without the run's end says nothing of that end.
        return match.kind == "ahead" or (run.status in ("running", "incomplete") and match.stored.status != "failed")
    is_left_alone = match.kind in ("ahead", "original") or not manifest
    return entry.kind == "tags" and is_derived(entry.name, run) and is_left_alone


def _why_label_stays(entry: Entry, match: Match, manifest: Manifest | None) -> str | None:
    """Why a push would not send this tag, description or param, if it would not."""
    if match.kind in ("ahead", "original"):
        return "a push changes nothing from an older snapshot, or in an original"
    if not manifest:
        return None
    if entry.kind == "params":
        was_kept = manifest.version < 3 and entry.name in manifest.kept_params
        return "an earlier release kept the first value, which the next push mends" if was_kept else None
    if entry.kind == "tags" and entry.name in manifest.given_tags:
        return "--tag has given it another value"
    if was_written(manifest, entry.name if entry.kind == "tags" else DESCRIPTION, entry.key):
        return "somebody has edited it in the copy"
    return None


def _why_values_stay_out(entry: Entry, diff: Diff) -> str | None:
    """Why a push would not send these points or this score, if it would not."""
    if entry.name in (*diff.absent, *diff.conflicts, *diff.scores, *diff.retimed):
        return None
    return "they are of an ending, and training has gone on" if diff.superseded else entry.cause
