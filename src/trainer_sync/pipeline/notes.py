"""The engine's notes, and the sentence for each kind.

A field is one of the note's facts, or `n` for its count. `{n:point}` gives "3 points", and a list is shortened.
Write for someone who has not read the manual: say what has happened, why, and which option changes it.
"""

import string
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import PermanentError
from ..model import ABANDONED, ASSETS, TEXTS, Entry, Fate, Note, counted, listed
from ..model.ledger import CHANGED
from ..model.note import Level
from ..model.run import NEW_PARAM_TAG

SENTENCES = {
    # read and assemble
    "start_time_unused": "--start-time is not used, since the run's files say when it began",
    "texts": "{n:list or text value} cannot be part of a curve: {names}",
    "masked": "a secret is masked in {names}",
    "left_out": "{n:metric} left out by --include or --exclude: {names}",
    "renamed": "{n:metric} renamed by --rename: {names}",
    "unused": "{flag} {glob} matches no metric of this run",
    "empty": "the run has no points yet, and nothing else to copy",
    "recovered": "{n:point} recovered from {file}, up to step {step:,}, {precision}",
    "joined": "{file} is a log of this run, and has no further points",
    "resumed_out_of": "the job was resumed from {names} into {last}, so these folders make one run",
    "off_axis": "{n:point} left out by --step-key, since {why}",
    # match. The first six follow "forked from NAME, ".
    "forked": "which stays as it is: it has {metric} = {theirs} at step {their_step:,}, where this run has {ours} at "
    "step {our_step:,}",
    "forked_by_arguments": "which was trained with other arguments: {names}",
    "forked_by_length": "which was trained for {theirs} steps, not {ours}",
    "forked_by_metrics": "which logs other metrics from step {step} on",
    "forked_by_ending": "which was trained past step {step}, where this run ends",
    "branched": "since this job branched off from it at step {step}",
    "resumed_from_elsewhere": "this folder continues the run {name}, so the two are one run",
    "resumed_elsewhere": "this job was resumed into another folder, and is the run {name}",
    "outdated_attempt": "the points from step {step:,} on are outdated: the copy shows that the job was resumed from "
    "an earlier checkpoint",
    "same_history": "the same history as {other}, so the two are one run",
    "from_elsewhere": "recognised by its content as the run {name}, which was pushed from elsewhere",
    "read_otherwise": "an earlier push read this log with other metric names or steps, so its copy is corrected",
    "read_otherwise_in_parts": "an earlier push made separate runs of parts of this one; you may delete {names}",
    "same_folder": "other runs from the same folder are left as they are: {names}",
    "lookalike": "{names} from another folder has the same curves, but other params, files or final scores, "
    "so this is a run of its own",
    "too_short": "{names} from another folder begins alike, but has too few rows to prove that it is this job, so "
    "this is a run of its own",
    "twins": "the destination has this run twice or more; you may delete {names}",
    "damaged_neighbours": "{n:run} in the destination cannot be read, and may be this one: {names}",
    "live_namesake": "a run that the training itself logged has the same name, and is left as it is",
    "original": "this run is a copy, and the destination has its original, which is never written to",
    "original_lacks": "the original lacks {n:point} of this copy; push it to another --project",
    "goes_further": "the run in the destination has later steps than this source",
    "old_ending": "the destination also keeps {n:point} that the source does not have: earlier final results, a "
    "deleted checkpoint's scores, or an evaluation before training",
    "superseded": "{n:point} of final results left out, since the training has continued past them",
    "retimed": "{n:timing, speed or memory value} logged again with other figures, and the copy keeps the first: "
    "{names}",
    "run_renamed": "the run was renamed from {old} in the source, so the copy is renamed too",
    "deleted_in_source": "the source no longer has {n:run}, whose copies stay: {names}",
    "not_in_moved_source": "the source lacks {n:run} that came from the same place as its others, whose copies stay: "
    "{names}",
    "tags_deleted": "the source no longer has {n:tag}, which the copy keeps: {names}",
    "stamped": "if a plain push does not fix this, push --reread adds what is missing, and push --replace --force also "
    "undoes what was changed in the copy",
    "copy_edited": "the copy's values were edited from step {step:,} on, and are left so; --replace --force restores "
    "the source's",
    "not_read": "the source shows no change since the last push, so the run was not read again; --reread reads it "
    "anyway",
    "name_kept": "it keeps the name that it was first pushed with, and is not renamed to {wanted}",
    "stray_file": "{n:file} left out that a file manager made for itself: {names}",
    "masked_files": "secrets are masked in the copy of {names}",
    "held_back": "{n:file} held back, since {cause}; --no-mask copies such files as they are: {names}",
    "files_changed": "{n:file} left out, since the source's content fails the hash that was stored with it; restore "
    "such a file, or copy it by hand: {names}",
    "in_clear": "the copy has a secret in clear text, from --no-mask or an earlier release; unless you meant that, "
    "revoke it: {names}",
    "params_unmasked": "{n:param} no longer masked: {names}",
    "not_carried": "not carried: {counts}",
    "texts_kept": f"the list and text values are kept with the run, in {TEXTS}",
    "own_files_unchecked": "{names} could not be checked: {cause}",
    "files_both_changed": "{n:file} changed in both the source and the copy, so the copy keeps its version: {names}",
    "snapshot_differs": "the copy was pushed from another source, and this one may be older, so the copy keeps its "
    "versions; --replace --force overwrites them: {names}",
    "earlier_files": "{n:file} replaced by a source that may not be newer, so the earlier version is kept: {names}",
    "files_edited": "{n:file} edited in the copy, and not overwritten: {names}",
    "files_older": "{n:file} older, cut short or overwritten in the source, so the copy keeps its version: {names}",
    # plan and apply
    "metrics_renamed": "{n:metric} renamed to suit the destination: {names}",
    "params_renamed": "{n:param} renamed to suit the destination: {names}",
    "tags_renamed": "{n:tag} renamed to suit the destination: {names}",
    "params_cut": "{n:param} cut to {most:,} characters: {names}",
    "empty_dicts": "{n:param} with an empty dict, which is kept but which the tracker may not show: {names}",
    "tags_cut": "{n:tag} cut to {most:,} characters: {names}",
    "description_cut": "the description is cut to {most:,} characters",
    "params_left_out": "{n:param} left out, since the destination holds {most:,} at most: {names}",
    "params_followed": "{n:param} changed, and a tag keeps the earlier value: {names}",
    "params_tagged": f"{{n:param}} changed, but this tracker cannot change a param, so the tag {NEW_PARAM_TAG}NAME has "
    f"the new value: {{names}}",
    "params_both_changed": "{n:param} changed in both the source and the copy, so the copy keeps its value: {names}",
    "labels_both_changed": "{n:label} changed in both the source and the copy, so the copy keeps its value: {names}",
    "infinities": "{n:infinite value} stored as +-1.8e308, the most that this tracker holds",
    "negative_zeros": "{n:value} of -0.0 stored as 0.0",
    "hidden_points": "{n:point} stored, but hidden by the default viewer, "
    "which shows only the newest value where steps repeat or go back",
    "times_moved": "{n:logged row} stored with an adjusted time, so that the times keep the order of the steps",
    "dated_by_upload": "the tracker dates a run by its upload; its start, {start:%Y-%m-%d %H:%M} UTC, is kept",
    "project_renamed": "its project here is {new}, not {old}",
    "project_tags_left": "its experiment's description and tags are not copied: {names}",
    "no_parent": "its parent run {name} is not in the destination; push both to nest it",
    "group_made": "the parent run {name} is made for its group",
    "files": "{n:new or changed file}, {size:,} bytes: {names}",
    "assets": "new or changed: {counts}",
    "assets_plain": f"kept as plain files in {ASSETS}/, since this destination cannot show them: {{counts}}",
    "shown_stale": f"the tracker goes on showing what was first logged as {{names}}. The new content is in {ASSETS}/, "
    "and --replace --force shows it",
    "assets_altered": f"shown in a simpler form, and kept exactly in {ASSETS}/: {{counts}}",
    "own_files_sent": "sent, since it was missing or out of date: {names}",
    "own_file_refused": "{path} could not be stored, and the next push tries again: {cause}",
    "abandoned_kept": f"{{n:point}} that a resume or a later evaluation has replaced, kept in {ABANDONED}",
    "added_points_abandoned": f"{{n:point}} that somebody added at steps which a resume has replaced, moved to "
    f"{ABANDONED}: {{names}}",
    "counter_restarts": "{metric} goes back after step {step:,}, as after a resume, so it makes a poor axis",
    "abandoned_left": "{n:point} left out that a resume has replaced, since this destination holds no files to keep "
    "them in",
    "corrected": "some points are written again: with all their digits, at their logged times, or in their order",
    "renewed": "this is a fresh copy, since the destination cannot delete single points from the old one",
    "superseded_stays": "the old copy stays as {name} ({id}); `trainer-sync remove` removes both",
    "superseded_has_more": "the old copy is kept and marked as superseded, since it has data that the fresh one lacks: "
    "{names}",
    "relabelled": "only its status, tags, description or parent are updated",
    "closed": "the run {name} from the same folder was left running, and is now marked incomplete",
    # entities
    "fields_masked": "{what}: a secret is masked in {names}",
    "fields_edited": "{what}: {n:field} edited in the copy, and not overwritten: {names}",
    "fields_both_changed": "{what}: {n:field} changed in both the source and the copy, so the copy keeps its value: "
    "{names}",
    "fields_dropped": "{what}: {n:field} deleted in the source, and kept in the copy: {names}",
    "entities_deleted": "{what}: {n:,} deleted in the source, and kept in the copy: {names}",
    "fields_older": "{what}: this source is a backup or a copy that may be older, so it does not change {n:field}: "
    "{names}",
    "fields_set_aside": "{what}: the copy keeps its own value of {n:field}, and has the source's as a tag: {names}",
    "project_name_kept": "{what}: {n:,} not renamed, since the new name is taken, or the copy is shared with others or "
    "was renamed too; rename by hand: {names}",
    "fields_not_taken": "{what}: {n:field} not taken by the destination: {names}",
    "new_ids": "{what}: {n:,} with a new id, which --json lists",
    "relinked": "its links to runs and models have the ids that those have here",
    "stale_links": "this tracker cannot change a param, so a run's or a model's old id stays in {names}",
    "links_wait": "its params that name a run or a model are sent by the push that brings that one",
    # remove and --replace
    "surplus": "the copy has {what} that the source lacks{why}, which only --force removes: {names}",
    "surplus_lost": "removing the copy also deletes {what} that the source lacks{why}: {names}",
    "is_a_source": "the run {name} is among the sources or holds a part of one, so it is never removed",
    "would_remove": "would remove the run {name} ({id}){where}",
    "removed": "removed the run {name} ({id}){where}",
    # verify
    "points_differ": "{metric}: {n:{fault} point}, at step {names}",
    "no_copy": "the destination has no copy of it",
    "no_copy_here": "the project {project} has no copy of it; if it was pushed with --project, give that here too",
    "absent": "{what}: {n:,} {fault}: {names}",
    "absent_unnamed": "{what}: {n:,} {fault}",
    "not_chosen": "not chosen by the options: {counts}",
    "masked_entries": "secrets are masked in the copy of {names}",
    "not_looked_at": "not compared: {what}; --all compares everything",
    "more_differences": "and {n:more difference}",
    "other_options": "compared under the options that it was pushed with: {flags}",
}


