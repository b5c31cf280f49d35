"""The engine's notes, and the sentence for each kind.

A field is one of the note's facts, or `n` for its count. `{n:point}` gives "3 points", and a list is shortened.
"""

import string
from typing import Any

from ..model import ASSETS, TEXTS, Note, counted, listed
from ..model.note import Level

_NOT_COPIED = "{n:file} not copied, since %s: {names}"
SENTENCES = {
    "unreadable": "{text}",
    "file_held_back": "{text}",
    # read and assemble
    "start_time_unused": "--start-time is not used, since the run's files say when it began",
    "texts": "{n:list or text value} cannot be part of a curve: {names}",
    "masked": "{n:param} masked as secret: {names}",
    "left_out": "{n:metric} left out by --include or --exclude: {names}",
    "renamed": "{n:metric} renamed by --rename: {names}",
    "unused": "{flag} {glob} matches no metric of this run",
    "empty": "it has no history, params, scores or children",
    "further": "{file} has {n:further point}, up to step {step:,}, which --recover adds",
    "recovered": "{n:point} recovered from {file}, up to step {step:,}, {precision}",
    "not_this_run": "{file} is left out, since {why}. To keep it as a run of its own, push it alone",
    "not_in_state": "{n:metric} of {file} left out, since the state logs no such curve: {names}",
    "joined": "{file} is a log of this run, and has no further points",
    "off_axis": "{n:point} left out by --step-key, since {why}",
    # match
    "forked": "whose history differs from step {step} on",
    "forked_by_arguments": "which was trained with other arguments: {names}",
    "forked_by_length": "which was trained for {theirs} steps, not {ours}",
    "forked_by_metrics": "which logs other metrics from step {step} on",
    "same_history": "the same history as {other}, so the two are one run",
    "from_elsewhere": "recognised by its content as the run {name}, which was pushed from elsewhere",
    "same_folder": "other runs from the same folder are left as they are: {names}",
    "twins": "the destination has this run twice or more; you may delete {names}",
    "damaged_neighbours": "{n:run} in the destination cannot be read, and may be this one: {names}",
    "live_namesake": "a run that was logged live has the same name, and is left as it is",
    "original": "the destination has the original of this run, which is never written to",
    "original_lacks": "the original lacks {n:point} of this copy; push it to another --project",
    "goes_further": "the destination goes on further than this source",
    "old_ending": "the destination also keeps {n:point} of an earlier ending or of a deleted checkpoint",
    "superseded": "{n:point} of an ending left out: training has gone on",
    "retimed": "{n:timing, speed or memory value} logged again with other figures, and the first are kept: {names}",
    "name_kept": "it keeps the name that it was first pushed with, and is not renamed to {wanted}",
    "unsafe_path": _NOT_COPIED % "the path leads outside the run",
    "dead_link": _NOT_COPIED % "it is a link that leads nowhere",
    "stray_file": _NOT_COPIED % "it is a file manager's own",
    "masked_files": "secrets are masked in the copy of {n:file}: {names}",
    "secret_file": _NOT_COPIED % "it holds hub_token in clear text",
    "reserved_file": _NOT_COPIED % "the destination reserves the name",
    "not_carried": "not carried: {counts}",
    "no_place": "left behind, since this destination holds no files, or cannot give them back: {counts}",
    "texts_left_behind": "the list and text values are left behind: this destination holds no files",
    "texts_kept": f"the list and text values are kept with the run, in {TEXTS}",
    "texts_unchecked": f"{TEXTS} could not be checked: {{cause}}",
    # plan and apply
    "metrics_renamed": "{n:metric} renamed to suit the destination: {names}",
    "params_renamed": "{n:param} renamed to suit the destination: {names}",
    "tags_renamed": "{n:tag} renamed to suit the destination: {names}",
    "params_cut": "{n:param} cut to {most:,} characters: {names}",
    "empty_dicts": "{n:param} with an empty dict, which is kept but which the tracker may not show: {names}",
    "tags_cut": "{n:tag} cut to {most:,} characters: {names}",
    "description_cut": "the description is cut to {most:,} characters",
    "params_left_out": "{n:param} left out, since the destination holds {most:,} at most: {names}",
    "params_kept": "{n:param} changed, and the first value is kept: {names}",
    "infinities": "{n:infinite value} stored as +-1.8e308, the most that this tracker holds",
    "negative_zeros": "{n:value} of -0.0 stored as 0.0",
    "hidden_points": "{n:point} stored, but hidden by the default viewer, "
    "which shows only the newest value where steps repeat or go back",
    "times_moved": "{n:record} stored with another time than was logged, so that the times keep the order of the steps",
    "dated_by_upload": "the tracker dates a run by its upload; the true start, {start:%Y-%m-%d %H:%M} UTC, is kept",
    "project_renamed": "its project here is {new}, not {old}",
    "project_tags_left": "its experiment's description and tags stay behind: {names}",
    "no_parent": "its parent {name} is not in the destination; a push of both nests it",
    "group_made": "the parent run {name} is made for its group",
    "files": "{n:new or changed file}, {size:,} bytes: {names}",
    "assets": "new or changed: {counts}",
    "assets_plain": f"kept as plain files in {ASSETS}/, for want of a native form: {{counts}}",
    "assets_altered": f"shown in a simpler form, and kept exactly in {ASSETS}/: {{counts}}",
    "texts_sent": f"{TEXTS} was missing or out of date, and is sent",
    "texts_refused": f"{TEXTS} could not be stored, and the next push tries again: {{cause}}",
    "relabelled": "only its status, tags, description or parent are updated",
    "closed": "the run {name} from the same folder was left running, and is now marked incomplete",
    # --live, remove and --replace
    "live_copy": "the run {name} is this training, logged live; --live skip or --live complete would use it instead",
    "live_unclear": "{n:live run} could be this training, so none is used: {names}",
    "live_skipped": "the run {name} is this training, logged live, and lacks {lacking} of its points",
    "live_busy": "the live run {name} may still be being logged, and is left alone; try again in {seconds:,} s",
    "live_completed": "the live run {name} is this training, so only the points that it lacks are added to it",
    "live_clash": "the live run would take these for other metrics, so they are left out: {names}",
    "live_holes": "{n:point} in holes of the live run left out, since its viewer would then hide all later ones",
    "live_lacks": "the live run {name} lacks {n:point}",
    "surplus": "the copy has {what} that the source lacks, which only --force removes: {names}",
    "surplus_lost": "the copy's {what}, which the source lacks, go with it: {names}",
    "would_remove": "would remove the run {name} ({id}){where}",
    "removed": "removed the run {name} ({id}){where}",
    # verify
    "points_differ": "{metric}: {n:{fault} point}, at step {names}",
    "points_reordered": "{metric}: the points are in another order from step {step} on",
    "score_missing": "final score {metric}: missing",
    "score_differs": "final score {metric}: {theirs!r}, not {ours!r}",
    "params_differ": "{n:{fault} param}: {names}",
    "files_differ": "{n:file} missing or of another size: {names}",
    "texts_differ": f"{TEXTS} is missing, or has other list and text values",
    "assets_differ": "{what}: {n:,} {fault}: {names}",
    "not_compared": "its files and assets are not compared: {cause}",
    "tags_differ": "{n:tag} missing or different: {names}",
    "label_differs": "the {what} is missing or different",
    "not_looked_at": "not compared: {what}; --all compares everything",
    "other_job": "the run from this folder that the destination has is another job; a push forks it",
    "more_differences": "and {n:more difference}",
    "other_options": "compared under the options that it was pushed with: {flags}",
}


class _Count(int):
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


def as_notes(texts: Any, prefix: str = "") -> list[Note]:
    return [(it if isinstance(it, Note) else Note.of("source", "warning", it)).prefixed(prefix) for it in texts]