class _Count(int):
    """A number whose format spec is a noun, or a comma for the number alone."""

    def __format__(self, noun: str) -> str:
        return f"{int(self):,}" if noun == "," else counted(int(self), noun)


def _noted(kind: str, level: Level, count: int | None, facts: dict[str, Any]) -> list[Note]:
    number = len(facts.get("names", [kind])) if count is None else count
    if number <= 0:
        return []
    words = {name: listed(fact) if isinstance(fact, list) else fact for name, fact in facts.items()}
    if "counts" in facts:
        words["counts"] = ", ".join(f"{what} ({many:,})" for what, many in sorted(facts["counts"].items()) if many)
    text = string.Formatter().vformat(SENTENCES[kind], (), words | {"n": _Count(number)})
    return [Note.of(kind, level, text, number, facts=facts)]


def remark(kind: str, count: int | None = None, **facts: Any) -> list[Note]:
    """One note, or none if there is nothing to count. By default it counts the `names` among its facts."""
    return _noted(kind, "remark", count, facts)


def warning(kind: str, count: int | None = None, **facts: Any) -> list[Note]:
    return _noted(kind, "warning", count, facts)


def held_back_notes(causes: Mapping[str, str]) -> list[Note]:
    """`causes` is by file. Files with the same cause share a note."""
    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(cause, []).append(name)
    notes = warning("files_changed", names=names.pop(CHANGED, []))
    for cause, files in names.items():
        notes += warning("held_back", names=files, cause=cause)
    return notes


def not_chosen(notes: list[Note], *, of: str) -> list[Note]:
    """The notes with their entries in the ledger, for what an option leaves out."""
    for note in notes:
        note.entry = Entry(of, str(note), count=note.number, fate=Fate.NOT_CHOSEN)
    return notes


def from_plugin(notes: Iterable[Note | None]) -> list[Note]:
    """Only a note can say whether something was dropped, so a plain string is refused."""
    given = [note for note in notes if note]
    for note in given:
        if not isinstance(note, Note):
            raise PermanentError(f"A plugin has given a plain string as a note: {note!r}. It must be a contract.Note.")
    return given
